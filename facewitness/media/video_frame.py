"""Convert a frame that FFmpeg decoded to the pixels that a player shows."""

import struct
from dataclasses import dataclass
from functools import cached_property

import av
import numpy as np
from av.sidedata.encparams import VideoEncParamsType
from av.sidedata.sidedata import SideDataContainer

from facewitness.media.color import convert_to_srgb, needs_conversion
from facewitness.media.files import convert_errors
from facewitness.media.interlacing import deinterlace, is_combed
from facewitness.media.types import RgbImage

_CONVERSION_ERROR = "a frame of the video cannot be converted"


@dataclass(frozen=True)
class VideoFrame:
    time: float
    decoded: av.VideoFrame
    pixel_aspect_ratio: float

    @property
    def size(self) -> tuple[int, int]:
        stored = max(1, round(self.decoded.width * self.pixel_aspect_ratio)), self.decoded.height
        return stored[::-1] if self._orientation[0] else stored

    def to_image(self, size: tuple[int, int] | None = None) -> RgbImage:
        is_transposed, row_step, column_step = self._orientation
        width, height = (size or self.size)[:: -1 if is_transposed else 1]
        primaries, transfer = self.decoded.color_primaries, self.decoded.color_trc
        with convert_errors(_CONVERSION_ERROR):
            frame = deinterlace(self.decoded) if is_combed(self.decoded) else self.decoded
            if needs_conversion(primaries, transfer):
                deep = np.asarray(frame.to_ndarray(width=width, height=height, format="rgb48le"), np.uint16)
                stored = convert_to_srgb(deep, primaries, transfer)
            else:
                stored = np.asarray(frame.to_ndarray(width=width, height=height, format="rgb24"), np.uint8)
        return np.ascontiguousarray((stored.swapaxes(0, 1) if is_transposed else stored)[::row_step, ::column_step])

    def compute_h264_quantizer(self) -> float | None:
        """Return the mean QP of the macroblocks, or None for another codec."""
        with convert_errors(_CONVERSION_ERROR):
            parameters = self._get_side_data().get("VIDEO_ENC_PARAMS")
            if parameters is None or parameters.codec_type != VideoEncParamsType.H264:
                return None
            return float(parameters.qp_map().mean())

    @cached_property
    def _orientation(self) -> tuple[bool, int, int]:
        """Whether to transpose, then the steps (1 or -1) of rows and columns: the nearest of the 8 display matrices."""
        with convert_errors(_CONVERSION_ERROR):
            matrix = self._get_side_data().get("DISPLAYMATRIX")
        # The matrix shows the stored point (x, y) at (xx * x + yx * y, xy * x + yy * y).
        xx, xy, _, yx, yy = (1, 0, 0, 0, 1) if matrix is None else struct.unpack_from("=5i", bytes(matrix))
        is_transposed = abs(xy) > abs(xx)
        vertical, horizontal = (xy, yx) if is_transposed else (yy, xx)
        return is_transposed, -1 if vertical < 0 else 1, -1 if horizontal < 0 else 1

    def _get_side_data(self) -> SideDataContainer:
        """`decoded.side_data` would keep the frame's buffers alive in a reference cycle."""
        return SideDataContainer(self.decoded)  # type: ignore[call-arg]
