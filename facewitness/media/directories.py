"""Find the media files in a directory tree by their content."""

import os
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from facewitness.errors import MediaError
from facewitness.media.files import (
    HEADER_BYTES,
    IMAGE_SIGNATURE,
    REPORT_SUFFIX,
    VIDEO_SIGNATURE,
    has_media_suffix,
    open_stream,
    read_bytes,
)


@dataclass(frozen=True)
class DirectorySearch:
    media: list[Path]
    """Sorted. Includes files and directories that cannot be read, so that scanning them reports the error."""
    skipped: list[Path]
    """Sorted. Files that are neither images nor videos."""


def media_in(directory: Path) -> list[Path]:
    """Return the images and videos at any depth below `directory`, sorted."""
    return search_directory(directory).media


def search_directory(directory: Path) -> DirectorySearch:
    """Classify every file below `directory`, except those in report directories.

    Symbolic links are followed. Each directory is visited once, by its real path where the tree contains that,
    and a link to an ancestor of `directory` is a loop.
    """
    media: list[Path] = []
    skipped: list[Path] = []
    visited = set(Path(os.path.realpath(directory)).parents)
    roots = deque([directory])
    while roots:
        for parent, subdirectories, names in os.walk(
            roots.popleft(), onerror=lambda error: media.append(Path(error.filename))
        ):
            if (real_path := Path(os.path.realpath(parent))) in visited:
                subdirectories.clear()
                continue
            visited.add(real_path)
            subdirectories[:] = sorted(name for name in subdirectories if not name.endswith(REPORT_SUFFIX))
            roots.extend(path for name in subdirectories if (path := Path(parent, name)).is_symlink())
            for path in (Path(parent, name) for name in names):
                (media if is_media_file(path) else skipped).append(path)
    return DirectorySearch(sorted(media), sorted(skipped))


def is_media_file(path: Path) -> bool:
    """True if the content is an image or video, or if the file is unreadable and may be one."""
    if has_media_suffix(path):
        return True
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises PermissionError before Python 3.14)
        return False
    try:
        with open_stream(path) as stream:
            header = read_bytes(stream, HEADER_BYTES)
            if IMAGE_SIGNATURE.match(header):
                return True
            from facewitness.media.container import probe_video  # FFmpeg is slow to import

            has_video = probe_video(stream)
            return bool(VIDEO_SIGNATURE.match(header)) if has_video is None else has_video
    except MediaError as error:
        return error.code == "unreadable"
