"""The one scoring path: signal validity, evaluation against scanning, and the parity check."""

import numpy as np
import pytest
from helpers import ROOT, scale_image
from PIL import Image

from facewitness import Detector
from facewitness.datasets.face_cache import FaceCache
from facewitness.datasets.loaders import load_labelled_samples
from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.nets.base import ParityLimits
from facewitness.pipeline.decision import build_file_result
from facewitness.pipeline.observation import FaceObservation
from facewitness.runtime.parity import measure_parity
from facewitness.scoring.gallery import Comparison


@pytest.fixture(scope="module")
def tiny_detector():
    return Detector(ROOT / "tests/fixtures/format_1/bundle", backend="onnxruntime")


@pytest.mark.parametrize(
    ("quality_issues", "head_in_frame", "person", "expected"),
    [
        ([], True, "Person A", {"cdc", "ict", "ict_ref"}),
        ([], True, "Person B", {"cdc", "ict"}),
        ([], True, None, {"cdc", "ict"}),
        ([], False, "Person A", {"cdc"}),
        (["Too dark."], False, "Person A", set()),
    ],
)
def test_valid_signals_depend_on_quality_framing_and_match(quality_issues, head_in_frame, person, expected):
    observation = FaceObservation(0, [0, 0, 9, 9], {"cdc": 1, "ict": 2}, quality_issues, head_in_frame)
    compared = observation.with_comparison(Comparison(3, (), "Person A", "Finding."))
    assert compared.get_valid_signals(person).keys() == expected


def test_evaluation_applies_the_quality_gate_of_a_scan(tiny_detector, astronaut, tmp_path):
    images = {"a": astronaut, "b": astronaut[72:178, 176:274], "c": scale_image(astronaut, 0.3), "d": astronaut // 10}
    (tmp_path / "real").mkdir()
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / "real" / f"{name}.png")
    faces = FaceCache(tmp_path / "cache", tiny_detector.face_detector).load_faces(
        load_labelled_samples(tmp_path), 1, ""
    )
    predictions = DatasetPredictions.from_faces("", faces, tiny_detector.scorer)
    for actual, image in zip(predictions.observations, images.values(), strict=True):
        ((expected,),) = tiny_detector.examine(image).tracks
        assert (actual.quality_issues, actual.head_in_frame) == (expected.quality_issues, expected.head_in_frame)
        assert actual.signals == pytest.approx(expected.signals, rel=0.02)
    assert np.isnan(predictions.get_scored_set().signals["ict"]).tolist() == [False, True]
    ratios = predictions.compute_log_likelihood_ratios(tiny_detector.bundle.manifest.calibration)
    assert (ratios == 0).tolist() == [False, False, True, True]


def test_signal_of_a_skipped_network_is_averaged_over_the_frames_that_have_it(tiny_detector, astronaut):
    faces = [(astronaut, face) for face in tiny_detector.face_detector.detect_faces(astronaut)]
    (partial,), (full,) = (
        tiny_detector.scorer.score_faces(faces, None, time, skipped) for time, skipped in enumerate([["ict"], []])
    )
    assert (partial.observation.signals.keys(), partial.embeddings) == ({"cdc"}, None)
    track, calibration = [partial.observation, full.observation], tiny_detector.bundle.manifest.calibration
    (face,) = build_file_result(None, [track], calibration, 0.5, 2).faces
    assert face.signals["ict"] == round(full.observation.signals["ict"], 4)


@pytest.mark.parametrize(
    ("shape", "norm_order", "error", "expected"),
    [((), 2, 0.1, 0.1), ((3,), 2, -0.1, 0.1), ((2, 4), 2, 0.1, 0.2), ((2, 2, 2), 1, 0.1, 0.4), ((), 2, np.nan, np.nan)],
)
def test_parity_detects_an_error_at_one_batch_size(shape, norm_order, error, expected):
    def run_session(batch):
        return {"output": batch + (error if len(batch) == 3 else 0)}

    inputs = np.random.default_rng(0).normal(size=(40, *shape))
    limits = {"output": ParityLimits(fp32=(1, 0.05), low_precision=(1, 1), norm_order=norm_order)}
    (strict,), (loose,) = (
        measure_parity(run_session, inputs, {"output": inputs}, limits, name) for name in ("fp32", "low_precision")
    )
    assert strict.max_error == pytest.approx(expected, nan_ok=True)
    assert (strict.passed, loose.passed) == (False, not np.isnan(error))
