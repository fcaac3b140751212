"""Detect GPUs without importing torch."""

import ctypes
import os
import sys

TENSORRT_PACKAGES = ("tensorrt", "tensorrt_rtx")


def has_cuda() -> bool:
    """Query the NVIDIA driver for a device. Check this first: without one, TensorRT crashes the process."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():  # on ZeroGPU, only torch may be queried
        return True
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    device_count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(device_count)) == 0 and device_count.value > 0


def is_zero_gpu() -> bool:
    """On ZeroGPU, the GPU exists only in processes that are forked later, so no CUDA graph can be captured."""
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
