"""FP16, the torch and TensorRT back ends, and engine building. `-m gpu` selects the tests that need a GPU."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
import torch
from helpers import ADMIRAL, ALTERED, ASTRONAUT, INT8_TOLERANCE, ROOT
from torch.overrides import TorchFunctionMode

from facewitness import Detector
from facewitness.bundle import Bundle
from facewitness.errors import SetupError
from facewitness.faces.pyramid import INPUT_SIDES
from facewitness.nets.storage import load_entry
from facewitness.report.html import Report
from facewitness.runtime import backends, parity, torch_gpu
from facewitness.runtime.batching import DynamicBatcher
from facewitness.runtime.interface import MAX_BATCH_SIZE
from facewitness.runtime.parity import check_gpu_parity, load_example_crops

ENGINE_COUNT = len(Bundle.open().manifest.entries) + len(INPUT_SIDES)
CPU = torch.device("cpu")
with_gpu = pytest.mark.skipif(not backends.has_cuda(), reason="there is no NVIDIA GPU")
without_gpu = pytest.mark.skipif(backends.has_cuda(), reason="there is a GPU")


@pytest.fixture(scope="module", params=[*Bundle.open().manifest.entries])
def network(request, detector):
    return load_entry(detector.bundle.directory, getattr(detector.bundle.manifest, request.param))


def assert_results_and_images_match(other, detector):
    for path in (ASTRONAUT, ADMIRAL, ALTERED):
        details, expected = other.examine(path), detector.examine(path)
        assert details.result.probability == pytest.approx(expected.result.probability, abs=INT8_TOLERANCE)
        ((_, images),) = Report(details, other).run_pending_steps().explained[0]
        ((_, expected_images),) = Report(expected, detector).run_pending_steps().explained[0]
        assert all(np.abs(images[name] - expected_images[name].astype(int)).mean() < 4 for name in expected_images)
    assert other.backend in Report(details, other).render("result.html", is_interactive=True)


def test_fp16_activations_stay_below_overflow(network):
    peaks = []

    class PeakRecorder(TorchFunctionMode):
        def __torch_function__(self, function, _, arguments=(), options=None):
            output = function(*arguments, **(options or {}))
            if function is torch.nn.functional.scaled_dot_product_attention:  # an engine may not fuse it
                peaks.append((arguments[0].float() @ arguments[1].float().mT).abs().max().item())
            if isinstance(output, torch.Tensor) and output.dtype == torch.float16:
                peaks.append(output.abs().max().item())
            return output

    wrapper, crops = (
        network.convert_to_fp16().wrap_for_inference(),
        torch.from_numpy(load_example_crops(network.architecture.crop)[::4]),
    )
    with torch.no_grad(), PeakRecorder():
        outputs = wrapper(crops)
    assert len(peaks) > 100 and np.max(peaks) < torch.finfo(torch.float16).max / 8
    assert {output.dtype for output in outputs} == {torch.float32}


def test_parity_check_accepts_fp16_and_rejects_untrained_network(network, monkeypatch):
    crops = load_example_crops(network.architecture.crop)[::6]  # a CPU is slow in FP16
    monkeypatch.setattr(parity, "load_example_crops", lambda _: crops)
    assert "on average" in check_gpu_parity(torch_gpu.open_torch(network, CPU), network)
    other = type(network)(network.architecture)
    with pytest.raises(SetupError, match="failed the parity check"):
        check_gpu_parity(torch_gpu.create_eager_session(other.wrap_for_inference(), CPU, "untrained"), network)


def test_torch_backend_on_cpu_device_matches_default_backend(detector, monkeypatch):
    monkeypatch.setattr(backends, "has_cuda", lambda: True)
    monkeypatch.setattr(torch_gpu, "select_device", lambda: CPU)
    assert_results_and_images_match(Detector(backend="torch"), detector)


@without_gpu
@pytest.mark.parametrize(("name", "extra"), [("torch", "gpu"), ("tensorrt", "tensorrt")])
def test_unavailable_backend_error_lists_requirements(name, extra):
    with pytest.raises(SetupError, match=f"NVIDIA GPU.*`{extra}` extra"):
        Detector(backend=name)


@without_gpu
def test_auto_backend_skips_unusable_gpu_with_warning(detector, monkeypatch, caplog):
    monkeypatch.setattr(backends, "has_cuda", lambda: True)
    assert Detector().backend == detector.backend
    assert "skipping the torch back end" in caplog.text


def test_batcher_merges_queued_requests_and_splits_outputs():
    sizes, gate = [], threading.Event()

    def run(batch):
        gate.wait()
        sizes.append(len(batch))
        return {"doubled": 2 * batch}

    session = DynamicBatcher(run, (), "test")
    batches = [np.arange(size) + 100 * index for index, size in enumerate([1, 7, 20, 3, MAX_BATCH_SIZE, 5, 1, 1])]
    with ThreadPoolExecutor(len(batches)) as pool:
        results = pool.map(session, batches)
        while len(session._queue) < len(batches) - 2:
            gate.wait(0.01)
        gate.set()
    assert [result["doubled"].tolist() for result in results] == [(2 * batch).tolist() for batch in batches]
    assert len(sizes) < len(batches) and max(sizes) <= MAX_BATCH_SIZE


def test_batcher_propagates_error_and_recovers():
    session = DynamicBatcher(lambda batch: {"inverse": np.linalg.inv(batch)}, (1, 1), "test")
    with pytest.raises(np.linalg.LinAlgError):
        session(np.zeros((1, 1, 1)))
    assert session(np.full((1, 1, 1), 4.0))["inverse"].item() == 0.25


def run_build_trt(*arguments, cache):
    command = [sys.executable, ROOT / "export" / "build_trt.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"FACEWITNESS_CACHE": str(cache)})


@pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="tensorrt-rtx has no wheel here")
def test_build_trt_writes_fp16_engines_to_cache(detector, tmp_path):
    from facewitness.runtime.tensorrt_build import get_engine_path

    process = run_build_trt(cache=tmp_path)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("on average" if backends.has_cuda() else "built but not run") == ENGINE_COUNT
    for entry in detector.bundle.manifest.entries.values():
        engine = get_engine_path(load_entry(detector.bundle.directory, entry), tmp_path / "engines")
        graph = onnx.load(engine.with_suffix(".onnx")).graph
        weights = [onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer]
        fp16_bytes = sum(array.nbytes for array in weights if array.dtype == np.float16)
        assert engine.stat().st_size > fp16_bytes > 0.75 * sum(array.nbytes for array in weights)
        (crops,) = (value.type.tensor_type for value in graph.input)
        assert crops.elem_type == onnx.TensorProto.UINT8 and crops.shape.dim[0].dim_param
        assert {value.type.tensor_type.elem_type for value in graph.output} == {onnx.TensorProto.FLOAT}
    assert len([*tmp_path.glob("engines/*.timing")]) == 1


def test_build_trt_rejects_invalid_checkpoint(tmp_path):
    process = run_build_trt("--checkpoint", ALTERED, cache=tmp_path)
    assert (process.returncode, [*tmp_path.iterdir()]) == (2, [])
    assert "not a checkpoint" in process.stderr


@pytest.mark.skipif(not find_spec("tensorrt_bindings") or sys.platform != "linux", reason="needs TensorRT's bindings")
def test_tensorrt_calls_match_binding_signatures(tmp_path):
    command = [sys.executable, ROOT / "tests" / "tensorrt_contract.py", tmp_path]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert report["version"].startswith("11.")
    assert {"context.execute_async_v3", "builder.build_serialized_network", "trt.TensorIOMode.INPUT"} < {
        *report["checked"]
    }
    assert report["mismatches"] == []


@pytest.mark.gpu
@with_gpu
@pytest.mark.parametrize("name", ["torch", "tensorrt"])
def test_gpu_backend_matches_cpu(name):
    on_gpu, on_cpu = Detector(backend=name), Detector(backend=backends.list_cpu_backends()[0])
    assert_results_and_images_match(on_gpu, on_cpu)
    paths = [ASTRONAUT, ADMIRAL, ALTERED] * 20
    actual, expected = ([result.probability for result in detector.scan_many(paths)] for detector in (on_gpu, on_cpu))
    assert actual == pytest.approx(expected, abs=INT8_TOLERANCE)


@pytest.mark.gpu
@with_gpu
@pytest.mark.skipif(not find_spec("torch_tensorrt"), reason="torch-tensorrt is not installed")
def test_torch_tensorrt_engines_pass_parity_check(tmp_path):
    process = run_build_trt("--via", "torch-tensorrt", cache=tmp_path)
    assert process.stdout.count("on average") == ENGINE_COUNT, process.stderr
