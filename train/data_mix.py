"""The recipe tables that list training sources and their sampling weights. CDC and ICT share them."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from facewitness.utils.config import StrictModel
from train.recipe import Fraction01


class Source(StrictModel):
    path: str
    """Relative to `--data`."""
    layout: Literal["labelled", "people", "generated"]
    """`generated` has wholly generated faces, in a subdirectory for each generator."""
    recorded: NonNegativeFloat = 0.0
    """Sampling weight of pairs of one of its forgeries and the genuine face from the same clip."""
    blended: NonNegativeFloat = 0.0
    """Sampling weight of pairs of one of its genuine faces and a self-blend of that face."""
    decoded: NonNegativeFloat = 0.0
    """Sampling weight of pairs of one of its genuine faces and a reconstruction from `train.autoencoder`."""
    sharp: bool = False
    """Whether it supplies the donors of morphs, and the genuine faces for unpaired forgeries."""
    unpaired: bool = False
    """Its forgeries have no original. They are transcoded, and half are paired with a face from a `sharp` source."""
    noisy_labels: bool = False
    """Labels are by video, so some of its forged faces are genuine."""

    @model_validator(mode="after")
    def _validate_generated_layout(self) -> Self:
        if self.layout == "generated" and (self.blended or self.decoded or self.sharp):
            raise ValueError(f"{self.path!r} has no genuine faces, so it cannot set blended, decoded or sharp")
        return self

    @property
    def is_paired(self) -> bool:
        """Whether each forgery shares its `person` with an original."""
        return self.layout == "labelled" and not self.unpaired


class Mix(StrictModel):
    """The distribution from which pairs of a genuine and a forged face are sampled."""

    sources: list[Source] = Field(min_length=1)
    swaps: tuple[str, ...] = ("Deepfakes", "FaceSwap")
    """The forgery methods that count as swaps. Methods in neither list are ignored."""
    reenactments: tuple[str, ...] = ("Face2Face", "NeuralTextures")
    donor_share: Fraction01 = 0.0
    """Fraction of blended swaps, excluding morphs, whose inner face comes from another person."""
    morph_share: Fraction01 = 0.0
    """Fraction of blended swaps whose inner face is averaged with other people's."""

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        if not any(source.recorded or source.blended or source.decoded for source in self.sources):
            raise ValueError("at least one source needs a positive recorded, blended or decoded weight")
        has_unpaired = any(source.unpaired or source.layout == "generated" for source in self.sources)
        if (self.morph_share or has_unpaired) and not any(source.sharp for source in self.sources):
            raise ValueError("morph_share, and unpaired or generated sources, need a source that is marked sharp")
        return self
