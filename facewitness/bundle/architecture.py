"""Network hyperparameters, as stored in recipes, checkpoints and manifests. Unlike `nets`, it does not import torch."""

from typing import TYPE_CHECKING

from pydantic import NonNegativeInt, PositiveInt

from facewitness.faces import HEAD, TIGHT, AlignmentSpec
from facewitness.utils.config import StrictModel


class NetworkArchitecture(StrictModel):
    """Every subclass declares `crop`. A field here would change the key order of stored recipes."""

    if TYPE_CHECKING:
        crop: AlignmentSpec = TIGHT


class TransformerSize(StrictModel):
    layers: PositiveInt
    heads: PositiveInt
    head_width: PositiveInt
    mlp_width: PositiveInt
    width: PositiveInt | None = None
    """D in Eq. 1. If None, each channel's flattened feature map is a token, without projection."""


class CdcArchitecture(NetworkArchitecture):
    backbone: str
    """The timm name of an EfficientNet or a ViT."""
    depth: PositiveInt | None = None
    """Number of leading ViT blocks to keep, or None for all."""
    transformer: TransformerSize
    pooled_head: bool
    """Take tokens from the last stage, and add the logit of the backbone's own pooled head."""
    generated_head: bool = False
    """Add a second logit, for a wholly generated face."""
    crop: AlignmentSpec = TIGHT
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    deviation: tuple[float, float, float] = (0.229, 0.224, 0.225)

    @property
    def is_vit(self) -> bool:
        return self.backbone.startswith(("vit_", "test_vit"))


class AdaptedVitArchitecture(NetworkArchitecture):
    """A frozen ViT with low-rank adapters. The default normalisation is CLIP's."""

    backbone: str
    """A ViT's name in timm."""
    depth: PositiveInt
    """Number of leading blocks that are kept."""
    rank: PositiveInt
    frozen_blocks: NonNegativeInt = 0
    """Number of leading blocks without an adapter."""
    crop: AlignmentSpec
    upscale_to: PositiveInt | None = None
    """Side of the backbone's input, if it is larger than the crop."""
    mean: tuple[float, float, float] = (0.48145466, 0.4578275, 0.40821073)
    deviation: tuple[float, float, float] = (0.26862954, 0.26130258, 0.27577711)

    @property
    def input_size(self) -> int:
        return self.upscale_to or self.crop.size


class IctArchitecture(NetworkArchitecture):
    """The defaults are the paper's."""

    patch: PositiveInt = 8
    width: PositiveInt = 384
    layers: PositiveInt = 12
    heads: PositiveInt = 12
    layer_scale: bool = False
    crop: AlignmentSpec = HEAD
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    deviation: tuple[float, float, float] = (0.5, 0.5, 0.5)


class YunetArchitecture(NetworkArchitecture):
    crop: AlignmentSpec = TIGHT
    """The input size on a GPU, and the faces of the parity check."""
    accepts_any_size: bool = False
