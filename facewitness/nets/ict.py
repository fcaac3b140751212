"""ICT: a ViT that computes one identity embedding for the inner face and one for the outer face."""

import torch
from timm.layers import LayerNorm, PatchEmbed
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn.functional import normalize

from facewitness.bundle.architecture import IctArchitecture
from facewitness.bundle.registry import EMBEDDINGS_OUTPUT
from facewitness.nets.base import Network, ParityLimits
from facewitness.nets.export_wrappers import ExportWrapper


class Ict(Network):
    """N x H x W x 3 uint8 crops in; N x 2 x width unit vectors out, the inner identity first.

    Parameters are named as in timm's ViT and in the authors' checkpoint, where `cls_token` is the inner token.
    """

    explanation_suffix = "attention"
    architecture: IctArchitecture
    mean: Tensor
    deviation: Tensor

    def __init__(self, architecture: IctArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        width, size = architecture.width, architecture.crop.size
        self.patch_embed = PatchEmbed(size, architecture.patch, embed_dim=width)
        self.cls_token, self.outer_token = (nn.Parameter(torch.randn(1, 1, width) * 0.02) for _ in range(2))
        self.pos_embed = nn.Parameter(torch.randn(1, 2 + (size // architecture.patch) ** 2, width) * 0.02)
        layer_scale = 1.0 if architecture.layer_scale else None
        self.blocks = nn.Sequential(
            *(
                Block(width, architecture.heads, qkv_bias=True, init_values=layer_scale, norm_layer=LayerNorm)
                for _ in range(architecture.layers)
            )
        )
        self.norm, self.bn = LayerNorm(width), nn.BatchNorm1d(width)
        self.register_buffer("mean", torch.tensor(architecture.mean).view(3, 1, 1) * 255, persistent=False)
        self.register_buffer("deviation", torch.tensor(architecture.deviation).view(3, 1, 1) * 255, persistent=False)

    def forward(self, crops: Tensor) -> Tensor:
        return self.compute_embeddings(self.compute_tokens(crops))

    def compute_tokens(self, crops: Tensor) -> Tensor:
        return self.norm(self.blocks(self._embed_patches(crops))[:, :2].float())

    def compute_attention(self, crops: Tensor) -> Tensor:
        """N x 2 x rows x columns: each token's attention to the patches, averaged over heads and layers."""
        tokens, maps = self._embed_patches(crops), []
        for block in self.blocks:
            projections = block.get_submodule("attn.qkv")(block.get_submodule("norm1")(tokens))
            query, key, _ = projections.unflatten(-1, (3, self.architecture.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
            maps.append((query[:, :, :2] @ key.mT * key.shape[-1] ** -0.5).softmax(-1).mean(1))
            tokens = block(tokens)
        return torch.stack(maps).mean(0)[..., 2:].unflatten(-1, self.patch_embed.grid_size)

    def _embed_patches(self, crops: Tensor) -> Tensor:
        dtype = self.patch_embed.proj.weight.dtype
        pixels = (crops.float().permute(0, 3, 1, 2) - self.mean) / self.deviation
        patches = self.patch_embed(pixels.to(dtype)).float()
        identity_tokens = torch.cat([self.cls_token, self.outer_token], 1).expand(patches.shape[0], -1, -1)
        return (torch.cat([identity_tokens, patches], 1) + self.pos_embed).to(dtype)

    def compute_embeddings(self, tokens: Tensor) -> Tensor:
        """In FP32, because the L2 norm overflows in FP16."""
        return normalize(self.bn(tokens.float().flatten(0, 1)), dim=1).unflatten(0, (-1, 2))

    @property
    def parity_limits(self) -> dict[str, ParityLimits]:
        return {
            EMBEDDINGS_OUTPUT: ParityLimits(fp32=(0.06, 0.2), low_precision=(0.08, 0.25), fp16=(0.03, 0.1)),
            "attention": ParityLimits(fp32=(0.03, 0.1), low_precision=(0.05, 0.2), norm_order=1),
        }

    def wrap_for_inference(self) -> ExportWrapper:
        return ExportWrapper(
            self, lambda crops: (self(crops),), self.create_example_crops(), "crops", EMBEDDINGS_OUTPUT
        )

    def wrap_for_explanation(self) -> ExportWrapper:
        example = self.create_example_crops()
        return ExportWrapper(self, lambda crops: (self.compute_attention(crops),), example, "crops", "attention")

    def _cast_backbone_to_fp16(self) -> None:
        self.patch_embed.half()
        self.blocks.half()
