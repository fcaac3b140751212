"""Detect faces of any size with a network that was trained on a narrow range of sizes."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from operator import attrgetter

import cv2
import numpy as np

from facewitness.faces import pyramid
from facewitness.faces.alignment import TIGHT
from facewitness.faces.types import Face, boxes_overlap, check_face_count
from facewitness.media import RgbImage
from facewitness.utils.concurrency import parallel_map

MAX_FINE_SEARCH_SIDE = 2048  # a larger image is searched coarsely first
MIN_COARSE_FACE_SIDE = 96  # in image pixels: a smaller face is unreliable at `COARSE_SCALE`
POSSIBLE_CONFIDENCE = 0.02  # at 0.1, the coarse search misses one in ten of the smallest faces that are judged
REDETECTION_CROP = TIGHT.widen(1.7, size=pyramid.WINDOW_SIDE)
CANDIDATE_CONFIDENCE, CONFIRMED_CONFIDENCE, HIGH_CONFIDENCE = 0.5, 0.7, 0.89
MAX_REFINEMENT_STEPS = 5
ROTATION_TOLERANCE_DEGREES = 2.5
LANDMARK_JITTER = 0.02  # as a fraction of the face's width

_get_confidence = attrgetter("confidence")


class MultiscaleDetector:
    """Detects candidates on an image pyramid, then confirms each on an upright crop of a standard size.

    The redetection makes the landmarks nearly independent of the face's size and position in the image.
    """

    def __init__(self, detect: Callable[[RgbImage, float], list[Face]]) -> None:
        """`detect` takes an image and the minimum confidence."""
        self._detect = detect

    def detect_faces(self, image: RgbImage) -> list[Face]:
        """A large image gets the exhaustive search only if the coarse search finds no face, or too many windows."""
        is_large = max(image.shape[:2]) > MAX_FINE_SEARCH_SIDE
        return (self._search_coarsely(image) if is_large else []) or self.search_exhaustively(image)

    def search_exhaustively(self, image: RgbImage) -> list[Face]:
        return self._confirm_candidates(image, self._search_pyramid(image, pyramid.FINE_SCALE, CANDIDATE_CONFIDENCE))

    def track_faces(self, image: RgbImage, faces: Sequence[Face]) -> list[Face]:
        """A face that has moved by less than `LANDMARK_JITTER` keeps its previous landmarks."""
        pairs = zip(faces, parallel_map(partial(self._refine_rotation, image), faces), strict=True)
        return _sort_unique_faces([old if _is_stationary(old, new) else new for old, new in pairs if new])

    def _search_coarsely(self, image: RgbImage) -> list[Face]:
        """Search at `FINE_SCALE` only around the small detections, however weak, at `COARSE_SCALE`."""
        detections = self._search_pyramid(image, pyramid.COARSE_SCALE, POSSIBLE_CONFIDENCE)
        small = [face for face in detections if face.box[2] < MIN_COARSE_FACE_SIDE]
        if (windows := pyramid.list_windows(image, small)) is None:
            return []
        candidates = [face for face in detections if face.confidence >= CANDIDATE_CONFIDENCE]
        candidates += self._detect_tiles(windows, CANDIDATE_CONFIDENCE)
        return self._confirm_candidates(image, candidates)

    def _search_pyramid(self, image: RgbImage, finest_scale: float, min_confidence: float) -> list[Face]:
        tiles = [*pyramid.iter_tiles(image, finest_scale)]
        faces = self._detect_tiles(tiles, min_confidence)
        # A small coarsest level covers every face size, except that of a face that fills the frame.
        is_small = max(tiles[-1].pixels.shape[:2]) <= pyramid.MIN_FINEST_SIDE
        if not (is_small and any(_excludes_close_up(face, image) for face in faces)):
            faces += self._detect_tiles([pyramid.create_close_up(tiles[-1])], CANDIDATE_CONFIDENCE)
        return faces

    def _detect_tiles(self, tiles: Iterable[pyramid.Tile], min_confidence: float) -> list[Face]:
        def detect_tile(tile: pyramid.Tile) -> list[Face]:
            matrix = tile.stride * np.array([[1, 0, tile.left], [0, 1, tile.top]])
            return [face.transform(matrix) for face in self._detect(tile.pixels, min_confidence) if _has_extent(face)]

        return [face for faces in parallel_map(detect_tile, tiles) for face in faces]

    def _confirm_candidates(self, image: RgbImage, candidates: list[Face]) -> list[Face]:
        check_face_count(_suppress_duplicates([face for face in candidates if face.confidence >= CONFIRMED_CONFIDENCE]))
        confirm = cache(partial(self._confirm_candidate, image))
        parallel_map(confirm, _suppress_duplicates(candidates))  # fills the cache for the sequential pass below
        return _sort_unique_faces(_suppress_duplicates(candidates, confirm))

    def _confirm_candidate(self, image: RgbImage, candidate: Face) -> Face | None:
        """The network predicts upright landmarks for a sideways face, at low confidence, so retry those rotated."""
        face = self._refine_rotation(image, candidate)
        if face and face.confidence >= HIGH_CONFIDENCE:
            return face
        retries = (self._refine_rotation(image, _rotate_face(candidate, degrees)) for degrees in (90, 180, 270))
        confident = (retry for retry in retries if retry and retry.confidence >= HIGH_CONFIDENCE)
        return max(confident, key=_get_confidence, default=face)

    def _refine_rotation(self, image: RgbImage, candidate: Face) -> Face | None:
        """The network underestimates roll, so each step rotates by twice the residual that the last one measured."""
        estimate, face = candidate, None
        for _ in range(MAX_REFINEMENT_STEPS):
            if (detection := self._redetect_aligned(image, estimate)) is None:
                break
            face = detection
            residual_degrees = float(np.angle(_compute_rotation(face) / _compute_rotation(estimate), deg=True))
            if abs(residual_degrees) < ROTATION_TOLERANCE_DEGREES:
                break
            estimate = _rotate_face(face, residual_degrees)
        return face

    def _redetect_aligned(self, image: RgbImage, candidate: Face) -> Face | None:
        to_crop = REDETECTION_CROP.compute_transform(candidate.landmarks)
        to_image = np.asarray(cv2.invertAffineTransform(to_crop), np.float64)
        crop = REDETECTION_CROP.align_face(image, candidate.landmarks, for_detection=True)
        faces = [face.transform(to_image) for face in self._detect(crop, CONFIRMED_CONFIDENCE) if _has_extent(face)]
        matches = [face for face in faces if boxes_overlap(face.box, candidate.box)]
        return max(matches, key=_get_confidence, default=None)


def _excludes_close_up(face: Face, image: RgbImage) -> bool:
    """True for a confident face that is too large to lie beside a frame-filling face, and too small to be one."""
    return bool(face.confidence >= HIGH_CONFIDENCE and 0.2 < face.box[3] / min(image.shape[:2]) < 0.7)


def _sort_unique_faces(faces: list[Face]) -> list[Face]:
    return check_face_count(sorted(_suppress_duplicates(faces), key=lambda face: -face.area))


def _is_stationary(old: Face, new: Face) -> bool:
    return bool(np.linalg.norm(old.landmarks - new.landmarks, axis=1).mean() < LANDMARK_JITTER * old.box[2])


def _compute_rotation(face: Face) -> complex:
    return complex(*TIGHT.compute_transform(face.landmarks)[:, 0])


def _rotate_face(face: Face, degrees: float) -> Face:
    return face.transform(np.asarray(cv2.getRotationMatrix2D(tuple(face.centre), degrees, 1), np.float64))


def _has_extent(face: Face) -> bool:
    return bool(np.ptp(face.landmarks, axis=0).max() > 1)


def _suppress_duplicates(faces: list[Face], confirm: Callable[[Face], Face | None] = lambda face: face) -> list[Face]:
    """Non-maximum suppression. A face for which `confirm` returns None is dropped, and suppresses no other."""
    faces = sorted(faces, key=_get_confidence, reverse=True)
    boxes, is_suppressed, kept = np.array([face.box for face in faces]), np.zeros(len(faces), bool), []
    for index, face in enumerate(faces):
        if not is_suppressed[index] and (confirmed := confirm(face)):
            kept.append(confirmed)
            is_suppressed |= boxes_overlap(boxes, face.box)
    return kept
