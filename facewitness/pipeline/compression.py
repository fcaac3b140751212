"""Detect compression that is strong enough to erase the traces of a forgery. `benchmarks.compression` measures it."""

import math

from facewitness.media import MediaInfo

MIN_MEASURES = {"jpeg_quality": 40, "normalized_bits_per_pixel": 0.18}
MAX_MEASURES = {"webp_quantizer": 50, "h264_quantizer": 38}
REFERENCE_PIXEL_COUNT = 448**2  # of the images on which the bound on bits per pixel is measured


def get_compression_measure(info: MediaInfo) -> tuple[str, float] | None:
    """Return the name and value of the best available measure, or None for a lossless file.

    A quantizer does not depend on the content. Other codecs have only their size, which grows more slowly than the
    pixel count at a constant quality, so the bits per pixel of a large image are scaled up.
    """
    for name in ("jpeg_quality", "webp_quantizer", "h264_quantizer"):
        if (value := getattr(info, name)) is not None:
            return name, value
    if info.bits_per_pixel is None:
        return None
    pixel_count = max(1, info.width * info.height)
    bits_per_pixel = info.bits_per_pixel if info.keyframe_bytes is None else 8 * info.keyframe_bytes / pixel_count
    return "normalized_bits_per_pixel", bits_per_pixel * max(1, math.sqrt(pixel_count / REFERENCE_PIXEL_COUNT))


def is_heavily_compressed(info: MediaInfo) -> bool:
    if (measure := get_compression_measure(info)) is None:
        return False
    name, value = measure
    return not MIN_MEASURES.get(name, -math.inf) <= value <= MAX_MEASURES.get(name, math.inf)
