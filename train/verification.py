"""Face verification on labelled pairs: the validation metric of ICT and of its recogniser."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from facewitness.datasets.face_cache import CachedFace
from facewitness.datasets.loaders import load_verification_pairs
from facewitness.errors import DatasetError
from facewitness.evaluation.metrics import compute_verification_accuracy
from train.face_store import FaceStore

MIN_DETECTED_FRACTION = 0.9


@dataclass(frozen=True)
class VerificationSet:
    faces: list[CachedFace]
    pairs: list[tuple[int, int, bool]]
    """Two indices into `faces`, and whether they show the same person."""

    @classmethod
    def load(cls, store: FaceStore, name: str) -> Self:
        faces = replace(store, frames_per_video=1).load_labelled(name)
        indices = {face.sample.file.name: index for index, face in enumerate(faces)}
        rows = load_verification_pairs(store.directory / name / "pairs.csv")
        pairs = [(indices[a], indices[b], is_same) for a, b, is_same in rows if a in indices and b in indices]
        if len(pairs) < max(2, MIN_DETECTED_FRACTION * len(rows)):
            raise DatasetError(f"{name}: both faces were found for {len(pairs)} of {len(rows)} pairs")
        return cls(faces, pairs)

    def compute_accuracy(self, embeddings: Tensor) -> float:
        """`embeddings` has a row for each of `faces`."""
        first, second, is_same = map(list, zip(*self.pairs, strict=True))
        return compute_verification_accuracy((embeddings[first] - embeddings[second]).norm(dim=-1), is_same)
