"""YuNet (Wu, Peng and Yu), the face detector, with its BatchNorm layers folded into the convolutions."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d

from facewitness.bundle.architecture import YunetArchitecture
from facewitness.faces.yunet import CELLS_OUTPUT, STRIDES
from facewitness.nets.base import Network, ParityLimits
from facewitness.nets.export_wrappers import ExportWrapper

WIDTH = 64
STAGE_WIDTHS = ((16, 16, 32, 32, WIDTH), *[(WIDTH,) * 3] * len(STRIDES))
HEAD_WIDTHS = {"face": 1, "box": 4, "objectness": 1, "landmarks": 10}


def _build_separable_convolution(input_width: int, output_width: int, *, has_relu: bool = True) -> nn.Sequential:
    pointwise = nn.Conv2d(input_width, output_width, 1)
    depthwise = nn.Conv2d(output_width, output_width, 3, padding=1, groups=output_width)
    return nn.Sequential(pointwise, depthwise, nn.ReLU() if has_relu else nn.Identity())


class Yunet(Network):
    """N x H x W x 3 uint8 images to N x cells x 15 values, which `faces.yunet` decodes. H and W are multiples of 32.

    The convolutions are registered in the order of the authors' weights.
    """

    architecture: YunetArchitecture

    def __init__(self, architecture: YunetArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), _build_separable_convolution(16, 16))
        self.stages = nn.ModuleList(
            nn.Sequential(*(_build_separable_convolution(*pair) for pair in pairwise(widths)))
            for widths in STAGE_WIDTHS
        )
        self.neck = nn.ModuleList(_build_separable_convolution(WIDTH, WIDTH) for _ in STRIDES)
        self.heads = nn.ModuleList(
            nn.ModuleList(_build_separable_convolution(WIDTH, width, has_relu=False) for _ in STRIDES)
            for width in HEAD_WIDTHS.values()
        )

    def forward(self, images: Tensor) -> Tensor:
        features, levels = self.stem(images.float().permute(0, 3, 1, 2)), []
        for stage in self.stages:
            levels.append(features := stage(max_pool2d(features, 2)))
        cells: list[Tensor] = []
        for index in reversed(range(len(STRIDES))):
            features = self.neck[index](levels.pop() + interpolate(features, scale_factor=2) if cells else levels.pop())
            face, box, objectness, landmarks = (head.get_submodule(str(index))(features) for head in self.heads)
            confidence = (face.sigmoid() * objectness.sigmoid()).sqrt()
            cells.insert(0, torch.cat([confidence, box, landmarks], 1).flatten(2))
        return torch.cat(cells, 2).mT

    @property
    def supports_int8(self) -> bool:
        return False

    @property
    def parity_limits(self) -> dict[str, ParityLimits]:
        """Offsets are in units of a cell."""
        return {CELLS_OUTPUT: ParityLimits(fp32=(0.01, 0.1), low_precision=(0.01, 0.1), fp16=(0.02, 0.3))}

    def wrap_for_inference(self) -> ExportWrapper:
        wrapper = ExportWrapper(
            self, lambda images: (self(images),), self.create_example_crops(), "crops", CELLS_OUTPUT
        )
        if self.architecture.accepts_any_size:
            wrapper.dynamic_axes |= {
                1: STRIDES[-1] * torch.export.Dim("rows"),
                2: STRIDES[-1] * torch.export.Dim("columns"),
            }
        return wrapper

    def _cast_backbone_to_fp16(self) -> None:
        """It stays in FP32: it is tiny, and every other network's crop depends on its landmarks."""
