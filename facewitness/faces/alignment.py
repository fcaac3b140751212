"""Crop a face from an image so that its landmarks match a template."""

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from facewitness.faces.types import Points
from facewitness.media import RgbImage
from facewitness.media.image import resize_image


class AlignmentSpec(BaseModel):
    """The square input crop of a network."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    size: int = Field(ge=32, le=1024)
    template: tuple[tuple[float, float], ...] = Field(min_length=5, max_length=5)
    """Target positions of the five landmarks, as fractions of the side."""

    def compute_transform(self, landmarks: Points) -> Points:
        """Return the 2 x 3 least-squares similarity transform from image to crop coordinates."""
        source = landmarks @ np.array([1, 1j])
        target = np.array(self.template) @ np.array([1, 1j]) * self.size
        centred = source - source.mean()
        rotation = np.vdot(centred, target) / np.vdot(centred, centred)
        shift = target.mean() - rotation * source.mean()
        return np.array([[rotation.real, -rotation.imag, shift.real], [rotation.imag, rotation.real, shift.imag]])

    def align_face(self, image: RgbImage, landmarks: Points, *, for_detection: bool = False) -> RgbImage:
        """Return the aligned crop, with bicubic interpolation and a replicated border.

        `for_detection` selects bilinear interpolation and a black border.
        """
        region, matrix = self.extract_region(image, landmarks)
        flags, border = (
            (cv2.INTER_LINEAR, cv2.BORDER_CONSTANT) if for_detection else (cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
        )
        aligned = cv2.warpAffine(region, matrix, (self.size, self.size), flags=flags, borderMode=border)
        return np.asarray(aligned, np.uint8)

    def extract_region(self, image: RgbImage, landmarks: Points) -> tuple[RgbImage, Points]:
        """Return the region of `image` that the crop covers, and the transform from that region to the crop.

        A face much larger than the crop is downscaled by area averaging, since a warp alone would alias its texture.
        """
        matrix = self.compute_transform(landmarks)
        linear, shift = matrix[:, :2], matrix[:, 2]
        scale = np.hypot(*linear[0])
        corners = (np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * self.size - shift) @ np.linalg.inv(linear).T
        extent = np.array(image.shape[1::-1])
        low = np.clip(corners.min(0) - 3, 0, extent - 1).astype(int)
        high = np.clip(corners.max(0) + 4, low + 1, extent).astype(int)
        region = image[low[1] : high[1], low[0] : high[0]]
        step = np.ones(2)
        if scale < 0.75:
            width, height = np.ceil((high - low) * scale).astype(int)
            region = resize_image(region, (width, height))
            step = (high - low) / (width, height)
        return region, np.column_stack([linear * step, linear @ (low + (step - 1) / 2) + shift])

    def compute_coverage(self, image: RgbImage, landmarks: Points) -> float:
        """Return the fraction of the crop's area that lies inside `image`."""
        matrix, square = self.compute_transform(landmarks), np.array([[0, 0], [0, 1], [1, 1], [1, 0]])
        outline = (square * image.shape[1::-1]) @ matrix[:, :2].T + matrix[:, 2]
        area, _ = cv2.intersectConvexConvex((outline / self.size).astype(np.float32), square.astype(np.float32))
        return float(area)

    def widen(self, factor: float, size: int) -> "AlignmentSpec":
        """Return a spec with the same centre that covers `factor` times the side."""
        template = tuple(((x - 0.5) / factor + 0.5, (y - 0.5) / factor + 0.5) for x, y in self.template)
        return AlignmentSpec(size=size, template=template)


TIGHT = AlignmentSpec(size=224, template=((0.32, 0.39), (0.68, 0.39), (0.5, 0.605), (0.35, 0.765), (0.65, 0.765)))
"""Brow to chin: the crop that FaceForensics++ face images fill."""

_HEAD_POINTS = ((115.83, 145.78), (199.05, 144.34), (157.57, 197.00), (120.70, 234.70), (197.31, 233.37))
HEAD = AlignmentSpec(size=112, template=tuple((x / 317, y / 317) for x, y in _HEAD_POINTS))
"""The whole head, as ICT's authors align it."""
