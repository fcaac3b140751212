"""Video scans with the shipped model."""

import io
import os
import socket
import wave

import av
import numpy as np
import pytest
from helpers import ADMIRAL, ALTERED, ASTRONAUT, stack_horizontally, write_video

from facewitness import Verdict
from facewitness.cli import main
from facewitness.media import iter_images, read_image
from facewitness.report.html import Report

GENUINE, FORGED, OTHER = (read_image(path)[:320, 96:384] for path in (ASTRONAUT, ALTERED, ADMIRAL))


def create_panning_frames(image, count):
    return [np.roll(image, index % 8, 1) for index in range(count)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a clip.MP4", {}),
        ("видео.mov", {"rotation": 90}),
        ("a.mp4", {"rotation": -90}),
        ("a.mp4", {"rotation": 180}),
        ("a.mp4", {"codec": "libx265", "pixels": "yuv420p10le"}),
        ("a.mkv", {"times": [0, 30, 700, 720, 2500]}),
        ("a.webm", {"codec": "libvpx-vp9", "live": "1"}),
        ("a.avi", {"codec": "mpeg4"}),
        ("a.avi", {}),
    ],
)
def test_video_scores_like_its_upright_frame_under_any_extension(detector, tmp_path, name, options):
    path = write_video(tmp_path / name, [np.rot90(GENUINE, -options.get("rotation", 0) // 90)] * 5, **options)
    images = list(iter_images(path, 9))
    assert len(images) == 5 and np.abs(images[2].astype(int) - GENUINE).mean() < 5
    video, still = detector.examine(path.rename(path.with_suffix(".jpg"))), detector.examine(images[0])
    result = video.result
    assert (result.kind, result.cautions, len(result.faces)) == ("video", [], 1)
    assert video.tracks[0][0].signals == pytest.approx(still.tracks[0][0].signals, abs=1e-4)
    assert video.tracks[0][0].box == still.tracks[0][0].box


@pytest.mark.parametrize("is_forged", [False, True])
def test_video_of_identical_frames_pools_to_probability_of_one_frame(calibrated_detector, tmp_path, is_forged):
    path = write_video(tmp_path / "a.mkv", [FORGED if is_forged else GENUINE] * 5, codec="ffv1")
    video, still = calibrated_detector.scan(path), calibrated_detector.scan(next(iter_images(path, 1)))
    assert video.probability == pytest.approx(still.probability, abs=0.05)
    assert (video.probability > 0.5) == is_forged


def test_iter_images_samples_whole_duration(tmp_path):
    first, second = iter_images(write_video(tmp_path / "a.mp4", [GENUINE] * 10 + [OTHER] * 10), 2)
    assert np.abs(first.astype(int) - GENUINE).mean() < 5 > np.abs(second.astype(int) - OTHER).mean()


def test_forged_segment_gives_suspect_span_and_annotated_clip(calibrated_detector, tmp_path):
    path = write_video(
        tmp_path / "a.mp4",
        create_panning_frames(GENUINE, 200) + create_panning_frames(FORGED, 15) + create_panning_frames(GENUINE, 85),
    )
    fractions = []
    details = calibrated_detector.examine(path, progress=fractions.append)
    (person,) = details.result.faces
    assert person.suspect_spans == [pytest.approx([40, 43], abs=1.3)] and 40 <= person.time < 43
    assert details.result.verdict is not Verdict.NO_SIGN_OF_FORGERY
    assert 40 <= details.evidence[0][0].observation.time < 43 and len(details.evidence[0]) == 3
    assert fractions == sorted(fractions) and fractions[-1] > 0.95 and person.timeline[-1].time > 58

    report = Report(details, calibrated_detector).run_pending_steps()
    with av.open(io.BytesIO(report.clip.mp4)) as clip:
        decoder = clip.streams.video[0].codec_context
        assert (decoder.name, decoder.pix_fmt) == ("h264", "yuv420p")
        assert clip.duration / av.time_base == pytest.approx(30, abs=1)


def test_tracks_continue_across_scene_changes(calibrated_detector, tmp_path):
    shots = [FORGED, OTHER, np.roll(FORGED, 90, 1), OTHER[:, ::-1], FORGED[:, ::-1]]
    result = calibrated_detector.scan(
        write_video(tmp_path / "a.mp4", [frame for shot in shots for frame in create_panning_frames(shot, 5)])
    )
    flagged = {
        frozenset(int(point.time) for point in face.timeline): face.verdict is Verdict.LIKELY_FORGED
        for face in result.faces
    }
    assert len(result.faces) == 2
    assert flagged == {frozenset({0, 2, 4}): True, frozenset({1, 3}): False}


def test_video_of_forged_and_genuine_person_gives_separate_verdicts(calibrated_detector, tmp_path):
    result = calibrated_detector.scan(
        write_video(tmp_path / "a.mp4", create_panning_frames(stack_horizontally(ALTERED, ADMIRAL), 5))
    )
    left, right = sorted(result.faces, key=lambda face: face.box[0])
    assert result.verdict == left.verdict == "likely_forged"
    assert right.verdict == "no_sign_of_forgery"


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})])
def test_truncated_video_is_reported_as_partly_read(calibrated_detector, tmp_path, capsys, name, options):
    rng = np.random.default_rng(0)
    frames = [OTHER // 8 * 7 + rng.integers(8, size=OTHER.shape, dtype=np.uint8) for _ in range(16)]
    path = write_video(tmp_path / name, frames, **options)
    assert calibrated_detector.scan(path).fully_decoded
    os.truncate(path, path.stat().st_size // 2)
    result = calibrated_detector.scan(path)
    assert (result.status, result.verdict) == ("ok", Verdict.INCONCLUSIVE)
    assert main(["scan", str(path), "--report", str(tmp_path)]) == 1
    assert "only partly read: it breaks off after" in capsys.readouterr().out


def test_invalid_video_error_names_cause(detector, tmp_path):
    path = write_video(tmp_path / "a.mp4", [GENUINE] * 10)
    assert "longer than the limit" in detector.scan(path, longest=1).error
    os.truncate(path, path.stat().st_size // 2)
    with wave.open(str(tmp_path / "sound.mp4"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    write_video(tmp_path / "huge.mov", [np.zeros((6400, 6400, 3), np.uint8)], "png", pixels="rgb24")
    for name, cause in {"a.mp4": "cut off", "sound.mp4": "sound but no picture", "huge.mov": "40 megapixels"}.items():
        result = detector.scan(tmp_path / name)
        assert (result.kind, result.status) == ("video", "error") and cause in result.error


def test_playlist_opens_no_file_or_url(detector, tmp_path):
    write_video(tmp_path / "clip.mp4", [GENUINE])
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        for name, text in {"a.mp4": "ffconcat version 1.0\nfile clip.mp4\n", "a.m3u8": playlist}.items():
            (tmp_path / name).write_text(text)
            assert detector.scan(tmp_path / name).status == "error"
        with pytest.raises(BlockingIOError):
            server.accept()
