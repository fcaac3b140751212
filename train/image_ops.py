"""Image operations that blending and augmentation share. A `FloatImage` is float32 RGB, 0 to 255."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from facewitness.faces import TIGHT, Points
from facewitness.media import RgbImage

QUALITY_FLAGS = {".jpg": cv2.IMWRITE_JPEG_QUALITY, ".webp": cv2.IMWRITE_WEBP_QUALITY}

type FloatImage = NDArray[np.float32]


def to_float(array: object) -> FloatImage:
    return np.asarray(array, np.float32)


def to_uint8(pixels: FloatImage) -> RgbImage:
    return np.clip(pixels + 0.5, 0, 255).astype(np.uint8)


def compute_face_width(landmarks: Points) -> float:
    """Return the side of the tight crop, in pixels of the source image."""
    return float(TIGHT.size / np.hypot(*TIGHT.compute_transform(landmarks)[0, :2]))


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def blur_image(pixels: FloatImage, sigma: float) -> FloatImage:
    return to_float(cv2.GaussianBlur(pixels, (0, 0), sigma))


def sharpen_image(pixels: FloatImage, sigma: float, amount: float) -> FloatImage:
    return to_float(cv2.addWeighted(pixels, 1 + amount, blur_image(pixels, sigma), -amount, 0))


def resize_image(pixels: FloatImage, scale: float, interpolation: int = cv2.INTER_AREA) -> FloatImage:
    return to_float(cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=interpolation))


def resize_face(
    pixels: FloatImage, landmarks: Points, scale: float, interpolation: int = cv2.INTER_AREA
) -> tuple[FloatImage, Points]:
    return resize_image(pixels, scale, interpolation), (landmarks + 0.5) * scale - 0.5


def downscale_and_upscale(pixels: FloatImage, scale: float, rng: Generator) -> FloatImage:
    """Resize by `scale` and back, with random interpolation filters."""
    down_filter = int(rng.choice([cv2.INTER_AREA, cv2.INTER_LINEAR]))
    up_filter = int(rng.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC]))
    height, width = pixels.shape[:2]
    downscaled = cv2.resize(
        pixels, (max(1, int(width * scale)), max(1, int(height * scale))), interpolation=down_filter
    )
    return to_float(cv2.resize(downscaled, (width, height), interpolation=up_filter))


def restore_image(face: FloatImage, width: float, rng: Generator) -> FloatImage:
    """Imitate a swapper followed by a face restorer: denoised skin and sharpened edges."""
    face = downscale_and_upscale(face, min(0.9, rng.uniform(96, 200) / width), rng)
    smooth = cv2.bilateralFilter(to_uint8(face), 5 if width < 160 else 7, rng.uniform(15, 50), 3)
    return sharpen_image(to_float(smooth), max(0.7, width * rng.uniform(0.004, 0.01)), rng.uniform(0.4, 1.6))


def recolour_image(
    pixels: FloatImage, rng: Generator, *, tint: float, contrast: float, saturation: float
) -> FloatImage:
    """Apply colour jitter, each change up to the given fraction. Contrast is scaled about the mean."""
    saturation_factor = 1 + rng.uniform(-saturation, saturation)
    colour_matrix = saturation_factor * np.eye(3) + (1 - saturation_factor) * np.array([0.299, 0.587, 0.114])
    gain = 1 + rng.uniform(-contrast, contrast)
    mean = np.array(cv2.mean(pixels)[:3])
    offset = mean * (1 - gain + rng.uniform(-tint, tint) + rng.uniform(-tint, tint, 3) / 2)
    return to_float(cv2.transform(pixels, np.column_stack([colour_matrix * gain, offset])))


def add_noise(pixels: FloatImage, sigma: float, rng: Generator) -> FloatImage:
    noise = rng.standard_normal((*pixels.shape[:2], rng.choice([1, 3])), np.float32)
    return pixels + noise * np.float32(sigma)


def encode_image(image: RgbImage, suffix: str, quality: int | None = None) -> bytes:
    parameters = [] if quality is None else [QUALITY_FLAGS[suffix], quality]
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), parameters)[1].tobytes()


def decode_image(content: bytes) -> RgbImage:
    return np.asarray(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB), np.uint8)


def recompress_image(image: RgbImage, suffix: str, quality: int) -> RgbImage:
    return decode_image(encode_image(image, suffix, quality))


def create_smooth_field(shape: tuple[int, ...], spacing: float, rng: Generator) -> FloatImage:
    """Return two channels of standard normal noise, interpolated from a grid of `spacing` pixels."""
    height, width = shape[:2]
    coarse = rng.standard_normal((int(height / spacing) + 2, int(width / spacing) + 2, 2), np.float32)
    return to_float(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC))


def displace_image(pixels: FloatImage, field: FloatImage) -> FloatImage:
    flags = cv2.INTER_CUBIC | cv2.WARP_RELATIVE_MAP
    return to_float(cv2.remap(pixels, field, None, flags, borderMode=cv2.BORDER_REPLICATE))
