"""Provenance in a scan's result, verdicts and outputs."""

import csv
import io
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from media_helpers import PORTRAIT, encode_image
from provenance_helpers import (
    COMFY_PROMPT,
    PARAMETERS,
    PIXELS,
    build_exif,
    build_text_png,
    build_video,
    build_xmp,
    create_certificates,
    sign_file,
)
from pydantic import TypeAdapter

from facewitness import Result, Verdict
from facewitness.batch.job import Job, ScanConfig
from facewitness.cli import main
from facewitness.report.text import format_result
from facewitness.scoring.calibration import Calibration

GENERATED_PNG = build_text_png("parameters", PARAMETERS)
GENERATED_VIDEO = build_video(tags={"comment": COMFY_PROMPT})


@pytest.mark.parametrize("kind", ["image", "video"])
@pytest.mark.parametrize("verdict", [Verdict.NO_SIGN_OF_FORGERY, Verdict.LIKELY_FORGED])
def test_declaration_prevents_clearing_and_changes_nothing_else(detector, monkeypatch, kind, verdict):
    ratio = np.asarray(20.0 if verdict is Verdict.LIKELY_FORGED else -20.0)  # independent of the shipped weights
    monkeypatch.setattr(Calibration, "compute_log_likelihood_ratio", lambda *_: ratio)
    plain, declared = (
        detector.scan(build_text_png("Comment", text, PORTRAIT))
        if kind == "image"
        else detector.scan(build_video(pixels=PORTRAIT, tags={"comment": text}))
        for text in ("a portrait", PARAMETERS)
    )
    assert (plain.kind, plain.verdict, plain.faces[0].verdict) == (kind, verdict, verdict)
    expected = Verdict.INCONCLUSIVE if verdict is Verdict.NO_SIGN_OF_FORGERY else verdict
    faces = [replace(face, verdict=expected) for face in plain.faces]
    assert declared == replace(
        plain, verdict=expected, faces=faces, provenance=declared.provenance, sha256=declared.sha256
    )
    assert declared.provenance.declares_ai and declared.fully_decoded


@pytest.mark.parametrize("data", [GENERATED_PNG, GENERATED_VIDEO, sign_file(GENERATED_VIDEO, "mp4")], ids=range(3))
def test_path_bytes_and_streams_give_the_same_provenance_without_a_face(detector, tmp_path, data):
    (path := tmp_path / "file").write_bytes(data)
    seekable, offset_stream = io.BytesIO(data), io.BytesIO(b"prefix" + data)
    offset_stream.seek(6)
    expected = detector.scan(path)
    assert expected.status == "no_face" and expected.provenance.declares_ai
    for source in (data, seekable, offset_stream, SimpleNamespace(read=io.BytesIO(data).read)):
        assert detector.scan(source).provenance == expected.provenance
    assert not seekable.closed


def test_array_and_unreadable_file_have_no_provenance(detector):
    assert detector.scan(PIXELS).provenance is None
    assert detector.scan(GENERATED_PNG[:400]).provenance is None


def test_json_round_trips_and_may_lack_provenance(detector):
    result, adapter = detector.scan(sign_file(GENERATED_PNG, "png")), TypeAdapter(Result)
    stored = json.loads(json.dumps(result.to_dict()))
    assert adapter.validate_python(stored) == result
    del stored["provenance"]
    assert adapter.validate_python(stored) == replace(result, provenance=None)


def test_terminal_output_quotes_the_declaration_without_control_characters(detector):
    lines = format_result(detector.scan(build_text_png("prompt", "a\x1b[2J\nface"))).splitlines()
    assert lines[1:] == ['  The file\'s metadata says that AI made or edited it (PNG prompt: "a [2J face").']


def test_cli_applies_the_trust_list_and_writes_notes(tmp_path):
    (anchors := tmp_path / "anchors.pem").write_bytes(create_certificates()[0])
    (image := tmp_path / "a.png").write_bytes(sign_file(GENERATED_PNG, "png"))
    assert main(["scan", str(image), "--trust-list", str(anchors), "--output", str(tmp_path / "out.csv")]) == 0
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert "PNG parameters" in row["notes"] and 'trusted, signer "Example Newsroom".' in row["notes"]


def test_changed_trust_list_invalidates_an_unfinished_scan(detector, monkeypatch):
    monkeypatch.setattr(Job, "detector", detector)
    fingerprint = Job(ScanConfig()).fingerprint
    monkeypatch.setattr(detector, "trust_anchors", create_certificates()[0].decode())
    assert Job(ScanConfig()).fingerprint != fingerprint


@pytest.mark.filterwarnings("ignore::UserWarning:PIL.TiffImagePlugin")
@settings(max_examples=60)
@given(st.sampled_from(["JPEG", "WEBP", "AVIF", "HEIF"]), st.integers(0, 2**32))
def test_corrupt_metadata_never_fails_a_scan(detector, image_format, seed):
    exif = build_exif(Make="Example", XResolution=72, ResolutionUnit=2, UserComment=PARAMETERS.encode())[6:]
    xmp, rng = build_xmp('xmp:CreatorTool="Example"'), np.random.default_rng(seed)
    data = bytearray(encode_image(PIXELS, image_format, exif=b"Exif\0\0" + exif, xmp=xmp))
    for block in (exif, xmp):
        for offset in data.index(block) + rng.integers(0, len(block), 6):
            data[offset] = rng.integers(256)
    result = detector.scan(data)
    assert (result.error, result.provenance.width) == (None, PIXELS.shape[1])
