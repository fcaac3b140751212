"""torch in FP16, on CUDA or on Apple's MPS."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from facewitness.errors import SetupError
from facewitness.nets.base import Network
from facewitness.nets.export_wrappers import ExportWrapper
from facewitness.runtime.batching import DynamicBatcher
from facewitness.runtime.cuda_graphs import CudaGraphRunner, Launch
from facewitness.runtime.devices import is_zero_gpu
from facewitness.runtime.interface import Outputs, Session


def select_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    if torch.backends.mps.is_available():
        return torch.device("mps")
    raise SetupError(f"torch {torch.__version__} cannot use this GPU: install a build of torch for its driver")


def open_torch(network: Network, device: torch.device) -> Session:
    wrapper = network.convert_to_fp16().to(memory_format=torch.channels_last).wrap_for_inference()
    backend = f"torch (f16, {device.type})"
    if device.type == "cuda" and not is_zero_gpu():
        return create_cuda_graph_session(wrapper, backend)
    return create_eager_session(wrapper, device, backend)


@torch.no_grad()
def create_cuda_graph_session(wrapper: ExportWrapper, backend: str) -> Session:
    def prepare(buffers: Sequence[Tensor]) -> Launch:
        return lambda: [buffer.copy_(output) for buffer, output in zip(buffers[1:], wrapper(buffers[0]), strict=True)]

    shapes = {
        name: output.shape[1:]
        for name, output in zip(wrapper.outputs, wrapper.cuda()(wrapper.example.cuda()), strict=True)
    }
    crop_shape = tuple(wrapper.example.shape[1:])
    return DynamicBatcher(CudaGraphRunner(prepare, crop_shape, shapes), crop_shape, backend)


def create_eager_session(wrapper: ExportWrapper, device: torch.device, backend: str) -> Session:
    wrapper.to(device)

    @torch.inference_mode()
    def run(batch: NDArray[Any]) -> Outputs:
        outputs = wrapper(torch.from_numpy(batch).to(device))
        return {name: values.cpu().numpy() for name, values in zip(wrapper.outputs, outputs, strict=True)}

    return DynamicBatcher(run, tuple(wrapper.example.shape[1:]), backend)
