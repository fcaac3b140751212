"""Measure the AUC that recompression and resizing cost, and the confounders that separate a dataset's classes."""

from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.context import TEST, UNSEEN, BenchmarkContext, Row, build_auc_row, build_row, compute_mean_auc
from facewitness.datasets.sample import Sample
from facewitness.evaluation import metrics
from facewitness.evaluation.degradations import create_degradation
from facewitness.evaluation.evaluate import compute_baseline_scores
from facewitness.media import RgbImage, downscale_image

CONFOUNDED_DATASETS = ("bench/hidf-photos", "bench/openforensics")
TRANSFORMS: dict[str, Callable[[RgbImage], RgbImage]] = {
    "JPEG quality 50": create_degradation("JPEG quality", 50),
    "half the size": lambda image: downscale_image(image, max(image.shape) // 2),
}


def measure_confounders(context: BenchmarkContext) -> Iterator[Row]:
    for dataset in map(context.get_test_predictions, CONFOUNDED_DATASETS):
        yield from (
            build_auc_row(f"auc, {name}", dataset.name, dataset.samples, scores)
            for name, scores in compute_baseline_scores(dataset).raw.items()
        )


def measure_degradations(context: BenchmarkContext) -> Iterator[Row]:
    """Transform whole frames, then scan them. A face that is lost or no longer judged has a probability of 0.5."""
    for names, title in (([TEST], TEST), (UNSEEN, "mean of five unseen sets")):
        files = [
            (name, sample) for name in names for sample in dict.fromkeys(context.get_test_predictions(name).samples)
        ]
        before, *after = np.array([_compute_probabilities(context, *file) for file in files]).T
        for transform, scores in zip(TRANSFORMS, after, strict=True):
            yield build_row(
                f"auc lost to {transform}",
                title,
                _estimate_auc_loss(files, before, scores),
                [sample.forged for _, sample in files],
            )


def _compute_probabilities(context: BenchmarkContext, name: str, sample: Sample) -> np.ndarray:
    """Return the probability before and after each transform, averaged over a video's frames."""
    frames = sample.iter_frames(context.recipe.data.frames_per_video)
    versions = ([frame, *(transform(frame) for transform in TRANSFORMS.values())] for frame in frames)
    probabilities = [[context.scan_image(name, image).probability for image in images] for images in versions]
    return np.nan_to_num(np.array(probabilities, float), nan=0.5).mean(0)


def _estimate_auc_loss(files: list[tuple[str, Sample]], before: np.ndarray, after: np.ndarray) -> metrics.Estimate:
    dataset_names, forged = np.array([name for name, _ in files]), np.array([sample.forged for _, sample in files])

    def compute_loss(rows: np.ndarray) -> float:
        return compute_mean_auc(before, forged, dataset_names, rows) - compute_mean_auc(
            after, forged, dataset_names, rows
        )

    return metrics.bootstrap(compute_loss, [sample.person for _, sample in files])
