"""The shipped model, on photos."""

import json
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from helpers import (
    ADMIRAL,
    ALTERED,
    ASTRONAUT,
    ASTRONAUT_BOX,
    INT8_TOLERANCE,
    compute_iou,
    scale_image,
    stack_horizontally,
)

from facewitness import Detector, Verdict
from facewitness.errors import SetupError
from facewitness.faces.quality import Quality
from train.blending import self_blend


def test_scan_clears_genuine_examples_and_flags_altered_example(calibrated_detector):
    assert calibrated_detector.scan(ASTRONAUT).verdict is Verdict.NO_SIGN_OF_FORGERY
    assert calibrated_detector.scan(ALTERED).verdict is Verdict.LIKELY_FORGED
    assert calibrated_detector.scan(ADMIRAL).verdict is Verdict.NO_SIGN_OF_FORGERY


def test_cdc_scores_self_blends_above_their_originals(detector, astronaut, landmarks):
    pairs = [self_blend(astronaut, landmarks, np.random.default_rng(seed), swap=True) for seed in range(100, 110)]
    logits = [[detector.scan(image).faces[0].signals["cdc"] for image in pair] for pair in pairs]
    assert sum(forged > genuine for genuine, forged in logits) >= 9


def test_result_json_has_documented_fields(detector):
    actual = json.loads(json.dumps(detector.scan(ASTRONAUT).to_dict()))
    assert actual.pop("provenance")["content_credentials"]["status"] == "none"
    for name in ("sha256", "model_version", "prior", "width", "height"):
        assert actual.pop(name)
    assert actual.pop("error_code") is None
    (face,), image_fields = actual.pop("faces"), {"cautions": [], "duration": None}
    score_fields = {"verdict": face["verdict"], "probability": face["probability"], "manipulation": None}
    assert (
        actual == {"path": str(ASTRONAUT), "kind": "image", "status": "ok", "error": None} | score_fields | image_fields
    )
    assert compute_iou(face.pop("box"), ASTRONAUT_BOX) > 0.8
    assert all(isinstance(face["signals"].pop(name), float) for name in ("cdc", "ict"))
    manifest = detector.bundle.manifest
    signal_sources = {
        "cdc_generated": manifest.cdc.architecture.generated_head,
        "teachers": manifest.teachers,
        "teachers_generated": manifest.teachers,
        "generated": manifest.calibration.generated,
    }
    for name, source in signal_sources.items():
        assert isinstance(face["signals"].pop(name), float) == bool(source)
    reference_fields = {"signals": {"ict_ref": None}, "match": None, "comparison": None, "claim": None}
    assert (
        face
        == {"cautions": [], "judged": True, "time": None, "suspect_spans": [], "timeline": []}
        | reference_fields
        | score_fields
    )


def test_array_and_file_give_same_faces(detector, astronaut):
    assert detector.scan(astronaut).faces == detector.scan(ASTRONAUT).faces


def test_scan_of_two_faces_gives_separate_verdicts(calibrated_detector):
    result = calibrated_detector.scan(stack_horizontally(ALTERED, ASTRONAUT))
    left, right = sorted(result.faces, key=lambda face: face.box[0])
    assert (left.verdict, right.verdict) == (Verdict.LIKELY_FORGED, Verdict.NO_SIGN_OF_FORGERY)
    assert right.probability < result.probability < left.probability


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        ("too small", lambda image: scale_image(image, 0.3)),
        ("too dark", lambda image: image // 10),
        ("too blurred", lambda image: cv2.GaussianBlur(image, (0, 0), 5)),
    ],
)
def test_low_quality_face_is_not_judged(detector, astronaut, reason, change):
    result = detector.scan(change(astronaut))
    assert (result.verdict, result.probability) == (Verdict.INCONCLUSIVE, 0.5)
    assert reason in result.faces[0].cautions[0]


def test_quality_gate_rejects_face_in_profile(detector, landmarks):
    crop, turned = detector.examine(ASTRONAUT).evidence[0][0].crops["cdc"], landmarks.copy()
    turned[2, 0] += 35
    assert Quality.from_crop(90, landmarks, crop).list_quality_issues() == []
    assert "turned" in Quality.from_crop(90, turned, crop).list_quality_issues()[0]


def test_scan_above_face_limit_returns_error(detector, astronaut, monkeypatch):
    monkeypatch.setattr("facewitness.faces.types.MAX_FACES", 3)
    assert "limit of 3 faces" in detector.scan(np.tile(astronaut[20:220, 130:330], (2, 2, 1))).error


def test_result_without_face_or_with_error_has_no_verdict(detector, astronaut, tmp_path):
    blank, missing, invalid = (
        detector.scan(source) for source in (astronaut[300:], tmp_path / "a.jpg", astronaut / 255)
    )
    assert (blank.status, missing.status, invalid.status) == ("no_face", "error", "error")
    assert all(
        (result.verdict, result.probability, result.faces) == (None, None, []) for result in (blank, missing, invalid)
    )


def test_heat_map_is_highest_at_altered_mouth(detector):
    genuine, altered = (detector.examine(path).evidence[0][0].crops["cdc"] for path in (ASTRONAUT, ALTERED))
    mouth_only = np.concatenate([genuine[:96], altered[96:]])
    heat = np.subtract(*map(detector.cdc.compute_heat_map, detector.cdc.predict([mouth_only, genuine])["features"]))
    assert heat[3:].mean() > max(0, heat[:3].mean())


def test_inner_token_attends_to_centre_more_than_outer_token(detector):
    inner, outer = detector.ict.compute_attention(detector.examine(ADMIRAL).evidence[0][0].crops["ict"])
    assert inner[3:7, 2:6].sum() / inner.sum() > outer[3:7, 2:6].sum() / outer.sum()


def test_onnxruntime_matches_default_backend(detector):
    other = Detector(backend="onnxruntime")
    for path in (ASTRONAUT, ADMIRAL, ALTERED):
        assert other.scan(path).probability == pytest.approx(detector.scan(path).probability, abs=INT8_TOLERANCE)


def test_unknown_backend_raises_setup_error():
    with pytest.raises(SetupError, match="choose auto"):
        Detector(backend="abacus")


def test_concurrent_scans_equal_sequential_scans(detector):
    paths = [ASTRONAUT, ADMIRAL, ALTERED] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(detector.scan, paths)) == [detector.scan(path) for path in paths]
