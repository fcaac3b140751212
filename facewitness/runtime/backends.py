"""Select and open a back end. torch is imported only once a GPU has been detected."""

import logging
import platform
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from facewitness.bundle.manifest import Entry
from facewitness.errors import SetupError
from facewitness.runtime.devices import TENSORRT_PACKAGES, has_cuda
from facewitness.runtime.interface import CpuBackend, Session

CPU_BACKENDS = ("openvino", "onnxruntime")
"""Each name is also the package that it requires."""
BACKENDS = ("tensorrt", "torch", *CPU_BACKENDS)
"""Fastest first."""


log = logging.getLogger(__name__)


def select_backend[T](name: str, open_backend: Callable[[str], T]) -> T:
    """Call `open_backend` with `name` or, for `auto`, with the fastest back end that raises no `SetupError`."""
    if name != "auto":
        return open_backend(name)
    *preferred, fallback = [name for name in BACKENDS if not list_missing_requirements(name)] or CPU_BACKENDS[:1]
    for name in preferred:
        try:
            return open_backend(name)
        except SetupError as error:
            log.warning("facewitness: skipping the %s back end: %s", name, error)
    return open_backend(fallback)


def open_network(name: str, directory: Path, entry: Entry[Any], weights_sha256: str | None) -> Session:
    """Load the inference graph of `entry` on the back end `name`. `weights_sha256` enables the compile cache."""
    if name in CPU_BACKENDS:
        ranges = directory / entry.ranges if entry.ranges else None
        return open_cpu_backend(name, allow_low_precision=entry.bf16).load(
            directory / entry.graph, weights_sha256, ranges
        )
    _check_requirements(name)
    from facewitness.nets.storage import load_entry
    from facewitness.runtime import torch_gpu

    try:
        network, device = load_entry(directory, entry), torch_gpu.select_device()
        if name == "torch":
            return torch_gpu.open_torch(network, device)
        from facewitness.runtime.tensorrt_gpu import open_engine  # needs ONNX, which the `gpu` extra lacks

        return open_engine(network)
    except RuntimeError as error:  # CUDA errors, such as out of memory or an unsupported GPU
        raise SetupError(f"the {name} back end cannot start: {error}") from error


def list_cpu_backends() -> list[str]:
    return [name for name in CPU_BACKENDS if find_spec(name)]


def open_cpu_backend(name: str = "auto", *, allow_low_precision: bool) -> CpuBackend:
    """Open the CPU back end `name`. Any other name selects the fastest installed one."""
    name = name if name in CPU_BACKENDS else next(iter(list_cpu_backends()), CPU_BACKENDS[0])
    _check_requirements(name)
    if name == "openvino":
        from facewitness.runtime.openvino_cpu import OpenVino

        return OpenVino(allow_low_precision=allow_low_precision)
    from facewitness.runtime.onnxruntime_cpu import OnnxRuntime

    return OnnxRuntime()


def _check_requirements(name: str) -> None:
    if name not in BACKENDS:
        raise SetupError(f"unknown back end {name!r}: choose auto, {', '.join(BACKENDS)}")
    if missing := list_missing_requirements(name):
        raise SetupError(f"the {name} back end needs {' and '.join(missing)}")


def list_missing_requirements(name: str) -> list[str]:
    if name in CPU_BACKENDS:
        return [] if find_spec(name) else [f"`pip install {name}`"]
    is_installed = all(map(find_spec, ("torch", "timm", "safetensors")))
    if name == "torch":
        extra, device = "gpu", "an NVIDIA GPU with its driver, or Apple silicon (none was found)"
        has_device = (sys.platform, platform.machine()) == ("darwin", "arm64") or has_cuda()
    else:
        extra, device, has_device = "tensorrt", "an NVIDIA GPU with its driver (none was found)", has_cuda()
        is_installed &= bool(find_spec("onnxscript")) and any(map(find_spec, TENSORRT_PACKAGES))
    extra_requirement = (
        f'the `{extra}` extra (`pip install ".[{extra}]"` in a clone){", which is installed" * is_installed}'
    )
    return [] if has_device and is_installed else [device] * (not has_device) + [extra_requirement]
