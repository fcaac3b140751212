"""Fit a calibration, with equal weight for each dataset and each class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from facewitness.bundle.registry import REFERENCE_SIGNAL, get_signal_specs
from facewitness.errors import DatasetError
from facewitness.results import Manipulation
from facewitness.scoring.calibration import Calibration, GeneratedModel, Term, compute_probability

L2_PENALTY = 0.005
MAX_FALSE_POSITIVE_RATE, MAX_POOLED_FALSE_POSITIVE_RATE, MAX_FALSE_POSITIVE_RATE_PER_DATASET = 0.0125, 0.015, 0.03
"""Fractions of genuine faces that may be `likely_forged`: the mean over datasets, of all faces, and in each dataset.

The first two leave a margin below the 2% that must hold on unseen files.
"""
MIN_TOLERATED_FALSE_POSITIVES = 2
"""Faces in each dataset. Otherwise the highest score of the smallest dataset would set the threshold."""
MAX_CLEARED_RATE, MAX_CLEARED_RATE_PER_DATASET = 0.04, 0.06
"""Fractions of current swaps that may be `no_sign_of_forgery`: the mean over datasets, and in each dataset.

They leave a margin below the 10% that must hold on unseen files. The second also bounds generated faces.
"""
GENERATED_MIXTURE_WEIGHT = 0.25
MAX_FALSE_NEGATIVE_RATE = 0.20
"""Fraction of forged faces that may be `no_sign_of_forgery`."""
REFERENCE_NEUTRAL_QUANTILE = 0.9
"""Fraction of genuine matched faces to which the reference signal contributes nothing."""
TAIL_START_QUANTILE, TAIL_MARGIN = 0.97, 1.25
MIN_LIKELY_THRESHOLD, MAX_NO_SIGN_THRESHOLD = 0.8, 0.35  # so that a verdict never overstates its probability


@dataclass(frozen=True)
class DatasetRole:
    """How a dataset takes part in the fit."""

    has_current_swaps: bool = False
    is_generated: bool = False
    """Its forgeries are wholly generated faces."""
    weight: float = 1.0
    """Its relative weight in the fit of the terms. The bounds on the error rates ignore it."""


@dataclass(frozen=True)
class ScoredSet:
    """One row for each judged image or video frame. A signal is NaN where it is not valid."""

    name: str
    signals: Mapping[str, NDArray[np.float64]]
    forged: NDArray[np.bool_]
    role: DatasetRole = DatasetRole()

    def select_rows(self, mask: NDArray[np.bool_]) -> Self:
        signals = {name: scores[mask] for name, scores in self.signals.items()}
        return replace(self, signals=signals, forged=self.forged[mask])

    def compute_log_likelihood_ratios(self, calibration: Calibration) -> NDArray[np.float64]:
        return np.broadcast_to(calibration.compute_log_likelihood_ratio(self.signals), self.forged.shape)


def compute_balanced_weights(
    label_sets: Sequence[NDArray[np.bool_]], set_weights: Sequence[float] | None = None
) -> NDArray[np.float64]:
    """Return a weight for each row of the concatenated sets.

    Each class sums to 0.5, which is split over its sets evenly, or in proportion to `set_weights`.
    """
    weights = np.concatenate([1 / np.bincount(labels, minlength=2)[labels.astype(int)] for labels in label_sets])
    if set_weights is not None:
        weights = weights * np.repeat(set_weights, [len(labels) for labels in label_sets])
    forged = np.concatenate(label_sets)
    return np.asarray(weights / (2 * np.bincount(forged, weights, minlength=2)[forged.astype(int)]))


def fit_calibration(
    datasets: Sequence[ScoredSet], matched_sets: Sequence[ScoredSet] = (), generated: GeneratedModel | None = None
) -> Calibration:
    """Fit the terms of both kinds of forgery, the verdict thresholds and the tail on `datasets`.

    `matched_sets` hold faces that matched a reference. They fit only the reference signal's term, on top of the
    others, so that references do not change the probability of an unmatched face.
    `generated` is kept if `datasets` have no generated faces to fit it on.
    """
    swap_sets = [dataset for dataset in datasets if not dataset.role.is_generated]
    if len({label for dataset in swap_sets for label in dataset.forged.tolist()}) < 2:
        raise DatasetError("calibration requires both genuine and forged faces that pass the quality gate")
    generated = _fit_generated_model(datasets) or generated
    datasets = datasets if generated else swap_sets
    terms, bias = _fit_positive_terms(swap_sets, "swap_or_reenactment")
    calibration = Calibration(
        terms=terms or {"cdc": Term(weight=0)},
        bias=bias,
        generated=generated,
        no_sign_below=0,
        likely_above=1,
        fitted_on=[dataset.name for dataset in datasets],
    )
    calibration = _fit_thresholds(calibration, datasets)
    return with_reference_term(calibration, _fit_reference_term(calibration, matched_sets))


def _fit_generated_model(datasets: Sequence[ScoredSet]) -> GeneratedModel | None:
    """Fit the generated faces against the genuine faces of every dataset. None without either, or without a signal."""
    subsets = [dataset if dataset.role.is_generated else dataset.select_rows(~dataset.forged) for dataset in datasets]
    if not any(dataset.forged.any() for dataset in subsets):
        return None
    terms, bias = _fit_positive_terms(subsets, "generated")
    return GeneratedModel(terms=terms, bias=bias, mixture_weight=GENERATED_MIXTURE_WEIGHT) if terms else None


def _fit_thresholds(calibration: Calibration, datasets: Sequence[ScoredSet]) -> Calibration:
    """Return a copy with the tail, and the least conservative thresholds that meet every bound on the error rates."""
    genuine, forged, current_swaps, generated = [], [], [], []
    for dataset in datasets:
        ratios = dataset.compute_log_likelihood_ratios(calibration)
        if not dataset.forged.all():
            genuine.append(ratios[~dataset.forged])
        if dataset.forged.any():
            forged.append(ratios[dataset.forged])
            current_swaps += forged[-1:] * dataset.role.has_current_swaps
            generated += forged[-1:] * dataset.role.is_generated
    likely_threshold = max(
        _compute_quantile(genuine, 1 - MAX_FALSE_POSITIVE_RATE),
        _compute_quantile([np.concatenate(genuine)], 1 - MAX_POOLED_FALSE_POSITIVE_RATE),
        *(_compute_quantile([ratios], 1 - _compute_tolerated_rate(len(ratios))) for ratios in genuine),
    )
    no_sign_threshold = min(
        _compute_quantile(forged, MAX_FALSE_NEGATIVE_RATE),
        _compute_quantile(current_swaps, MAX_CLEARED_RATE) if current_swaps else np.inf,
        *(_compute_quantile([ratios], MAX_CLEARED_RATE_PER_DATASET) for ratios in (*current_swaps, *generated)),
    )
    excess = np.concatenate(genuine) - _compute_quantile(genuine, TAIL_START_QUANTILE)
    mean_excess = np.average(excess[excess >= 0], weights=_compute_equal_weights(genuine)[excess >= 0])
    return calibration.model_copy(
        update={
            "tail": float(np.clip(TAIL_MARGIN * mean_excess, 0.25, 1)),
            "no_sign_below": min(MAX_NO_SIGN_THRESHOLD, float(compute_probability(no_sign_threshold))),
            "likely_above": max(MIN_LIKELY_THRESHOLD, float(compute_probability(likely_threshold))),
        }
    )


def _compute_tolerated_rate(face_count: int) -> float:
    """Return the false positive rate that is allowed in a dataset with `face_count` genuine faces."""
    return min(1.0, max(MAX_FALSE_POSITIVE_RATE_PER_DATASET, MIN_TOLERATED_FALSE_POSITIVES / face_count))


def _compute_equal_weights(groups: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    return np.concatenate([np.full(len(group), 1 / len(group)) for group in groups])


def _compute_quantile(groups: Sequence[NDArray[np.float64]], fraction: float) -> float:
    """Return a quantile of the concatenated `groups`, each of which has the same total weight."""
    values, weights = np.concatenate(groups), _compute_equal_weights(groups)
    return float(np.quantile(values, fraction, method="inverted_cdf", weights=weights))


def with_reference_term(calibration: Calibration, term: Term) -> Calibration:
    return calibration.model_copy(update={"terms": calibration.terms | {REFERENCE_SIGNAL: term}})


def copy_reference_term(source: Calibration, target: Calibration) -> Calibration:
    """Return `target` with the reference term of `source`."""
    return with_reference_term(target, source.terms.get(REFERENCE_SIGNAL, Term(weight=0)))


def _concatenate_signal(datasets: Sequence[ScoredSet], name: str) -> NDArray[np.float64]:
    return np.concatenate([dataset.signals.get(name, np.full(len(dataset.forged), np.nan)) for dataset in datasets])


def _fit_positive_terms(datasets: Sequence[ScoredSet], manipulation: Manipulation) -> tuple[dict[str, Term], float]:
    """Return the terms and the bias. A signal with a negative coefficient is dropped, not inverted."""
    label_sets = [dataset.forged for dataset in datasets]
    forged = np.concatenate(label_sets)
    weights = compute_balanced_weights(label_sets, [dataset.role.weight for dataset in datasets])
    names = [
        name for name, spec in get_signal_specs().items() if spec.detects == manipulation and not spec.requires_match
    ]
    columns, means, deviations = {}, {}, {}
    for name in names:
        scores = _concatenate_signal(datasets, name)
        valid = ~np.isnan(scores)
        if len(np.unique(forged[valid])) == 2 and np.ptp(scores[valid]) > 0:
            valid_weights = weights[valid] / np.bincount(forged[valid], weights[valid])[forged[valid].astype(int)]
            means[name] = float(np.average(scores[valid], weights=valid_weights))
            deviations[name] = float(np.sqrt(np.average((scores[valid] - means[name]) ** 2, weights=valid_weights)))
            columns[name] = np.nan_to_num((scores - means[name]) / deviations[name])
    while columns:
        inputs = np.column_stack([*columns.values(), np.ones(len(forged))])
        *coefficients, bias = _fit_logistic_regression(inputs, forged, weights, 0.0).tolist()
        slopes = dict(zip(columns, coefficients, strict=True))
        if min(coefficients) > 0:
            return {name: Term(weight=slopes[name] / deviations[name], neutral=means[name]) for name in slopes}, bias
        del columns[min(slopes, key=slopes.__getitem__)]
    return {}, 0.0


def _fit_reference_term(calibration: Calibration, matched_sets: Sequence[ScoredSet]) -> Term:
    """Fit a term that can only raise the probability, because a reenacted face matches its person perfectly.

    References from the probe's own clip give optimistic scores. So the highest-scoring genuine set determines
    `neutral`, and the weight is reduced until every genuine set meets the false positive bound.
    """
    genuine_sets = [dataset for dataset in matched_sets if not dataset.forged.all()]
    if not genuine_sets or not any(dataset.forged.any() for dataset in matched_sets):
        return Term(weight=0)
    neutral = max(
        float(np.quantile(dataset.signals[REFERENCE_SIGNAL][~dataset.forged], REFERENCE_NEUTRAL_QUANTILE))
        for dataset in genuine_sets
    )
    label_sets = [dataset.forged for dataset in matched_sets]
    excess = (_concatenate_signal(matched_sets, REFERENCE_SIGNAL) - neutral).clip(0)
    offset = np.concatenate([dataset.compute_log_likelihood_ratios(calibration) for dataset in matched_sets])
    weights = compute_balanced_weights(label_sets)
    (slope,) = _fit_logistic_regression(excess[:, None], np.concatenate(label_sets), weights, offset)

    def compute_false_positive_rates(term: Term) -> NDArray[np.float64]:
        candidate = with_reference_term(calibration, term)
        ratios = (dataset.compute_log_likelihood_ratios(candidate)[~dataset.forged] for dataset in genuine_sets)
        return np.array([np.mean(compute_probability(values) > calibration.likely_above) for values in ratios])

    max_rates = compute_false_positive_rates(Term(weight=0)).clip(MAX_FALSE_POSITIVE_RATE_PER_DATASET)
    terms = (Term(weight=weight, neutral=neutral, raises_only=True) for weight in np.linspace(max(0, slope), 0, 11))
    return next(term for term in terms if (compute_false_positive_rates(term) <= max_rates).all())


def _fit_logistic_regression(
    inputs: NDArray[np.float64],
    forged: NDArray[np.bool_],
    weights: NDArray[np.float64],
    offset: NDArray[np.float64] | float,
) -> NDArray[np.float64]:
    """Return L2-regularized coefficients. Each Newton step uses an upper bound of the Hessian, so it converges."""
    coefficients = np.zeros(inputs.shape[1])
    hessian_bound = (inputs.T * weights / 4) @ inputs + L2_PENALTY * np.eye(len(coefficients))
    for _ in range(500):
        residuals = compute_probability(inputs @ coefficients + offset) - forged
        coefficients -= np.linalg.solve(hessian_bound, inputs.T @ (weights * residuals) + L2_PENALTY * coefficients)
    return coefficients
