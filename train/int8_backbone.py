"""Run a frozen backbone's linear layers in int8 while its adapters train. VNNI makes that twice as fast as bf16."""

from itertools import product
from typing import Any, cast

import torch
from torch import Tensor, nn

from facewitness.nets.lora import ADAPTED_LAYERS, AdaptedVit, LoraLinear

INT8_MAX = 127


def _quantise_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the int8 values and a column of scales."""
    scales = matrix.abs().amax(1, keepdim=True).clamp_min(1e-30) / INT8_MAX
    return (matrix * scales.reciprocal()).round().to(torch.int8), scales


def _multiply_int8(rows: Tensor, transposed_weight: Tensor) -> Tensor:
    values, scales = _quantise_rows(rows)
    return torch._int_mm(values, transposed_weight.t()) * scales


class _Int8Product(torch.autograd.Function):
    """`inputs @ weight.T`, with a scale for each token in both passes. The weight has no gradient."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, transposed_weight: Tensor, scales: Tensor) -> Tensor:
        context.save_for_backward(transposed_weight, scales)
        return _multiply_int8(inputs, weight) * scales

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        transposed_weight, scales = context.saved_tensors
        return _multiply_int8(gradient * scales, transposed_weight), None, None, None


class Int8Linear(nn.Module):
    """Replaces a frozen `nn.Linear` or a `LoraLinear` on a CPU, with the same `state_dict`."""

    def __init__(self, layer: nn.Linear | LoraLinear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.down: nn.Linear | None = getattr(layer, "down", None)
        self.up: nn.Linear | None = getattr(layer, "up", None)
        values, scales = _quantise_rows(layer.weight)  # lossless, because a packed backbone has the same scales
        self._operands = values, values.t().contiguous(), scales.t()  # not buffers, which training would average

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        outputs = _Int8Product.apply(rows.float(), *self._operands) + self.bias
        if self.down and self.up:
            outputs = outputs + self.up(self.down(rows))
        outputs = outputs.unflatten(0, inputs.shape[:-1])
        return outputs.bfloat16() if torch.is_autocast_enabled("cpu") else outputs


def quantise_frozen_layers(network: nn.Module) -> None:
    """Replace the linear layers in the blocks of each `AdaptedVit` in `network`, in place."""
    for adapted_vit in [module for module in network.modules() if isinstance(module, AdaptedVit)]:
        for block, name in product(adapted_vit.vit.blocks, ADAPTED_LAYERS):
            block.set_submodule(name, Int8Linear(cast(nn.Linear, block.get_submodule(name))))
