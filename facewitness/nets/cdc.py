"""The network that CDC's two teachers and its student share, in different sizes."""

from itertools import pairwise

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from facewitness.bundle.architecture import CdcArchitecture
from facewitness.nets.backbones import create_backbone
from facewitness.nets.base import Network, ParityLimits
from facewitness.nets.export_wrappers import ExportWrapper
from facewitness.nets.feature_transformer import FeatureTransformer


class Cdc(Network):
    """A backbone, then the Feature Transformer: N x H x W x 3 uint8 crops in, N forgery logits out."""

    explanation_suffix = "head"
    architecture: CdcArchitecture
    mean: Tensor
    deviation: Tensor
    typical: Tensor

    def __init__(self, architecture: CdcArchitecture, *, pretrained: bool = False, drop_path: float = 0.0) -> None:
        super().__init__()
        self.architecture = architecture
        backbone = create_backbone(architecture, pretrained=pretrained, drop_path=drop_path)
        self.stages, channels, side = backbone.stages, backbone.channels, backbone.grid_size
        self.pooled = None
        if architecture.pooled_head:
            self.pooled = nn.Sequential(
                backbone.head_projection, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(backbone.head_channels, 1)
            )
        else:
            self.stages.append(backbone.head_projection)
            channels = backbone.head_channels
        self.transformer = FeatureTransformer(channels, side * side, architecture.transformer)
        self.generated = nn.Linear(channels, 1) if architecture.generated_head else None
        self.register_buffer("mean", torch.tensor(architecture.mean).view(3, 1, 1) * 255)
        self.register_buffer("deviation", torch.tensor(architecture.deviation).view(3, 1, 1) * 255)
        self.register_buffer("typical", torch.zeros(channels, side, side))  # mean features of genuine faces

    def forward(self, crops: Tensor) -> Tensor:
        return self.classify(self.extract_features(crops))

    def extract_features(self, crops: Tensor) -> Tensor:
        pixels = (crops.float().permute(0, 3, 1, 2) - self.mean) / self.deviation
        if next(self.stages.parameters()).dtype == torch.float16:
            return self.stages(pixels.half()).float()
        return self.stages(pixels)

    def classify(self, features: Tensor) -> Tensor:
        logits = self.transformer(features).float()
        return logits if self.pooled is None else logits + self.pooled(features)[:, 0].float()

    def classify_generated(self, features: Tensor) -> Tensor:
        """Logits of a wholly generated face. Requires `generated_head`."""
        assert self.generated is not None
        return self.generated(features.mean((2, 3)))[:, 0].float()

    @property
    def supports_int8(self) -> bool:
        return self.architecture.is_vit

    @property
    def parity_limits(self) -> dict[str, ParityLimits]:
        fp32, low_precision = ((0.08, 0.5), (0.16, 1.0)) if self.supports_int8 else ((0.02, 0.25), (0.08, 0.75))
        limits = ParityLimits(fp32, low_precision, fp16=(0.05, 0.25))
        return {"logits": limits, "generated": limits}

    def wrap_for_inference(self) -> ExportWrapper:
        def compute_outputs(crops: Tensor) -> tuple[Tensor, ...]:
            features = self.extract_features(crops)
            outputs = self.classify(features), features - self.typical
            return outputs if self.generated is None else (*outputs, self.classify_generated(features))

        names = ("logits", "features") if self.generated is None else ("logits", "features", "generated")
        return ExportWrapper(self, compute_outputs, self.create_example_crops(), "crops", *names)

    def wrap_for_explanation(self) -> ExportWrapper:
        """Return the head alone, which occlusion maps run on modified features."""
        example = torch.zeros(2, *self.typical.shape)
        return ExportWrapper(self, lambda batch: (self.classify(batch + self.typical),), example, "features", "logits")

    def _cast_backbone_to_fp16(self) -> None:
        """Fold each BatchNorm into its convolution first, because its variances would underflow in FP16."""
        for block in [*self.stages.modules()]:
            for (conv_name, conv), (norm_name, norm) in pairwise([*block.named_children()]):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, BatchNormAct2d):
                    block.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
                    block.set_submodule(norm_name, norm.act)
        self.stages.half()
