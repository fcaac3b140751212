"""Run a graph's linear layers in int8 on OpenVINO, with activation ranges that were measured at export.

A ViT has outlier channels, so each channel is divided by the square root of its range, and the weights are multiplied
by that factor. Existing convolutions are not quantized: the speed-up is small and the error is large.
"""

from functools import partial
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray
from openvino import opset13 as ops
from openvino.utils import replace_node

Ranges = NDArray[np.float32]
"""2 x channels: the minimum and maximum of each input channel, concatenated over the linear layers."""


def build_range_graph(model: openvino.Model) -> openvino.Model:
    """Return a graph from the input of `model` to the `Ranges` of that single input."""
    rows = [
        ops.reshape(layer.input_value(0), [-1, _get_input_width(layer)], False) for layer in _find_linear_layers(model)
    ]
    extremes = [ops.concat([reduce(row, [0], True) for row in rows], 1) for reduce in (ops.reduce_min, ops.reduce_max)]
    graph = openvino.Model([ops.concat(extremes, 0)], model.get_parameters())
    graph.output().set_names({"ranges"})
    return graph


def quantize_model(model: openvino.Model, ranges: Ranges, *, lacks_bf16: bool) -> None:
    """Quantize the constant-folded `model` in place. With `lacks_bf16`, weights use 7 bits, or sums could saturate."""
    layers = _find_linear_layers(model)
    layer_ranges = np.split(ranges, np.cumsum([_get_input_width(layer) for layer in layers])[:-1], axis=1)
    for layer, (minima, maxima) in zip(layers, layer_ranges, strict=True):
        if np.isnan(minima).any():  # export marks a layer that is too inaccurate in int8
            continue
        factors = np.sqrt(np.maximum(-minima, maxima).clip(1e-3))
        low, high = min(0, (minima / factors).min()), max(1e-3, (maxima / factors).max())
        step = (high - low) / 255
        low = round(low / step) * step  # so that zero is exact
        scaled_input = ops.multiply(layer.input_value(0), 1 / factors)
        quantize_input = partial(_fake_quantize, low=low, high=low + 255 * step, levels=256)
        weights = layer.input_value(1).get_node().get_data() * factors
        if lacks_bf16:
            row = ops.transpose(ops.reshape(scaled_input, [1, 1, -1, len(factors)], False), [0, 3, 1, 2])
            _replace_with_convolution(
                layer, quantize_input(row), _fake_quantize_rows(weights[..., None, None], headroom=2)
            )
        else:
            layer.input(0).replace_source_output(quantize_input(scaled_input))
            layer.input(1).replace_source_output(_fake_quantize_rows(weights, headroom=1))
    model.validate_nodes_and_infer_types()


def _replace_with_convolution(layer: Any, row: Any, filters: Any) -> None:
    """With AVX2, OpenVINO's int8 MatMul is no faster than FP32, but its int8 1 x 1 convolution is twice as fast."""
    output = ops.transpose(ops.convolution(row, filters, [1, 1], [0, 0], [0, 0], [1, 1]), [0, 2, 3, 1])
    replace_node(layer, ops.reshape(output, list(layer.get_output_shape(0)), False))


def _fake_quantize_rows(weights: NDArray[np.float32], headroom: int) -> Any:
    limits = headroom * np.abs(weights).max(1, keepdims=True).clip(1e-9)
    return _fake_quantize(ops.constant(weights), -limits, limits, 255)


def _fake_quantize(values: Any, low: Any, high: Any, levels: int) -> Any:
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    return ops.fake_quantize(values, low, high, low, high, levels).output(0)


def _find_linear_layers(model: openvino.Model) -> list[Any]:
    """Return the MatMul nodes whose second input is an outputs x inputs weight matrix."""
    matmuls = (node for node in model.get_ordered_ops() if node.get_type_name() == "MatMul")
    return [node for node in matmuls if len(node.get_input_shape(1)) == 2 and node.get_attributes()["transpose_b"]]


def _get_input_width(layer: Any) -> int:
    return int(layer.get_input_shape(1)[1])
