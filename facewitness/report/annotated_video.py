"""Encode a short H.264 clip of a video, with each person's box and probability drawn on it."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np

from facewitness.media import Frame, RgbImage, Video, open_video
from facewitness.pipeline.video_scan import SAMPLE_INTERVAL_SECONDS
from facewitness.report.messages import format_percent
from facewitness.report.zones import VerdictZones
from facewitness.results import FaceResult, Result, TimelinePoint, Verdict
from facewitness.utils.concurrency import Progress

MAX_CLIP_SECONDS, MAX_SIDE, FRAME_RATE = 30, 640, 15
COLOURS = {
    Verdict.LIKELY_FORGED: (255, 110, 100),
    Verdict.INCONCLUSIVE: (247, 193, 92),
    Verdict.NO_SIGN_OF_FORGERY: (134, 188, 255),
}
TEXT_COLOUR = (16, 21, 31)


@dataclass(frozen=True)
class Clip:
    mp4: bytes
    start: float
    """Seconds into the source video, as are `end` and `center_time`."""
    end: float
    center_time: float


def encode_annotated_video(
    path: Path, result: Result, zones: VerdictZones, progress: Progress, center_time: float | None = None
) -> Clip:
    """Return a silent clip around `center_time`, which defaults to the most suspect moment. Raises `MediaError`."""
    import av  # slow to import, and a photo's report does not need it

    if center_time is None:
        center_time = max(result.faces, key=lambda face: (face.judged, face.probability)).time or 0
    buffer, duration = BytesIO(), result.duration or 0
    start = max(0, min(center_time - MAX_CLIP_SECONDS / 2, duration - MAX_CLIP_SECONDS))
    end = min(start + MAX_CLIP_SECONDS, duration)
    last_pts = max(1, round((end - start) * FRAME_RATE))
    with open_video(path) as video, av.open(buffer, "w", format="mp4") as output:
        stream = output.add_stream("libx264", FRAME_RATE, {"crf": "26", "preset": "superfast", "bf": "0"})
        encoder = stream.codec_context
        encoder.time_base = Fraction(1, FRAME_RATE)
        for pts, frame in _select_frames(video, start, last_pts):
            if pts == 0:
                scale = min(1, MAX_SIDE / max(frame.size))
                encoder.width, encoder.height = (max(2, 2 * round(side * scale / 2)) for side in frame.size)
            image = frame.to_image((encoder.width, encoder.height)).copy()
            _draw_boxes(image, frame, result.faces, zones)
            annotated = av.VideoFrame.from_ndarray(image)
            annotated.pts = pts
            output.mux(stream.encode(annotated))
            progress(pts / last_pts)
        output.mux(stream.encode())
    return Clip(buffer.getvalue(), start, end, center_time)


def _select_frames(video: Video, start: float, last_pts: int) -> Iterator[tuple[int, Frame]]:
    """Yield frames with output timestamps that always include 0 and `last_pts`, so that any time is seekable."""
    next_pts, previous = 0, None
    for frame in video.iter_frames(start=start, skip_nonreference=video.duration > 2):
        pts = round((frame.time - start) * FRAME_RATE)
        if pts > 0 and next_pts == 0:
            yield 0, previous or frame
            next_pts = 1
        if pts >= last_pts:
            break
        if pts >= next_pts:
            yield pts, frame
            next_pts = pts + 1
        previous = frame
    if previous and next_pts == 0:
        yield 0, previous
    if previous:
        yield last_pts, previous


def _draw_boxes(image: RgbImage, frame: Frame, faces: Sequence[FaceResult], zones: VerdictZones) -> None:
    scale = np.tile(np.divide(image.shape[1::-1], frame.size), 2)
    font, font_scale = cv2.FONT_HERSHEY_SIMPLEX, 0.6
    for number, face in enumerate(faces, 1):
        if point := _find_timeline_point(face.timeline, frame.time):
            probability = point.probability
            colour = COLOURS[Verdict.INCONCLUSIVE if probability is None else zones.get_verdict(probability)]
            x, y, width, height = (scale * point.box).round().astype(int).tolist()
            cv2.rectangle(image, (x, y, width, height), colour, 2)
            label = f"{number}: {'not judged' if probability is None else format_percent(probability)}"
            (text_width, text_height), _ = cv2.getTextSize(label, font, font_scale, 1)
            top = max(0, y - text_height - 6)
            cv2.rectangle(image, (x - 1, top, text_width + 8, text_height + 6), colour, cv2.FILLED)
            cv2.putText(image, label, (x + 3, top + text_height + 1), font, font_scale, TEXT_COLOUR, 1)


def _find_timeline_point(timeline: Sequence[TimelinePoint], time: float) -> TimelinePoint | None:
    """Return the nearest point, unless it is so far from `time` that its box may belong to another shot."""
    index = bisect(timeline, time, key=lambda point: point.time)
    nearest = min(timeline[max(0, index - 1) : index + 1], key=lambda point: abs(point.time - time))
    return nearest if abs(nearest.time - time) <= 0.6 * SAMPLE_INTERVAL_SECONDS else None
