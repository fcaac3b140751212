"""Batches of genuine and forged faces, in pairs that differ mainly by the forgery."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset

from facewitness.datasets.face_cache import CachedFace
from facewitness.errors import DatasetError
from facewitness.faces import AlignmentSpec, Points
from facewitness.media import RgbImage
from train.augment import augment_crops, transcode_image
from train.blending import blend_decoded, self_blend
from train.data_mix import Mix, Source
from train.distributed import create_pair_generators
from train.face_store import LoadedSources
from train.morphs import morph_face
from train.swaps import DonorPool, transplant_face

DECODED, DECODED_MORPH = "decoded", "decoded-morph"
"""Methods of the faces from `train.autoencoder`. Their `frame` is the index of the original in its source."""
WHOLE_DECODED_FRACTION = 0.35
"""Fraction of plain reconstructions that are used whole, as generated faces."""
MIN_MEAN_BRIGHTNESS = 38

type ImagePair = list[tuple[RgbImage, Points]]


class FaceClass(IntEnum):
    GENUINE = 0
    SWAP = 1
    REENACTMENT = 2
    GENERATED = 3
    NOISY_SWAP = 4
    """A face from a video that is labelled as a swap. This face may be unchanged."""


@dataclass(frozen=True)
class ForgeryKinds:
    """The kinds of forgery that one network learns from."""

    swaps: bool
    reenactments: bool

    def list_methods(self, mix: Mix) -> tuple[str, ...]:
        return mix.swaps * self.swaps + mix.reenactments * self.reenactments


ALL_FORGERIES = ForgeryKinds(swaps=True, reenactments=True)
SWAPS = ForgeryKinds(swaps=True, reenactments=False)


class _SourcePool:
    def __init__(self, source: Source, faces: Sequence[CachedFace], methods: Sequence[str]) -> None:
        self.source, self.faces = source, faces
        self.forged = [face for face in faces if face.sample.method in methods or source.layout == "generated"]
        self.genuine = [face for face in faces if not face.sample.forged]
        self.decoded = [face for face in faces if face.sample.method in (DECODED, DECODED_MORPH)]
        if not self.genuine and source.layout != "generated":
            raise DatasetError(f"{source.path}: no genuine face was found")
        if source.recorded and not self.forged:
            raise DatasetError(f"{source.path}: no face was found in {' or '.join(methods)}")
        self.donors = DonorPool(self.genuine if source.blended else [])
        self._originals = defaultdict(list)
        for face in self.genuine:
            self._originals[face.sample.person, face.frame].append(face)

    def select_original(self, forged: CachedFace, rng: Generator) -> CachedFace:
        return _choose_face(self._originals.get((forged.sample.person, forged.frame), self.genuine), rng)


class PairBatches(Dataset[tuple[Tensor, ...]]):
    """Maps a step to a tensor for each of `crops`, followed by each face's `FaceClass`. Even rows are genuine.

    A batch depends only on the seed and the step, so a run resumes exactly.
    """

    def __init__(
        self,
        sources: LoadedSources,
        mix: Mix,
        kinds: ForgeryKinds,
        crops: Sequence[AlignmentSpec],
        batch_size: int,
        seed: int,
    ) -> None:
        self._kinds, self._crops, self._batch_size, self._seed = kinds, crops, batch_size, seed
        self.sources, self._mix = sources, mix
        self._pools = [_SourcePool(source, faces, kinds.list_methods(mix)) for source, faces in sources]
        self._sharp_pools = [pool.genuine for pool in self._pools if pool.source.sharp]
        self._sharp_donors = DonorPool([face for faces in self._sharp_pools for face in faces])
        weights = np.array([[source.recorded, source.blended, source.decoded] for source, _ in sources]).ravel()
        self._probabilities = weights / weights.sum()
        self.faces_per_epoch = sum(len(pool.genuine) + len(pool.forged) for pool in self._pools)

    def __getitem__(self, step: int) -> tuple[Tensor, ...]:
        views, classes, samplers = [], [], (self._sample_recorded, self._sample_blend, self._sample_decoded)
        for rng in create_pair_generators(self._seed, step, self._batch_size):
            pool_index, sampler_index = divmod(rng.choice(len(self._probabilities), p=self._probabilities), 3)
            pair, face_class = samplers[sampler_index](self._pools[pool_index], rng)
            views += self._augment_pair(pair, rng)
            classes += [FaceClass.GENUINE, face_class]
        return *(torch.from_numpy(np.stack(crops)) for crops in zip(*views, strict=True)), torch.tensor(classes)

    def _augment_pair(self, pair: ImagePair, rng: Generator) -> list[list[RgbImage]]:
        """Apply the same augmentation to both faces. Resample once if it leaves the genuine face nearly black."""
        for seed in rng.integers(2**63, size=2):
            genuine = augment_crops(*pair[0], self._crops, np.random.default_rng(seed))
            margin = self._crops[0].size // 4
            if genuine[0][margin:-margin:4, margin:-margin:4].mean() > MIN_MEAN_BRIGHTNESS:
                break
        return [genuine, augment_crops(*pair[1], self._crops, np.random.default_rng(seed))]

    def _sample_recorded(self, pool: _SourcePool, rng: Generator) -> tuple[ImagePair, FaceClass]:
        source, forged = pool.source, _choose_face(pool.forged, rng)
        if source.layout == "generated":
            face_class = FaceClass.GENERATED
        elif forged.sample.method in self._mix.reenactments:
            face_class = FaceClass.REENACTMENT
        else:
            face_class = FaceClass.NOISY_SWAP if source.noisy_labels else FaceClass.SWAP
        if pool.genuine and not source.unpaired:
            return [pool.select_original(forged, rng).load(), forged.load()], face_class
        candidates = pool.genuine if pool.genuine and rng.random() < 0.5 else self._sample_sharp_pool(rng)
        pair = [_choose_face(candidates, rng).load(), forged.load()]
        if rng.random() < (0.7 if source.unpaired else 0.35):
            seed = rng.integers(2**63)
            pair = [transcode_image(*face, np.random.default_rng(seed)) for face in pair]
        return pair, face_class

    def _sample_sharp_pool(self, rng: Generator) -> Sequence[CachedFace]:
        """Weight by the square root of each pool's size, so that a small source is not ignored."""
        weights = np.sqrt([len(faces) for faces in self._sharp_pools])
        return self._sharp_pools[rng.choice(len(weights), p=weights / weights.sum())]

    def _sample_is_swap(self, rng: Generator) -> bool:
        return self._kinds.swaps and (not self._kinds.reenactments or rng.random() < 0.65)

    def _sample_blend(self, pool: _SourcePool, rng: Generator) -> tuple[ImagePair, FaceClass]:
        face, swap = _choose_face(pool.genuine, rng), self._sample_is_swap(rng)
        if swap and rng.random() < self._mix.morph_share:
            images = morph_face(face, self._sharp_donors, rng)
        else:
            (image, landmarks), donor = face.load(), None
            if swap and rng.random() < self._mix.donor_share:
                donor = transplant_face(*pool.donors.select_similar(face, rng).load(), image, landmarks, rng)
            images = self_blend(image, landmarks, rng, swap=swap, donor=donor)
        return [(image, face.landmarks) for image in images], FaceClass.SWAP if swap else FaceClass.REENACTMENT

    def _sample_decoded(self, pool: _SourcePool, rng: Generator) -> tuple[ImagePair, FaceClass]:
        face = _choose_face(pool.decoded, rng)
        (original, landmarks), decoded = pool.faces[face.frame].load(), face.load()[0]
        if face.sample.method == DECODED and rng.random() < WHOLE_DECODED_FRACTION:
            seed = rng.integers(2**63)  # a reconstruction has no JPEG history, so both get a new one
            pair = [transcode_image(image, landmarks, np.random.default_rng(seed)) for image in (original, decoded)]
            return pair, FaceClass.GENERATED
        swap = face.sample.method == DECODED_MORPH or self._sample_is_swap(rng)
        images = blend_decoded(original, decoded, landmarks, rng, swap=swap)
        return [(image, landmarks) for image in images], FaceClass.SWAP if swap else FaceClass.REENACTMENT


def _choose_face(faces: Sequence[CachedFace], rng: Generator) -> CachedFace:
    return faces[int(rng.integers(len(faces)))]
