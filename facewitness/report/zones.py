"""The probability ranges of the three verdicts, as the gauge, the timeline and the clip draw them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from facewitness.results import Verdict
from facewitness.scoring.calibration import Calibration
from facewitness.scoring.verdicts import compute_verdict_thresholds


@dataclass(frozen=True)
class VerdictZones:
    no_sign_below: float
    likely_above: float
    prior: float

    @classmethod
    def from_calibration(cls, calibration: Calibration, prior: float) -> Self:
        return cls(*compute_verdict_thresholds(calibration, prior), prior)

    def get_verdict(self, probability: float) -> Verdict:
        if probability > self.likely_above:
            return Verdict.LIKELY_FORGED
        return Verdict.NO_SIGN_OF_FORGERY if probability < self.no_sign_below else Verdict.INCONCLUSIVE

    def compute_position(self, probability: float) -> float:
        """Map `probability` to an axis from 0 to 1 on which each zone takes a third, so that its label fits."""
        return float(np.interp(probability, [0, self.no_sign_below, self.likely_above, 1], np.linspace(0, 1, 4)))
