"""The result fields that identify a scan's input and settings, for every kind of source."""

import hashlib
from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace

import pytest
from helpers import ADMIRAL, write_video
from PIL import Image


@pytest.mark.parametrize("kind", ["image", "video"])
def test_path_bytes_and_streams_give_one_result(detector, astronaut, tmp_path, kind):
    path = tmp_path / "input.mp4"
    if kind == "video":
        write_video(path, [astronaut[:260, 100:340]] * 2)
    else:
        (exif := Image.Exif())[0x0112] = 6  # stored sideways
        Image.fromarray(astronaut[:260, 100:340]).rotate(90, expand=True).save(path, "JPEG", exif=exif)
    content, result = path.read_bytes(), detector.scan(path)
    assert (result.kind, result.width, result.height, result.error_code) == (kind, 240, 260, None)
    assert (result.sha256, result.prior) == (hashlib.sha256(content).hexdigest(), 0.5)
    assert result.model_version == detector.bundle.version
    (offset_stream := BytesIO(b"prefix" + content)).seek(6)
    with path.open("rb") as file:
        for source in (content, file, offset_stream, SimpleNamespace(read=BytesIO(content).read)):
            assert detector.scan(source) == replace(result, path=None)
        assert not file.closed


def test_error_result_has_code_and_hash_of_readable_bytes(detector, astronaut, tmp_path):
    video = write_video(tmp_path / "clip.mp4", [astronaut[:64, :64]] * 10)
    truncated = ADMIRAL.read_bytes()[:3000]
    for source, expected_code, hashed_content in (
        (tmp_path / "missing.jpg", "unreadable", None),
        (b"", "empty", None),
        (b"plain text", "unsupported_format", b"plain text"),
        (truncated, "corrupt", truncated),
        (video, "too_long", None),
    ):
        result = detector.scan(source, longest=1)
        assert (result.error_code, result.model_version) == (expected_code, detector.bundle.version)
        assert result.sha256 == (hashed_content and hashlib.sha256(hashed_content).hexdigest())


def test_scan_rejects_invalid_prior(detector):
    with pytest.raises(ValueError, match="prior"):
        detector.scan(ADMIRAL, prior=1)
