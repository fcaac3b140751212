"""Draw heat and attention maps over face crops, and encode images for embedding in HTML."""

import base64

import cv2
import numpy as np
from numpy.typing import NDArray

from facewitness.media import RgbImage, downscale_image

DISPLAY_SIDE = 224
FULL_SCALE_HEAT = 0.3
"""The logit contribution at which a cell reaches full brightness. Fixed, so that a low-scoring face stays dark."""


def draw_heat_overlay(crop: RgbImage, heat_map: NDArray[np.float32]) -> RgbImage:
    """Return `crop` in greyscale, coloured where cells raised the score."""
    return _draw_overlay(crop, heat_map, FULL_SCALE_HEAT, cv2.COLORMAP_INFERNO)


def draw_attention_overlay(crop: RgbImage, attention: NDArray[np.float32]) -> RgbImage:
    """Use another colour map than heat does, since attention is no evidence of forgery."""
    return _draw_overlay(crop, attention - attention.min(), 1e-9, cv2.COLORMAP_VIRIDIS)


def resize_for_display(crop: RgbImage) -> RgbImage:
    return np.asarray(cv2.resize(crop, (DISPLAY_SIDE, DISPLAY_SIDE), interpolation=cv2.INTER_CUBIC), np.uint8)


def _draw_overlay(crop: RgbImage, grid: NDArray[np.float32], min_full_scale: float, colour_map: int) -> RgbImage:
    crop = resize_for_display(crop)
    upsampled = cv2.resize(grid, crop.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    intensity = np.clip(upsampled / max(min_full_scale, float(upsampled.max())), 0, 1)[..., None]
    colours = cv2.applyColorMap((90 + 150 * intensity).astype(np.uint8), colour_map)[..., ::-1]
    grey = 0.8 * cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY)[..., None]
    return np.asarray(grey + (colours - grey) * 0.75 * intensity, np.uint8)


def encode_jpeg(image: RgbImage, max_side: int = 1400) -> bytes:
    pixels = cv2.cvtColor(downscale_image(image, max_side), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()


def encode_data_url(content: bytes, media_type: str = "image/jpeg") -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
