"""The HTML page that `facewitness evaluate` writes, with its plots and tables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from facewitness.bundle import Bundle
from facewitness.evaluation.evaluate import ALL, FILE, FUSED, METRICS, MetricRow, Scores
from facewitness.evaluation.fit_calibration import compute_balanced_weights
from facewitness.evaluation.loading import LoadedDataset
from facewitness.report.html import templates
from facewitness.scoring.calibration import compute_probability

BIN_COUNT, MAX_ROC_POINTS = 5, 400


@dataclass(frozen=True)
class EvaluationResult:
    name: str
    scores: Scores
    dataset: LoadedDataset
    metrics: Sequence[MetricRow]


@dataclass(frozen=True)
class Plot:
    """A line plot with both axes from 0 to 1. `ticks` label evenly spaced positions on the x axis."""

    title: str
    x_label: str
    y_label: str
    lines: Mapping[str, ArrayLike]
    ticks: Sequence[str] = ("0", "0.5", "1")
    diagonal: bool = False


def render_evaluation_page(results: Sequence[EvaluationResult], bundle: Bundle) -> str:
    sections = [
        (
            result,
            [*_build_score_plots(result.scores.by_file), *_build_condition_plots(result.metrics)],
            group_metric_rows(result.metrics),
        )
        for result in results
    ]
    return templates.get_template("evaluation.html").render(sets=sections, measures=METRICS, bundle=bundle)


def group_metric_rows(metric_rows: Sequence[MetricRow]) -> dict[tuple[str, ...], dict[str, MetricRow]]:
    groups: dict[tuple[str, ...], dict[str, MetricRow]] = defaultdict(dict)
    for row in metric_rows:
        groups[row.condition, row.method, row.level, row.signal, f"{row.genuine} / {row.forged}"][row.measure] = row
    return groups


def _build_score_plots(scores: Scores) -> Iterator[Plot]:
    forged, probabilities = scores.forged, compute_probability(scores.log_likelihood_ratios[FUSED])
    if forged.any() and not forged.all():
        curves = {name: _compute_roc(values, forged) for name, values in scores.raw.items()}
        yield Plot("ROC", "False positive rate", "True positive rate", curves, diagonal=True)
        weights, bins = (
            compute_balanced_weights([forged]),
            np.minimum(probabilities * BIN_COUNT, BIN_COUNT - 1).astype(int),
        )
        pairs = np.column_stack([probabilities, forged])
        points = [np.average(pairs[bins == index], 0, weights[bins == index]) for index in np.unique(bins)]
        yield Plot("Reliability", "Predicted probability", "Fraction forged", {FUSED: points}, diagonal=True)
    confidence, is_correct, histograms = np.abs(2 * probabilities - 1), (probabilities > 0.5) == forged, {}
    for name, mask in (("correct", is_correct), ("incorrect", ~is_correct)):
        counts, edges = np.histogram(confidence[mask], 2 * BIN_COUNT, (0, 1))
        histograms[name] = np.column_stack([edges.repeat(2)[1:-1], counts.repeat(2) / len(probabilities)])
    yield Plot("Confidence index", "|2 p - 1|", "Fraction of files", histograms)


def _build_condition_plots(metric_rows: Sequence[MetricRow]) -> Iterator[Plot]:
    """Plot the AUC against each quantity that the conditions vary. A condition is `quantity: level`."""
    series: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for row in metric_rows:
        if row.condition and (row.measure, row.method, row.level) == ("auc", ALL, FILE):
            quantity, level = row.condition.split(": ")
            series[quantity][row.signal][level] = row.value / 100
    for quantity, signals in series.items():
        ticks = [*signals[FUSED]]
        positions = dict(zip(ticks, np.linspace(0, 1, len(ticks)), strict=True))
        lines = {  # a signal has no AUC at a level where the quality gate refuses every face of one class
            name: np.array([(positions[level], auc) for level, auc in aucs.items()]) for name, aucs in signals.items()
        }
        yield Plot(f"AUC by {quantity}", quantity, "AUC", lines, ticks)


def _compute_roc(values: np.ndarray, forged: np.ndarray) -> np.ndarray:
    thresholds = np.unique(np.quantile(values, np.linspace(0, 1, MAX_ROC_POINTS), method="nearest"))
    rates = [
        1 - np.searchsorted(np.sort(values[mask]), [*thresholds, np.inf]) / mask.sum() for mask in (~forged, forged)
    ]
    return np.column_stack(rates)
