"""Open any supported source (path, bytes, binary stream or array) as a still image or a video."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from facewitness.errors import MediaError
from facewitness.media.files import (
    HEADER_BYTES,
    IMAGE_SIGNATURE,
    MAX_SECONDS,
    NOT_MEDIA,
    PLAYLIST_SIGNATURE,
    VIDEO_SIGNATURE,
    FileSource,
    has_video_suffix,
    open_stream,
    read_bytes,
)
from facewitness.media.image import convert_to_rgb_image, read_image_bytes
from facewitness.media.sequence import open_image_file
from facewitness.media.types import MediaInfo, RgbImage, StillImage, Video

type Source = FileSource | NDArray[Any]


def get_source_path(source: Source) -> str | None:
    """Return None for bytes, a stream or an array."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def open_media(source: Source, max_seconds: float = MAX_SECONDS) -> StillImage | Video:
    """Choose the decoder by content, whatever the suffix. Raises `MediaError`, with its `kind` set."""
    if isinstance(source, np.ndarray):
        pixels = convert_to_rgb_image(source)
        return StillImage(pixels, MediaInfo(pixels.shape[1], pixels.shape[0]))
    is_video = has_video_suffix(source)
    try:
        with ExitStack() as resources:
            stream = resources.enter_context(open_stream(source))
            header = read_bytes(stream, HEADER_BYTES)
            if IMAGE_SIGNATURE.match(header):
                is_video = False
                return open_image_file(read_image_bytes(stream))
            video = _open_container_video(stream, max_seconds, is_video or bool(VIDEO_SIGNATURE.match(header)))
            video.resources = resources.pop_all()
            return video
    except MediaError as error:
        if is_video:
            error.kind = "video"
        raise


def open_video(source: FileSource, max_seconds: float = MAX_SECONDS) -> Video:
    """As `open_media`, but a still image is an error."""
    media = open_media(source, max_seconds)
    if isinstance(media, StillImage):
        raise MediaError("expected a video, got a still image", "unsupported_format")
    return media


def iter_images(source: Source, frames_per_video: int, max_seconds: float = MAX_SECONDS) -> Iterator[RgbImage]:
    """Yield the still image, or up to `frames_per_video` evenly spaced frames."""
    media = open_media(source, max_seconds)
    if isinstance(media, StillImage):
        yield media.pixels
    else:
        with media:
            yield from media.sample_frames(frames_per_video)


def _open_container_video(stream: IO[bytes], max_seconds: float, is_video_expected: bool) -> Video:
    from facewitness.media.video import ContainerVideo, UnknownContainerError  # FFmpeg is slow to import

    try:
        if PLAYLIST_SIGNATURE.match(read_bytes(stream, HEADER_BYTES)):
            raise MediaError("the file is a playlist: scan the videos that it lists", "unsupported_format")
        return ContainerVideo(stream, max_seconds)
    except MediaError as error:
        if isinstance(error, UnknownContainerError) and not is_video_expected:
            raise MediaError(NOT_MEDIA, "unsupported_format") from error
        error.kind = "video"
        raise
