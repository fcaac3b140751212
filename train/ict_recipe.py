"""The schema of an ICT recipe."""

from typing import ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from facewitness.bundle.architecture import IctArchitecture
from facewitness.utils.config import StrictModel
from train.data_mix import Mix, Source
from train.recipe import AdapterRole, Fraction01, Recipe, Schedule


class IctData(StrictModel):
    people: tuple[str, ...] = Field(min_length=1)
    """Directories or zip archives with a subdirectory for each person. Equal names denote the same person."""
    verification: str
    """A directory with images in `real/`, and `pairs.csv` with the columns first, second and same_person."""
    watch: tuple[str, ...] = ()
    """Labelled sets of real swaps, whose dev half is evaluated during training."""
    frames_per_video: PositiveInt = 8

    def list_sources(self) -> list[Source]:
        return [Source(path=path, layout="people") for path in self.people]


class Start(StrictModel):
    pretrained: str | None = None
    """A ViT's name in timm. Its sizes must be the architecture's."""
    frozen_layers: NonNegativeInt = 0
    class_means: NonNegativeInt = 0
    """Initialise each person's ArcFace centre to the mean embedding of this many images, or randomly if 0."""


class Swapping(StrictModel):
    unswapped: Fraction01 = 0.0
    """Fraction of pairs that are two unmodified images of one person."""
    same_person: Fraction01 = 0.0
    """Fraction of the other pairs that swap two images of one person: a blending boundary, but one identity."""
    ease_in: Fraction01 = 0.0
    """Fraction of the run over which swaps replace unswapped pairs, so that identity is learnt first."""
    look_alikes: Fraction01 = 0.0
    """Fraction of swaps whose donor is among the target's nearest neighbours by ArcFace centre."""
    augment: bool = False
    """Change the two regions' colour and sharpness independently, then augment the whole image."""


class Objective(StrictModel):
    scale: PositiveFloat = 64
    margin: NonNegativeFloat = 0.3
    margin_reached: Fraction01 = 1 / 3
    """Fraction of the run over which the margin grows from 0."""
    consistency: tuple[NonNegativeFloat, NonNegativeFloat] = (4, 19)
    """η in Eq. 4, at the start and at the end."""
    distillation: NonNegativeFloat = 80
    """With a `recogniser`: weight of each token's cosine distance from the embedding of the face that it came from."""


class Contrast(Mix):
    """Swaps without identity labels, each with its original. They supervise only the inner-outer distance."""

    batch_size: int = Field(ge=2, multiple_of=2)
    weight: PositiveFloat = 3


class Stage(StrictModel):
    swapping: Swapping = Swapping()
    objective: Objective = Objective()
    contrast: Contrast | None = None
    schedule: Schedule


class IctRecipe(Recipe, Stage):
    network: ClassVar[str] = "ict"

    data: IctData
    architecture: IctArchitecture = IctArchitecture()
    start: Start = Start()
    recogniser: AdapterRole | None = None
    """A larger face recogniser, which is trained first and distilled into ICT."""
    refining: Stage | None = None
    """A second stage, which continues from the first stage's network and ArcFace head."""
    finishing: Stage | None = None
    """A third stage, which continues from the second."""
