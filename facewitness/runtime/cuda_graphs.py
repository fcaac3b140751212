"""Capture a network's kernels in CUDA graphs, because launching them one by one takes longer than running them."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from facewitness.runtime.interface import MAX_BATCH_SIZE, Outputs

BATCH_SIZES = (1, 4, 16, MAX_BATCH_SIZE)
"""One CUDA graph is captured for each. A batch is padded to the next size."""

type Launch = Callable[[], object]
"""Enqueues one forward pass on torch's current stream."""
type Prepare = Callable[[Sequence[Tensor]], Launch]
"""Takes the device buffers for one batch size: the input, then each output."""

_capture_lock = threading.Lock()  # a capture starts with a device synchronization, which would abort another


class CudaGraphRunner:
    """Not thread-safe. `crop_shape` and the shapes in `outputs` exclude the batch axis."""

    def __init__(self, prepare: Prepare, crop_shape: Sequence[int], outputs: Mapping[str, Sequence[int]]) -> None:
        self._host_buffers = [torch.zeros(MAX_BATCH_SIZE, *crop_shape, dtype=torch.uint8, pin_memory=True)]
        self._host_buffers += [torch.zeros(MAX_BATCH_SIZE, *shape, pin_memory=True) for shape in outputs.values()]
        self._device_buffers = [buffer.cuda() for buffer in self._host_buffers]
        self._outputs, self._stream = list(outputs), torch.cuda.Stream()
        with _capture_lock:
            self._graphs = {size: self._capture(size, prepare) for size in BATCH_SIZES}

    def __call__(self, batch: NDArray[Any]) -> Outputs:
        graph, _ = self._graphs[next(size for size in BATCH_SIZES if size >= len(batch))]
        crops, *outputs = (buffer[: len(batch)].numpy() for buffer in self._host_buffers)
        crops[:] = batch
        with torch.cuda.stream(self._stream):
            graph.replay()
        self._stream.synchronize()
        return {name: values.copy() for name, values in zip(self._outputs, outputs, strict=True)}

    def _capture(self, size: int, prepare: Prepare) -> tuple[torch.cuda.CUDAGraph, Launch]:
        """Capture upload, forward pass and download. `Launch` is returned because the graph references its memory."""
        host, device = ([buffer[:size] for buffer in buffers] for buffers in (self._host_buffers, self._device_buffers))
        launch = prepare(device)

        def run() -> None:
            device[0].copy_(host[0], non_blocking=True)
            launch()
            for device_buffer, host_buffer in zip(device[1:], host[1:], strict=True):
                host_buffer.copy_(device_buffer, non_blocking=True)

        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            run()  # warm-up: lazy library initialization must not be captured
        self._stream.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            run()
        return graph, launch
