"""Load the faces of the data sets that a recipe names, from packs or through the face cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from facewitness.datasets.face_cache import CachedFace, FaceCache
from facewitness.datasets.loaders import load_identity_samples, load_labelled_samples
from facewitness.datasets.sample import Sample
from facewitness.errors import DatasetError
from facewitness.media import media_in
from train.data_mix import Mix, Source
from train.face_pack import get_pack_path, read_pack

MAX_VALIDATION_FACES = 200  # approximate limit for each set, which keeps validation a small part of a run

type SampleLoader = Callable[[Path], list[Sample]]
type LoadedSources = list[tuple[Source, list[CachedFace]]]


def load_generated_samples(directory: Path) -> list[Sample]:
    """Use the name of each file's parent directory as its method."""
    return [Sample(file, file.parent.name, file.stem) for file in media_in(directory)]


SAMPLE_LOADERS: dict[str, SampleLoader] = {
    "people": load_identity_samples,
    "labelled": partial(load_labelled_samples, split="train"),
    "generated": load_generated_samples,
}


@dataclass(frozen=True)
class FaceStore:
    """Every `name` is a path relative to `directory`. A data set's pack takes precedence over its files."""

    directory: Path
    cache: FaceCache
    frames_per_video: int

    def load_labelled(self, name: str, split: str = "val") -> list[CachedFace]:
        return self._load_faces(name, partial(load_labelled_samples, split=split))

    def load_source(self, source: Source) -> list[CachedFace]:
        return self._load_faces(source.path, SAMPLE_LOADERS[source.layout])

    def load_mix(self, mix: Mix) -> LoadedSources:
        """Return each source with its faces, followed by its reconstructions if it has a `decoded` weight."""
        sources = [(source, self.load_source(source)) for source in mix.sources]
        return [(source, faces + self._load_decoded(source, faces)) for source, faces in sources]

    def load_validation_sets(self, names: Sequence[str]) -> dict[str, list[CachedFace]]:
        """Return a subsample of the dev half of each labelled set."""
        validation_sets = {}
        for name in names:
            if faces := [face for face in self.load_labelled(name) if not face.sample.is_test_split]:
                validation_sets[name] = faces[:: max(1, round(len(faces) / MAX_VALIDATION_FACES))]
        return validation_sets

    def get_decoded_path(self, source: Source) -> Path:
        return get_pack_path(self.directory, f"{source.path}.decoded")

    def _load_faces(self, name: str, load_samples: SampleLoader) -> list[CachedFace]:
        if (path := get_pack_path(self.directory, name)).exists():
            return [*read_pack(path)]
        return self.cache.load_faces(load_samples(self.directory / name), self.frames_per_video, name)

    def _load_decoded(self, source: Source, originals: Sequence[CachedFace]) -> list[CachedFace]:
        if not source.decoded:
            return []
        if not (path := self.get_decoded_path(source)).exists():
            raise DatasetError(
                f"{path} is missing: run `python -m train.autoencoder` with a recipe that has this source"
            )
        decoded = read_pack(path)
        for face in decoded:
            if face.frame >= len(originals) or not np.allclose(face.landmarks, originals[face.frame].landmarks):
                raise DatasetError(f"{source.path} has changed since {path} was written: delete that file")
        return [*decoded]
