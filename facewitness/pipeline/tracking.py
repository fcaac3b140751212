"""Detect faces in successive frames, and associate them into one track per person, also across scene changes."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from facewitness.faces import MAX_FACES, Face, FaceDetector
from facewitness.faces.types import boxes_overlap
from facewitness.media import RgbImage
from facewitness.pipeline.observation import FaceObservation
from facewitness.results import Verdict
from facewitness.scoring.calibration import Calibration
from facewitness.scoring.identity import Embeddings, IdentityThresholds, compute_pairwise_distances
from facewitness.scoring.verdicts import classify_evidence

FULL_SEARCH_INTERVAL_SECONDS = 2.0  # while no face is lost and the scene is unchanged; halved while there is no face
SCENE_CHANGE_THRESHOLD = 20  # mean absolute difference of 6 x 6 thumbnails, which camera motion rarely reaches
MIN_BOX_OVERLAP = 0.3
MAX_FRAGMENT_SECONDS = 2.0
MAX_JUDGED_FRAGMENT_SECONDS = 0.4  # from the first judged frame to the last: one frame at the usual sampling interval
MAX_FRAGMENT_GAP_SECONDS, MAX_FRAGMENT_OFFSET = 1.0, 2.0  # from the parent track; the offset is in box widths
MIN_PARENT_LENGTH_RATIO = 3
FRAGMENT = "This face is seen too briefly to judge, as when it enters or leaves the picture."

type Track = Sequence[FaceObservation]


class VideoFaceDetector:
    """Searches near the previous frame's faces, which costs a fraction of a full-frame search."""

    def __init__(self, face_detector: FaceDetector) -> None:
        self._face_detector, self._last_search_time = face_detector, -FULL_SEARCH_INTERVAL_SECONDS
        self._faces: list[Face] = []
        self._thumbnail: RgbImage | None = None

    def detect_faces(self, image: RgbImage, time: float, force_search: bool) -> tuple[list[Face], bool]:
        """Return the faces in `image`, and whether the scene changed since the previous call."""
        thumbnail = np.asarray(cv2.resize(image[::4, ::4], (6, 6), interpolation=cv2.INTER_AREA), np.uint8)
        is_scene_change = (
            self._thumbnail is None or cv2.absdiff(thumbnail, self._thumbnail).mean() > SCENE_CHANGE_THRESHOLD
        )
        interval = FULL_SEARCH_INTERVAL_SECONDS if self._faces else FULL_SEARCH_INTERVAL_SECONDS / 2
        full_search = force_search or is_scene_change or time - self._last_search_time >= interval
        faces = [] if full_search else self._face_detector.track_faces(image, self._faces)
        if full_search or len(faces) < len(self._faces):
            faces, self._last_search_time = self._face_detector.detect_faces(image), time
        self._faces, self._thumbnail = faces, thumbnail
        return faces, bool(is_scene_change)


class Tracker:
    """Assigns track ids from 0, in order of appearance. Without `thresholds`, a scene change ends every track."""

    def __init__(self, thresholds: IdentityThresholds | None) -> None:
        self._thresholds, self.track_count = thresholds, 0
        self._boxes: dict[int, Sequence[int]] = {}
        self._track_embeddings: dict[int, tuple[Embeddings, Embeddings]] = {}
        """For the most recently seen tracks, oldest first: the sum of their embeddings, and their latest."""

    def assign_tracks(
        self, boxes: Sequence[Sequence[int]], embeddings: Sequence[Embeddings], *, is_scene_change: bool
    ) -> list[int]:
        """Return a track id for each box, by greedy matching on box overlap and embedding distance."""
        candidate_ids, track_ids = [*(self._track_embeddings if self._thresholds else self._boxes)], {}
        if boxes and candidate_ids:
            costs = self._compute_costs(candidate_ids, boxes, embeddings, is_scene_change)
            while np.isfinite(costs.min()):
                row, column = map(int, np.unravel_index(costs.argmin(), costs.shape))
                track_ids[row], costs[row], costs[:, column] = candidate_ids[column], math.inf, math.inf
        for index in range(len(boxes)):
            if index not in track_ids:
                track_ids[index], self.track_count = self.track_count, self.track_count + 1
            if self._thresholds:
                total, _ = self._track_embeddings.pop(track_ids[index], (0, None))
                self._track_embeddings[track_ids[index]] = embeddings[index] + total, embeddings[index]
        self._track_embeddings = dict([*self._track_embeddings.items()][-MAX_FACES:])
        self._boxes = {track_id: boxes[index] for index, track_id in track_ids.items()}
        return [track_ids[index] for index in range(len(boxes))]

    def _compute_costs(
        self,
        track_ids: list[int],
        boxes: Sequence[Sequence[int]],
        embeddings: Sequence[Embeddings],
        is_scene_change: bool,
    ) -> np.ndarray:
        """Return a faces x tracks matrix, infinite where a pair is not allowed.

        A face that overlaps the track's last box must pass the verification threshold; any other, the match threshold.
        """
        overlaps = np.zeros((len(boxes), len(track_ids)), bool)
        for column, track_id in enumerate(track_ids):
            if track_id in self._boxes and not is_scene_change:
                last_box = np.array(self._boxes[track_id], float)
                overlaps[:, column] = boxes_overlap(np.array(boxes, float), last_box, MIN_BOX_OVERLAP)
        if (thresholds := self._thresholds) is None:
            return np.where(overlaps, 0, math.inf)
        totals, latest = np.array([self._track_embeddings[track_id] for track_id in track_ids]).swapaxes(0, 1)
        templates = totals / np.linalg.norm(totals, axis=-1, keepdims=True), latest
        distances, normalized_distances = (
            np.min([compute_distances(np.array(embeddings), template).min(0) for template in templates], 0)
            for compute_distances in (compute_pairwise_distances, thresholds.compute_normalized_distances)
        )
        is_match = normalized_distances < thresholds.compute_match_threshold(len(track_ids))
        is_allowed = np.where(overlaps, distances < thresholds.same_below, is_match)
        return np.where(is_allowed, distances - overlaps, math.inf)


def merge_fragments(tracks: Mapping[int, Track], calibration: Calibration) -> dict[int, list[FaceObservation]]:
    """Merge each fragment into its parent track, as unjudged frames.

    A face that enters, leaves or turns has an unreliable embedding, so `Tracker` starts a short track for it. A
    fragment is such a track beside a much longer one that is absent from its frames. A track with a frame at the
    `likely_forged` level is never merged, because it may be a briefly shown forgery.
    """
    boxes_by_time: dict[float, dict[int, list[int]]] = defaultdict(dict)
    for track_id, track in tracks.items():
        for observation in track:
            boxes_by_time[observation.time][track_id] = observation.box
    times, merged = sorted(boxes_by_time), {track_id: [*track] for track_id, track in tracks.items()}
    time_indices = {time: index for index, time in enumerate(times)}

    def find_parent(fragment: Track) -> int | None:
        candidates = [
            (_compute_box_offset(endpoint.box, box), parent_id)
            for endpoint, step in ((fragment[0], -1), (fragment[-1], 1))
            if 0 <= (index := time_indices[endpoint.time] + step) < len(times)
            and abs(times[index] - endpoint.time) <= MAX_FRAGMENT_GAP_SECONDS
            for parent_id, box in boxes_by_time[times[index]].items()
            if len(tracks[parent_id]) >= MIN_PARENT_LENGTH_RATIO * len(fragment)
            and not any(parent_id in boxes_by_time[observation.time] for observation in fragment)
        ]
        offset, parent_id = min(candidates, default=(math.inf, None))
        return parent_id if offset <= MAX_FRAGMENT_OFFSET else None

    for track_id in sorted(tracks, key=lambda track_id: -len(tracks[track_id])):  # a parent precedes its fragments
        track = tracks[track_id]
        if _is_brief_and_unflagged(track, calibration) and (parent_id := find_parent(track)) is not None:
            for observation in merged.pop(track_id):
                merged[parent_id].append(replace(observation, quality_issues=observation.quality_issues or [FRAGMENT]))
                boxes_by_time[observation.time][parent_id] = boxes_by_time[observation.time].pop(track_id)
    return {track_id: sorted(track, key=lambda observation: observation.time) for track_id, track in merged.items()}


def _is_brief_and_unflagged(track: Track, calibration: Calibration) -> bool:
    if track[-1].time - track[0].time > MAX_FRAGMENT_SECONDS:
        return False
    judged = [observation for observation in track if not observation.quality_issues]
    if judged and judged[-1].time - judged[0].time > MAX_JUDGED_FRAGMENT_SECONDS:
        return False
    ratios = (observation.compute_log_likelihood_ratio(calibration, None) for observation in judged)
    return all(classify_evidence(ratio, calibration) is not Verdict.LIKELY_FORGED for ratio in ratios)


def _compute_box_offset(box: Sequence[int], parent_box: Sequence[int]) -> float:
    """Return the distance between the centres, in widths of `parent_box`."""
    first, second = ((x + width / 2, y + height / 2) for x, y, width, height in (box, parent_box))
    return math.dist(first, second) / max(1, parent_box[2])
