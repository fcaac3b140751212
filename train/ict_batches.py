"""Batches of swapped pairs: I_ij, with the inner face of person i in the head of person j, and then I_ji."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import normalize
from torch.utils.data import Dataset

from facewitness.datasets.face_cache import CachedFace
from facewitness.errors import DatasetError
from facewitness.faces import AlignmentSpec
from facewitness.media import RgbImage
from train.augment import augment_crop
from train.distributed import create_pair_generators
from train.ict_recipe import Stage
from train.pair_batches import PairBatches
from train.swaps import DonorPool, find_nearest_pose, swap_face

NEIGHBOUR_COUNT = 40
CANDIDATE_NEIGHBOUR_COUNT = 12  # the neighbours among whose faces one swap selects the nearest pose


def group_by_person(faces: Sequence[CachedFace]) -> list[list[int]]:
    """Return each person's indices into `faces`. A person's label is their index in the result."""
    indices_by_person = defaultdict(list)
    for index, face in enumerate(faces):
        indices_by_person[face.sample.person].append(index)
    if len(indices_by_person) < 2:
        raise DatasetError("ICT needs faces of at least two people, with a subdirectory for each")
    return list(indices_by_person.values())


class SwapBatches(Dataset[tuple[Tensor, ...]]):
    """Maps a step to crops, their inner and outer labels and face indices, and the stage's progress.

    A batch depends only on the seed and the step. The crops of `contrast_batches` come last, and have no labels.
    """

    def __init__(
        self,
        faces: Sequence[CachedFace],
        crop: AlignmentSpec,
        stage: Stage,
        seed: int,
        centres: Tensor,
        contrast_batches: PairBatches | None = None,
    ) -> None:
        self._faces, self._crop, self._stage, self._seed, self._contrast_batches = (
            faces,
            crop,
            stage,
            seed,
            contrast_batches,
        )
        self._donors, self._people = DonorPool(faces), group_by_person(faces)
        self._labels = {faces[indices[0]].sample.person: label for label, indices in enumerate(self._people)}
        self._indices = {face: index for index, face in enumerate(faces)}
        self._neighbours = _find_nearest_centres(centres) if stage.swapping.look_alikes else []
        self.step_count = stage.schedule.count_steps(len(faces))

    def __getitem__(self, step: int) -> tuple[Tensor, ...]:
        crops, labels, face_indices, progress = [], [], [], step / self.step_count if self.step_count else 1.0
        for rng in create_pair_generators(self._seed, step, self._stage.schedule.batch_size):
            for inner, outer in self._sample_pair(progress, rng):
                crops.append(self._create_crop(inner, outer, rng))
                labels.append([self._labels[inner.sample.person], self._labels[outer.sample.person]])
                face_indices.append([self._indices[inner], self._indices[outer]])
        if self._contrast_batches:
            crops.extend(self._contrast_batches[step][0].numpy())
        return (
            torch.from_numpy(np.stack(crops)),
            torch.tensor(labels),
            torch.tensor(face_indices),
            torch.tensor(progress),
        )

    def _sample_pair(self, progress: float, rng: Generator) -> list[tuple[CachedFace, CachedFace]]:
        swapping, first = self._stage.swapping, self._faces[int(rng.integers(len(self._faces)))]
        label = self._labels[first.sample.person]
        others = [self._faces[index] for index in self._people[label] if self._faces[index] is not first] or [first]
        ramp = progress / swapping.ease_in if progress < swapping.ease_in else 1
        if rng.random() >= ramp * (1 - swapping.unswapped):
            return [(face, face) for face in (first, others[rng.integers(len(others))])]
        if rng.random() < swapping.same_person:
            second = find_nearest_pose(first, others)
        elif self._neighbours and rng.random() < swapping.look_alikes:
            candidates = [
                index
                for other in rng.choice(self._neighbours[label], CANDIDATE_NEIGHBOUR_COUNT)
                for index in self._people[other]
            ]
            second = self._donors.select_similar(first, rng, candidates)
        else:
            second = self._donors.select_similar(first, rng)
        return [(first, second), (second, first)]

    def _create_crop(self, inner: CachedFace, outer: CachedFace, rng: Generator) -> RgbImage:
        augment, crop = self._stage.swapping.augment, self._crop
        image = outer.load()[0] if inner is outer else swap_face(inner, outer, rng, mismatch=augment)
        return augment_crop(image, outer.landmarks, crop, rng) if augment else crop.align_face(image, outer.landmarks)


def _find_nearest_centres(centres: Tensor) -> list[list[int]]:
    """For each label, return the other labels with the highest cosine similarity between centres."""
    centres, count = normalize(centres.detach(), dim=1), min(NEIGHBOUR_COUNT + 1, len(centres))
    return [row for chunk in centres.split(1024) for row in (chunk @ centres.T).topk(count).indices[:, 1:].tolist()]
