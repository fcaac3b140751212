"""SHA-256 hashes for cache keys, versions and checksums."""

import hashlib
import json
from pathlib import Path
from typing import IO


def hash_json(content: object) -> str:
    """Return the first 12 hex digits of the SHA-256 of `content`, serialized as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hex."""
    with path.open("rb") as file:
        return hash_stream(file)


def hash_stream(stream: IO[bytes]) -> str:
    """Return the SHA-256 of a seekable stream from its start, in hex. Unlike `file_digest`, it needs only `read`."""
    stream.seek(0)
    digest = hashlib.sha256()
    while chunk := stream.read(1 << 18):
        digest.update(chunk)
    return digest.hexdigest()
