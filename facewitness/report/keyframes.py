"""Split a video into shots, and select the sharpest frame of each for reverse image search."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from heapq import nlargest
from pathlib import Path

import cv2
import numpy as np

from facewitness.media import Frame, open_video
from facewitness.report.overlays import encode_jpeg
from facewitness.utils.concurrency import Progress

MAX_KEYFRAMES, MAX_SIDE = 48, 1280
SAMPLE_INTERVAL_SECONDS = 0.2
ANALYSIS_SIZE, SIGNATURE_SIZE = (320, 240), (12, 12)
# Distances are mean absolute differences between signatures, in levels of 255.
MIN_CUT_DISTANCE = 12
MIN_CUT_RATIO = 3  # to the preceding distance, so that steady camera motion is no cut
MAX_SHOT_DRIFT = 50  # from the shot's first frame; this catches dissolves, and pans to another view
MIN_CONTRAST = 3  # standard deviation of grey levels; a frame below it is blank


@dataclass(frozen=True)
class Keyframe:
    time: float
    jpeg: bytes


@dataclass
class _Shot:
    start: float
    end: float
    sharpest_frame: Frame
    sharpness: float


def extract_keyframes(path: Path, progress: Progress) -> list[Keyframe]:
    """Return a keyframe for each of the `MAX_KEYFRAMES` longest shots, in order. Raises `MediaError`."""
    with open_video(path) as video:

        def iter_samples() -> Iterator[Frame]:
            for frame in video.iter_samples(SAMPLE_INTERVAL_SECONDS, 1):
                progress(frame.time / max(video.duration, frame.time, 1e-3))
                yield frame

        candidates = (
            (
                shot.end - shot.start,
                Keyframe(shot.sharpest_frame.time, encode_jpeg(shot.sharpest_frame.to_image(), MAX_SIDE)),
            )
            for shot in _split_shots(iter_samples())
        )
        longest = nlargest(MAX_KEYFRAMES, candidates, key=lambda candidate: candidate[0])
    return sorted((keyframe for _, keyframe in longest), key=lambda keyframe: keyframe.time)


def _split_shots(frames: Iterable[Frame]) -> Iterator[_Shot]:
    shot: _Shot | None = None
    first_signature = previous_signature = np.zeros((*SIGNATURE_SIZE, 3), np.float32)
    previous_distance = 0.0
    for frame in frames:
        image = frame.to_image(ANALYSIS_SIZE)
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        if grey.std() < MIN_CONTRAST:
            continue
        signature = cv2.resize(image, SIGNATURE_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
        sharpness = float(cv2.Laplacian(grey, cv2.CV_32F).var())
        distance = float(np.abs(signature - previous_signature).mean())
        is_cut = distance > max(MIN_CUT_DISTANCE, MIN_CUT_RATIO * previous_distance)
        if shot is None or is_cut or np.abs(signature - first_signature).mean() > MAX_SHOT_DRIFT:
            if shot:
                yield shot
            shot, first_signature = _Shot(frame.time, frame.time, frame, sharpness), signature
            distance = 0.0 if is_cut else distance  # a cut says nothing about motion within the new shot
        elif sharpness > shot.sharpness:
            shot.sharpest_frame, shot.sharpness = frame, sharpness
        shot.end, previous_signature, previous_distance = frame.time, signature, distance
    if shot:
        yield shot
