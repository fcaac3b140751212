"""The adapter for Hugging Face's ZeroGPU, where a GPU exists only inside a decorated function, in a forked process."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2

from facewitness.assets import EXAMPLES_DIRECTORY
from facewitness.detector import Detector, ScanRequest
from facewitness.errors import SetupError
from facewitness.media import IMAGE_SUFFIXES, get_source_path
from facewitness.pipeline.scan_details import ScanDetails
from facewitness.runtime.backends import list_cpu_backends
from facewitness.utils.concurrency import Progress

# ZeroGPU multiplies a requested duration by up to 1.5, and refuses it past an anonymous visitor's quota of 120 seconds.
IMAGE_GPU_SECONDS, VIDEO_GPU_SECONDS = 20, 60


def get_gpu_seconds(request: ScanRequest) -> int:
    suffix = Path(get_source_path(request.source) or "").suffix.lower()
    return IMAGE_GPU_SECONDS if suffix in IMAGE_SUFFIXES - {".gif"} else VIDEO_GPU_SECONDS


class ZeroGpuDetector(Detector):
    """Scans each file with `gpu_detector` in one call under `gpu_decorator`. Enrolment and explanations use the CPU."""

    def __init__(self, gpu_detector: Detector, gpu_decorator: Callable[..., Any]) -> None:
        super().__init__(gpu_detector.bundle.directory, backend=list_cpu_backends()[0])
        cv2.setNumThreads(0)  # OpenCV's threads would not survive the fork
        self.backend = gpu_detector.backend

        def run_on_gpu(request: ScanRequest) -> ScanDetails:
            return gpu_detector.run_pipeline(request)

        self._run_on_gpu = gpu_decorator(duration=get_gpu_seconds)(run_on_gpu)

    def run_pipeline(self, request: ScanRequest, progress: Progress | None = None) -> ScanDetails:
        # The examples are scanned at startup, when there is no GPU quota.
        if isinstance(request.source, Path) and request.source.parent == EXAMPLES_DIRECTORY:
            return super().run_pipeline(request, progress)
        try:
            return self._run_on_gpu(request)
        except Exception as error:  # an exhausted quota or a timeout, whose message tells the visitor what to do
            raise SetupError(f"the shared GPU could not scan this file: {error}") from error
