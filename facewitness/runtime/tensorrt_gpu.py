"""TensorRT engines. torch supplies the stream, the buffers and the CUDA graphs."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from facewitness.errors import SetupError
from facewitness.nets.base import Network
from facewitness.nets.export_wrappers import ExportWrapper
from facewitness.runtime.batching import DynamicBatcher
from facewitness.runtime.cuda_graphs import CudaGraphRunner
from facewitness.runtime.interface import Session
from facewitness.runtime.parity import check_gpu_parity
from facewitness.runtime.tensorrt_build import ENGINE_BUILDERS, get_engine_path, import_tensorrt
from facewitness.utils.atomic_write import write_atomically
from facewitness.utils.cache import get_cache_directory

log = logging.getLogger(__name__)


def open_engine(network: Network) -> Session:
    """Load the engine of `network` from the cache, building it first if it is missing."""
    path = get_engine_path(network, get_cache_directory("engines"))
    try:
        if not path.exists():
            with FileLock(path.with_suffix(".lock")):  # concurrent workers build it only once
                if not path.exists():
                    log.warning("facewitness: building %s, which may take minutes and is done once", path)
                    build_engine(network, path)
        return create_engine_session(path.read_bytes(), network.wrap_for_inference())
    except OSError as error:
        raise SetupError(
            f"the engine cache cannot be used ({error}): set FACEWITNESS_CACHE to a writable directory"
        ) from error


def build_engine(network: Network, path: Path, via: str = "onnx") -> str | None:
    """Build an engine, and write it to `path` if it passes the parity check.

    Return the check's summary, or None if there is no GPU to run it.
    """
    wrapper = network.convert_to_fp16().wrap_for_inference()
    plan = ENGINE_BUILDERS[via](wrapper, path)
    parity_summary = (
        check_gpu_parity(create_engine_session(plan, wrapper), network) if torch.cuda.is_available() else None
    )
    write_atomically(path, lambda file: file.write_bytes(plan))
    return parity_summary


def create_engine_session(plan: bytes, wrapper: ExportWrapper) -> Session:
    trt, logger = import_tensorrt()
    runtime = trt.Runtime(logger)
    if (engine := runtime.deserialize_cuda_engine(plan)) is None:
        raise SetupError(f"TensorRT cannot load its engine on this GPU: try deleting {get_cache_directory('engines')}")
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    names.sort(key=lambda name: engine.get_tensor_mode(name) != trt.TensorIOMode.INPUT)
    crop_shape, *shapes = (tuple(engine.get_tensor_shape(name))[1:] for name in names)
    runner = CudaGraphRunner(
        partial(_Context, runtime, engine, names), crop_shape, dict(zip(wrapper.outputs, shapes, strict=True))
    )
    return DynamicBatcher(runner, crop_shape, "tensorrt (f16)")


class _Context:
    """An execution context for one batch size. A CUDA graph captures context state, so each needs its own."""

    def __init__(self, runtime: Any, engine: Any, names: Sequence[str], buffers: Sequence[Tensor]) -> None:
        self._context = context = engine.create_execution_context()
        self._dependencies = engine, runtime  # must outlive the context
        if context is None or not context.set_input_shape(names[0], tuple(buffers[0].shape)):
            raise SetupError(f"TensorRT cannot prepare a batch of {len(buffers[0])}: the GPU may lack free memory")
        for name, buffer in zip(names, buffers, strict=True):
            context.set_tensor_address(name, buffer.data_ptr())

    def __call__(self) -> None:
        context = self._context
        if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise SetupError("TensorRT cannot run its engine: its own messages are above")
