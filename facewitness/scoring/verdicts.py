"""The verdict of a log-likelihood ratio under a prior.

The calibration's thresholds have measured error rates only as thresholds on the evidence, which is the probability at
a prior of 0.5. So a low prior can withhold `likely_forged`, and otherwise the prior changes no verdict.
"""

import numpy as np

from facewitness.results import Verdict
from facewitness.scoring.calibration import Calibration, compute_probability

NEUTRAL_PRIOR = 0.5


def classify_evidence(log_likelihood_ratio: float, calibration: Calibration, prior: float = NEUTRAL_PRIOR) -> Verdict:
    verdict = calibration.get_verdict(float(compute_probability(log_likelihood_ratio)))
    if (
        verdict is Verdict.LIKELY_FORGED
        and compute_probability(log_likelihood_ratio, prior) <= calibration.likely_above
    ):
        return Verdict.INCONCLUSIVE
    return verdict


def compute_verdict_thresholds(calibration: Calibration, prior: float) -> tuple[float, float]:
    """Return the bounds of `no_sign_of_forgery` and of `likely_forged` on the probability reported under `prior`."""
    thresholds = np.array([calibration.no_sign_below, calibration.likely_above])
    no_sign_below, likely_above = thresholds * prior / (thresholds * prior + (1 - thresholds) * (1 - prior))
    return float(no_sign_below), max(float(likely_above), calibration.likely_above)
