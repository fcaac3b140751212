"""The web app as a Hugging Face Space runs it, on CPU, GPU or ZeroGPU hardware."""

import os

from facewitness.web.malloc import limit_malloc_arenas


def main() -> None:
    limit_malloc_arenas()
    from facewitness import Detector
    from facewitness.runtime.devices import is_zero_gpu
    from facewitness.web.server import serve

    if is_zero_gpu():
        import spaces  # before torch, which it patches

        from facewitness.web.zero_gpu import ZeroGpuDetector

        detector: Detector = ZeroGpuDetector(Detector(backend="torch"), spaces.GPU)
    else:
        detector = Detector()
    serve(detector, os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1"), None)


if __name__ == "__main__":
    main()
