"""What the scorer returns for one face in one image."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from facewitness.bundle.registry import REFERENCE_SIGNAL, get_signal_specs
from facewitness.media import RgbImage
from facewitness.scoring.calibration import Calibration
from facewitness.scoring.gallery import Comparison
from facewitness.scoring.identity import Embeddings


@dataclass(frozen=True, slots=True)
class FaceObservation:
    """The signals of one face in one image or frame. It holds no pixels, so a long video can keep all of them."""

    time: float
    box: list[int]
    signals: dict[str, float]
    """Raw scores, valid or not. A signal is absent if its network did not run on this face."""
    quality_issues: list[str]
    """Empty if the face passes the quality gate."""
    head_in_frame: bool = False
    """Whether the face passes the quality gate and its whole head is inside the image."""
    comparison: Comparison | None = None

    @property
    def match(self) -> str | None:
        """The enrolled person whom the face matches in this image."""
        return self.comparison.match if self.comparison else None

    def with_comparison(self, comparison: Comparison) -> Self:
        """Return a copy with the reference signal. Unless `head_in_frame`, the face gets no name."""
        signals = self.signals | {REFERENCE_SIGNAL: comparison.score}
        return replace(self, signals=signals, comparison=comparison if self.head_in_frame else None)

    def get_valid_signals(self, person: str | None) -> dict[str, float]:
        """Return the signals that contribute to the probability, if the face's track is identified as `person`."""
        specs = get_signal_specs()
        conditions = {
            "passes_quality_gate": not self.quality_issues,
            "head_in_frame": self.head_in_frame,
            "is_match": person is not None and self.match == person,
        }
        return {name: score for name, score in self.signals.items() if specs[name].is_valid(**conditions)}

    def compute_log_likelihood_ratio(self, calibration: Calibration, person: str | None) -> float:
        """Return the calibrated evidence of the valid signals, or 0 if the face fails the quality gate."""
        if self.quality_issues:
            return 0.0
        return float(calibration.compute_log_likelihood_ratio(self.get_valid_signals(person)))


@dataclass(frozen=True, eq=False)
class FaceEvidence:
    """An observation with the networks' inputs, for explanations, and its embeddings, for tracking."""

    observation: FaceObservation
    crops: dict[str, RgbImage]
    """The aligned input of each network that ran, by network name."""
    embeddings: Embeddings | None
    frame: RgbImage | None = None
    """For a video, a downscaled copy of the frame with this face's box drawn on it."""
    features: NDArray[np.float32] | None = None
    """The student's feature map. None if the face fails the quality gate."""
