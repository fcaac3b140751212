import platform
import zlib

import numpy as np
import openvino
import pytest

from facewitness.runtime import quantization
from facewitness.runtime.openvino_cpu import PROBE_VALUE_COUNT, OpenVino, read_graph
from facewitness.runtime.parity import load_example_crops
from facewitness.scoring.identity import compute_distance


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 CPUs run int8")
@pytest.mark.parametrize(("lacks_bf16", "layer"), [(True, "Convolution"), (False, "FullyConnected")])
def test_quantized_linear_layers_run_in_int8_and_preserve_embeddings(detector, lacks_bf16, layer):
    directory, entry = detector.bundle.directory, detector.bundle.manifest.ict
    model, crops = read_graph(directory / entry.graph), load_example_crops(entry.architecture.crop)[::3]
    quantization.quantize_model(model, np.load(directory / entry.ranges), lacks_bf16=lacks_bf16)
    compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    nodes = [node.get_rt_info() for node in compiled.get_runtime_model().get_ordered_ops()]
    precisions = [node["runtimePrecision"].astype(str) for node in nodes if layer in node["layerType"].astype(str)]
    assert sum(precision in ("u8", "i8") for precision in precisions) >= 4 * entry.architecture.layers

    actual = np.concatenate([compiled(crop[None])["identities"] for crop in crops])
    expected = OpenVino(allow_low_precision=False).load(directory / entry.graph)(crops)["identities"]
    assert compute_distance(actual, expected).mean() < 0.1


def test_bf16_without_ranges_compiles_to_the_same_model_every_time(detector):
    """With compressed weights, OpenVINO miscompiled this graph in about one compilation of ten."""
    backend, graph = (
        OpenVino(allow_low_precision=True),
        detector.bundle.directory / detector.bundle.manifest.cdc.picture_graph,
    )
    if "bf16" not in backend.name:
        pytest.skip("this CPU has no bf16")
    fp32_session = OpenVino(allow_low_precision=False).load(graph)
    features = np.random.default_rng(0).standard_normal((1, *fp32_session.shape), np.float32)
    (logit,) = {backend.load(graph)(features)["logits"].item() for _ in range(30)}
    assert logit == pytest.approx(fp32_session(features)["logits"].item(), abs=0.25)


def test_cached_model_with_wrong_outputs_is_compiled_again(detector, tmp_path, monkeypatch):
    """A valid cache file whose model disagrees with its stored probe outputs stands for a faulty instance."""
    monkeypatch.setenv("FACEWITNESS_CACHE", str(tmp_path))
    backend, entry = OpenVino(allow_low_precision=False), detector.bundle.manifest.cdc
    graph = detector.bundle.directory / entry.picture_graph
    session = backend.load(graph, "checksum")
    (path,) = tmp_path.rglob("*.blob")
    probe_slice = slice(-4 - 4 * PROBE_VALUE_COUNT, -4)
    stored = path.read_bytes()
    content = stored[: probe_slice.start] + (np.frombuffer(stored[probe_slice], np.float32) + 1).tobytes()
    path.write_bytes(content + zlib.crc32(content).to_bytes(4))

    features = np.ones((1, *session.shape), np.float32)
    assert backend.load(graph, "checksum")(features)["logits"] == session(features)["logits"]
    assert path.read_bytes()[probe_slice] == stored[probe_slice]
