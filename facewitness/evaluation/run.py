"""Evaluate a loaded data set under every condition, and write the outputs of `evaluate` and `calibrate`."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from facewitness.bundle import MANIFEST, Bundle
from facewitness.detector import Detector
from facewitness.evaluation.degradations import DEGRADATIONS, create_degradation
from facewitness.evaluation.evaluate import FUSED, Scores, compute_baseline_scores
from facewitness.evaluation.loading import LoadedDataset
from facewitness.evaluation.plots import EvaluationResult, render_evaluation_page
from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.report.tables import encode_csv
from facewitness.scoring.calibration import Calibration, compute_probability
from facewitness.utils.atomic_write import write_atomically

REFERENCE_COUNTS = (1, 2, 5, 10, 20, 50)  # images per person at which ICT-Ref is measured


def evaluate_dataset(dataset: LoadedDataset, detector: Detector, *, degrade: bool) -> EvaluationResult:
    manifest, predictions, name = detector.bundle.manifest, dataset.predictions, dataset.predictions.name
    gallery = detector.get_gallery()
    build_scores = partial(
        Scores.from_predictions, calibration=manifest.calibration, thresholds=manifest.identity_scale
    )
    scores = build_scores(predictions, gallery=gallery)
    metrics = [
        *scores.compute_metrics(name),
        *compute_baseline_scores(predictions).compute_metrics(name, detailed=False),
    ]
    if gallery:
        max_count = gallery.max_images_per_person
        for count in [*(count for count in REFERENCE_COUNTS if count < max_count), max_count]:
            subsampled = build_scores(predictions, gallery=gallery.subsample(count))
            metrics += subsampled.compute_metrics(name, f"photos per person: {count}", detailed=False)
    for kind, (_, levels) in DEGRADATIONS.items() if degrade else ():
        for level in levels:
            condition, degradation = f"{kind}: {level}", create_degradation(kind, level)
            degraded = DatasetPredictions.from_faces(condition, predictions.faces, detector.scorer, degradation)
            metrics += build_scores(degraded, gallery=gallery).compute_metrics(name, condition, detailed=False)
    return EvaluationResult(name, scores, dataset, metrics)


def write_evaluation(results: Sequence[EvaluationResult], bundle: Bundle, output_directory: Path) -> None:
    contents = {
        "figures.csv": encode_csv([row for result in results for row in _iter_metric_rows(result)]),
        "scores.csv": encode_csv([row for result in results for row in _iter_score_rows(result)]),
        "report.html": render_evaluation_page(results, bundle).encode(errors="backslashreplace"),
    }
    for name, content in contents.items():
        write_atomically(output_directory / name, partial(Path.write_bytes, data=content))


def write_calibrated_bundle(bundle: Bundle, calibration: Calibration, output_directory: Path) -> None:
    """The manifest is written last, so that an interrupted copy is not a bundle."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in bundle.manifest.sha256:
        shutil.copyfile(bundle.directory / name, output_directory / name)
    manifest = bundle.manifest.model_copy(update={"calibration": calibration}).model_dump_json(indent=1) + "\n"
    write_atomically(output_directory / MANIFEST, lambda path: path.write_text(manifest, "utf-8"))


def _iter_metric_rows(result: EvaluationResult) -> Iterator[dict[str, object]]:
    dataset = result.dataset
    counts = {
        "no_face": dataset.no_face_count,
        "unreadable": dataset.unreadable_count,
        "trained_on": dataset.training_count,
    }
    return (asdict(row) | counts for row in result.metrics)


def _iter_score_rows(result: EvaluationResult) -> Iterator[dict[str, object]]:
    scores = result.scores.by_file
    columns = {"probability": compute_probability(scores.log_likelihood_ratios[FUSED])}
    columns |= {name: values for name, values in scores.raw.items() if name != FUSED}
    for index, sample in enumerate(scores.samples):
        values = {name: round(float(column[index]), 4) for name, column in columns.items()}
        yield {"set": result.name, "path": str(sample.file), "method": sample.method, "person": sample.person, **values}
