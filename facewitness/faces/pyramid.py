"""Cut an image into the inputs of a face detector: tiles of an image pyramid, and windows around possible faces."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from facewitness.faces.types import Face
from facewitness.media import RgbImage
from facewitness.media.image import resize_image

FINE_SCALE, COARSE_SCALE = 0.5, 0.25
MIN_FINEST_SIDE = 256  # the finest pyramid level is not downscaled below this
LEVEL_STEP = 4
TILE_SIDE, TILE_OVERLAP = 640, 96  # the overlap contains any face that is too small for the next level
WINDOW_SIDE, WINDOW_MARGIN = 160, 32
CLOSE_UP_SIDE, CLOSE_UP_BORDER = 96, 32
INPUT_SIDES = (WINDOW_SIDE, MIN_FINEST_SIDE, TILE_SIDE)


class Tile(NamedTuple):
    pixels: RgbImage
    stride: float
    """Image pixels per tile pixel."""
    left: float
    top: float
    """With `left`, the tile's offset in its pyramid level."""


def iter_tiles(image: RgbImage, finest_scale: float) -> Iterator[Tile]:
    """Yield the tiles of each pyramid level, finest first. The last tile is a whole level."""
    side = max(image.shape[:2])
    level = _scale_image(image, min(1.0, max(finest_scale, MIN_FINEST_SIDE / side)))
    while True:
        stride = side / max(level.shape[:2])
        offsets = (range(0, max(1, length - TILE_OVERLAP), TILE_SIDE - TILE_OVERLAP) for length in level.shape[:2])
        for top, left in product(*offsets):
            yield Tile(level[top : top + TILE_SIDE, left : left + TILE_SIDE], stride, left, top)
        if max(level.shape[:2]) <= TILE_SIDE:
            return
        level = _scale_image(level, 1 / LEVEL_STEP)


def create_close_up(coarsest: Tile) -> Tile:
    """Return the whole image, so small that the network detects a face that fills it."""
    scale = CLOSE_UP_SIDE / max(coarsest.pixels.shape[:2])
    pixels = np.pad(_scale_image(coarsest.pixels, scale), [(CLOSE_UP_BORDER, CLOSE_UP_BORDER)] * 2 + [(0, 0)])
    return Tile(pixels, coarsest.stride / scale, -CLOSE_UP_BORDER, -CLOSE_UP_BORDER)


def list_windows(image: RgbImage, faces: Iterable[Face]) -> list[Tile] | None:
    """Return windows at `FINE_SCALE` that contain `faces`, or None if they have more pixels than the whole image."""
    side, radius = round(WINDOW_SIDE / FINE_SCALE), (WINDOW_SIDE / 2 - WINDOW_MARGIN) / FINE_SCALE
    pending, size = np.array([face.centre for face in faces]), np.array(image.shape[1::-1])
    corners = []
    while len(pending):
        corners.append((pending[0] - side / 2).clip(0, np.maximum(0, size - side)).astype(int))
        pending = pending[np.abs(pending - pending[0]).max(1) > radius]
        if len(corners) * side**2 > size.prod():
            return None
    return [
        Tile(
            _scale_image(image[y : y + side, x : x + side], FINE_SCALE), 1 / FINE_SCALE, x * FINE_SCALE, y * FINE_SCALE
        )
        for x, y in corners
    ]


def _scale_image(image: RgbImage, scale: float) -> RgbImage:
    height, width = (max(1, round(length * scale)) for length in image.shape[:2])
    return resize_image(image, (width, height))
