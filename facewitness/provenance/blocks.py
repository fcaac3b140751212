"""Metadata blocks, and bounded random access to the file that holds them."""

import struct
from typing import IO, Any, Literal, NamedTuple

from facewitness.media.files import get_stream_size

MAX_BLOCK_BYTES = 4 << 20
MAX_TOTAL_BYTES = 32 << 20
MAX_READ_COUNT = 200_000


class Block(NamedTuple):
    kind: Literal["exif", "xmp", "text", "c2pa"]
    data: bytes = b""
    """Empty for `c2pa`: the C2PA library reads the manifest store itself."""
    container: str = ""
    key: str = ""


class BoundedReader:
    """Reads at absolute offsets. Raises `ValueError` after `MAX_TOTAL_BYTES` or `MAX_READ_COUNT` reads."""

    def __init__(self, stream: IO[bytes], parent: "BoundedReader | None" = None) -> None:
        """A reader of a nested block shares the limits of its `parent`."""
        self._stream, self._parent, self.size = stream, parent, get_stream_size(stream)
        self._byte_count = self._read_count = 0

    def read(self, offset: int, size: int) -> bytes:
        """Return at most `MAX_BLOCK_BYTES`, and fewer than `size` bytes at the end of the file."""
        self._stream.seek(min(offset, self.size))
        return self.count_bytes(self._stream.read(max(0, min(size, MAX_BLOCK_BYTES))))

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def count_bytes(self, data: bytes) -> bytes:
        """Count `data`, which was read or decompressed, against the limits, and return it."""
        if self._parent:
            return self._parent.count_bytes(data)
        self._byte_count += len(data)
        self._read_count += 1
        if self._byte_count > MAX_TOTAL_BYTES or self._read_count > MAX_READ_COUNT:
            raise ValueError(f"metadata limit exceeded: {self._byte_count} bytes in {self._read_count} reads")
        return data
