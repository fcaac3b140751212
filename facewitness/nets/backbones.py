"""A pretrained timm network, as a sequence of stages from pixels to a feature map."""

from dataclasses import dataclass

import timm
from timm.models import EfficientNet, VisionTransformer
from torch import Tensor, nn

from facewitness.bundle.architecture import CdcArchitecture
from facewitness.errors import FacewitnessError

STRIDE = 32


@dataclass(frozen=True)
class Backbone:
    stages: nn.Sequential
    channels: int
    grid_size: int
    head_projection: nn.Module
    """The pretrained layers between the last stage and the pooling."""
    head_channels: int


def create_backbone(architecture: CdcArchitecture, *, pretrained: bool, drop_path: float) -> Backbone:
    name, size = architecture.backbone, architecture.crop.size
    size_arguments = {"img_size": size} if architecture.is_vit else {}
    source = timm.create_model(name, pretrained=pretrained, drop_path_rate=drop_path, **size_arguments)  # type: ignore[arg-type]
    if isinstance(source, VisionTransformer):
        blocks, grid = [*source.blocks][: architecture.depth], _TokensToGrid(source)
        stages = nn.Sequential(_PatchEmbedding(source), *blocks, grid)
        return Backbone(stages, source.embed_dim, source.patch_embed.grid_size[0], nn.Identity(), source.embed_dim)
    if not isinstance(source, EfficientNet):
        raise FacewitnessError(f"{name} is neither an EfficientNet nor a plain ViT")
    stages = nn.Sequential(nn.Sequential(source.conv_stem, source.bn1), *source.blocks)
    head_channels, channels = source.get_parameter("conv_head.weight").shape[:2]
    return Backbone(stages, channels, -(-size // STRIDE), nn.Sequential(source.conv_head, source.bn2), head_channels)


class _PatchEmbedding(nn.Module):
    """A ViT's layers before its first block. The constructor removes all other layers from `vit`."""

    def __init__(self, vit: VisionTransformer) -> None:
        super().__init__()
        self.vit = vit
        for name in ("blocks", "norm", "fc_norm", "head"):
            setattr(vit, name, nn.Identity())

    def forward(self, pixels: Tensor) -> Tensor:
        return self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(pixels)))


class _TokensToGrid(nn.Module):
    """Reshape the patch tokens to a C x H x W feature map."""

    def __init__(self, vit: VisionTransformer) -> None:
        super().__init__()
        self.norm, self._prefix_token_count, self._grid = vit.norm, vit.num_prefix_tokens, vit.patch_embed.grid_size

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(tokens[:, self._prefix_token_count :]).mT.unflatten(2, self._grid)
