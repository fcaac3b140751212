"""Pool and smooth the log-likelihood ratios of several frames or faces."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

SMOOTHING_RADIUS_SECONDS = 0.75


def pool_log_odds(log_odds: ArrayLike, tail: float, weights: ArrayLike | None = None) -> float:
    """Return the evidence that at least one item is forged: `tail * log(weighted mean of exp(log_odds / tail))`.

    Equal values give that value, and an outlier with the weight fraction w loses at most `tail * log(1 / w)`. For
    genuine items, the expectation of that mean depends neither on their number nor on the positive `weights`, so
    pooling does not raise the false positive rate.
    """
    values = np.asarray(log_odds, np.float64)
    log_weights = np.zeros(len(values)) if weights is None else np.log(np.asarray(weights, np.float64))
    return float(tail * (np.logaddexp.reduce(values / tail + log_weights) - np.logaddexp.reduce(log_weights)))


def smooth_scores(times: ArrayLike, scores: ArrayLike) -> NDArray[np.float64]:
    """Return the moving average of `scores` within `SMOOTHING_RADIUS_SECONDS` of each of the ascending `times`."""
    seconds, totals = np.asarray(times, np.float64), np.cumulative_sum(np.asarray(scores), include_initial=True)
    starts = np.searchsorted(seconds, seconds - SMOOTHING_RADIUS_SECONDS)
    ends = np.searchsorted(seconds, seconds + SMOOTHING_RADIUS_SECONDS, "right")
    return np.asarray((totals[ends] - totals[starts]) / (ends - starts))


def find_spans(times: ArrayLike, flagged: ArrayLike) -> list[list[float]]:
    """Return the first and last time of each run of flagged frames. Runs within one smoothing window are joined."""
    spans: list[list[float]] = []
    for time in np.asarray(times)[np.asarray(flagged, bool)].tolist():
        if spans and time - spans[-1][1] <= 2 * SMOOTHING_RADIUS_SECONDS:
            spans[-1][1] = time
        else:
            spans.append([time, time])
    return spans
