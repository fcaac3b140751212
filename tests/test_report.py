"""The wording and order of constructed results, and the report's clip and keyframes."""

from io import BytesIO

import av
import cv2
import numpy as np
import pytest
from helpers import ADMIRAL, ASTRONAUT, write_video
from hypothesis import given
from hypothesis import strategies as st

from facewitness.media import read_image
from facewitness.pipeline.scan_details import ScanDetails
from facewitness.report import keyframes
from facewitness.report.annotated_video import encode_annotated_video
from facewitness.report.files import write_report
from facewitness.report.html import Report
from facewitness.report.summary import summarize_result
from facewitness.report.tables import build_result_row, sort_results
from facewitness.report.text import format_result, format_result_table
from facewitness.report.zones import VerdictZones
from facewitness.results import FaceResult, Result, TimelinePoint, Verdict
from facewitness.scoring.calibration import compute_probability
from facewitness.scoring.verdicts import classify_evidence

ZONES = VerdictZones(no_sign_below=0.3, likely_above=0.9, prior=0.5)
UNJUDGED_FACE = FaceResult([0, 0, 9, 9], Verdict.INCONCLUSIVE, 0.5, {}, cautions=["Too small."], judged=False)


def build_face(probability, **fields):
    return FaceResult([0, 0, 9, 9], ZONES.get_verdict(probability), probability, {}, **fields)


def build_result(probability, faces=None, **fields):
    defaults = {"path": "a.jpg", "kind": "image", "verdict": ZONES.get_verdict(probability)}
    return Result(status="ok", probability=probability, faces=faces or [build_face(probability)], **defaults | fields)


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (build_result(0.95), "strong signs"),
        (build_result(0.89), "some signs of forgery, but not enough"),
        (build_result(0.35), "few signs of forgery, but not few enough"),
        (build_result(0.1), "weak or absent"),
        (build_result(0.1, verdict=Verdict.INCONCLUSIVE, cautions=["Partly read."]), "cannot clear this photo"),
        (build_result(0.8, [build_face(0.1), build_face(0.95)]), "Face 2 is likely forged (95%)"),
        (build_result(0.6, [build_face(0.6, suspect_spans=[[1, 2]])], kind="video"), "Person 1 has suspect moments"),
        (build_result(0.5, [UNJUDGED_FACE]), "clear enough to judge"),
    ],
)
def test_summary_distinguishes_each_reason_for_a_verdict(result, expected):
    assert expected in summarize_result(result, ZONES).lead


def test_tables_rank_flagged_face_first_and_give_unjudged_file_no_number():
    flagged, unjudged = build_result(0.6, [build_face(0.1), build_face(0.95)]), build_result(0.5, [UNJUDGED_FACE])
    expected = [
        build_result(0.95),
        flagged,
        build_result(0.8),
        build_result(0.1),
        unjudged,
        Result("a", "image", "no_face"),
    ]
    assert sort_results(reversed(expected)) == expected
    assert "Face 2 is likely forged" in build_result_row(flagged)["notes"]
    assert "%" not in format_result_table([unjudged]) + format_result(unjudged)


@given(st.floats(0, 1))
def test_gauge_position_lies_in_the_zone_of_its_verdict(probability):
    zone_index = [*reversed(Verdict)].index(ZONES.get_verdict(probability))
    assert zone_index - 1e-9 <= 3 * ZONES.compute_position(probability) <= zone_index + 1 + 1e-9


@pytest.mark.parametrize("prior", [0.01, 0.2, 0.5, 0.9])
def test_zones_agree_with_the_verdict_under_any_prior(detector, prior):
    calibration = detector.bundle.manifest.calibration
    zones = VerdictZones.from_calibration(calibration, prior)
    for ratio in np.linspace(-9.01, 9.01, 100):
        assert zones.get_verdict(compute_probability(ratio, prior)) == classify_evidence(ratio, calibration, prior)


def test_statement_gives_verdict_and_scope_and_escapes_name(detector):
    document = Report(ScanDetails(build_result(0.95, path="<img src=x>.jpg")), detector).render_document()
    statement = document.partition('id="statement">')[2].partition("</p>")[0]
    for expected in ("likely forged", "95%", "It checks for face swaps", "It does not check", "&lt;img src=x&gt;.jpg"):
        assert expected in statement
    assert "<img src=x>" not in document


@pytest.mark.parametrize(("center_time", "expected_start"), [(0, 0), (50, 35), (99, 70)])
def test_clip_spans_its_whole_window_when_frames_are_sparse(tmp_path, center_time, expected_start):
    frames = [np.full((64, 64, 3), level, np.uint8) for level in (40, 120, 200)]
    path = write_video(tmp_path / "slides.mp4", frames, times=[0, 68_000, 99_800])
    face = build_face(0.5, timeline=[TimelinePoint(99, [0, 0, 9, 9], 0.5)])
    result = build_result(0.5, [face], kind="video", duration=100)
    clip = encode_annotated_video(path, result, ZONES, lambda _: None, center_time)
    with av.open(BytesIO(clip.mp4)) as container:
        decoded = list(container.decode(video=0))
    assert (clip.start, decoded[0].time, decoded[-1].time) == (expected_start, 0, 30)
    assert decoded[0].to_ndarray(format="rgb24").mean() == pytest.approx(120 if expected_start == 70 else 40, abs=4)


def build_shot(path, sharp_index):
    """Return 10 frames of a slow pan, all blurred but one."""
    frames = [read_image(path)[:240, 2 * index : 2 * index + 320] for index in range(10)]
    return [frame if index == sharp_index else cv2.blur(frame, (5, 5)) for index, frame in enumerate(frames)]


def test_keyframes_are_the_sharpest_frame_of_each_shot_and_skip_blank_frames(tmp_path, monkeypatch):
    blank = [np.zeros((240, 320, 3), np.uint8)] * 5
    frames = blank + build_shot(ASTRONAUT, 3) + build_shot(ADMIRAL, 7) + build_shot(ASTRONAUT, 1)[:5]
    path = write_video(tmp_path / "a.mp4", frames, rate=4)
    assert [keyframe.time for keyframe in keyframes.extract_keyframes(path, lambda _: None)] == [2, 5.5, 6.5]
    monkeypatch.setattr(keyframes, "MAX_KEYFRAMES", 2)
    assert [keyframe.time for keyframe in keyframes.extract_keyframes(path, lambda _: None)] == [2, 5.5]


def test_write_report_saves_keyframes_of_a_video_without_faces(detector, tmp_path):
    frames = [read_image(ASTRONAUT)[300:, :200]] * 2
    directory = write_report(Report(detector.examine(write_video(tmp_path / "a.mp4", frames)), detector), tmp_path)
    assert sorted(path.name for path in directory.iterdir()) == ["keyframe-1.jpg", "report.html"]
