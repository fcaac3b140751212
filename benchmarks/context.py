"""Labelled datasets under one bundle, and the rows in which the benchmarks report metrics."""

import json
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from export.bundle import FRAMES_PER_VIDEO, get_held_out_datasets
from facewitness import Detector, Result
from facewitness.bundle.registry import TEACHER_NETWORKS
from facewitness.datasets.face_cache import CachedFace, FaceCache
from facewitness.datasets.sample import Sample
from facewitness.evaluation import metrics
from facewitness.evaluation.fit_calibration import copy_reference_term, fit_calibration
from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.media import RgbImage
from facewitness.pipeline.decision import build_file_result
from facewitness.pipeline.face_scorer import FaceScorer
from facewitness.scoring.calibration import Calibration
from facewitness.utils.atomic_write import write_atomically
from facewitness.utils.hashing import hash_json
from train.cdc_recipe import CdcRecipe

TEST, LFW = "ffpp/test", "bench/lfw"
UNSEEN = ("bench/hidf", "bench/fakeavceleb", "bench/hidf-photos", "bench/dfdc-crops", "bench/openforensics")

Row = dict[str, object]


class BenchmarkContext:
    """Caches each dataset's predictions, and the calibration that is fitted without it."""

    def __init__(self, detector: Detector, data_directory: Path, face_cache: FaceCache) -> None:
        self.detector, self.data_directory, self.face_cache = detector, data_directory, face_cache
        origins = {name: entry.origin for name, entry in detector.bundle.manifest.entries.items()}
        self.recipe = CdcRecipe.model_validate(origins["cdc"]["recipe"])
        self.held_out = get_held_out_datasets(origins, data_directory)
        self.get_predictions, self.fit_without = cache(self._compute_predictions), cache(self._fit_without)

    def _compute_predictions(self, name: str) -> DatasetPredictions:
        faces = self.face_cache.load_faces(
            self.held_out.load_samples(self.data_directory, name), FRAMES_PER_VIDEO, name
        )
        skipped_networks = TEACHER_NETWORKS if name in self.held_out.impostors else ()
        return DatasetPredictions.from_faces(name, faces, self.detector.scorer, skipped_networks=skipped_networks)

    def _fit_without(self, name: str) -> Calibration:
        """Exclude the dataset `name` or, if it is the source of generated faces, its test split."""
        predictions = {dataset_name: self.get_predictions(dataset_name) for dataset_name in self.held_out.calibration}
        scored_sets = []
        for dataset in self.held_out.select_calibration_sets(predictions):
            if dataset.name != name:
                scored_sets.append(dataset.get_scored_set())
            elif dataset.role.is_generated:
                dev_rows = [not sample.is_test_split for sample in dataset.samples]
                scored_sets.append(dataset.select_rows(dev_rows).get_scored_set())
        return copy_reference_term(self.detector.bundle.manifest.calibration, fit_calibration(scored_sets))

    def drop_teachers(self) -> "BenchmarkContext":
        """Return the context of this bundle's `fast` model, which shares the loaded networks."""
        detector, manifest = copy(self.detector), self.detector.bundle.manifest.drop_teachers()
        detector.bundle = replace(detector.bundle, manifest=manifest)
        predictors = {name: detector.scorer.predictors[name] for name in manifest.entries}
        detector.scorer = FaceScorer(predictors, manifest.identity_scale)
        return BenchmarkContext(detector, self.data_directory, self.face_cache)

    def classify_appearance(self, faces: Sequence[CachedFace]) -> dict[str, NDArray[np.bool_]]:
        """Return a mask over `faces` for each demographic group. The result is stored beside the cached faces."""
        key = hash_json([[face.path.name, face.frame] for face in faces])
        path = faces[0].path.with_name(f"appearance-{key}.json")
        if not path.exists():
            from benchmarks.appearance import classify_appearance

            masks = json.dumps({group: mask.tolist() for group, mask in classify_appearance(faces).items()})
            write_atomically(path, lambda file: file.write_text(masks))
        return {group: np.array(mask) for group, mask in json.loads(path.read_text()).items()}

    def is_test_sample(self, name: str, sample: Sample) -> bool:
        """The dev split of a bench set guides the recipes, so only its test split is reported."""
        return sample.is_test_split or not (name.startswith("bench/") or name in self.recipe.data.watch)

    def get_test_predictions(self, name: str) -> DatasetPredictions:
        predictions = self.get_predictions(name)
        return predictions.select_rows([self.is_test_sample(name, sample) for sample in predictions.samples])

    def scan_image(self, name: str, image: RgbImage) -> Result:
        """Scan an `image` of the dataset `name`, with the calibration that is fitted without that dataset."""
        return build_file_result(None, self.detector.examine(image).tracks, self.fit_without(name), 0.5)


def crop_around_box(image: RgbImage, box: list[int], margin_fraction: float) -> RgbImage:
    x, y, width, height = box
    margin = round(margin_fraction * width)
    return image[max(0, y - margin) : y + height + margin, max(0, x - margin) : x + width + margin]


def build_row(metric: str, dataset: str, estimate: metrics.Estimate, forged: ArrayLike) -> Row:
    labels = np.asarray(forged, bool)
    percentages = {name: round(100 * getattr(estimate, name), 1) for name in ("value", "low", "high")}
    return {"measure": metric, "set": dataset, **percentages, "genuine": (~labels).sum(), "forged": labels.sum()}


def build_rate_row(metric: str, dataset: str, outcomes: ArrayLike, forged: Sequence[bool]) -> Row:
    """`forged` has one label per file. The interval counts files, even if `outcomes` has one value per frame."""
    estimate = metrics.compute_wilson_interval(float(np.mean(np.asarray(outcomes))), len(forged))
    return build_row(metric, dataset, estimate, forged)


def build_auc_row(metric: str, dataset: str, samples: Sequence[Sample], scores: ArrayLike) -> Row:
    return build_mean_auc_row(metric, dataset, [(samples, scores)])


def build_mean_auc_row(metric: str, title: str, datasets: Sequence[tuple[Sequence[Sample], ArrayLike]]) -> Row:
    """Average the file-level AUC over `datasets`. A video's score is the mean over its frames."""
    frame_scores = defaultdict(list)
    for dataset_id, (samples, scores) in enumerate(datasets):
        files: dict[object, Sample] = {}
        for sample, score in zip(samples, np.asarray(scores), strict=True):
            frame_scores[dataset_id, files.setdefault(sample.media_key, sample)].append(score)
    dataset_ids, forged = np.array([(dataset_id, sample.forged) for dataset_id, sample in frame_scores]).T
    file_scores = np.array([np.mean(scores) for scores in frame_scores.values()])
    statistic = partial(compute_mean_auc, file_scores, forged, dataset_ids)
    return build_row(metric, title, metrics.bootstrap(statistic, [sample.person for _, sample in frame_scores]), forged)


def compute_mean_auc(scores: np.ndarray, forged: np.ndarray, dataset_ids: np.ndarray, rows: np.ndarray) -> float:
    """Return the mean over datasets of the AUC on `rows`."""
    row_sets = (rows[dataset_ids[rows] == dataset_id] for dataset_id in np.unique(dataset_ids))
    return float(np.mean([metrics.compute_auc(scores[row_set], forged[row_set]) for row_set in row_sets]))
