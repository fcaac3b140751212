"""A labelled image, video or directory of frames."""

import hashlib
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from facewitness.media import VIDEO_SUFFIXES, RgbImage, iter_images, media_in, read_image
from facewitness.media.image import decode_image

GENUINE, FORGED = "real", "fake"


@dataclass(frozen=True)
class Sample:
    file: Path
    method: str
    """`real`, or the name of the forgery method."""
    person: str = ""
    """Group for splitting and resampling, shared by a forgery and its original. Loaders always set it."""
    member: str = ""
    """Name of the image inside `file`, if that is a zip archive. No handle is stored, so a sample can be pickled."""
    dataset: str = ""
    """The public data set that `file` belongs to, if it was recognised."""
    original_id: str = ""
    """Identifier, within `dataset`, of the original that `file` shows or was forged from."""
    parent_video: str = ""
    """Name of the video that `file` was extracted from, if it is a single frame."""

    @property
    def forged(self) -> bool:
        return self.method != GENUINE

    @property
    def is_video(self) -> bool:
        return self.file.suffix.lower() in VIDEO_SUFFIXES or (not self.file.suffix and self.file.is_dir())

    @property
    def media_key(self) -> tuple[Path, str, str]:
        """Equal for the extracted frames of one video, and otherwise unique."""
        if self.parent_video:
            return self.file.parent, self.parent_video, self.method
        return self.file, self.member, self.method

    @property
    def is_test_split(self) -> bool:
        """A hash of `person` selects the test half, for published metrics. Only the dev half may tune a recipe."""
        return hashlib.sha256(self.person.encode(errors="surrogateescape")).digest()[0] % 2 == 1

    def iter_frames(self, frames_per_video: int) -> Iterator[RgbImage]:
        """Yield the image, or up to `frames_per_video` evenly spaced frames."""
        if self.member:
            with _open_archive(self.file, self.file.stat().st_mtime_ns).open(self.member) as stream:
                yield decode_image(stream)
        elif self.file.is_dir():
            paths = media_in(self.file)
            indices = np.linspace(0, len(paths) - 1, min(frames_per_video, len(paths))).round().astype(int)
            yield from (read_image(paths[index]) for index in indices)
        else:
            yield from iter_images(self.file, frames_per_video)


@lru_cache(maxsize=4)
def _open_archive(file: Path, mtime_ns: int) -> zipfile.ZipFile:
    """Cached because parsing the central directory is slower than decoding an image. `mtime_ns` is a cache key."""
    return zipfile.ZipFile(file)
