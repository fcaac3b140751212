"""Open a source once, for both its pixels and its metadata."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import IO

from facewitness.media import Source, StillImage, Video, get_source_path, open_media
from facewitness.provenance import read_provenance
from facewitness.results import Provenance


@dataclass(frozen=True)
class MediaFile:
    media: StillImage | Video
    stream: IO[bytes] | None
    """The encoded file, seekable. None for an array."""

    def read_provenance(self, trust_anchors: str | None) -> Provenance | None:
        """For a video, call this after decoding: it moves the stream, and needs the upright frame size."""
        if self.stream is None:
            return None
        tags = self.media.tags if isinstance(self.media, Video) else None
        return read_provenance(self.stream, self.media.info, tags, trust_anchors)


@contextmanager
def open_media_file(source: Source, stream: IO[bytes] | None, max_duration_seconds: float) -> Iterator[MediaFile]:
    """As `open_media`. `stream` is `open_stream(source)`, or None for an array, and is left open."""
    # A path is passed as such, because its suffix shapes the errors.
    media = open_media(source if stream is None or get_source_path(source) else stream, max_duration_seconds)
    with media if isinstance(media, Video) else nullcontext():
        yield MediaFile(media, stream)
