"""The caution for heavy compression, on files that real encoders write."""

import pytest
from media_helpers import encode_image

from benchmarks.compression import decode_first_frame, encode_clip
from facewitness import Verdict
from facewitness.media.compression import read_webp_quantizer
from facewitness.pipeline.compression import is_heavily_compressed
from facewitness.pipeline.decision import HEAVY_COMPRESSION


@pytest.mark.parametrize(
    ("image_format", "web_quality", "low_quality"), [("JPEG", 60, 20), ("WEBP", 60, 15), ("AVIF", 50, 3)]
)
def test_only_low_quality_image_is_heavily_compressed(astronaut, image_format, web_quality, low_quality):
    files = [
        encode_image(astronaut[:256, 100:356], image_format, quality=value) for value in (web_quality, low_quality)
    ]
    assert [is_heavily_compressed(decode_first_frame(content)[1]) for content in files] == [False, True]


@pytest.mark.parametrize(
    ("encoder", "crf", "expected"), [("libx264", 26, False), ("libx264", 42, True), ("libvpx-vp9", 32, False)]
)
def test_only_low_quality_video_is_heavily_compressed(astronaut, encoder, crf, expected):
    assert is_heavily_compressed(decode_first_frame(encode_clip(astronaut[:256, 100:356], encoder, crf))[1]) is expected


def test_webp_quantizer_spans_its_range_and_is_absent_from_lossless_files(astronaut):
    image = astronaut[::8, ::8]
    quantizers = [read_webp_quantizer(encode_image(image, "WEBP", quality=value)) for value in (0, 50, 100)]
    assert quantizers == [127, pytest.approx(39, abs=8), 0]
    assert read_webp_quantizer(encode_image(image, "WEBP", lossless=True)) is None


def test_scan_cautions_and_never_clears_heavily_compressed_file(detector, astronaut):
    result = detector.scan(encode_image(astronaut, "JPEG", quality=20))
    assert result.cautions == [HEAVY_COMPRESSION] and result.fully_decoded
    assert Verdict.NO_SIGN_OF_FORGERY not in (result.verdict, result.faces[0].verdict)
