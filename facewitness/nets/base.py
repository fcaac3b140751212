"""The interface through which export and the GPU back ends handle any network."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from facewitness.bundle.architecture import NetworkArchitecture
from facewitness.bundle.registry import NETWORKS, get_network_name
from facewitness.nets.export_wrappers import ExportWrapper


@dataclass(frozen=True)
class ParityLimits:
    """The allowed (mean, maximum) error of one graph output against FP32 torch, at each precision."""

    fp32: tuple[float, float]
    """On a CPU back end. Nearly all of this error comes from storing the weights in FP16 or int8."""
    low_precision: tuple[float, float]
    """On a CPU back end in bf16 or int8."""
    fp16: tuple[float, float] | None = None
    """On a GPU back end. None for an output of the explanation graph, which always runs on the CPU."""
    norm_order: int = 2
    """The error is this norm of the difference over every axis after the second: for a scalar, its absolute value."""


class Network(nn.Module, ABC):
    """A network in `bundle.registry`. Its constructor takes its architecture as the only required argument."""

    architecture: NetworkArchitecture
    explanation_suffix: ClassVar[str | None] = None
    """The explanation graph is `NAME-SUFFIX.onnx`. None if the network has none."""

    @property
    def name(self) -> str:
        return get_network_name(self.architecture)

    @property
    def supports_int8(self) -> bool:
        """Whether its linear layers are stored and run in int8. This pays off for ViTs, and not for CNNs."""
        return True

    def list_float_channels(self) -> list[bool] | None:
        """Return a mask over the linear layers' concatenated input channels, true where int8 is too inaccurate."""
        return None

    @property
    @abstractmethod
    def parity_limits(self) -> dict[str, ParityLimits]:
        """By output name, for each output of either graph that is compared with torch."""

    @abstractmethod
    def wrap_for_inference(self) -> ExportWrapper:
        """Return the graph that a scan runs, from `crops` to the outputs that its signals name."""

    def wrap_for_explanation(self) -> ExportWrapper | None:
        """Return the graph that only reports run. Its input is `crops` or an output of the inference graph."""
        return None

    def group_weights(self, tensor_names: Iterable[str]) -> dict[str, list[str]]:
        """Assign each of `tensor_names` to the stem of a safetensors file."""
        return {self.name: list(tensor_names)}

    def convert_to_fp16(self) -> Self:
        """Return a copy with an FP16 backbone. Input normalization and the heads stay in FP32."""
        network = deepcopy(self).eval()
        network._cast_backbone_to_fp16()
        return network

    def create_example_crops(self) -> Tensor:
        size = self.architecture.crop.size
        return torch.zeros(2, size, size, 3, dtype=torch.uint8)

    @abstractmethod
    def _cast_backbone_to_fp16(self) -> None: ...


def create_network(architecture: NetworkArchitecture) -> Network:
    """Instantiate the registered class for `architecture`, with untrained weights."""
    return resolve_name(NETWORKS[get_network_name(architecture)].implementation)(architecture)
