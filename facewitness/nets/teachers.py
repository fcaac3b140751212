"""CDC's teachers as heads on one adapted ViT."""

import re
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from facewitness.bundle.architecture import AdaptedVitArchitecture
from facewitness.nets.base import Network, ParityLimits
from facewitness.nets.export_wrappers import ExportWrapper
from facewitness.nets.lora import ADAPTED_LAYERS, AdaptedVit

HEADS = ("manipulated", "swapped", "reenacted", "generated")
"""`swapped` is the paper's ID teacher, and `reenacted` its motion teacher."""
BLOCKS_PER_FILE = 5  # 35 MB of ViT-B in int8
ADAPTER_TENSOR = re.compile(r"^head\.|\.(down|up|norm\d?)\.")


class Teachers(AdaptedVit, Network):
    """N x H x W x 3 uint8 crops to N x 4 logits, in the order of `HEADS`."""

    architecture: AdaptedVitArchitecture

    def __init__(self, architecture: AdaptedVitArchitecture) -> None:
        super().__init__(architecture)
        self.head = nn.Linear(self.feature_width, len(HEADS))
        nn.init.zeros_(self.head.weight)

    def forward(self, crops: Tensor) -> Tensor:
        return self.classify(self.extract_features(crops))

    def classify(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features)

    def list_float_channels(self) -> list[bool]:
        """CLIP's outlier activations enter `mlp.fc2`. In int8, those layers multiply the logits' error by about six."""
        mask = []
        for block in self.vit.blocks:
            for name in ADAPTED_LAYERS:
                mask += [name == "mlp.fc2"] * block.get_parameter(f"{name}.weight").shape[1]
        return mask + [True] * self.head.in_features

    @property
    def parity_limits(self) -> dict[str, ParityLimits]:
        """For logits that span about -6 to 6."""
        limits = ParityLimits(fp32=(0.08, 0.5), low_precision=(0.2, 1.5), fp16=(0.05, 0.25))
        return {"logits": limits, "generated": limits}

    def wrap_for_inference(self) -> ExportWrapper:
        def compute_outputs(crops: Tensor) -> tuple[Tensor, ...]:
            logits = self.head(self.extract_features(crops))
            return logits[:, HEADS.index("manipulated")], logits[:, HEADS.index("generated")]

        return ExportWrapper(self, compute_outputs, self.create_example_crops(), "crops", "logits", "generated")

    def group_weights(self, tensor_names: Iterable[str]) -> dict[str, list[str]]:
        """Put every tensor that a recipe can train in one file, so that the backbone's files never change."""
        groups: dict[str, list[str]] = {f"{self.name}-adapter": []}
        for name in tensor_names:
            block = re.match(r"vit\.blocks\.(\d+)\.", name)
            file_index = int(block[1]) // BLOCKS_PER_FILE if block else 0
            part = "adapter" if ADAPTER_TENSOR.search(name) else f"backbone-{file_index + 1}"
            groups.setdefault(f"{self.name}-{part}", []).append(name)
        return groups

    def _cast_backbone_to_fp16(self) -> None:
        self.merge_adapters()
        self.vit.half()
