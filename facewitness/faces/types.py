"""A detected face, the face detector protocol, and box overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from facewitness.errors import MediaError
from facewitness.media import RgbImage

type Points = NDArray[np.float64]
MAX_FACES = 500


@dataclass(frozen=True, eq=False)
class Face:
    box: Points
    """x, y, width, height. It may extend beyond the image."""
    landmarks: Points
    """5 x 2: the eyes, the nose tip and the mouth corners, each pair ordered left to right in the image."""
    confidence: float

    @property
    def centre(self) -> Points:
        return self.box[:2] + self.box[2:] / 2

    @property
    def area(self) -> float:
        return float(self.box[2] * self.box[3])

    def clip_box(self, image: RgbImage) -> list[int]:
        """Return the box in integer pixels, clipped to `image`."""
        extent = np.array(image.shape[1::-1])
        low = np.clip(self.box[:2].round(), 0, extent - 1)
        high = np.clip((self.box[:2] + self.box[2:]).round(), low + 1, extent)
        return [int(value) for value in (*low, *(high - low))]

    def transform(self, matrix: Points) -> "Face":
        """Apply a 2 x 3 similarity transform. The box stays axis-aligned."""
        linear, shift = matrix[:, :2], matrix[:, 2]
        size = self.box[2:] * np.hypot(*linear[0])
        corner = linear @ self.centre + shift - size / 2
        return Face(np.concatenate([corner, size]), self.landmarks @ linear.T + shift, self.confidence)


class FaceDetector(Protocol):
    def detect_faces(self, image: RgbImage) -> list[Face]:
        """Return every face in `image`, largest first. Raises `MediaError` for more than `MAX_FACES`."""

    def track_faces(self, image: RgbImage, faces: Sequence[Face]) -> list[Face]:
        """Return at least those of an earlier frame's `faces` that are still near their previous position."""


def check_face_count(faces: list[Face]) -> list[Face]:
    if len(faces) > MAX_FACES:
        raise MediaError(f"the picture has more than the limit of {MAX_FACES} faces: crop it", "too_many_faces")
    return faces


def boxes_overlap(boxes: Points, box: Points, min_fraction: float = 0.6) -> NDArray[np.bool_]:
    """For each of `boxes`: whether it covers `min_fraction` of the smaller box, and the areas differ under 9-fold."""
    low = np.maximum(boxes[..., :2], box[:2])
    high = np.minimum(boxes[..., :2] + boxes[..., 2:], box[:2] + box[2:])
    areas, area = boxes[..., 2:].prod(-1), box[2:].prod()
    smaller, larger = np.minimum(areas, area), np.maximum(areas, area)
    return np.asarray(((high - low).clip(0).prod(-1) > min_fraction * smaller) & (smaller > larger / 9))
