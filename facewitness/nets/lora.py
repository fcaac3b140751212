"""A frozen ViT with low-rank adapters (LoRA) on its linear layers."""

from typing import Any, cast

import timm
import torch
from timm.models import VisionTransformer
from torch import Tensor, nn
from torch.nn.functional import interpolate, linear

from facewitness.bundle.architecture import AdaptedVitArchitecture
from facewitness.errors import FacewitnessError

ADAPTED_LAYERS = ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")


class LoraLinear(nn.Module):
    """`base` plus a trained update of rank `rank`. Parameters `weight` and `bias` keep their names in `base`."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = base.weight, base.bias
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.normal_(self.down.weight, std=base.in_features**-0.5)
        nn.init.zeros_(self.up.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training:
            return linear(inputs, self.weight, self.bias) + self.up(self.down(inputs))
        return linear(inputs, self.compute_merged_weight(), self.bias)  # the CPU back ends fold it into a constant

    def compute_merged_weight(self) -> Tensor:
        return self.weight + self.up.weight @ self.down.weight


class AdaptedVit(nn.Module):
    """N x H x W x 3 uint8 crops to N x `feature_width` features: the class token and the mean patch token."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, architecture: AdaptedVitArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        vit = timm.create_model(
            architecture.backbone, num_classes=0, depth=architecture.depth, img_size=architecture.input_size
        )
        if not isinstance(vit, VisionTransformer):
            raise FacewitnessError(f"backbone={architecture.backbone!r} is not a plain ViT")
        self.vit, self.feature_width = vit.requires_grad_(False), 2 * vit.embed_dim
        vit.norm.requires_grad_(True)
        for block in vit.blocks[architecture.frozen_blocks :]:
            for name in ADAPTED_LAYERS:
                block.set_submodule(name, LoraLinear(cast(nn.Linear, block.get_submodule(name)), architecture.rank))
            for name in ("norm1", "norm2"):
                block.get_submodule(name).requires_grad_(True)
        self.backbone_keys = {name for name, parameter in vit.named_parameters("vit") if not parameter.requires_grad}
        self.register_buffer("mean", torch.tensor(architecture.mean).view(3, 1, 1) * 255, persistent=False)
        self.register_buffer("deviation", torch.tensor(architecture.deviation).view(3, 1, 1) * 255, persistent=False)

    def extract_features(self, crops: Tensor) -> Tensor:
        pixels = (crops.float().permute(0, 3, 1, 2) - self.mean) / self.deviation
        if self.architecture.upscale_to:
            pixels = interpolate(pixels, self.architecture.upscale_to, mode="bicubic")
        tokens = self.vit.forward_features(pixels.to(self.vit.patch_embed.proj.weight.dtype)).float()
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)

    def merge_adapters(self) -> None:
        """Replace each `LoraLinear` with an equivalent `nn.Linear`, in place."""
        for name, layer in [*self.vit.named_modules()]:
            if isinstance(layer, LoraLinear):
                merged = nn.Linear(layer.down.in_features, layer.up.out_features, device="meta")
                merged.weight, merged.bias = nn.Parameter(layer.compute_merged_weight().detach()), layer.bias
                self.vit.set_submodule(name, merged)


def get_trained_state(stateful: Any) -> dict[str, Any]:
    """The `state_dict` of a module or an optimiser, without the frozen backbone of any `AdaptedVit` in it."""
    modules = stateful.named_modules() if isinstance(stateful, nn.Module) else []
    adapted = [(prefix, module) for prefix, module in modules if isinstance(module, AdaptedVit)]
    frozen = {f"{prefix}.{key}".lstrip(".") for prefix, module in adapted for key in module.backbone_keys}
    return {key: value for key, value in stateful.state_dict().items() if key not in frozen}
