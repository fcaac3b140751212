"""What `evaluate` and `calibrate` share: their data set configuration, and the summary of what was loaded."""

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence

from facewitness.bundle import Bundle
from facewitness.cli.options import print_notice
from facewitness.datasets.naming import DFDC, FACEFORENSICS
from facewitness.evaluation.loading import DatasetConfig, LoadedDataset


def build_dataset_config(options: Namespace, split: str) -> DatasetConfig:
    return DatasetConfig(
        options.datasets, split, options.frames, options.cache, options.faces, options.include_training_videos
    )


def print_dataset_notices(dataset: LoadedDataset, bundle: Bundle) -> None:
    """Show how many files got each label, and warn if training videos could not be identified."""
    samples, name = {*dataset.predictions.samples}, dataset.predictions.name
    method_counts = Counter(sample.method for sample in samples if sample.forged)
    forged = "".join(f", {count} forged ({method})" for method, count in sorted(method_counts.items()))
    print_notice(f"{name}: files labelled {len(samples) - method_counts.total()} genuine{forged}")
    if not bundle.manifest.get_training_videos() and any(sample.dataset in (FACEFORENSICS, DFDC) for sample in samples):
        print_notice(f"{name}: the model does not record its training videos, so they may be among these files")


def format_excluded_counts(datasets: Sequence[LoadedDataset]) -> str:
    no_face_count = sum(dataset.no_face_count for dataset in datasets)
    unreadable_count = sum(dataset.unreadable_count for dataset in datasets)
    training_count = sum(dataset.training_count for dataset in datasets)
    training = f", {training_count} left out because the model was trained on their videos" if training_count else ""
    return f"{no_face_count} with no face, {unreadable_count} unreadable{training}"
