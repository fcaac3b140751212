"""Load labelled data sets and score their faces, for `evaluate` and `calibrate`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from facewitness.datasets.face_cache import FaceCache
from facewitness.datasets.loaders import load_labelled_samples
from facewitness.datasets.sample import Sample
from facewitness.datasets.training_videos import exclude_training_videos
from facewitness.detector import Detector
from facewitness.errors import DatasetError
from facewitness.evaluation.predictions import DatasetPredictions


@dataclass(frozen=True)
class DatasetConfig:
    names: Sequence[str]
    split: str
    frames_per_video: int = 8
    cache_directory: Path | None = None
    """Without it, the detected faces are deleted afterwards."""
    face_detector_name: str = "yunet"
    include_training_videos: bool = False


@dataclass(frozen=True)
class LoadedDataset:
    """The counts are of files that were left out."""

    predictions: DatasetPredictions
    no_face_count: int
    unreadable_count: int
    training_count: int


@contextmanager
def load_datasets(config: DatasetConfig, detector: Detector) -> Iterator[list[LoadedDataset]]:
    """List every data set before scoring any, so that a mistyped name fails immediately."""
    listings = {name: _list_samples(name, config, detector) for name in config.names}
    with TemporaryDirectory(prefix="facewitness-") as temporary_directory:
        directory = config.cache_directory or Path(temporary_directory)
        cache, datasets = FaceCache(directory, detector.face_detector, config.face_detector_name), []
        for name, (samples, training_count) in listings.items():
            if not (faces := cache.load_faces(samples, config.frames_per_video, name)):
                raise DatasetError(f"{name}: no face was found in any of its {len(samples)} files")
            unscored = {*samples} - {face.sample for face in faces}
            predictions = DatasetPredictions.from_faces(name, faces, detector.scorer)
            no_face_count, unreadable_count = len(unscored - cache.unreadable), len(unscored & cache.unreadable)
            datasets.append(LoadedDataset(predictions, no_face_count, unreadable_count, training_count))
        yield datasets


def _list_samples(name: str, config: DatasetConfig, detector: Detector) -> tuple[list[Sample], int]:
    """Return the samples to score, and the number of training videos that were left out."""
    samples = load_labelled_samples(Path(name), config.split)
    trained_on = {} if config.include_training_videos else detector.bundle.manifest.get_training_videos()
    if not (unseen := exclude_training_videos(samples, trained_on)):
        raise DatasetError(
            f"{name}: all {len(samples)} files are from videos that the model was trained on: "
            "choose another split, or pass --include-training-videos"
        )
    return unseen, len(samples) - len(unseen)
