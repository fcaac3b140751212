"""Fit the distance thresholds of one ICT's embedding space."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from facewitness.datasets.face_cache import CachedFace
from facewitness.datasets.naming import CELEB_DF_RULE
from facewitness.datasets.sample import Sample
from facewitness.errors import DatasetError
from facewitness.evaluation.fit_calibration import ScoredSet, compute_balanced_weights
from facewitness.evaluation.fit_templates import fit_template_thresholds
from facewitness.evaluation.metrics import compute_auc, compute_equal_error_threshold
from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.scoring.density import DensityModel
from facewitness.scoring.gallery import Gallery
from facewitness.scoring.identity import (
    DistanceHistogram,
    Embeddings,
    IdentityThresholds,
    compute_inner_outer_distance,
    compute_pairwise_distances,
)

FALSE_MATCH_RATE = 0.0003
"""Of image pairs on the hardest dataset, for tracking. It is low because impostors in one studio are more similar."""
FALSE_REGION_DIFFERENCE_RATE = 0.01
"""Fraction of genuine matched faces whose inner and outer regions may be reported as different."""
ENROLLED_FRAME_COUNT, FIRST_PROBE_FRAME = 2, 4  # among a clip's cached frames
THETA_GRID, TAU_GRID = np.arange(0.3, 1.25, 0.1).round(1).tolist(), (0.1, 0.25, 0.5)
HISTOGRAM_BIN_COUNT = 24
MAX_CLUSTER_COUNT, MIN_MEAN_CLUSTER_SIZE, MIN_CLUSTER_SIZE = 256, 20, 5


@dataclass(frozen=True)
class Trials:
    """Probes, each with a gallery of its person's other genuine files, or of the start of its genuine clip.

    A Celeb-DF forgery is a probe twice: for the person whose video it is, and for the person whose face it shows.
    """

    probes: DatasetPredictions
    distances: NDArray[np.float64]
    """For each probe, the 2 x 2 distances from `Gallery.find_nearest`."""
    galleries: list[Gallery]

    @classmethod
    def from_predictions(cls, predictions: DatasetPredictions) -> Self:
        predictions = predictions.select_rows(predictions.head_in_frame)
        faces, people, forged = predictions.faces, predictions.people, predictions.forged
        probe_rows, distances, galleries = [], [], []
        for probe_row, probe in enumerate(faces):
            for person in filter(None, (probe.sample.person, _parse_celeb_df_name(probe.sample)[1])):
                genuine_rows = np.flatnonzero((people == person) & ~forged).tolist()
                if rows := [row for row in genuine_rows if _is_valid_reference(faces[row], probe)]:
                    galleries.append(Gallery(rows, [person] * len(rows), predictions.embeddings[rows], person))
                    distances.append(galleries[-1].find_nearest(predictions.embeddings[probe_row])[1])
                    probe_rows.append(probe_row)
        probes = replace(
            predictions,
            faces=[faces[row] for row in probe_rows],
            observations=[predictions.observations[row] for row in probe_rows],
            embeddings=predictions.embeddings[probe_rows],
        )
        return cls(probes, np.reshape(distances, (-1, 2, 2)), galleries)

    @property
    def is_cross_video(self) -> bool:
        """Whether the references of forgeries come from other videos, as a user's do."""
        return any(sample.dataset == CELEB_DF_RULE.dataset for sample in self.probes.samples)

    @property
    def nearest_distances(self) -> NDArray[np.float64]:
        return self.distances.diagonal(axis1=1, axis2=2)

    def compute_reference_scores(self, thresholds: IdentityThresholds) -> NDArray[np.float64]:
        return thresholds.compute_reference_score(compute_inner_outer_distance(self.probes.embeddings), self.distances)

    def find_matches(self, thresholds: IdentityThresholds) -> NDArray[np.bool_]:
        observations = self.probes.compare_with(self.galleries, thresholds).observations
        return np.array([observation.match is not None for observation in observations], bool)

    def get_matched_set(self, thresholds: IdentityThresholds) -> ScoredSet:
        """Return the signals of the probes that match their gallery."""
        compared = self.probes.compare_with(self.galleries, thresholds)
        return compared.select_rows(self.find_matches(thresholds)).get_scored_set()


def compute_centroids(embeddings: Embeddings) -> Embeddings:
    """Return k-means centroids of `embeddings`. Clusters small enough to represent one person are dropped."""
    vectors = embeddings.mean(1).astype(np.float32)
    cluster_count = min(MAX_CLUSTER_COUNT, max(1, len(vectors) // MIN_MEAN_CLUSTER_SIZE))
    criteria = (cv2.TERM_CRITERIA_MAX_ITER, 20, 0.0)
    cv2.setRNGSeed(0)
    _, labels, centroids = cv2.kmeans(vectors, cluster_count, np.empty(0), criteria, 1, cv2.KMEANS_PP_CENTERS)
    sizes = np.bincount(labels.ravel().astype(int), minlength=cluster_count)
    return np.asarray(centroids, np.float32)[sizes >= min(len(vectors), MIN_CLUSTER_SIZE)]


def fit_identity_thresholds(
    verification: DatasetPredictions,
    impostors: Sequence[DatasetPredictions],
    swaps: Sequence[DatasetPredictions],
    centroids: Embeddings,
) -> tuple[IdentityThresholds, list[Trials]]:
    """Return the thresholds, and the trials that fit ICT-Ref: those of `verification` and of `swaps`.

    `verification` has genuine images, several of some people. `impostors` are further genuine datasets, and `swaps`
    have both real face swaps and genuine faces. If any of `swaps` has references from other videos, the rest do not
    fit ICT-Ref, because references from the probe's own clip give optimistic scores.
    """
    verification = verification.select_rows(verification.head_in_frame & ~verification.forged)
    distances, is_same_person = _compute_pair_distances(verification, compute_pairwise_distances)
    if is_same_person.all() or not is_same_person.any():
        raise DatasetError(f"{verification.name}: expected whole heads of several people, and two photos of some")
    datasets = [dataset.select_rows(dataset.head_in_frame) for dataset in (verification, *swaps)]
    max_distance, genuine_histogram, swapped_histogram = _build_histograms(datasets)
    thresholds = IdentityThresholds(
        theta=0.5,
        tau=0.5,
        same_below=compute_equal_error_threshold(distances.mean(0), is_same_person),
        name_below=0,
        name_shrinkage=0,
        crowding=DensityModel.from_embeddings(centroids, verification.embeddings),
        regions_differ_above=0,
        spread_reach=max_distance,
        genuine=genuine_histogram,
        swapped=swapped_histogram,
    )
    pair_sets = (
        _compute_pair_distances(dataset.select_rows(dataset.head_in_frame), thresholds.compute_normalized_distances)
        for dataset in (verification, *impostors)
    )
    tails = [fit_impostor_tail(values.min(0)[~is_mated]) for values, is_mated in pair_sets if not is_mated.all()]
    match_thresholds, exponents = zip(*tails, strict=True)
    thresholds = thresholds.model_copy(update={"name_below": min(match_thresholds), "name_shrinkage": max(exponents)})
    template_thresholds = fit_template_thresholds([*datasets, *impostors], thresholds)
    thresholds = thresholds.model_copy(update={"template": template_thresholds})
    trial_sets = [Trials.from_predictions(dataset) for dataset in datasets]
    region_differences = (
        np.ptp(trials.nearest_distances[trials.find_matches(thresholds) & ~trials.probes.forged], axis=1)
        for trials in trial_sets
    )
    quantiles = [np.quantile(values, 1 - FALSE_REGION_DIFFERENCE_RATE) for values in region_differences if len(values)]
    thresholds = thresholds.model_copy(update={"regions_differ_above": float(max(quantiles, default=2))})
    if cross_video_sets := [trials for trials in trial_sets[1:] if trials.is_cross_video]:
        trial_sets = [trial_sets[0], *cross_video_sets]
    candidates = (
        thresholds.model_copy(update={"theta": theta, "tau": tau}) for theta, tau in product(THETA_GRID, TAU_GRID)
    )
    return max(candidates, key=lambda candidate: _compute_mean_reference_auc(trial_sets, candidate)), trial_sets


def fit_impostor_tail(distances: NDArray[np.float64]) -> tuple[float, float]:
    """Return the `FALSE_MATCH_RATE` quantile of impostor `distances`, and the power-law exponent of the tail below it.

    A gallery of N images makes N comparisons, so each needs a false match rate N times lower. The power law is fitted
    down to the fifth-nearest pair. Its extrapolation is conservative, because on a sphere the tail decays faster.
    """
    rates = np.geomspace(FALSE_MATCH_RATE, min(5 / len(distances), FALSE_MATCH_RATE / 2), 20)
    quantiles = np.quantile(distances, rates).clip(1e-6)
    log_sizes = np.log(FALSE_MATCH_RATE / rates)
    return float(quantiles[0]), float(log_sizes @ np.log(quantiles[0] / quantiles) / (log_sizes @ log_sizes))


def _compute_pair_distances(
    dataset: DatasetPredictions, compute_distances: Callable[[Embeddings, Embeddings], NDArray[np.float64]]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return both regions' distances for every pair of rows, and whether each pair shows the same person."""
    first, second = np.triu_indices(len(dataset.faces), 1)
    distances = compute_distances(dataset.embeddings, dataset.embeddings)
    return distances[:, first, second], dataset.people[first] == dataset.people[second]


def _parse_celeb_df_name(sample: Sample) -> tuple[str, str | None]:
    """Return the original video and the face's donor: `idA_idB_N` is the video `idA_N` with the face of `idB`."""
    name = sample.parent_video or sample.file.stem
    match = re.fullmatch(r"(id\d+)_(id\d+)(_\d+)", name) if sample.dataset == CELEB_DF_RULE.dataset else None
    return (match[1] + match[3], match[2]) if match else (name, None)


def _is_valid_reference(reference: CachedFace, probe: CachedFace) -> bool:
    if probe.sample.dataset == CELEB_DF_RULE.dataset:
        return _parse_celeb_df_name(reference.sample)[0] != _parse_celeb_df_name(probe.sample)[0]
    if probe.sample.is_video:
        return reference.frame < ENROLLED_FRAME_COUNT and probe.frame >= FIRST_PROBE_FRAME
    return reference is not probe


def _build_histograms(datasets: Sequence[DatasetPredictions]) -> tuple[float, DistanceHistogram, DistanceHistogram]:
    """Return the upper edge, and the histograms of the inner-to-outer distance for genuine and for forged faces."""
    distances = np.concatenate([compute_inner_outer_distance(dataset.embeddings) for dataset in datasets])
    forged = np.concatenate([dataset.forged for dataset in datasets])
    if not forged.any():
        raise DatasetError(f"no forgery in {', '.join(dataset.name for dataset in datasets)} shows a whole head")
    weights = 2 * compute_balanced_weights([dataset.forged for dataset in datasets])
    max_distance = float(np.ceil(10 * np.quantile(distances[forged], 0.98) + 1e-6) / 10)

    def build_histogram(label: bool) -> DistanceHistogram:
        values, mask = distances.clip(max=max_distance), forged == label
        fractions, _ = np.histogram(values[mask], HISTOGRAM_BIN_COUNT, (0, max_distance), weights=weights[mask])
        paths = {face.path for dataset in datasets for face in dataset.faces if face.sample.forged == label}
        return DistanceHistogram(files=len(paths), shares=fractions.round(4).tolist())

    return max_distance, build_histogram(False), build_histogram(True)


def _compute_mean_reference_auc(trial_sets: Sequence[Trials], thresholds: IdentityThresholds) -> float:
    """Return the mean AUC of Eq. 10 over the datasets, on their development splits."""
    aucs = []
    for trials in trial_sets:
        is_dev_split = np.array([not sample.is_test_split for sample in trials.probes.samples], bool)
        if len(np.unique(forged := trials.probes.forged[is_dev_split])) == 2:
            aucs.append(compute_auc(trials.compute_reference_scores(thresholds)[is_dev_split], forged))
    return float(np.mean(aucs)) if aucs else 0.0
