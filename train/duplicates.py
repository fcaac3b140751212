"""Find training faces that are near-duplicates of evaluation faces."""

from collections.abc import Sequence
from itertools import batched, compress

import cv2
import numpy as np
from numpy.typing import NDArray

from facewitness.datasets.face_cache import CachedFace
from facewitness.faces import TIGHT
from facewitness.utils.concurrency import parallel_map
from train.data_mix import Source

FINGERPRINT_CROP = TIGHT.widen(1.2, 48)
MAX_CORRELATION = 0.75
MEAN_SHRINKAGE = 8  # pseudo-count of zero vectors, without which the mean of a few faces would cancel them
BATCH_SIZE = 1024


class DuplicateFilter:
    """Compares fingerprints after subtracting their mean, which every aligned face resembles."""

    def __init__(self, evaluation_faces: Sequence[CachedFace]) -> None:
        fingerprints = _compute_fingerprints(evaluation_faces)
        self._mean = fingerprints.sum(0) / (len(fingerprints) + MEAN_SHRINKAGE)
        self._references = _normalize_rows(fingerprints - self._mean)

    def remove_duplicates[FaceType: CachedFace](self, faces: Sequence[FaceType], source: Source) -> list[FaceType]:
        """In a paired source, one duplicate removes its whole `person`: the original and all of its forgeries."""
        is_unique = [flag for batch in batched(faces, BATCH_SIZE) for flag in self._check_unique(batch)]
        if not source.is_paired:
            return list(compress(faces, is_unique))
        duplicated_people = {face.sample.person for face, flag in zip(faces, is_unique, strict=True) if not flag}
        return [face for face in faces if face.sample.person not in duplicated_people]

    def _check_unique(self, faces: Sequence[CachedFace]) -> list[bool]:
        correlations = _normalize_rows(_compute_fingerprints(faces) - self._mean) @ self._references.T
        return (correlations.max(1, initial=0) <= MAX_CORRELATION).tolist()


def _compute_fingerprints(faces: Sequence[CachedFace]) -> NDArray[np.floating]:
    """Return a unit vector of each aligned face's band-pass luminance."""

    def filter_face(face: CachedFace) -> NDArray[np.floating]:
        grey = cv2.cvtColor(face.align_face(FINGERPRINT_CROP), cv2.COLOR_RGB2GRAY).astype(np.float32)
        return np.asarray(cv2.GaussianBlur(grey, (0, 0), 1.2) - cv2.GaussianBlur(grey, (0, 0), 5))[::2, ::2]

    bands = np.array(parallel_map(filter_face, faces), np.float32)
    return _normalize_rows(bands.reshape(len(faces), (FINGERPRINT_CROP.size // 2) ** 2))


def _normalize_rows(rows: NDArray[np.floating]) -> NDArray[np.floating]:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + np.float32(1e-6))
