"""Match samples against the public videos that a model was trained on."""

from collections.abc import Iterable, Mapping, Set

from facewitness.datasets.sample import Sample


def exclude_training_videos(samples: Iterable[Sample], trained_on: Mapping[str, Set[str]]) -> list[Sample]:
    """Drop each sample that is, or was forged from, a video in `trained_on` (identifiers by data set)."""

    def is_training_video(sample: Sample) -> bool:
        video_ids = trained_on.get(sample.dataset, frozenset())
        return sample.original_id in video_ids or sample.file.stem.partition("_")[0] in video_ids

    return [sample for sample in samples if not is_training_video(sample)]
