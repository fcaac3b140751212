"""Metrics of the probability and the verdicts. Each dataset uses a calibration that is fitted without it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from benchmarks.context import (
    LFW,
    TEST,
    UNSEEN,
    BenchmarkContext,
    Row,
    build_auc_row,
    build_mean_auc_row,
    build_rate_row,
    build_row,
)
from facewitness import Verdict
from facewitness.datasets.loaders import load_labelled_samples
from facewitness.datasets.sample import GENUINE
from facewitness.evaluation import metrics
from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.pipeline.decision import build_file_result
from facewitness.pipeline.face_scorer import FaceScorer
from facewitness.scoring.calibration import compute_probability
from train.pair_batches import ALL_FORGERIES

LABELLED_DATASETS = (TEST, "ffpp-c40/test", *UNSEEN)
GENUINE_IMAGE_DATASETS = (LFW, "bench/hidf-photos")


def compute_held_out_ratios(context: BenchmarkContext, dataset: DatasetPredictions) -> NDArray[np.float64]:
    return dataset.compute_log_likelihood_ratios(context.fit_without(dataset.name))


def measure_auc(context: BenchmarkContext) -> Iterator[Row]:
    score_functions = {
        "auc of CDC": lambda dataset: dataset.signals["cdc"],
        "auc, fused": lambda dataset: compute_held_out_ratios(context, dataset),
    }
    for metric, compute_scores in score_functions.items():
        datasets = map(context.get_test_predictions, LABELLED_DATASETS)
        scores = {dataset.name: (dataset.samples, compute_scores(dataset)) for dataset in datasets}
        yield from (build_auc_row(metric, name, *scores[name]) for name in scores)
        yield build_mean_auc_row(metric, "mean of five unseen sets", [scores[name] for name in UNSEEN])
    test = context.get_predictions(TEST)
    for method in ALL_FORGERIES.list_methods(context.recipe.data):
        subset = test.select_rows([sample.method in (GENUINE, method) for sample in test.samples])
        yield build_auc_row("auc of CDC", f"{TEST}: {method}", subset.samples, subset.signals["cdc"])


def measure_verdict_rates(context: BenchmarkContext) -> Iterator[Row]:
    """Each image or frame gets its own verdict."""
    for dataset in map(context.get_test_predictions, (*LABELLED_DATASETS, LFW, "bench/stylegan2")):
        probabilities = compute_probability(compute_held_out_ratios(context, dataset))
        verdicts = np.array([*map(context.fit_without(dataset.name).get_verdict, probabilities)])
        for label in np.unique(dataset.forged):
            file_labels = [sample.forged for sample in set(dataset.samples) if sample.forged == label]
            for verdict in (Verdict.LIKELY_FORGED, Verdict.NO_SIGN_OF_FORGERY):
                yield build_rate_row(verdict, dataset.name, verdicts[dataset.forged == label] == verdict, file_labels)


def measure_false_positives(context: BenchmarkContext) -> Iterator[Row]:
    """Scan every genuine image of each dataset end to end, with all of its faces."""
    for name in GENUINE_IMAGE_DATASETS:
        samples = load_labelled_samples(context.data_directory / name)
        scans = [context.detector.examine(sample.file).tracks for sample in samples if not sample.forged]
        calibrations = {"shipped": context.detector.bundle.manifest.calibration, "left out": context.fit_without(name)}
        for title, calibration in calibrations.items():
            verdicts = [build_file_result(None, tracks, calibration, 0.5).verdict for tracks in scans]
            flagged = [verdict == Verdict.LIKELY_FORGED for verdict in verdicts]
            yield build_rate_row(f"whole photos likely_forged, {title}", name, flagged, [False] * len(scans))


def measure_precision_loss(context: BenchmarkContext) -> Iterator[Row]:
    """Compare the default back end with ONNX Runtime in FP32."""
    bundle, datasets = context.detector.bundle, [*map(context.get_predictions, context.held_out.swaps)]
    fp32_scorer, calibration = FaceScorer.from_bundle(bundle, "onnxruntime"), bundle.manifest.calibration
    fp32_datasets = [DatasetPredictions.from_faces(dataset.name, dataset.faces, fp32_scorer) for dataset in datasets]
    actual, expected = (
        compute_probability(np.concatenate([dataset.compute_log_likelihood_ratios(calibration) for dataset in group]))
        for group in (datasets, fp32_datasets)
    )
    forged = np.concatenate([dataset.forged for dataset in datasets])
    people = np.concatenate([dataset.people for dataset in datasets])
    statistics = {
        "mean change of probability": lambda rows: np.abs(actual - expected)[rows].mean(),
        "change of auc": lambda rows: (
            metrics.compute_auc(actual[rows], forged[rows]) - metrics.compute_auc(expected[rows], forged[rows])
        ),
    }
    file_labels = [sample.forged for dataset in datasets for sample in {*dataset.samples}]
    for name, statistic in statistics.items():
        estimate = metrics.bootstrap(statistic, people)
        yield build_row(f"{name} on {context.detector.backend}", "three sets", estimate, file_labels)
