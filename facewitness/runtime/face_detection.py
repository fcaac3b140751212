"""Open a face detector. The packaged one runs on the same back end as the other networks."""

from pathlib import Path

import cv2

from facewitness import faces
from facewitness.bundle.architecture import YunetArchitecture
from facewitness.bundle.manifest import Entry
from facewitness.errors import SetupError
from facewitness.faces import FaceDetector
from facewitness.faces.multiscale import REDETECTION_CROP, MultiscaleDetector
from facewitness.faces.pyramid import INPUT_SIDES
from facewitness.faces.yunet import CELLS_OUTPUT, OpenCvYunet, decode_cells
from facewitness.media import RgbImage
from facewitness.runtime.backends import CPU_BACKENDS, list_cpu_backends, open_network
from facewitness.utils.hashing import hash_file

YUNET_DIRECTORY = Path(faces.__file__).parent
CPU_INPUT_LENGTHS = (128, 160, 192, 224, 256, 384, 512, 640)
"""Few, because OpenVINO compiles and keeps kernels for each shape: 400 shapes take 1 GB, and evict each other."""


def open_face_detector(choice: str = "yunet", backend: str | None = None) -> FaceDetector:
    """Open `yunet` or `insightface`. `NAME:PATH` loads the weights from a file or directory.

    `backend` runs the packaged `yunet`, and defaults to the fastest CPU back end.
    """
    name, _, path = choice.partition(":")
    model = Path(path).expanduser() if path else None
    if name == "yunet":
        return MultiscaleDetector(OpenCvYunet(model) if model else _PackagedYunet(backend or list_cpu_backends()[0]))
    if name == "insightface":
        from facewitness.faces.insightface import InsightFaceDetector

        return InsightFaceDetector(model)
    raise SetupError(f"unknown face detector {name!r}: choose yunet or insightface")


def create_yunet_entry(side: int | None) -> Entry[YunetArchitecture]:
    """Describe the files in `YUNET_DIRECTORY`, for square inputs of `side` pixels or, with None, of any size."""
    crop = REDETECTION_CROP.widen(1, side or REDETECTION_CROP.size)
    return Entry[YunetArchitecture](
        weights="yunet.safetensors",
        graph="yunet.onnx",
        picture_graph=None,
        bf16=False,
        origin={},
        architecture=YunetArchitecture(crop=crop, accepts_any_size=side is None),
    )


class _PackagedYunet:
    """A GPU batches concurrent calls, and needs fixed shapes: it pads each image to the next of `INPUT_SIDES`."""

    def __init__(self, backend: str) -> None:
        entries = {side: create_yunet_entry(side) for side in ((None,) if backend in CPU_BACKENDS else INPUT_SIDES)}
        self._sessions = {
            side: open_network(backend, YUNET_DIRECTORY, entry, hash_file(YUNET_DIRECTORY / entry.weights))
            for side, entry in entries.items()
        }

    def __call__(self, image: RgbImage, min_confidence: float) -> list[faces.Face]:
        side = next(side for side in self._sessions if side is None or side >= max(image.shape[:2]))
        bottom, right = ((side or _round_up_length(length)) - length for length in image.shape[:2])
        padded = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT)
        return decode_cells(self._sessions[side](padded[None])[CELLS_OUTPUT][0], padded.shape[:2], min_confidence)


def _round_up_length(length: int) -> int:
    return next(padded_length for padded_length in CPU_INPUT_LENGTHS if padded_length >= length)
