"""Refit a bundle's calibration on a user's labelled files."""

from collections.abc import Callable, Sequence

import numpy as np

from facewitness.errors import DatasetError
from facewitness.evaluation import metrics
from facewitness.evaluation.cross_validation import cross_validate, fit_with_error_rates
from facewitness.evaluation.fit_calibration import compute_balanced_weights, copy_reference_term
from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.scoring.calibration import Calibration, compute_probability

MIN_FILES_PER_CLASS = 20  # with fewer, each threshold would depend on one or two files


def refit_calibration(original: Calibration, datasets: Sequence[DatasetPredictions]) -> Calibration:
    """Fit a new calibration. It keeps what `datasets` cannot fit: the reference term and the generated model."""
    labels = [sample.forged for dataset in datasets for sample in {*dataset.select_rows(dataset.judged).samples}]
    genuine_count, forged_count = labels.count(False), labels.count(True)
    if min(genuine_count, forged_count) < MIN_FILES_PER_CLASS:
        raise DatasetError(
            f"calibration requires {MIN_FILES_PER_CLASS} genuine and {MIN_FILES_PER_CLASS} forged files with a face "
            f"that can be judged, and there are {genuine_count} and {forged_count}"
        )
    refitted = fit_with_error_rates(datasets, original.generated)
    if not any(term.weight for term in refitted.terms.values()):
        raise DatasetError(
            "the model scores these genuine files above the forged ones: are the labels the right way round?"
        )
    return copy_reference_term(original, refitted)


def cross_validate_calibration(
    original: Calibration, datasets: Sequence[DatasetPredictions]
) -> dict[str, list[metrics.Estimate]]:
    """Return the ECE and the Brier score of judged faces: under `original`, and cross-validated by person.

    The result is empty if a fold contains every row of one class.
    """
    datasets = [dataset.select_rows(dataset.judged) for dataset in datasets]
    people = np.concatenate([dataset.people for dataset in datasets])
    forged = np.concatenate([dataset.forged for dataset in datasets])
    if (out_of_fold := cross_validate(datasets, original.generated)) is None:
        return {}
    before = compute_probability(
        np.concatenate([dataset.compute_log_likelihood_ratios(original) for dataset in datasets])
    )
    after = compute_probability(out_of_fold.log_likelihood_ratios)
    weights = compute_balanced_weights([dataset.forged for dataset in datasets])

    def estimate_metric(metric: Callable[..., float], probabilities: np.ndarray) -> metrics.Estimate:
        return metrics.bootstrap(lambda rows: metric(probabilities[rows], forged[rows], weights[rows]), people)

    return {
        name: [estimate_metric(metric, values) for values in (before, after)]
        for name, metric in (("ECE", metrics.compute_calibration_error), ("Brier score", metrics.compute_brier_score))
    }
