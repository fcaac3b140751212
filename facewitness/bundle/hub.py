"""Resolve a `--model` value to a local directory, downloading from the Hugging Face Hub if necessary."""

import atexit
import re
import shutil
from collections.abc import Collection
from pathlib import Path
from tempfile import mkdtemp

from facewitness.bundle.manifest import MANIFEST, read_manifest
from facewitness.errors import BundleError


def locate_bundle(model: str | Path) -> Path:
    """Return the directory for `model`, which is a path or a repository id."""
    directory = Path(model).expanduser()
    if directory.is_dir():
        return directory
    # If `models` exists, `models/typo` is a mistyped path, and must not download a third party's repository.
    if isinstance(model, Path) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", model) or directory.parent.exists():
        raise BundleError(f"there is no model directory at {model}")
    return _download_bundle(model)


def resolve_symlinks(directory: Path, file_names: Collection[str]) -> Path:
    """Return `directory`, or a temporary copy if any of `file_names` is a symlink.

    OpenVINO rejects external weights that link to another directory, as every file in the Hub's cache does.
    """
    if not any((directory / name).is_symlink() for name in file_names):
        return directory
    copy = Path(mkdtemp(prefix="facewitness-model-"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    for name in file_names:
        shutil.copyfile(directory / name, copy / name)
    return copy


def _download_bundle(repository_id: str) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        manifest_path = Path(hf_hub_download(repository_id, MANIFEST))
        file_names = [MANIFEST, *read_manifest(manifest_path).sha256]
        return Path(snapshot_download(repository_id, revision=manifest_path.parent.name, allow_patterns=file_names))
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise BundleError(f"{repository_id} is neither a directory nor a bundle on Hugging Face: {reason}") from error
