"""Convert ICC-tagged, wide-gamut and HDR pixels to sRGB, on which the networks are trained."""

from functools import cache, lru_cache
from io import BytesIO

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from facewitness.media.types import RgbImage

# Code points of ITU-T H.273.
PQ, HLG = 16, 18
HDR_TRANSFERS = (PQ, HLG)
BT709, BT2020, DISPLAY_P3 = 1, 9, 12
_TO_BT709 = {
    BT709: np.eye(3),
    BT2020: np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]),
    DISPLAY_P3: np.array([[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]]),
}
WIDE_PRIMARIES = (BT2020, DISPLAY_P3)
_BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]], np.float32)
REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
HLG_PEAK_NITS, HLG_SYSTEM_GAMMA = 1000, 1.2  # ITU-R BT.2100
SDR_GAMMA = 2.4  # ITU-R BT.1886
KNEE = 0.8
"""Linear light, relative to reference white, above which highlights are compressed."""
_LEVELS = np.linspace(0, 1, 1 << 16)
_STRIP_ROWS = 64  # bounds the float32 buffers


def needs_conversion(primaries: int, transfer: int) -> bool:
    return transfer in HDR_TRANSFERS or primaries in WIDE_PRIMARIES


def convert_to_srgb(pixels: NDArray[np.uint16], primaries: int, transfer: int) -> RgbImage:
    """Map full-range 16-bit RGB to BT.709 primaries, and tone-map it if `transfer` is PQ or HLG.

    Light below `KNEE` is reproduced exactly, so skin has the values of the same scene in SDR. FFmpeg's own mapping
    takes 3 seconds to build its table for each file, and clips highlights.
    """
    is_hdr = transfer in HDR_TRANSFERS
    matrix = _TO_BT709.get(primaries, _TO_BT709[BT2020])
    output = np.empty(pixels.shape, np.uint8)
    for top in range(0, len(pixels), _STRIP_ROWS):
        linear = _build_eotf_table(transfer).take(pixels[top : top + _STRIP_ROWS])
        if transfer == HLG:
            linear *= cv2.transform(linear, _BT2020_LUMINANCE)[..., None] ** (HLG_SYSTEM_GAMMA - 1)
        converted = np.asarray(cv2.transform(linear, matrix), np.float32).clip(0)
        if is_hdr:
            peak = np.maximum(np.maximum(converted[..., 0], converted[..., 1]), converted[..., 2]).clip(KNEE)
            converted *= ((1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak)[..., None]
        output[top : top + _STRIP_ROWS] = converted.clip(0, 1) ** (1 / SDR_GAMMA) * 255 + 0.5
    return output


@cache
def _build_eotf_table(transfer: int) -> NDArray[np.float32]:
    """Linear light relative to reference white for each 16-bit value. For HLG, the system gamma is still to apply."""
    if transfer == PQ:
        power = _LEVELS ** (1 / 78.84375)
        nits = 10_000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
        linear = nits / REFERENCE_WHITE_NITS
    elif transfer == HLG:
        highlights = (np.exp((_LEVELS - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(_LEVELS <= 0.5, _LEVELS**2 / 3, highlights)
        linear = scene * (HLG_PEAK_NITS / REFERENCE_WHITE_NITS) ** (1 / HLG_SYSTEM_GAMMA)
    else:
        linear = _LEVELS**SDR_GAMMA
    return linear.astype(np.float32)


def apply_icc_profile(image: Image.Image, profile: bytes) -> Image.Image:
    """Convert an L, RGB or CMYK image to sRGB. Like a viewer, ignore a profile that is invalid or for another mode."""
    transform = _build_icc_transform(profile, image.mode)
    return image if transform is None else image.point(transform)


@lru_cache(maxsize=16)
def _build_icc_transform(profile: bytes, mode: str) -> Image.ImagePointHandler | None:
    """Return None if there is nothing to convert, as with the many variants of the sRGB profile."""
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # the one-pixel cache is not thread-safe
        )
    except (ImageCms.PyCMSError, OSError, ValueError):
        return None
    if mode == "RGB":
        grid = np.stack(np.meshgrid(*[np.arange(0, 256, 51, dtype=np.uint8)] * 3), -1).reshape(1, -1, 3)
        if np.abs(np.asarray(transform.apply(Image.fromarray(grid)), int) - grid).mean() < 0.5:
            return None
    return transform
