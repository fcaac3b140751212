"""OpenVINO on a CPU, with one input per inference request and one request per core.

This is faster than batching or intra-op parallelism, and a face's score does not depend on the rest of its batch.
"""

import platform
import threading
import zlib
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray
from openvino.passes import ConstantFolding

from facewitness.errors import SetupError
from facewitness.runtime import quantization
from facewitness.runtime.interface import Outputs, Session
from facewitness.utils.atomic_write import write_atomically
from facewitness.utils.cache import get_cache_directory
from facewitness.utils.concurrency import CPU_COUNT, parallel_map
from facewitness.utils.hashing import hash_file, hash_json
from facewitness.version import __version__

CACHE_VERSION = 2  # increment when the same graph and weights give a different cache file
PROBE_VALUE_COUNT, MAX_LOAD_ATTEMPTS = 256, 4
PROBE_SIDE = 160  # for a dynamic axis. Every scan detects faces at this size, so it reuses the compiled kernels

# OpenVINO's binding initializes lazily, and deadlocks with the GIL if two threads trigger that concurrently.
_first_use_lock = threading.RLock()
_get_core = cache(openvino.Core)


def _lock_first_call[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Hold `_first_use_lock` in each call of `function` that starts before any has returned."""
    has_returned = False

    def call_function(*arguments: P.args, **options: P.kwargs) -> R:
        nonlocal has_returned
        with nullcontext() if has_returned else _first_use_lock:
            result, has_returned = function(*arguments, **options), True
        return result

    return call_function


@_lock_first_call
def _import_model(blob: bytes, config: dict[str, Any]) -> openvino.CompiledModel:
    tensor = openvino.Tensor(np.frombuffer(blob, np.uint8))  # a copy. Only this overload releases the GIL
    return _get_core().import_model(tensor, "CPU", config)


class OpenVino:
    def __init__(self, *, allow_low_precision: bool) -> None:
        with _first_use_lock:
            self._cpu_properties = [
                _get_core().get_property("CPU", name) for name in ("OPTIMIZATION_CAPABILITIES", "FULL_DEVICE_NAME")
            ]
        self._bf16 = allow_low_precision and "BF16" in self._cpu_properties[0]
        precision = "bf16" if self._bf16 else "f32"  # explicit: OpenVINO defaults to bf16 where available
        self._int8 = self._bf16 or (allow_low_precision and platform.machine() in ("x86_64", "AMD64"))
        self.name = f"openvino ({precision})"
        self._config = {
            "INFERENCE_PRECISION_HINT": precision,
            "ENABLE_CPU_PINNING": False,
            "NUM_STREAMS": CPU_COUNT,
            "INFERENCE_NUM_THREADS": CPU_COUNT,
        }

    def load(self, graph: Path, weights_sha256: str | None = None, ranges: Path | None = None) -> Session:
        ranges = ranges if self._int8 else None
        name = "openvino (int8)" if ranges and not self._bf16 else self.name
        if weights_sha256 is None:
            return _Session(self._compile_verified(graph, ranges)[0], name)
        checksums = [hash_file(graph), weights_sha256, ranges and hash_file(ranges)]
        key = hash_json(
            [CACHE_VERSION, checksums, __version__, openvino.__version__, self._cpu_properties, self._config]
        )
        return _Session(self._load_or_compile(get_cache_directory("openvino") / f"{key}.blob", graph, ranges), name)

    def measure_ranges(self, graph: Path, inputs: NDArray[Any]) -> quantization.Ranges:
        with _first_use_lock:
            session = _Session(
                _get_core().compile_model(quantization.build_range_graph(read_graph(graph)), "CPU", self._config),
                self.name,
            )
        minima, maxima = session(inputs)["ranges"].reshape(len(inputs), 2, -1).swapaxes(0, 1)
        return np.stack([minima.min(0), maxima.max(0)])

    def _load_or_compile(self, cache_path: Path, graph: Path, ranges: Path | None) -> openvino.CompiledModel:
        """A cache file holds the compiled model, its outputs for the probe input, and a CRC of both."""
        with suppress(OSError, RuntimeError), cache_path.open("rb") as file:
            blob = file.read(max(0, cache_path.stat().st_size - 4 * PROBE_VALUE_COUNT - 4))
            probe_outputs, crc = file.read(4 * PROBE_VALUE_COUNT), file.read()
            is_intact = crc == _compute_crc(blob, probe_outputs)  # OpenVINO does not detect a corrupt blob
            if is_intact and (model := self._import_verified(blob, np.frombuffer(probe_outputs, np.float32))):
                return model
        model, content = self._compile_verified(graph, ranges)
        with suppress(OSError):  # an unwritable cache only costs compile time
            write_atomically(cache_path, lambda path: path.write_bytes(content + _compute_crc(content)))
        return model

    def _compile_verified(self, graph: Path, ranges: Path | None) -> tuple[openvino.CompiledModel, bytes]:
        """Return a model that agrees with a second instance of itself, and its blob followed by its probe outputs."""
        for _ in range(MAX_LOAD_ATTEMPTS):
            with _first_use_lock:
                compiled = self._compile(graph, ranges)
                blob, expected = compiled.export_model().getvalue(), run_probe(compiled)
            if model := self._import_verified(blob, expected):
                return model, blob + expected.tobytes()
        raise SetupError(f"OpenVINO gave inconsistent outputs for {graph} in {MAX_LOAD_ATTEMPTS} compilations")

    def _import_verified(self, blob: bytes, expected: NDArray[np.float32]) -> openvino.CompiledModel | None:
        """Return None if the probe outputs differ from `expected`.

        OpenVINO 2026.5 occasionally creates a model whose outputs are wrong for as long as that instance lives.
        """
        model = _import_model(blob, self._config)
        with _first_use_lock:
            return model if np.allclose(run_probe(model), expected, 0.01, 0.01, equal_nan=True) else None

    def _compile(self, graph: Path, ranges: Path | None) -> openvino.CompiledModel:
        model = read_graph(graph)
        if ranges:
            quantization.quantize_model(model, np.load(ranges, allow_pickle=False), lacks_bf16=not self._bf16)
        return _get_core().compile_model(model, "CPU", self._config)


def read_graph(graph: Path) -> openvino.Model:
    model = _get_core().read_model(graph)
    model.reshape([1, *list(model.input().partial_shape)[1:]])
    # OpenVINO 2026.5 miscompiles int8 weights that are left compressed: in about one bf16 compilation in ten, and in
    # FP32 if a LoRA update is added to them. Folding applies the per-row scales and merges the update.
    ConstantFolding().run_on_model(model)
    return model


def run_probe(model: openvino.CompiledModel) -> NDArray[np.float32]:
    """Return `PROBE_VALUE_COUNT` values, taken evenly from each output, for a fixed pseudo-random input."""
    shape = [length if length > 0 else PROBE_SIDE for length in _get_input_shape(model)]
    dtype = model.input().element_type.to_dtype()
    probe = np.random.default_rng(0).uniform(*((0, 256) if dtype == np.uint8 else (-1, 1)), shape).astype(dtype)
    outputs = model.create_infer_request().infer([probe]).to_tuple()
    samples = [output.flat[np.linspace(0, output.size - 1, PROBE_VALUE_COUNT, dtype=int)] for output in outputs]
    return np.asarray(np.concatenate(samples)[:: len(samples)], np.float32)


def _get_input_shape(model: openvino.CompiledModel) -> tuple[int, ...]:
    """A dynamic axis has the length -1."""
    return tuple(axis.get_length() if axis.is_static else -1 for axis in model.input().partial_shape)


def _compute_crc(content: bytes, suffix: bytes = b"") -> bytes:
    return zlib.crc32(suffix, zlib.crc32(content)).to_bytes(4)


class _Session:
    def __init__(self, model: openvino.CompiledModel, backend: str) -> None:
        with _first_use_lock:
            self.backend, self.shape = backend, _get_input_shape(model)[1:]
        self._infer_row = _lock_first_call(partial(_infer_row, model, []))

    def __call__(self, batch: NDArray[Any]) -> Outputs:
        rows = parallel_map(self._infer_row, batch)
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _infer_row(model: openvino.CompiledModel, idle_requests: list[openvino.InferRequest], row: NDArray[Any]) -> Outputs:
    try:
        request = idle_requests.pop()
    except IndexError:
        request = model.create_infer_request()
    try:
        return {port.any_name: values for port, values in request.infer([row[None]]).items()}
    finally:
        idle_requests.append(request)
