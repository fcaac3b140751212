"""Compute a bundle's metrics on one labelled dataset."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from facewitness.datasets.sample import Sample
from facewitness.evaluation import metrics
from facewitness.evaluation.fit_calibration import compute_balanced_weights
from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.faces import HEAD, TIGHT
from facewitness.faces.quality import Quality
from facewitness.scoring.calibration import Calibration, compute_probability
from facewitness.scoring.gallery import Gallery
from facewitness.scoring.identity import IdentityThresholds

ALL, FUSED, FILE, FRAME = "all", "fused", "file", "frame"
METRICS = ("auc", "accuracy", "found at 1% false alarms", "found at 5% false alarms", "ece", "brier")
"""The values of the `measure` column of `figures.csv`."""
BOOTSTRAP_ROUNDS = 500
MIN_PEOPLE_FOR_INTERVAL = 10  # with fewer, the bootstrap interval is far too narrow


@dataclass(frozen=True)
class MetricRow:
    """One row of `figures.csv`: a metric in percent, its 95% interval, and the file counts."""

    set: str
    condition: str
    method: str
    signal: str
    level: str
    measure: str
    value: float
    low: float
    high: float
    genuine: int
    forged: int


@dataclass(frozen=True)
class Scores:
    """One row for each frame, or for each file."""

    samples: Sequence[Sample]
    raw: dict[str, NDArray[np.float64]]
    judged: NDArray[np.bool_]
    """Which rows pass the quality gate. The others have a log-likelihood ratio of 0, as in a scan."""
    log_likelihood_ratios: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """From all signals (`FUSED`), and from each alone. Empty for baselines."""

    @classmethod
    def from_predictions(
        cls,
        predictions: DatasetPredictions,
        calibration: Calibration,
        thresholds: IdentityThresholds | None,
        gallery: Gallery | None,
    ) -> Self:
        if thresholds and gallery:
            predictions = predictions.compare_with([gallery] * len(predictions.faces), thresholds)
        fused, signals = {FUSED: predictions.compute_log_likelihood_ratios(calibration)}, predictions.signals
        single_signal = {
            name: predictions.compute_log_likelihood_ratios(calibration.select_signal(name)) for name in signals
        }
        return cls(predictions.samples, fused | signals, predictions.judged, fused | single_signal)

    @cached_property
    def forged(self) -> NDArray[np.bool_]:
        return np.array([sample.forged for sample in self.samples], bool)

    @cached_property
    def by_file(self) -> "Scores":
        """The mean over each file's judged frames, or over all its frames if none is judged."""
        samples = {sample.media_key: sample for sample in self.samples}  # extracted frames of one video are one file
        indices = {key: index for index, key in enumerate(samples)}
        file_indices = [indices[sample.media_key] for sample in self.samples]
        judged = np.bincount(file_indices, self.judged) > 0
        weights = self.judged | ~judged[file_indices]
        counts = np.bincount(file_indices, weights)
        raw, ratios = (
            {name: np.bincount(file_indices, np.where(weights, values, 0)) / counts for name, values in columns.items()}
            for columns in (self.raw, self.log_likelihood_ratios)
        )
        return Scores([*samples.values()], raw, judged, ratios)

    def compute_metrics(self, name: str, condition: str = "", *, detailed: bool = True) -> Iterator[MetricRow]:
        """Yield the metrics by file over all methods and, if `detailed`, also by frame and by method."""
        levels = {FILE: self.by_file}
        methods = sorted({sample.method for sample in self.samples if sample.forged})
        if detailed and len(self.by_file.samples) < len(self.samples):
            levels[FRAME] = self
        for method in [ALL, *methods] if detailed and len(methods) > 1 else [ALL]:
            for level, scores in levels.items():
                rows = np.flatnonzero(
                    [method in (ALL, sample.method) or not sample.forged for sample in scores.samples]
                )
                labels = {scores.samples[row].media_key: scores.samples[row].forged for row in rows.tolist()}
                counts = Counter(labels.values())
                for signal in scores.raw:
                    for metric, estimate in scores._estimate_metrics(signal, rows):
                        value, low, high = (round(100 * fraction, 1) for fraction in astuple(estimate))
                        key = name, condition, method, signal, level, metric
                        yield MetricRow(*key, value, low, high, counts[False], counts[True])

    def _estimate_metrics(self, signal: str, rows: NDArray[np.intp]) -> Iterator[tuple[str, metrics.Estimate]]:
        rows = rows[~np.isnan(self.raw[signal][rows])]  # the teachers do not score unjudged faces
        if not len(rows):
            return
        raw, forged, ratios = self.raw[signal][rows], self.forged[rows], self.log_likelihood_ratios.get(signal)
        all_probabilities = None if ratios is None else compute_probability(ratios[rows])

        def compute_statistics(resampled_rows: NDArray[np.intp]) -> list[float]:
            scores, labels = raw[resampled_rows], forged[resampled_rows]
            if all_probabilities is None:
                return [metrics.compute_auc(scores, labels)]
            probabilities, weights = all_probabilities[resampled_rows], compute_balanced_weights([labels])
            return [
                metrics.compute_auc(scores, labels),
                float(np.average((probabilities > 0.5) == labels, weights=weights)),
                *(metrics.compute_detection_rate(scores, labels, rate) for rate in (0.01, 0.05)),
                metrics.compute_calibration_error(probabilities, labels, weights),
                metrics.compute_brier_score(probabilities, labels, weights),
            ]

        people = [self.samples[row].person for row in rows.tolist()]
        estimates = metrics.bootstrap_many(compute_statistics, people, BOOTSTRAP_ROUNDS)
        for metric, estimate in zip(METRICS, estimates, strict=False):
            if not np.isnan(estimate.value):
                has_interval = len({*people}) >= MIN_PEOPLE_FOR_INTERVAL
                yield metric, estimate if has_interval else metrics.Estimate(estimate.value, 0, 1)


def compute_baseline_scores(predictions: DatasetPredictions) -> Scores:
    """Score confounders: properties other than forgery that may separate a dataset's classes."""
    rows = []
    for image, landmarks in (face.load() for face in predictions.faces):
        sharpness = Quality.from_crop(0, landmarks, TIGHT.align_face(image, landmarks)).sharpness
        rows.append((sharpness, np.ptp(landmarks, axis=0).max(), -round(HEAD.compute_coverage(image, landmarks), 2)))
    names = ("baseline: sharpness", "baseline: face size", "baseline: tight framing")
    return Scores(predictions.samples, dict(zip(names, np.array(rows, np.float64).T, strict=True)), predictions.judged)
