"""The scorer's output for every face of a labelled dataset."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tqdm import tqdm

from facewitness.bundle.registry import NETWORKS
from facewitness.datasets.face_cache import CachedFace
from facewitness.datasets.sample import Sample
from facewitness.evaluation.fit_calibration import DatasetRole, ScoredSet
from facewitness.faces import Face
from facewitness.media import RgbImage
from facewitness.pipeline.face_scorer import FaceScorer
from facewitness.pipeline.observation import FaceObservation
from facewitness.runtime.interface import MAX_BATCH_SIZE
from facewitness.scoring.calibration import Calibration
from facewitness.scoring.gallery import Gallery
from facewitness.scoring.identity import Embeddings, IdentityThresholds


@dataclass(frozen=True)
class DatasetPredictions:
    """One row for each image or video frame, including those that fail the quality gate."""

    name: str
    faces: Sequence[CachedFace]
    observations: Sequence[FaceObservation]
    embeddings: Embeddings
    """Of width 0 without ICT."""
    role: DatasetRole = field(default_factory=DatasetRole)

    @classmethod
    def from_faces(
        cls,
        name: str,
        faces: Sequence[CachedFace],
        scorer: FaceScorer,
        degrade: Callable[[RgbImage], RgbImage] = np.asarray,
        skipped_networks: Collection[str] = (),
    ) -> Self:
        """Score `faces`, after applying `degrade` to each cached image."""
        observations, embeddings = [], []
        for batch in batched(tqdm(faces, name, disable=None, leave=False), MAX_BATCH_SIZE):
            inputs = [(degrade(face.load()[0]), _build_detection(face)) for face in batch]
            for evidence in scorer.score_faces(inputs, skipped_networks=skipped_networks):
                observations.append(evidence.observation)
                embeddings.append(np.empty((2, 0)) if evidence.embeddings is None else evidence.embeddings)
        return cls(name, faces, observations, np.array(embeddings))

    @property
    def samples(self) -> list[Sample]:
        return [face.sample for face in self.faces]

    @property
    def forged(self) -> NDArray[np.bool_]:
        return np.array([face.sample.forged for face in self.faces], bool)

    @property
    def people(self) -> NDArray[np.str_]:
        return np.array([face.sample.person for face in self.faces], str)

    @property
    def judged(self) -> NDArray[np.bool_]:
        """Which rows pass the quality gate."""
        return np.array([not observation.quality_issues for observation in self.observations], bool)

    @property
    def head_in_frame(self) -> NDArray[np.bool_]:
        return np.array([observation.head_in_frame for observation in self.observations], bool)

    @property
    def signals(self) -> dict[str, NDArray[np.float64]]:
        """Raw scores by signal name, valid or not. NaN where a network did not run."""
        return _stack_signals([observation.signals for observation in self.observations])

    def group_rows_by_file(self) -> dict[Sample, list[int]]:
        """Return row indices by the first sample of each file. The extracted frames of one video are one file."""
        groups: dict[object, tuple[Sample, list[int]]] = {}
        for row, sample in enumerate(self.samples):
            groups.setdefault(sample.media_key, (sample, []))[1].append(row)
        return dict(groups.values())

    def select_rows(self, mask: ArrayLike) -> Self:
        rows = np.flatnonzero(mask).tolist()
        faces, observations = [self.faces[row] for row in rows], [self.observations[row] for row in rows]
        return replace(self, faces=faces, observations=observations, embeddings=self.embeddings[rows])

    def drop_teacher_signals(self) -> Self:
        """Return the predictions of the `fast` model."""
        dropped = {signal for network in NETWORKS.values() for signal in network.student_signals}
        observations = [
            replace(
                observation, signals={name: score for name, score in observation.signals.items() if name not in dropped}
            )
            for observation in self.observations
        ]
        return replace(self, observations=observations)

    def compare_with(self, galleries: Sequence[Gallery], thresholds: IdentityThresholds) -> Self:
        """Return a copy in which each row has been compared with its gallery."""
        rows = zip(self.observations, self.embeddings, galleries, strict=True)
        observations = [
            observation.with_comparison(gallery.compare(embeddings, thresholds))
            for observation, embeddings, gallery in rows
        ]
        return replace(self, observations=observations)

    def get_valid_signals(self) -> dict[str, NDArray[np.float64]]:
        """Return the scores by signal name, with NaN wherever a scan would not use the signal."""
        return _stack_signals([observation.get_valid_signals(observation.match) for observation in self.observations])

    def get_scored_set(self) -> ScoredSet:
        """Return the rows that pass the quality gate, for fitting a calibration."""
        judged = self.select_rows(self.judged)
        return ScoredSet(self.name, judged.get_valid_signals(), judged.forged, self.role)

    def compute_log_likelihood_ratios(self, calibration: Calibration) -> NDArray[np.float64]:
        """Return what a scan of each row alone would compute."""
        return np.where(self.judged, calibration.compute_log_likelihood_ratio(self.get_valid_signals()), 0.0)


def _build_detection(face: CachedFace) -> Face:
    """The cache keeps the box's width, which the quality gate needs, but not its position."""
    return Face(np.array([0, 0, face.width, face.width], np.float64), face.landmarks, confidence=1)


def _stack_signals(rows: Sequence[dict[str, float]]) -> dict[str, NDArray[np.float64]]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}
