"""The tables that CDC and ICT recipes share. A recipe is a TOML file, validated against these types."""

import math
import tomllib
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from facewitness.bundle.architecture import AdaptedVitArchitecture
from facewitness.faces import AlignmentSpec
from facewitness.utils.config import StrictModel

RECIPES_DIRECTORY = Path(__file__).parent / "recipes"
Fraction01 = Annotated[float, Field(ge=0, le=1)]


class Schedule(StrictModel):
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    seconds: PositiveFloat | None = None
    """A time budget, in place of `steps` or `epochs`. The learning rate then follows the elapsed time."""
    batch_size: int = Field(ge=2, multiple_of=2)
    learning_rate: PositiveFloat
    faster: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Learning rate multipliers by module name, for example for a randomly initialised head."""
    weight_decay: NonNegativeFloat = 0.0
    optimiser: Literal["adam", "adamw"] = "adamw"
    warmup_steps: NonNegativeInt = 0
    cosine: bool = False
    drops: tuple[Fraction01, ...] = ()
    """Fractions of the stage at which the learning rate is divided by ten."""
    averaging: float = Field(0.0, ge=0, lt=1)
    """Decay of the moving average of the weights, which the checkpoint stores. 0 stores the last weights."""
    mixed_precision: bool = True
    compile_blocks: bool = False
    """Run each transformer block through `torch.compile` on a GPU."""
    measure_every: PositiveInt = 500
    """Number of steps between validations."""

    @model_validator(mode="after")
    def _validate_duration(self) -> Self:
        if [self.steps, self.epochs, self.seconds].count(None) != 2:
            raise ValueError("set exactly one of steps, epochs and seconds")
        return self

    def count_steps(self, faces_per_epoch: int) -> int:
        """Return the number of steps, or 0 for a time budget."""
        return self.steps or math.ceil((self.epochs or 0) * faces_per_epoch / self.batch_size)


class AdapterRole(StrictModel):
    """A frozen ViT, of which low-rank adapters, the norms and a head are trained."""

    backbone: str
    weights: str | None = None
    """The Hugging Face repository with the backbone's `open_clip_model.safetensors`. Without it, weights are random."""
    depth: PositiveInt
    rank: PositiveInt
    frozen_blocks: NonNegativeInt = 0
    """Number of leading blocks without an adapter."""
    crop_size: PositiveInt
    upscale_to: PositiveInt | None = None
    schedule: Schedule

    def build_architecture(self, crop: AlignmentSpec) -> AdaptedVitArchitecture:
        sizes = self.model_dump(exclude={"weights", "crop_size", "schedule"})
        return AdaptedVitArchitecture(**sizes, crop=crop.model_copy(update={"size": self.crop_size}))


class Recipe(StrictModel):
    network: ClassVar[str]

    seed: NonNegativeInt

    @classmethod
    def list_built_in(cls) -> list[str]:
        return sorted(path.stem for path in (RECIPES_DIRECTORY / cls.network).glob("*.toml"))

    @classmethod
    def read(cls, name_or_path: str) -> Self:
        built_in_path = RECIPES_DIRECTORY / cls.network / f"{name_or_path}.toml"
        with (built_in_path if built_in_path.is_file() else Path(name_or_path)).open("rb") as file:
            return cls.model_validate(tomllib.load(file))
