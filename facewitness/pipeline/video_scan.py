"""Track and score every person in a video, keeping all observations but only the highest-scoring frames."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np

from facewitness.bundle.registry import TEACHER_NETWORKS
from facewitness.faces import FaceDetector
from facewitness.media import RgbImage, Video, downscale_image
from facewitness.pipeline.decision import compute_prominence
from facewitness.pipeline.face_scorer import FaceScorer
from facewitness.pipeline.observation import FaceEvidence, FaceObservation
from facewitness.pipeline.teacher_sampling import TeacherSampler
from facewitness.pipeline.tracking import Tracker, VideoFaceDetector, merge_fragments
from facewitness.scoring.calibration import Calibration
from facewitness.scoring.gallery import Gallery
from facewitness.utils.concurrency import Progress

SAMPLE_INTERVAL_SECONDS = 0.5
MIN_SAMPLE_COUNT = 16  # a shorter clip is sampled at a shorter interval
MAX_TRACKS = 10_000
MAX_KEPT_TRACKS, MAX_KEPT_FRAMES_PER_TRACK, KEPT_FRAME_SIZE = 24, 3, 640


def scan_video(
    video: Video,
    face_detector: FaceDetector,
    scorer: FaceScorer,
    calibration: Calibration,
    gallery: Gallery | None,
    progress: Progress,
) -> tuple[list[list[FaceObservation]], list[list[FaceEvidence]]]:
    """Return each track's observations and its highest-scoring evidence, by descending prominence."""
    tracker, detector = Tracker(scorer.thresholds), VideoFaceDetector(face_detector)
    top_frames = _TopFrames(calibration, video.duration)
    tracks: dict[int, list[FaceObservation]] = defaultdict(list)
    # The frames of an animation or a document may be unrelated, so the teachers score all of them.
    deferred_networks = (
        [] if video.samples_every_frame else [name for name in scorer.predictors if name in TEACHER_NETWORKS]
    )
    teachers = TeacherSampler({name: scorer.predictors[name] for name in deferred_networks}, calibration)
    samples = _decode_samples(video)
    with closing(samples), ThreadPoolExecutor(1) as decoder:  # decodes the next sample while this one is scored
        next_sample = decoder.submit(next, samples, None)
        while sample := next_sample.result():
            (time, image), next_sample = sample, decoder.submit(next, samples, None)
            faces, is_scene_change = detector.detect_faces(image, time, force_search=video.samples_every_frame)
            if tracker.track_count > MAX_TRACKS:
                error = f"after {time:.0f} seconds it has shown more than the limit of {MAX_TRACKS} people"
                video.decode_errors.append(error)
                break
            scored_faces = scorer.score_faces([(image, face) for face in faces], gallery, time, deferred_networks)
            boxes = [evidence.observation.box for evidence in scored_faces]
            embeddings = [evidence.embeddings for evidence in scored_faces if evidence.embeddings is not None]
            track_ids = tracker.assign_tracks(boxes, embeddings, is_scene_change=is_scene_change)
            for track_id, face, evidence in zip(track_ids, faces, scored_faces, strict=True):
                teachers.add_frame(track_id, evidence.observation, image, face)
                tracks[track_id].append(evidence.observation)
                top_frames.add_frame(track_id, evidence, image)
            progress(fraction := time / max(video.duration, time, 1e-3))
    for track_id in tracks if deferred_networks else ():
        tracks[track_id] = teachers.complete_track(track_id, tracks[track_id])
        progress(fraction)  # the callback may cancel the scan
    kept_frames = {track_id: top_frames.get_evidence(track_id, track) for track_id, track in tracks.items()}
    if not video.samples_every_frame:
        tracks = merge_fragments(tracks, calibration)
    order = sorted(tracks, key=lambda track_id: -compute_prominence(tracks[track_id]))
    return [tracks[track_id] for track_id in order], [kept_frames[track_id] for track_id in order]


def _decode_samples(video: Video) -> Generator[tuple[float, RgbImage], None, None]:
    for frame in video.iter_samples(SAMPLE_INTERVAL_SECONDS, MIN_SAMPLE_COUNT):
        yield frame.time, frame.to_image()


class _TopFrames:
    """The highest-scoring frames of the highest-scoring tracks, so that memory is bounded for any video length."""

    def __init__(self, calibration: Calibration, duration: float) -> None:
        self._calibration = calibration
        self._min_gap_seconds = min(1.0, duration / (2 * MAX_KEPT_FRAMES_PER_TRACK))
        self._entries: dict[int, list[tuple[float, FaceEvidence]]] = {}
        """By track id: (score, evidence), by descending score."""

    def add_frame(self, track_id: int, evidence: FaceEvidence, image: RgbImage) -> None:
        """Keep the frame if it outscores the kept frames close to it in time or, with none, the lowest kept frame."""
        observation, entries = evidence.observation, self._entries.get(track_id, [])
        score = observation.compute_log_likelihood_ratio(self._calibration, None)
        score = -np.inf if observation.quality_issues else score
        nearby = [
            entry for entry in entries if abs(entry[1].observation.time - observation.time) < self._min_gap_seconds
        ]
        evicted = nearby or entries[MAX_KEPT_FRAMES_PER_TRACK - 1 :]
        if all(score > evicted_score for evicted_score, _ in evicted):
            new_entry = score, replace(evidence, frame=_draw_thumbnail(image, observation.box))
            remaining = [entry for entry in entries if entry not in evicted]
            self._entries[track_id] = sorted([new_entry, *remaining], key=lambda entry: -entry[0])
            if len(self._entries) > MAX_KEPT_TRACKS:
                del self._entries[min(self._entries, key=lambda kept_id: self._entries[kept_id][0][0])]

    def get_evidence(self, track_id: int, track: Sequence[FaceObservation]) -> list[FaceEvidence]:
        """Return the kept frames with their observations in `track`, which include the teachers' signals."""
        by_time = {observation.time: observation for observation in track}
        return [
            replace(evidence, observation=by_time[evidence.observation.time])
            for _, evidence in self._entries.get(track_id, [])
        ]


def _draw_thumbnail(image: RgbImage, box: list[int]) -> RgbImage:
    thumbnail = downscale_image(image, KEPT_FRAME_SIZE)
    cv2.rectangle(thumbnail, [round(value * len(thumbnail) / len(image)) for value in box], (255, 255, 255), 2)
    return thumbnail
