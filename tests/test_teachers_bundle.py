"""A bundle with teachers and generated heads: export, the `fast` model, and the sampling of video frames."""

import shutil

import numpy as np
import pytest
import torch
from helpers import ADMIRAL, ASTRONAUT, build_data_arguments, scale_image, write_video
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from export import bundle as export
from export import network_source
from export.graphs import write_graphs
from facewitness import Detector
from facewitness.bundle import DEFAULT_BUNDLE, Bundle
from facewitness.evaluation.output_cache import OutputCache
from facewitness.media import read_image
from facewitness.nets.lora import get_trained_state
from facewitness.nets.storage import load_entry, load_named_checkpoint, pack_weights
from facewitness.pipeline import teacher_sampling
from facewitness.pipeline.teacher_sampling import MAX_PEAK_FRAMES, MAX_UNIFORM_FRAMES, estimate_teacher_scores
from facewitness.runtime import open_cpu_backend
from facewitness.runtime.parity import check_gpu_parity, load_example_crops
from facewitness.runtime.torch_gpu import open_torch
from train.checkpoint import save_checkpoint


@pytest.fixture(scope="module")
def bundle(data, teachers_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("teachers-bundle")
    networks = ["--teachers", str(teachers_run / "teachers.safetensors"), "--ict", str(DEFAULT_BUNDLE)]
    export.main([str(teachers_run / "student.safetensors"), *networks, *build_data_arguments(data, directory)])
    return Bundle.open(directory)


@pytest.fixture(scope="module")
def full_detector(bundle):
    return Detector(bundle.directory)


@pytest.fixture
def teacher_crops(full_detector, monkeypatch):
    """Every crop that the teachers of `full_detector` score."""
    predictor, crops = full_detector.scorer.predictors["teachers"], []
    predict = predictor.predict
    monkeypatch.setattr(predictor, "predict", lambda batch: crops.extend(batch) or predict(batch))
    return crops


def test_scan_reports_the_teachers_and_both_generated_heads(full_detector):
    signals = full_detector.scan(ASTRONAUT).faces[0].signals
    assert all(isinstance(signals[name], float) for name in ("teachers", "teachers_generated", "cdc_generated"))


def test_carried_over_ict_keeps_its_thresholds_and_version(full_detector, detector):
    assert full_detector.ict.version == detector.ict.version
    assert full_detector.scorer.thresholds.model_dump() == detector.scorer.thresholds.model_dump()


def test_teachers_skip_unjudged_faces(full_detector, teacher_crops, astronaut):
    small, image = scale_image(astronaut, 0.3), np.zeros((512, 800, 3), np.uint8)
    image[: len(small), : len(small)], image[:, 288:] = small, astronaut[:512, :512]
    faces = {face.judged: face for face in full_detector.scan(image).faces}
    assert len(teacher_crops) == 1
    assert faces[False].signals["teachers"] is None and isinstance(faces[True].signals["teachers"], float)


def test_fast_model_needs_none_of_the_teachers_files(bundle, full_detector, tmp_path, monkeypatch):
    directory = shutil.copytree(bundle.directory, tmp_path / "copy", ignore=shutil.ignore_patterns("teachers*"))
    monkeypatch.setattr("facewitness.bundle.DEFAULT_BUNDLE", directory)
    fast = Detector("fast")
    assert fast.bundle.manifest.calibration == bundle.manifest.fast_calibration
    assert fast.bundle.version != bundle.version
    signals, expected = (model.scan(ASTRONAUT).faces[0].signals for model in (fast, full_detector))
    assert (signals["teachers"], signals["cdc"], signals["ict"]) == (None, expected["cdc"], expected["ict"])


def test_torch_backend_matches_onnxruntime(bundle):
    network = load_entry(bundle.directory, bundle.manifest.teachers)
    check_gpu_parity(open_torch(network, torch.device("cpu")), network)
    crops = load_example_crops(network.architecture.crop)[:3]
    outputs = Detector(bundle.directory, backend="onnxruntime").scorer.predictors["teachers"].predict(list(crops))
    expected = network(torch.from_numpy(crops)).detach().numpy()
    assert np.stack([outputs["logits"], outputs["generated"]], 1) == pytest.approx(expected[:, [0, 3]], abs=1e-4)


def test_second_mlp_layers_and_heads_are_excluded_from_int8(bundle):
    ranges, width = np.load(bundle.directory / bundle.manifest.teachers.ranges), 64
    block = [False] * 3 * width + [True] * 3 * width  # the MLP of test_vit is three times as wide
    assert np.isnan(ranges).all(0).tolist() == 2 * block + [True] * 2 * width


def test_openvino_applies_a_large_adapter_in_fp32(bundle, tmp_path):
    network, generator = load_entry(bundle.directory, bundle.manifest.teachers), torch.Generator().manual_seed(0)
    for tensor in get_trained_state(network).values():
        tensor += 0.2 * torch.randn(tensor.shape, generator=generator)
    graph, crops = tmp_path / write_graphs(network, tmp_path)["graph"], load_example_crops(network.architecture.crop)
    actual, expected = (
        open_cpu_backend(name, allow_low_precision=False).load(graph)(crops[:4]) for name in ("openvino", "onnxruntime")
    )
    assert actual["logits"] == pytest.approx(expected["logits"], abs=1e-3)


def test_new_adapter_changes_only_the_adapter_file(bundle, tmp_path):
    network = load_entry(bundle.directory, bundle.manifest.teachers)
    contents = []
    for directory in (tmp_path / "old", tmp_path / "new"):
        directory.mkdir()
        write_graphs(network, directory)
        contents.append({file.name: file.read_bytes() for file in directory.glob("*.safetensors")})
        for tensor in get_trained_state(network).values():
            tensor += 0.1
    assert sorted(contents[0]) == ["teachers-adapter.safetensors", "teachers-backbone-1.safetensors"]
    assert [name for name in contents[0] if contents[0][name] != contents[1][name]] == ["teachers-adapter.safetensors"]


def test_export_loads_the_pretrained_backbone_and_keeps_the_trained_norms(teachers_run, tmp_path, monkeypatch):
    network, origin = load_named_checkpoint("teachers", teachers_run / "teachers.safetensors")
    backbone = pack_weights(network.vit, int8=False)
    save_file({name: array for name, array in backbone.items() if "down" not in name}, tmp_path / "backbone")
    monkeypatch.setattr("train.pretrained.pack_backbone", lambda *_: tmp_path / "backbone")
    network.vit.norm.weight.data += 1
    origin["recipe"]["teachers"]["weights"] = "organisation/backbone"
    save_checkpoint(network, origin, tmp_path / "teachers.safetensors")
    loaded = network_source.load_checkpoint_source("teachers", tmp_path / "teachers.safetensors", tmp_path).network
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("max_pending_tracks", [128, 1])
def test_teachers_score_a_bounded_number_of_frames(
    full_detector, teacher_crops, tmp_path, monkeypatch, max_pending_tracks
):
    monkeypatch.setattr(teacher_sampling, "MAX_PENDING_TRACKS", max_pending_tracks)
    image = np.hstack([read_image(path)[:400, 100:420] for path in (ASTRONAUT, ADMIRAL)])
    details = full_detector.examine(write_video(tmp_path / "a.mp4", [image] * 18, rate=2))
    assert [len(track) for track in details.tracks] == [18, 18]
    assert 2 * MAX_UNIFORM_FRAMES // 2 <= len(teacher_crops) <= 2 * (MAX_UNIFORM_FRAMES + MAX_PEAK_FRAMES)
    assert all("teachers" in observation.signals for track in details.tracks for observation in track)
    assert all(frames[0].observation in track for frames, track in zip(details.evidence, details.tracks, strict=True))


@given(slope=st.floats(0, 1))
def test_scoring_peaks_does_not_bias_the_estimates(slope):
    rng, uniform_indices, errors = np.random.default_rng(0), [*range(0, 120, 16)], []
    for _ in range(100):
        student = rng.normal(size=120)
        teacher = slope * student + rng.normal(size=120)
        scores = {index: teacher[index] for index in (*uniform_indices, *student.argsort()[-MAX_PEAK_FRAMES:])}
        errors.append(np.mean(estimate_teacher_scores(student, scores, uniform_indices) - teacher))
    assert abs(np.mean(errors)) < 0.1


def test_segment_that_only_the_teachers_detect_keeps_its_score():
    estimates = estimate_teacher_scores(np.zeros(13), {0: -4, 4: -4, 8: 5, 12: 5}, [0, 4, 8, 12])
    assert estimates[:5].tolist() == [-4] * 5 and estimates[8:].tolist() == [5] * 5


def test_output_cache_scores_each_crop_once(full_detector, teacher_crops, tmp_path):
    predictor = full_detector.scorer.predictors["teachers"]
    first, second, third = load_example_crops(predictor.crop)[:3]
    OutputCache(predictor, tmp_path).predict([first, second])
    outputs = OutputCache(predictor, tmp_path).predict([third, first, third])
    assert len(teacher_crops) == 3
    assert outputs["logits"].tolist() == predictor.predict([third, first, third])["logits"].tolist()
