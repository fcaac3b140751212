"""Fit the thresholds on the similarity of a probe to a person's template."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.scoring.identity import IdentityThresholds, TemplateThresholds, compute_template

FALSE_IDENTIFICATION_RATE = 0.003
"""Fraction of impostors that a gallery of any size may match, on the hardest dataset."""
FALSE_DIFFERENT_RATE = 0.01
"""Fraction of mated probes that may be called `different_person`, on the hardest dataset."""
MIN_MATED_SCORES, MIN_TAIL_SCORES = 50, 5

type Scores = NDArray[np.float64]


def fit_template_thresholds(
    datasets: Sequence[DatasetPredictions], thresholds: IdentityThresholds
) -> TemplateThresholds | None:
    """Fit on the development splits. Return None if none has enough people with several genuine files."""
    score_sets = []
    for dataset in datasets:
        development = dataset.select_rows([not sample.is_test_split for sample in dataset.samples])
        for single_file in (False, True):
            mated, impostor = compute_template_scores(development, thresholds, single_file=single_file)
            if len(mated) >= MIN_MATED_SCORES and len(impostor) * FALSE_IDENTIFICATION_RATE >= 2 * MIN_TAIL_SCORES:
                score_sets.append((mated, impostor))
    if not score_sets:
        return None
    match_above = max(float(np.quantile(impostor, 1 - FALSE_IDENTIFICATION_RATE)) for _, impostor in score_sets)
    different_below = min(float(np.quantile(mated, FALSE_DIFFERENT_RATE)) for mated, _ in score_sets)
    return TemplateThresholds(
        match_above=match_above,
        match_growth=max(fit_threshold_growth(impostor, match_above) for _, impostor in score_sets),
        different_below=min(different_below, match_above),
    )


def fit_threshold_growth(impostor_scores: Scores, match_above: float) -> float:
    """Return the slope over log N of the threshold that divides the false match rate by N, from `match_above` at N = 1.

    The extrapolation beyond the highest scores is conservative, because on a sphere the tail decays faster.
    """
    rates = np.geomspace(FALSE_IDENTIFICATION_RATE, MIN_TAIL_SCORES / len(impostor_scores), 20)
    log_sizes, excess = np.log(FALSE_IDENTIFICATION_RATE / rates), np.quantile(impostor_scores, 1 - rates) - match_above
    return max(0.0, float(log_sizes @ excess / (log_sizes @ log_sizes)))


def compute_template_scores(
    dataset: DatasetPredictions, thresholds: IdentityThresholds, *, single_file: bool
) -> tuple[Scores, Scores]:
    """Return the mated and the impostor similarities of genuine faces, by their more similar region.

    There is one template for each file or video: of that file if `single_file`, or else of its person's other files.
    """
    dataset = dataset.select_rows(dataset.head_in_frame & ~dataset.forged)
    people, files = dataset.people, np.array([str(sample.media_key) for sample in dataset.samples])
    templates, mated_masks, impostor_masks = [], [], []
    for file, row in zip(*np.unique(files, return_index=True), strict=True):
        is_person = people == people[row]
        is_enrolled = is_person & ((files == file) == single_file)
        if is_enrolled.any():
            templates.append(compute_template(dataset.embeddings[is_enrolled]))
            mated_masks.append(is_person & ~is_enrolled)
            impostor_masks.append(~is_person)
    if not templates:
        return np.empty(0), np.empty(0)
    scores = thresholds.compute_similarities(np.array(templates), dataset.embeddings).max(0)
    return scores[np.array(mated_masks)], scores[np.array(impostor_masks)]
