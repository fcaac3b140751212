"""File suffixes, signatures and size limits, and opening a source as a seekable stream."""

import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from facewitness.errors import MediaError, MediaErrorCode

type FileSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

# A suffix decides only whether an unreadable file is reported as an error or skipped. Suffixes that other file
# types share (.ts, .mts, .mod, .ogg) are therefore not listed; such files are recognized by content.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".avifs"}
    | {".heic", ".heics", ".heif", ".heifs", ".hif", ".tif", ".tiff", ".bmp", ".gif"}
)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".webm", ".mkv", ".avi", ".m2ts", ".mpg", ".mpeg", ".vob"}
    | {".flv", ".f4v", ".wmv", ".ogv", ".mxf", ".dv", ".rmvb"}
)
REPORT_SUFFIX = ".facewitness"
MAX_FILE_BYTES = 50_000_000_000
MAX_SECONDS = 3 * 3600
NOT_MEDIA = (
    "the file is not a JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP or GIF photo, nor a video in a supported container, "
    "or its header is damaged"
)

HEADER_BYTES = 512
IMAGE_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0"
    rb"|....ftyp(?:avi[fs]|he[iv][cxms]|mif[12]|msf1)",
    re.DOTALL,
)
TRANSPORT_STREAM_SIGNATURE = re.compile(rb"G.{187}G.{187}G|....G.{191}G.{191}G", re.DOTALL)
VIDEO_SIGNATURE = re.compile(
    rb"....ftyp(?!M4[ABP] )|\x1a\x45\xdf\xa3|RIFF....AVI |FLV\x01|\0\0\x01\xba|\x30\x26\xb2\x75|"
    + TRANSPORT_STREAM_SIGNATURE.pattern,
    re.DOTALL,
)
"""The common containers, to tell a damaged video from a file of another type. FFmpeg recognizes the intact ones."""
PLAYLIST_SIGNATURE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:#EXTM3U|ffconcat|(?:<\?xml[^>]*>\s*)?<MPD)")

_CHUNK_BYTES = 1 << 20
_MAX_IN_MEMORY_BYTES = 64 << 20


def has_media_suffix(path: Path) -> bool:
    """macOS's `._` sidecar files carry the suffix of the file that they describe, and do not count."""
    return path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES and not path.name.startswith("._")


def has_video_suffix(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in VIDEO_SUFFIXES


@contextmanager
def open_stream(source: FileSource) -> Iterator[IO[bytes]]:
    """Yield `source` as a seekable stream at offset 0. Raises `MediaError` if it is unreadable, empty or too large.

    A caller's stream is read from its current position and is left open.
    """
    with convert_errors("the file cannot be opened", "unreadable"):
        stream = _open_seekable(source)
    try:
        with convert_errors("the file cannot be read", "unreadable"):
            _check_size(get_stream_size(stream))
        yield stream
    finally:
        if stream is not source:
            stream.close()


def get_stream_size(stream: IO[bytes]) -> int:
    """Return the size in bytes, and rewind the stream."""
    stream.seek(0, os.SEEK_END)
    size = stream.tell()
    stream.seek(0)
    return size


def read_bytes(stream: IO[bytes], count: int = -1) -> bytes:
    """Return the first `count` bytes, or all of them."""
    with convert_errors("the file cannot be read", "unreadable"):
        stream.seek(0)
        return stream.read(count)


@contextmanager
def convert_errors(message: str, code: MediaErrorCode = "corrupt") -> Iterator[None]:
    """Re-raise any exception as `MediaError`: on malformed input, decoders raise types that share no narrower base."""
    try:
        yield
    except MediaError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise MediaError(f"{message}: {cause}", code) from error


def _open_seekable(source: FileSource) -> IO[bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, str | os.PathLike):
        if not stat.S_ISREG(Path(source).stat().st_mode):  # opening a FIFO would block
            raise MediaError("this is not a file, but a device or a directory that was not searched")
        return Path(source).open("rb")
    if isinstance(source, io.TextIOBase):
        raise MediaError("expected a binary stream, got a text stream: open the file with mode 'rb'")
    if hasattr(source, "seekable") and source.seekable() and source.tell() == 0:
        return source
    copy = SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES)  # noqa: SIM115 (closed by open_stream)
    while copy.tell() <= MAX_FILE_BYTES and (chunk := source.read(_CHUNK_BYTES)):
        copy.write(chunk)
    return copy


def _check_size(size: int) -> None:
    if size == 0:
        raise MediaError("the file is empty", "empty")
    if size > MAX_FILE_BYTES:
        raise MediaError(f"the file is larger than the limit of {MAX_FILE_BYTES // 10**9} GB", "too_large")
