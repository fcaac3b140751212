"""Build FP16 TensorRT engines. Each file name includes a hash of everything that the engine depends on."""

import hashlib
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from safetensors.torch import save

from facewitness.errors import SetupError
from facewitness.nets.base import Network
from facewitness.nets.export_wrappers import ExportWrapper
from facewitness.runtime.devices import TENSORRT_PACKAGES, has_cuda
from facewitness.runtime.interface import MAX_BATCH_SIZE
from facewitness.utils.atomic_write import write_atomically
from facewitness.utils.hashing import hash_json

ENGINE_VERSION = 1  # increment when the same weights export to a different graph
OPTIMAL_BATCH_SIZE = 16


@cache
def import_tensorrt() -> tuple[Any, Any]:
    """Return the TensorRT module and the process-wide logger. Without a GPU, only TensorRT-RTX can build."""
    candidates = TENSORRT_PACKAGES if has_cuda() else TENSORRT_PACKAGES[1:]
    if not (name := next(filter(find_spec, candidates), None)):
        raise SetupError("building engines needs `pip install tensorrt` and a GPU, or else `pip install tensorrt-rtx`")
    try:
        trt = import_module(name)
    except (ImportError, OSError) as error:
        raise SetupError(f"{name} cannot be imported ({error}): install it again") from error
    return trt, trt.Logger(trt.Logger.ERROR)


def get_engine_path(network: Network, directory: Path) -> Path:
    weights = hashlib.sha256(save({name: tensor.contiguous() for name, tensor in network.state_dict().items()}))
    key = hash_json([ENGINE_VERSION, weights.hexdigest(), network.architecture.model_dump()])
    return directory / f"{network.name}-{key}-{_hash_toolchain()}.engine"


def build_from_onnx(wrapper: ExportWrapper, path: Path) -> bytes:
    """Return the serialized engine for `path`. The ONNX graph, which fixes each precision, is saved next to it."""
    (trt, logger), graph, timing_path = import_tensorrt(), path.with_suffix(".onnx"), _get_timing_cache_path(path)
    write_atomically(graph, lambda temporary_path: ir.save(wrapper.export_onnx(), temporary_path, "protobuf"))
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(graph)):
        parser_errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise SetupError(f"TensorRT cannot read {graph}: {parser_errors}")
    profile = builder.create_optimization_profile()
    min_shape, opt_shape, max_shape = _get_profile_shapes(wrapper)
    profile.set_shape(wrapper.input, min_shape, opt_shape, max_shape)
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    timing = config.create_timing_cache(timing_path.read_bytes() if timing_path.exists() else b"")
    if timing is None or not config.set_timing_cache(timing, False):
        raise SetupError(f"TensorRT cannot use {timing_path}: delete it")
    if (plan := builder.build_serialized_network(network, config)) is None:
        raise SetupError(f"TensorRT could not build an engine from {graph}: its own messages are above")
    write_atomically(timing_path, lambda temporary_path: temporary_path.write_bytes(timing.serialize()))
    return bytes(plan)


def build_with_torch_tensorrt(wrapper: ExportWrapper, path: Path) -> bytes:
    try:
        import torch_tensorrt
    except Exception as error:  # without TensorRT's libraries, the import raises a bare Exception
        raise SetupError(f"torch-tensorrt cannot be imported ({error}): install the `tensorrt` extra") from error
    if not torch.cuda.is_available():
        raise SetupError("torch-tensorrt builds only on an NVIDIA GPU, and torch finds none")
    min_shape, opt_shape, max_shape = _get_profile_shapes(wrapper)
    crops = torch_tensorrt.Input(min_shape=min_shape, opt_shape=opt_shape, max_shape=max_shape, dtype=torch.uint8)
    batch = torch.export.Dim("batch", min=1, max=MAX_BATCH_SIZE)
    program = torch.export.export(wrapper.cuda(), (wrapper.example.cuda(),), dynamic_shapes=({0: batch},))
    path.parent.mkdir(parents=True, exist_ok=True)
    return bytes(
        torch_tensorrt.dynamo.convert_exported_program_to_serialized_trt_engine(
            program, arg_inputs=[crops], timing_cache_path=str(_get_timing_cache_path(path))
        )
    )


ENGINE_BUILDERS = {"onnx": build_from_onnx, "torch-tensorrt": build_with_torch_tensorrt}


def _get_profile_shapes(wrapper: ExportWrapper) -> Sequence[tuple[int, ...]]:
    return [(size, *wrapper.example.shape[1:]) for size in (1, OPTIMAL_BATCH_SIZE, MAX_BATCH_SIZE)]


def _get_timing_cache_path(path: Path) -> Path:
    return path.with_name(f"{_hash_toolchain()}.timing")


def _hash_toolchain() -> str:
    trt, _ = import_tensorrt()
    gpu = [torch.cuda.get_device_name(), torch.cuda.get_device_capability()] if torch.cuda.is_available() else None
    return hash_json([trt.__name__, trt.__version__, gpu])
