"""Run the teachers on a bounded number of each track's frames, and estimate their signals in the other frames."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from facewitness.bundle.registry import NETWORKS
from facewitness.faces import Face
from facewitness.media import RgbImage
from facewitness.pipeline.observation import FaceObservation
from facewitness.runtime.predictors import Predictor
from facewitness.scoring.calibration import Calibration

MAX_UNIFORM_FRAMES, MAX_PEAK_FRAMES = 8, 4
"""For each track. A long track has between half of `MAX_UNIFORM_FRAMES` and all of them."""
MAX_PENDING_TRACKS = 128  # each holds at most 1.1 MB of 176 px crops
PRIOR_SLOPE, PRIOR_PRECISION = 0.5, 4.0
"""The ridge prior of the regression of a teacher's signal on the student's, in units of squared logits."""


@dataclass(frozen=True, eq=False)
class _Candidate:
    frame_index: int
    """Among the track's judged frames."""
    student_score: float
    crops: dict[str, RgbImage]


@dataclass
class _TrackSample:
    frame_count: int = 0
    stride: int = 1
    uniform: list[_Candidate] = field(default_factory=list)
    peaks: list[_Candidate] = field(default_factory=list)
    scores: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    """By signal name, then by frame index."""
    uniform_indices: list[int] = field(default_factory=list)
    """The scored frames that were selected independently of their scores."""


class TeacherSampler:
    """Keeps the crops of evenly spaced frames and of the student's peaks, and scores them when the video ends."""

    def __init__(self, teachers: Mapping[str, Predictor], calibration: Calibration) -> None:
        self._teachers, self._calibration = teachers, calibration
        self._samples: dict[int, _TrackSample] = defaultdict(_TrackSample)
        self._pending: dict[int, _TrackSample] = {}
        """The tracks that hold crops, the least recently seen first."""

    def add_frame(self, track_id: int, observation: FaceObservation, image: RgbImage, face: Face) -> None:
        if observation.quality_issues or not self._teachers:
            return
        self._pending.pop(track_id, None)
        sample = self._pending[track_id] = self._samples[track_id]
        crops = {name: teacher.crop.align_face(image, face.landmarks) for name, teacher in self._teachers.items()}
        candidate = _Candidate(sample.frame_count, self._compute_student_score(observation), crops)
        sample.frame_count += 1
        if candidate.frame_index % sample.stride == 0:
            sample.uniform.append(candidate)
        if len(sample.uniform) > MAX_UNIFORM_FRAMES:
            sample.stride *= 2
            sample.uniform = [kept for kept in sample.uniform if kept.frame_index % sample.stride == 0]
        if not sample.scores:
            sample.peaks = sorted([*sample.peaks, candidate], key=lambda kept: -kept.student_score)[:MAX_PEAK_FRAMES]
        if len(self._pending) > MAX_PENDING_TRACKS:
            self._score_pending(next(iter(self._pending)))

    def complete_track(self, track_id: int, track: Sequence[FaceObservation]) -> list[FaceObservation]:
        """Return `track` with the teachers' signals, measured or estimated, in every judged frame."""
        if track_id in self._pending:
            self._score_pending(track_id)
        sample, completed = self._samples[track_id], list(track)
        judged_indices = [index for index, observation in enumerate(track) if not observation.quality_issues]
        student_signals = {
            key: value for name in self._teachers for key, value in NETWORKS[name].student_signals.items()
        }
        for name, scores in sample.scores.items():
            student_scores = np.array([track[index].signals.get(student_signals[name], 0) for index in judged_indices])
            estimates = estimate_teacher_scores(student_scores, scores, sample.uniform_indices)
            for index, estimate in zip(judged_indices, estimates.tolist(), strict=True):
                completed[index] = replace(completed[index], signals=completed[index].signals | {name: estimate})
        return completed

    def _compute_student_score(self, observation: FaceObservation) -> float:
        """Substitute the student's signals for the teachers', since the student's own weight may be 0."""
        signals = observation.get_valid_signals(None)
        for name in self._teachers:
            signals |= {
                key: signals[value] for key, value in NETWORKS[name].student_signals.items() if value in signals
            }
        return float(self._calibration.compute_log_likelihood_ratio(signals))

    def _score_pending(self, track_id: int) -> None:
        """Score the track's crops and release them. If the track continues, it does so at twice the stride."""
        sample = self._pending.pop(track_id)
        if not (candidates := [*dict.fromkeys([*sample.uniform, *sample.peaks])]):
            return
        frame_indices = [candidate.frame_index for candidate in candidates]
        for name, teacher in self._teachers.items():
            outputs = teacher.predict([candidate.crops[name] for candidate in candidates])
            for signal, values in teacher.compute_signals(outputs).items():
                sample.scores[signal].update(zip(frame_indices, values.tolist(), strict=True))
        sample.uniform_indices += [candidate.frame_index for candidate in sample.uniform]
        sample.uniform, sample.peaks, sample.stride = [], [], 2 * sample.stride


def estimate_teacher_scores(
    student_scores: NDArray[np.float64], teacher_scores: Mapping[int, float], uniform_indices: Sequence[int]
) -> NDArray[np.float64]:
    """Return a teacher's score for every frame, given its `teacher_scores` by frame index.

    An unscored frame gets a regression on the student's score, plus a residual that is interpolated between the frames
    in `uniform_indices`. A peak keeps its measured score but contributes no residual, so that selecting the student's
    highest scores does not raise the estimates of the other frames.
    """
    indices, measured = list(teacher_scores), np.array(list(teacher_scores.values()))
    centred = student_scores[indices] - student_scores[indices].mean()
    slope = np.clip((centred @ measured + PRIOR_SLOPE * PRIOR_PRECISION) / (centred @ centred + PRIOR_PRECISION), 0, 1)
    residuals = [teacher_scores[index] - slope * student_scores[index] for index in uniform_indices]
    estimates = slope * student_scores + np.interp(np.arange(len(student_scores)), uniform_indices, residuals)
    estimates[indices] = measured
    return np.asarray(estimates)
