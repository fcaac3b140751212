"""A scan's result together with its intermediate data."""

from dataclasses import dataclass, field

from facewitness.media import RgbImage
from facewitness.pipeline.observation import FaceEvidence, FaceObservation
from facewitness.references.store import ReferenceSet
from facewitness.results import Result


@dataclass(frozen=True)
class ScanDetails:
    """What `Detector.examine` returns, and what a report is built from."""

    result: Result
    image: RgbImage | None = None
    """None for a video."""
    tracks: list[list[FaceObservation]] = field(default_factory=list)
    """For each of `result.faces`: its observation in the image, or in each sampled frame."""
    evidence: list[list[FaceEvidence]] = field(default_factory=list)
    """For each of `result.faces`: its aligned crops. For a video, only the highest-scoring frames and tracks."""
    references: ReferenceSet | None = None
    seconds: float = 0.0
    backend: str = ""
