"""Types that the decoders share: pixels, media properties, and the interface of anything with several frames."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

type RgbImage = NDArray[np.uint8]
"""Height x width x 3, in RGB order."""


@dataclass(frozen=True)
class MediaInfo:
    """Upright size and compression strength. A measure that does not apply to the codec is None."""

    width: int
    height: int
    codec: str | None = None
    """Pillow's format name in lower case, or FFmpeg's codec name. None for an array."""
    jpeg_quality: int | None = None
    """The libjpeg quality, 1 to 100, whose luminance quantization table is nearest to the file's."""
    bits_per_pixel: float | None = None
    """Compressed bits per pixel and frame, for lossy codecs. Static or flat content lowers it at any quality."""
    h264_quantizer: float | None = None
    """Median over the sampled frames of the mean QP, 0 to 51 at 8 bits. Set once the frames have been sampled."""
    webp_quantizer: float | None = None
    """The mean quantizer index, 0 to 127, over the segments of a lossy WebP's first frame."""
    keyframe_bytes: int | None = None
    """The size of a lossy video's largest frame, which static content does not lower."""


@dataclass(frozen=True, eq=False)
class StillImage:
    pixels: RgbImage
    info: MediaInfo


class Frame(Protocol):
    @property
    def time(self) -> float:
        """Seconds from the start."""

    @property
    def size(self) -> tuple[int, int]:
        """Upright width and height."""

    def to_image(self, size: tuple[int, int] | None = None) -> RgbImage:
        """Convert to upright sRGB pixels, resized to `size` (width, height) if given."""


class Video(ABC):
    """A video, an animation or a multi-page image. Use it as a context manager, which closes the source."""

    duration: float
    info: MediaInfo
    samples_every_frame = False
    """True for animations and pages, where a frame need not resemble its neighbours."""

    def __init__(self) -> None:
        self.decode_errors: list[str] = []
        """Why visible content was not sampled, in the user's language. Complete once the frames are exhausted."""
        self.tags: dict[str, str] = {}
        """The container's and the video stream's metadata. Untrusted text."""
        self.resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()

    @abstractmethod
    def iter_frames(self, *, start: float = 0.0, skip_nonreference: bool = False) -> Iterator[Frame]:
        """Yield frames in display order, beginning at or before `start` seconds.

        `skip_nonreference` allows the decoder to drop short frames that no other frame depends on.
        Raises `MediaError` if no frame can be decoded.
        """

    @abstractmethod
    def iter_samples(self, interval: float, min_count: int) -> Iterator[Frame]:
        """Yield the frames to scan: at least one every `interval` seconds, and about `min_count` of a short clip."""

    @abstractmethod
    def count_frames(self) -> int: ...

    def sample_frames(self, count: int) -> Iterator[RgbImage]:
        """Yield up to `count` frames, evenly spaced by frame index."""
        frame_count = self.count_frames()
        selected_indices = {int((part + 0.5) * frame_count / count) for part in range(count)}
        yield from (frame.to_image() for index, frame in enumerate(self.iter_frames()) if index in selected_indices)

    def _add_decode_error(self, message: str) -> None:
        if message not in self.decode_errors:
            self.decode_errors.append(message)
