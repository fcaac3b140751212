"""Write a network's ONNX graphs. They read their weights from shared safetensors files, which torch can load too."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from facewitness.nets.base import Network
from facewitness.nets.storage import SCALES_SUFFIX, pack_weights
from facewitness.runtime import list_cpu_backends


def write_graphs(network: Network, directory: Path) -> dict[str, Any]:
    """Write the weights and graphs into `directory`, and return their file names as manifest fields."""
    tensors = pack_weights(network, int8=network.supports_int8)
    groups = network.group_weights(tensors)
    external_tensors: dict[str, ir.TensorProtocol] = {}
    for stem, names in groups.items():
        external_tensors |= _write_weights({name: tensors[name] for name in names}, directory, stem)
    weights, *extra_weights = (f"{stem}.safetensors" for stem in groups)
    file_names = {"weights": weights, "extra_weights": extra_weights, "picture_graph": None}
    for field, file_name, wrapper in (
        ("graph", f"{network.name}.onnx", network.wrap_for_inference()),
        ("picture_graph", f"{network.name}-{network.explanation_suffix}.onnx", network.wrap_for_explanation()),
    ):
        if wrapper is not None:
            model, file_names[field] = wrapper.export_onnx(), file_name
            for value in list(model.graph.initializers.values()):
                if (name := str(value.name).removeprefix("network.")) in external_tensors:
                    scales = external_tensors.get(name + SCALES_SUFFIX)
                    _link_external_tensor(model.graph, value, external_tensors[name], scales)
            ir.save(model, directory / file_name)
    return file_names


def write_ranges(graph: Path, crops: np.ndarray, float_channels: list[bool] | None) -> str | None:
    """Measure the activation ranges of `graph` on `crops`. Return the file's name, or None without OpenVINO."""
    if "openvino" not in list_cpu_backends():
        return None
    from facewitness.runtime.openvino_cpu import OpenVino

    path = graph.with_name(f"{graph.stem}-ranges.npy")
    ranges = OpenVino(allow_low_precision=False).measure_ranges(graph, crops)
    if float_channels is not None:
        ranges[:, float_channels] = np.nan
    np.save(path, ranges)
    return path.name


def _write_weights(tensors: Mapping[str, np.ndarray], directory: Path, stem: str) -> dict[str, ir.TensorProtocol]:
    """Write `STEM.safetensors`, and return an external-data reference for each tensor."""
    values = [ir.Value(name=name, const_value=ir.tensor(array, name=name)) for name, array in tensors.items()]
    model = ir.Model(ir.Graph([], [], nodes=[], initializers=values, opset_imports={"": 20}), ir_version=10)
    ir.save_safetensors(model, index_path := directory / f"{stem}.onnx", size_threshold_bytes=0)
    initializers = ir.load(index_path).graph.initializers
    index_path.unlink()
    return {name: value.const_value for name, value in initializers.items() if value.const_value is not None}


def _link_external_tensor(
    graph: ir.Graph, value: ir.Value, tensor: ir.TensorProtocol, scales: ir.TensorProtocol | None
) -> None:
    """Make the initializer `value` read `tensor`, with nodes that cast it and multiply it by `scales`."""
    if tensor.dtype != value.dtype:
        nodes = [ir.node("Cast", [None], {"to": value.dtype})]
        if scales is not None:
            scales_value = ir.Value(name=scales.name, const_value=scales)
            graph.register_initializer(scales_value)
            nodes.append(ir.node("Mul", [nodes[0].outputs[0], scales_value]))
        value.replace_all_uses_with(nodes[-1].outputs[0])
        nodes[0].replace_input_with(0, value)
        graph.insert_before(graph[0], nodes)
        value.dtype = tensor.dtype
    value.const_value = tensor
