"""A model bundle: one directory with weights, graphs and a manifest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from facewitness.bundle.hub import locate_bundle, resolve_symlinks
from facewitness.bundle.manifest import MANIFEST, Manifest, read_manifest
from facewitness.errors import BundleError
from facewitness.utils.concurrency import parallel_map
from facewitness.utils.hashing import hash_file, hash_json

__all__ = ["DEFAULT_BUNDLE", "FAST_MODEL", "MANIFEST", "Bundle", "Manifest"]

DEFAULT_BUNDLE = Path(__file__).parents[1] / "weights"
FAST_MODEL = "fast"
"""The name of the default bundle without its teachers. A bundle directory of that name takes precedence."""


@dataclass(frozen=True)
class Bundle:
    directory: Path
    manifest: Manifest

    @classmethod
    def open(cls, model: str | Path | None = None) -> Self:
        """Open and verify a directory, a Hugging Face repository id, `fast`, or the default. Raises `BundleError`."""
        is_fast = model == FAST_MODEL and not Path(FAST_MODEL, MANIFEST).exists()
        directory = DEFAULT_BUNDLE if model is None or is_fast else locate_bundle(model)
        manifest = read_manifest(directory / MANIFEST)
        manifest = manifest.drop_teachers() if is_fast else manifest
        parallel_map(lambda name: _verify_checksum(directory, name, manifest.sha256[name]), manifest.sha256)
        return cls(resolve_symlinks(directory, manifest.sha256), manifest)

    @property
    def version(self) -> str:
        """A hash of the file checksums, the calibration and the identity thresholds."""
        content = self.manifest.model_dump(include={"sha256", "calibration", "identity_scale"}, exclude_none=True)
        return hash_json(content)


def _verify_checksum(directory: Path, name: str, expected: str) -> None:
    try:
        actual = hash_file(directory / name)
    except OSError as error:
        raise BundleError(f"the model in {directory} is incomplete: {name}: {error.strerror}") from error
    if actual != expected:
        raise BundleError(f"the model in {directory} is corrupt: {name} does not match its checksum")
