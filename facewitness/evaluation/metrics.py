"""Metrics and their 95% confidence intervals."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{100 * self.value:.1f} ({100 * self.low:.1f} to {100 * self.high:.1f})"


def compute_auc(scores: ArrayLike, forged: ArrayLike) -> float:
    """Return the ROC AUC, with ties counted as half. NaN unless both classes are present."""
    values, labels = np.asarray(scores), np.asarray(forged, bool)
    if labels.all() or not labels.any():
        return float("nan")
    genuine = np.sort(values[~labels])
    rank_sums = np.searchsorted(genuine, values[labels], "left") + np.searchsorted(genuine, values[labels], "right")
    return float(rank_sums.mean() / (2 * len(genuine)))


def compute_detection_rate(scores: ArrayLike, forged: ArrayLike, false_positive_rate: float) -> float:
    """Return the true positive rate at the lowest threshold that keeps within `false_positive_rate`."""
    values, labels = np.asarray(scores), np.asarray(forged, bool)
    if labels.all() or not labels.any():
        return float("nan")
    return float(np.mean(values[labels] > np.quantile(values[~labels], 1 - false_positive_rate, method="inverted_cdf")))


def bootstrap(statistic: Callable[[NDArray[np.intp]], float], people: ArrayLike) -> Estimate:
    """Estimate `statistic` of row indices by a cluster bootstrap, because one person's files are correlated."""
    return bootstrap_many(lambda rows: [statistic(rows)], people, 2000)[0]


def bootstrap_many(
    statistics: Callable[[NDArray[np.intp]], list[float]], people: ArrayLike, rounds: int
) -> list[Estimate]:
    _, person_ids = np.unique(np.asarray(people), return_inverse=True)
    rows, count, rng = np.arange(len(person_ids)), person_ids.max() + 1, np.random.default_rng(0)
    draws = (rng.multinomial(count, np.full(count, 1 / count)) for _ in range(rounds))
    samples = np.transpose([statistics(np.repeat(rows, multiplicities[person_ids])) for multiplicities in draws])
    return [
        Estimate(value, *([value] * 2 if np.isnan(value) else np.nanpercentile(replicates, [2.5, 97.5]).tolist()))
        for value, replicates in zip(statistics(rows), samples, strict=True)
    ]


def compute_auc_interval(scores: ArrayLike, forged: ArrayLike, people: ArrayLike) -> Estimate:
    values, labels = np.asarray(scores), np.asarray(forged, bool)
    return bootstrap(lambda rows: compute_auc(values[rows], labels[rows]), people)


def compute_wilson_interval(rate: float, count: int) -> Estimate:
    """Return the Wilson score interval of a `rate` that was observed on `count` independent trials."""
    z2 = 1.96**2 / count
    centre = (rate + z2 / 2) / (1 + z2)
    half_width = np.sqrt(z2 * rate * (1 - rate) + z2**2 / 4) / (1 + z2)
    return Estimate(rate, max(0.0, centre - half_width), min(1.0, centre + half_width))


def compute_verification_accuracy(distances: ArrayLike, is_same_person: ArrayLike, folds: int = 10) -> float:
    """Return the cross-validated accuracy: each fold uses the threshold that is best on the other folds."""
    values, labels = np.asarray(distances), np.asarray(is_same_person, bool)
    sorted_values = np.sort(values)
    is_correct = (values < (sorted_values[:-1, None] + sorted_values[1:, None]) / 2) == labels
    fold_masks = (np.arange(len(values)) % folds == fold for fold in range(folds))
    return float(sum(is_correct[is_correct[:, ~mask].sum(1).argmax(), mask].sum() for mask in fold_masks) / len(values))


def compute_equal_error_threshold(distances: ArrayLike, is_same_person: ArrayLike) -> float:
    """Return the distance at which the false match rate and the false non-match rate are closest to equal.

    The candidates are the midpoints between consecutive distinct `distances`, and the largest distance.
    """
    values, labels = np.asarray(distances, np.float64), np.asarray(is_same_person, bool)
    levels = np.unique(values)
    false_match_rates = np.searchsorted(np.sort(values[~labels]), levels, "right") / (~labels).sum()
    false_non_match_rates = 1 - np.searchsorted(np.sort(values[labels]), levels, "right") / labels.sum()
    index = np.abs(false_match_rates - false_non_match_rates).argmin()
    return float(levels[index : index + 2].mean())


def compute_calibration_error(probabilities: ArrayLike, forged: ArrayLike, weights: ArrayLike, bins: int = 5) -> float:
    """Return the expected calibration error (ECE) over equal-width bins."""
    values, normalized_weights = np.asarray(probabilities), np.asarray(weights) / np.asarray(weights).sum()
    bin_indices = np.minimum((values * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(bin_indices, normalized_weights * (values - np.asarray(forged)))).sum())


def compute_brier_score(probabilities: ArrayLike, forged: ArrayLike, weights: ArrayLike) -> float:
    return float(np.average((np.asarray(probabilities) - np.asarray(forged)) ** 2, weights=np.asarray(weights)))
