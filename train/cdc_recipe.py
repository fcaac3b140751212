"""The schema of a CDC recipe."""

from typing import ClassVar, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from facewitness.bundle.architecture import CdcArchitecture, TransformerSize
from facewitness.faces import TIGHT
from facewitness.utils.config import StrictModel
from train.data_mix import Mix
from train.recipe import AdapterRole, Fraction01, Recipe, Schedule


class CdcData(Mix):
    frames_per_video: PositiveInt = 8
    validation: str
    """A labelled set that is evaluated in full during training. Export calibrates on it."""
    watch: tuple[str, ...] = ()
    """Labelled sets whose dev half is evaluated during training. Export calibrates on them too."""
    terms: str = "The terms of the data that it was trained on apply."
    """The terms of use that the data imposes on the weights. Export copies them into the bundle."""


class Distillation(StrictModel):
    teacher_weight: Fraction01 = 0.15
    """λ_t in Eq. 16. At 0, and without `start_from_teachers`, no separate teacher is trained."""
    smoothing_weight: NonNegativeFloat = 0.2
    """λ_l in Eq. 16."""
    epsilon: Fraction01 = 0.1
    dynamic_weights: bool = True
    start_from_teachers: bool = False
    """Initialise the student's backbone to the mean of the separate teachers' backbones."""
    soft_weight: NonNegativeFloat = 3
    """Weight of the divergence from the same head of `teachers`. This and the next two apply only with `teachers`."""
    feature_weight: NonNegativeFloat = 8
    """Weight of the cosine distance between the projected features and those of the teachers."""
    consistency_weight: NonNegativeFloat = 2
    """Weight of the difference between the logits of two nearly equal views."""


class Backbone(StrictModel):
    name: str
    pretrained: bool = True
    depth: PositiveInt | None = None
    """Number of leading ViT blocks to keep, or None for all."""
    crop_size: int = TIGHT.size
    pooled_head: bool = False
    drop_path: Fraction01 = 0.0
    frozen_stages: NonNegativeInt = 0
    """Number of leading stages to freeze, counting the stem as one. Each block of a ViT is a stage."""
    freeze_slow_filters: bool = False
    """Freeze an EfficientNet's 5 x 5 and strided depthwise filters, whose gradients are slow on a CPU."""


class Role(StrictModel):
    transformer: TransformerSize
    schedule: Schedule


class Replay(StrictModel):
    """The last augmented crops of the teachers' training, with their logits and features."""

    capacity: int = Field(default=100_000, ge=2, multiple_of=2)
    relabel: bool = False
    """Recompute the logits and features with the final weights."""


class CdcRecipe(Recipe):
    network: ClassVar[str] = "cdc"

    data: CdcData
    backbone: Backbone
    teacher: Role | None = None
    """The paper's two teachers, each a network like the student."""
    teachers: AdapterRole | None = None
    """In place of `teacher`: one adapted ViT with a head for each teacher. It ships in the bundle."""
    large_teachers: AdapterRole | None = None
    """A larger adapted ViT, which is distilled into `teachers` and into the student."""
    replay: Replay = Replay()
    student: Role
    distillation: Distillation = Distillation()

    @model_validator(mode="after")
    def _validate_teachers(self) -> Self:
        if (self.teacher is None) == (self.teachers is None):
            raise ValueError("set exactly one of teacher and teachers")
        if self.large_teachers and (not self.teachers or self.teachers.crop_size != self.large_teachers.crop_size):
            raise ValueError("large_teachers needs teachers with the same crop_size")
        return self

    def build_architecture(self, role: Role) -> CdcArchitecture:
        return CdcArchitecture(
            backbone=self.backbone.name,
            depth=self.backbone.depth,
            transformer=role.transformer,
            pooled_head=self.backbone.pooled_head,
            generated_head=self.teachers is not None,
            crop=TIGHT.model_copy(update={"size": self.backbone.crop_size}),
        )
