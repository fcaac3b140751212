"""Estimate from an image's header how strongly it was compressed."""

import re

import numpy as np
from PIL import Image

from facewitness.media.types import MediaInfo

# The luminance table of ITU-T T.81, Annex K, which libjpeg scales by its quality setting.
_BASE_TABLE = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
).ravel()
_SCALE_PERCENTS = np.array([5000 // quality if quality < 50 else 200 - 2 * quality for quality in range(1, 101)])
_LOG_TABLES = np.log(((_SCALE_PERCENTS[:, None] * _BASE_TABLE + 50) // 100).clip(1, 255))
_VP8_KEY_FRAME = re.compile(rb"VP8 .{7}\x9d\x01\x2a.{4}(.{1,32})", re.DOTALL)  # captures the coded frame header


def build_image_info(image: Image.Image, size: tuple[int, int], data: bytes, frame_count: int = 1) -> MediaInfo:
    """`size` is the upright width and height, and `data` the file that `image` was opened from."""
    codec = "jpeg" if image.format == "MPO" else str(image.format).lower()
    is_lossy = codec in ("jpeg", "avif", "heif") or (codec == "webp" and b"VP8 " in data)
    bits_per_pixel = 8 * len(data) / (size[0] * size[1] * frame_count) if is_lossy else None
    webp_quantizer = read_webp_quantizer(data) if codec == "webp" else None
    return MediaInfo(*size, codec, estimate_jpeg_quality(image), bits_per_pixel, webp_quantizer=webp_quantizer)


def estimate_jpeg_quality(image: Image.Image) -> int | None:
    """Exact for libjpeg's tables. For a camera's own tables, the quality with the nearest step sizes."""
    tables = getattr(image, "quantization", None)
    if not tables:
        return None
    luminance = np.log(np.clip(tables[min(tables)], 1, 255))
    return int(np.square(_LOG_TABLES - luminance).sum(1).argmin()) + 1


def read_webp_quantizer(data: bytes) -> float | None:
    """Parse the first VP8 frame header (RFC 6386, section 19.2). Return None for a lossless file."""
    if not (match := _VP8_KEY_FRAME.search(data)):
        return None
    header, segment_quantizers, is_absolute = _BooleanDecoder(match[1]), [0], False
    header.read_bits(2)  # colour space and clamping
    if header.read_bits(1):
        updates_map = header.read_bits(1)
        if header.read_bits(1):
            is_absolute = bool(header.read_bits(1))
            segment_quantizers = header.read_optional_values(4, 7)
            header.read_optional_values(4, 6)  # loop filter levels
        header.read_optional_values(3 * updates_map, 8, signed=False)
    header.read_bits(10)  # filter type, level and sharpness
    if header.read_bits(1) and header.read_bits(1):
        header.read_optional_values(8, 6)  # loop filter adjustments
    header.read_bits(2)  # partition count
    return float(np.mean(segment_quantizers)) + (0 if is_absolute else header.read_bits(7))


class _BooleanDecoder:
    """VP8's arithmetic decoder, for the header fields, whose bits all have the probability one half."""

    def __init__(self, data: bytes) -> None:
        self._value, self._range, self._shift = int.from_bytes(data.ljust(64, b"\0")), 255, 8 * 63

    def read_bits(self, bit_count: int) -> int:
        result = 0
        for _ in range(bit_count):
            split = 1 + (self._range - 1) // 2
            if bit := self._value >= split << self._shift:
                self._value -= split << self._shift
            self._range, result = self._range - split if bit else split, 2 * result + bit
            while self._range < 128:
                self._range, self._shift = 2 * self._range, self._shift - 1
        return result

    def read_optional_values(self, count: int, bit_count: int, signed: bool = True) -> list[int]:
        """Each value follows a presence flag, and precedes its sign. An absent value is 0."""
        return [
            self.read_bits(bit_count) * (-1 if signed and self.read_bits(1) else 1) if self.read_bits(1) else 0
            for _ in range(count)
        ]
