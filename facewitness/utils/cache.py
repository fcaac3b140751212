"""The cache directory for compiled networks. Its contents can be deleted at any time."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory(kind: str) -> Path:
    return Path(os.environ.get("FACEWITNESS_CACHE") or user_cache_path("facewitness")) / kind
