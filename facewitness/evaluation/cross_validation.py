"""Cross-validate a calibration by person, and measure the error rates of its verdicts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from facewitness.evaluation.fit_calibration import ScoredSet, fit_calibration
from facewitness.evaluation.metrics import compute_wilson_interval
from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.results import Verdict
from facewitness.scoring.aggregation import pool_log_odds
from facewitness.scoring.calibration import Calibration, GeneratedModel, Rate, VerdictRates, compute_probability

FOLD_COUNT = 5


@dataclass(frozen=True)
class OutOfFold:
    """One element for each row of the concatenated datasets, from the fit that excluded the row's person."""

    log_likelihood_ratios: NDArray[np.float64]
    calibrations: list[Calibration]


def cross_validate(datasets: Sequence[DatasetPredictions], generated: GeneratedModel | None) -> OutOfFold | None:
    """Every row of `datasets` must be judged. Return None if one fold holds all genuine faces or all swaps."""
    folds = np.unique(np.concatenate([dataset.people for dataset in datasets]), return_inverse=True)[1] % FOLD_COUNT
    dataset_folds = np.split(folds, np.cumsum([len(dataset.faces) for dataset in datasets])[:-1])
    scored_sets, ratios, calibrations = [dataset.get_scored_set() for dataset in datasets], np.zeros(len(folds)), []
    for fold in range(FOLD_COUNT):
        training = [dataset.select_rows(rows != fold) for dataset, rows in zip(scored_sets, dataset_folds, strict=True)]
        if len({label for dataset in training if not dataset.role.is_generated for label in dataset.forged}) < 2:
            return None
        calibrations.append(fit_calibration(training, generated=generated))
        fold_ratios = np.concatenate(
            [dataset.compute_log_likelihood_ratios(calibrations[-1]) for dataset in scored_sets]
        )
        ratios[folds == fold] = fold_ratios[folds == fold]
    return OutOfFold(ratios, [calibrations[fold] for fold in folds])


def fit_with_error_rates(
    datasets: Sequence[DatasetPredictions],
    generated: GeneratedModel | None = None,
    matched_sets: Sequence[ScoredSet] = (),
) -> Calibration:
    """Call `fit_calibration` on all of `datasets`, and add the cross-validated `error_rates`."""
    calibration = fit_calibration([dataset.get_scored_set() for dataset in datasets], matched_sets, generated)
    judged = [dataset.select_rows(dataset.judged) for dataset in datasets if dataset.name in calibration.fitted_on]
    if (out_of_fold := cross_validate(judged, generated)) is None:
        return calibration
    verdicts = _list_verdicts_by_class(judged, out_of_fold)
    error_rates = {
        verdict.value: VerdictRates(**{name: _measure_rate(values, verdict) for name, values in verdicts.items()})
        for verdict in (Verdict.LIKELY_FORGED, Verdict.NO_SIGN_OF_FORGERY)
    }
    return calibration.model_copy(update={"error_rates": error_rates})


def decide_file_verdict(frame_ratios: NDArray[np.float64], calibration: Calibration) -> Verdict:
    """Return the verdict of a file from the log-likelihood ratios of its judged frames."""
    if not len(frame_ratios):
        return Verdict.INCONCLUSIVE
    return calibration.get_verdict(float(compute_probability(pool_log_odds(frame_ratios, calibration.tail))))


def _list_verdicts_by_class(datasets: Sequence[DatasetPredictions], out_of_fold: OutOfFold) -> dict[str, list[Verdict]]:
    """Return one verdict for each file, by field name of `VerdictRates`."""
    verdicts, offset = defaultdict(list), 0
    for dataset in datasets:
        for sample, rows in dataset.group_rows_by_file().items():
            calibration = out_of_fold.calibrations[offset + rows[0]]
            verdict = decide_file_verdict(out_of_fold.log_likelihood_ratios[offset:][rows], calibration)
            verdicts["forged" if sample.forged else "genuine"].append(verdict)
            if sample.forged and dataset.role.has_current_swaps:
                verdicts["current_swaps"].append(verdict)
            if sample.forged and dataset.role.is_generated:
                verdicts["generated"].append(verdict)
        offset += len(dataset.faces)
    return verdicts


def _measure_rate(verdicts: list[Verdict], verdict: Verdict) -> Rate:
    count = verdicts.count(verdict)
    interval = compute_wilson_interval(count / len(verdicts), len(verdicts))
    return Rate(count=count, total=len(verdicts), low=round(interval.low, 4), high=round(interval.high, 4))
