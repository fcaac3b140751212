"""List the public videos in the training data, so that `facewitness evaluate` can exclude them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from facewitness.datasets.naming import DFDC, FACEFORENSICS, FACEFORENSICS_METHODS
from train.face_store import LoadedSources

RENAMED_FACEFORENSICS_STEM = r"b\d{3}"
RENAMED_FACEFORENSICS_IDS = range(100, 889)
"""The copy of FaceForensics++ that the built-in recipes use renames these videos to b000 to b794."""

type TrainingVideos = Mapping[str, Iterable[str]]
"""Video identifiers by data set: the `trained_on` key of a checkpoint's origin."""


def list_training_videos(sources: LoadedSources) -> TrainingVideos:
    video_ids = defaultdict[str, set[str]](set)
    for _, faces in sources:
        samples = {face.sample for face in faces}
        stems, datasets = {sample.file.stem for sample in samples}, {sample.dataset for sample in samples}
        methods = {sample.method.lower() for sample in samples}
        if FACEFORENSICS in datasets or len(methods & FACEFORENSICS_METHODS) > 1:
            video_ids[FACEFORENSICS] |= {stem[:3] for stem in stems if re.fullmatch(r"\d{3}(_\d{3})?", stem)}
            if any(re.fullmatch(RENAMED_FACEFORENSICS_STEM, stem) for stem in stems):
                video_ids[FACEFORENSICS].update(map(str, RENAMED_FACEFORENSICS_IDS))
        if DFDC in datasets | methods:
            video_ids[DFDC] |= stems | {sample.person for sample in samples}
    return merge_training_videos(video_ids)


def merge_training_videos(*listings: TrainingVideos) -> dict[str, list[str]]:
    datasets = sorted({dataset for listing in listings for dataset in listing})
    merged = {name: sorted(set[str]().union(*(listing.get(name, ()) for listing in listings))) for name in datasets}
    return {name: video_ids for name, video_ids in merged.items() if video_ids}
