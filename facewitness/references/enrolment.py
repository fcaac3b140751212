"""Select the images and video frames of a person that are usable as references."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from facewitness.errors import MediaError
from facewitness.faces import TIGHT, FaceDetector
from facewitness.faces.quality import Quality, is_head_in_frame
from facewitness.media import RgbImage, Source, get_source_path, iter_images
from facewitness.references.store import ReferenceCrop, ReferenceSet
from facewitness.runtime.predictors import IctPredictor
from facewitness.scoring.identity import Embeddings, compute_pairwise_distances

FRAMES_PER_VIDEO = 8
MAX_BYSTANDER_AREA_FRACTION = 0.25  # relative to the largest face; smaller faces are ignored
SOMEONE_ELSE, ALREADY_ENROLLED = "apparently someone else", "already enrolled"
NO_MAJORITY = (
    "most of the files do not appear to show the same person. If you are sure that all show this person, say so "
    "(--same-person)"
)


@dataclass(frozen=True)
class Skipped:
    path: str | None
    """None for an array."""
    reason: str
    unreadable: bool = False


@dataclass(frozen=True)
class Enrolment:
    person: str
    added: int
    skipped: list[Skipped] = field(default_factory=list)
    """One entry for each image or sampled frame that was not enrolled."""


def enrol_person(
    references: ReferenceSet,
    name: str,
    sources: Sequence[Source],
    face_detector: FaceDetector,
    ict: IctPredictor,
    max_distance: float,
    max_duration_seconds: float,
) -> Enrolment:
    person = references.normalize_name(name)
    digests, skipped, crops, paths, source_indices = references.get_digests(person), [], [], [], []
    for index, source in enumerate([sources] if isinstance(sources, str | os.PathLike | np.ndarray) else sources):
        for candidate in _extract_crops(source, face_detector, max_duration_seconds):
            if isinstance(candidate, Skipped):
                skipped.append(candidate)
            elif candidate.digest in digests:
                skipped.append(Skipped(get_source_path(source), ALREADY_ENROLLED))
            else:
                digests.add(candidate.digest)
                crops.append(candidate)
                paths.append(get_source_path(source))
                source_indices.append(index)
    embeddings = ict.compute_embeddings([crop.align_face(ict.crop) for crop in crops])
    enrolled = references.get_gallery(ict).select_person(person).embeddings
    accepted = select_same_person(embeddings, enrolled, max_distance, source_indices)
    reason = SOMEONE_ELSE if accepted or len(enrolled) else NO_MAJORITY
    skipped += [Skipped(path, reason) for index, path in enumerate(paths) if index not in accepted]
    references.add(person, [crops[index] for index in accepted], embeddings[accepted], ict)
    return Enrolment(person, len(accepted), skipped)


def select_same_person(
    candidates: Embeddings, enrolled: Embeddings, max_distance: float, source_indices: Sequence[int]
) -> list[int]:
    """Return the indices of `candidates` that match `enrolled` or, if that is empty, a majority that agrees.

    Each source has one vote, shared by its frames. Without a majority, the result is empty.
    """
    if not len(candidates):
        return []
    distances = compute_pairwise_distances(candidates, candidates).mean(0)
    accepted = np.zeros(len(candidates), bool)
    if len(enrolled):
        distance_sums = compute_pairwise_distances(candidates, enrolled).mean(0).sum(1)
        return _grow_cluster(accepted, distance_sums, len(enrolled), distances, max_distance)
    np.fill_diagonal(distances, 0)
    votes = 1 / np.bincount(source_indices)[source_indices]
    support = (distances <= max_distance) @ votes
    medoid = np.lexsort((distances @ votes, -support.round(6)))[0]
    accepted[medoid] = True
    cluster = _grow_cluster(accepted, distances[medoid].copy(), 0, distances, max_distance)
    return cluster if votes[cluster].sum() > votes.sum() / 2 + 1e-9 else []


def _grow_cluster(
    accepted: np.ndarray, distance_sums: np.ndarray, enrolled_count: int, distances: np.ndarray, max_distance: float
) -> list[int]:
    """Grow the mask `accepted` by average linkage, so that a single look-alike cannot chain impostors into it."""
    while not accepted.all():
        nearest = np.where(accepted, np.inf, distance_sums).argmin()
        if distance_sums[nearest] / (enrolled_count + accepted.sum()) > max_distance:
            break
        accepted[nearest] = True
        distance_sums += distances[nearest]
    return np.flatnonzero(accepted).tolist()


def _extract_crops(
    source: Source, face_detector: FaceDetector, max_duration_seconds: float
) -> Iterator[ReferenceCrop | Skipped]:
    try:
        for image in iter_images(source, FRAMES_PER_VIDEO, max_duration_seconds):
            candidate = _extract_crop(image, face_detector)
            yield Skipped(get_source_path(source), candidate) if isinstance(candidate, str) else candidate
    except MediaError as error:
        yield Skipped(get_source_path(source), str(error), unreadable=True)


def _extract_crop(image: RgbImage, face_detector: FaceDetector) -> ReferenceCrop | str:
    faces = face_detector.detect_faces(image)
    if not faces:
        return "no face"
    face, *others = faces
    if others and others[0].area > MAX_BYSTANDER_AREA_FRACTION * face.area:
        return "several faces"
    if quality_issues := Quality.from_crop(
        face.box[2], face.landmarks, TIGHT.align_face(image, face.landmarks), image
    ).list_quality_issues():
        return " ".join(quality_issues)
    if not is_head_in_frame(image, face.landmarks):
        return "the picture cuts off the head"
    return ReferenceCrop.from_image(image, face.landmarks)
