"""Swaps between two people: a donor in a similar pose, a deformed mask, and local colour correction."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from facewitness.datasets.face_cache import CachedFace
from facewitness.faces import TIGHT, Points
from facewitness.media import RgbImage
from train.image_ops import (
    FloatImage,
    blur_image,
    compute_face_width,
    recolour_image,
    restore_image,
    to_float,
    to_uint8,
)
from train.masks import create_blending_mask

CANDIDATE_COUNT = 200
RESTORED_FRACTION = 0.35  # of the swaps with `mismatch`, those that imitate a face restorer


class DonorPool:
    """Selects a face of another person in a similar pose."""

    def __init__(self, faces: Sequence[CachedFace]) -> None:
        self._faces = faces
        self._poses = np.array([_compute_pose(face.landmarks) for face in faces])
        self._people = np.array([face.sample.person for face in faces])

    def select_similar(self, face: CachedFace, rng: Generator, candidates: Sequence[int] | None = None) -> CachedFace:
        """Return the nearest pose among the indices `candidates`, or among a random subset so that donors vary."""
        indices = rng.integers(len(self._faces), size=CANDIDATE_COUNT) if candidates is None else np.array(candidates)
        distances = np.linalg.norm(self._poses[indices] - _compute_pose(face.landmarks), axis=1)
        distances[self._people[indices] == face.sample.person] = np.inf
        return self._faces[indices[distances.argmin()]]


def find_nearest_pose(face: CachedFace, others: Sequence[CachedFace]) -> CachedFace:
    return min(
        others, key=lambda other: float(np.linalg.norm(_compute_pose(other.landmarks) - _compute_pose(face.landmarks)))
    )


def transplant_face(
    donor: RgbImage, donor_landmarks: Points, target: RgbImage, landmarks: Points, rng: Generator
) -> FloatImage:
    """Align the donor's face to the target's, and match its local lighting and colour."""
    aligned = composite_face(donor, donor_landmarks, target.shape, landmarks)
    return match_lighting(aligned, to_float(target), compute_face_width(landmarks) * rng.uniform(0.1, 0.35))


def composite_face(donor: RgbImage, donor_landmarks: Points, shape: tuple[int, ...], landmarks: Points) -> FloatImage:
    matrix = np.linalg.lstsq(np.column_stack([donor_landmarks, np.ones(5)]), landmarks)[0].T
    return to_float(cv2.warpAffine(donor, matrix, shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE))


def match_lighting(pixels: FloatImage, target: FloatImage, kernel_size: float) -> FloatImage:
    target_light, source_light = (
        to_float(cv2.stackBlur(image, (int(kernel_size) | 1,) * 2)) for image in (target, pixels)
    )
    return pixels * (target_light + 8) / (source_light + 8)


def swap_face(inner: CachedFace, outer: CachedFace, rng: Generator, *, mismatch: bool = False) -> RgbImage:
    """Blend the face of `inner` into the head of `outer`. `mismatch` varies each region's colour and texture."""
    image, landmarks = outer.load()
    regions = [transplant_face(*inner.load(), image, landmarks, rng), to_float(image)]
    if mismatch:
        if rng.random() < RESTORED_FRACTION:
            regions[0] = restore_image(regions[0], compute_face_width(landmarks), rng)
        regions = [recolour_image(region, rng, tint=0.05, contrast=0.2, saturation=0.3) for region in regions]
        regions = [blur_image(region, rng.uniform(0.3, 1.2)) if rng.random() < 0.3 else region for region in regions]
    face, head = regions
    return to_uint8(head + (face - head) * create_blending_mask(image.shape, landmarks, rng, swap=True))


def _compute_pose(landmarks: Points) -> Points:
    matrix = TIGHT.compute_transform(landmarks)
    return (landmarks @ matrix[:, :2].T + matrix[:, 2]).ravel()
