"""The schema of `manifest.json`. Field names are stored keys, and must not change."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, ValidationError, model_validator

from facewitness.bundle.architecture import (
    AdaptedVitArchitecture,
    CdcArchitecture,
    IctArchitecture,
    NetworkArchitecture,
)
from facewitness.bundle.registry import BUNDLE_NETWORKS, TEACHER_NETWORKS, get_signal_specs
from facewitness.errors import BundleError
from facewitness.scoring.calibration import Calibration
from facewitness.scoring.identity import IdentityThresholds
from facewitness.utils.config import StrictModel

MANIFEST = "manifest.json"
FORMAT_VERSION = 1

FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]  # no path separator: stays inside the bundle


class Entry[Architecture: NetworkArchitecture](StrictModel):
    """One network's files and metadata."""

    weights: FileName
    extra_weights: tuple[FileName, ...] = Field(default=(), exclude_if=lambda names: not names)
    """Further safetensors files, if the tensors are split over several."""
    graph: FileName
    """The inference graph."""
    picture_graph: FileName | None
    """The explanation graph, which only reports run."""
    bf16: bool
    """Whether the low-precision (bf16 or int8) parity check passed at export."""
    ranges: FileName | None = None
    """Activation ranges, with which the linear layers run in int8."""
    origin: dict[str, Any]
    """The training recipe and commit."""
    trained_on: dict[str, str] = Field(default_factory=dict)
    """For each public data set: the identifiers of its videos in the training data, separated by spaces."""
    architecture: Architecture

    @property
    def weight_files(self) -> tuple[str, ...]:
        return self.weights, *self.extra_weights

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(filter(None, (*self.weight_files, self.graph, self.picture_graph, self.ranges)))

    def get_weights_sha256(self, checksums: Mapping[str, str]) -> str:
        """Return the concatenated checksums of `weight_files`, for cache keys."""
        return "".join(checksums[name] for name in self.weight_files)


class Manifest(StrictModel):
    format_version: int = FORMAT_VERSION
    terms: str
    cdc: Entry[CdcArchitecture]
    ict: Entry[IctArchitecture] | None = None
    teachers: Entry[AdaptedVitArchitecture] | None = None
    identity_scale: IdentityThresholds | None = None
    calibration: Calibration
    fast_calibration: Calibration | None = None
    """The calibration without the teachers. None if the bundle has no teachers."""
    sha256: dict[FileName, str]

    @property
    def entries(self) -> dict[str, Entry[Any]]:
        """The networks that are present, by name, in registry order."""
        return {name: entry for name in BUNDLE_NETWORKS if (entry := getattr(self, name))}

    def drop_teachers(self) -> Self:
        """Return the manifest of the `fast` model, which lists none of the teachers' files."""
        dropped = {file for name, entry in self.entries.items() if name in TEACHER_NETWORKS for file in entry.files}
        changes = {
            "calibration": self.fast_calibration or self.calibration,
            "fast_calibration": None,
            "sha256": {name: checksum for name, checksum in self.sha256.items() if name not in dropped},
        }
        return self.model_copy(update=changes | dict.fromkeys(TEACHER_NETWORKS))

    def get_training_videos(self) -> dict[str, set[str]]:
        """Return, for each public data set, the identifiers of the videos that any network was trained on."""
        video_ids: dict[str, set[str]] = {}
        for entry in self.entries.values():
            for dataset, identifiers in entry.trained_on.items():
                video_ids.setdefault(dataset, set()).update(identifiers.split())
        return video_ids

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.ict is None) != (self.identity_scale is None):
            raise ValueError("ict and identity_scale must both be set, or both be null")
        if missing := {name for entry in self.entries.values() for name in entry.files} - self.sha256.keys():
            raise ValueError(f"sha256 has no checksum for {', '.join(sorted(missing))}")
        if (self.teachers is None) != (self.fast_calibration is None):
            raise ValueError("teachers and fast_calibration must both be set, or both be null")
        for calibration in filter(None, (self.calibration, self.fast_calibration)):
            if unknown := calibration.all_terms.keys() - get_signal_specs().keys():
                raise ValueError(f"calibration.terms has unknown signals: {', '.join(sorted(unknown))}")
        return self


def read_manifest(path: Path) -> Manifest:
    """Parse and validate the manifest at `path`. Raises `BundleError`."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise BundleError(f"{path.parent} is not a model bundle: {MANIFEST}: {error.strerror}") from error
    except ValueError as error:
        raise BundleError(f"{path} is not valid JSON: {error}") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if version != FORMAT_VERSION:
        raise BundleError(f"{path} has format version {version}, and this Facewitness reads {FORMAT_VERSION}")
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        validation_errors = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
        raise BundleError(f"{path} is not a valid manifest: {'; '.join(validation_errors)}") from error
