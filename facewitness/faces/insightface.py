"""insightface's SCRFD and RetinaFace detectors. Its model packs are for non-commercial use only."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import cv2
import numpy as np

from facewitness.errors import SetupError
from facewitness.faces.types import Face, check_face_count
from facewitness.media import RgbImage

DEFAULT_PACK = "buffalo_sc"
INPUT_SIZES = [(128, 128), (640, 640)]  # 640 alone misses close-ups


class InsightFaceDetector:
    """`model` is a detector's ONNX file or a pack's directory. Without one, insightface downloads `DEFAULT_PACK`."""

    def __init__(self, model: Path | None = None) -> None:
        try:
            from insightface import model_zoo
        except ImportError as error:
            raise SetupError(f"insightface cannot be imported ({error}): install the `insightface` extra") from error
        with redirect_stdout(sys.stderr):  # insightface prints, and standard output is reserved for results
            path = model or _download_default_pack()
            files = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
            try:
                models = (model_zoo.get_model(str(file), providers=["CPUExecutionProvider"]) for file in files)
                detector = next((model for model in models if getattr(model, "taskname", "") == "detection"), None)
            except Exception as error:  # ONNX Runtime's errors share no narrower base
                raise SetupError(f"insightface cannot load {path}: {error}") from error
            if detector is None or not detector.use_kps:
                raise SetupError(f"{path} contains no insightface detector that predicts landmarks")
            detector.prepare(0, input_size=INPUT_SIZES)
        self._detector = detector

    def detect_faces(self, image: RgbImage) -> list[Face]:
        # insightface fails on an image so thin that its short side is scaled to 0 pixels.
        side = max(image.shape[:2])
        padding = [max(0, side // 64 - length) for length in image.shape[:2]]
        padded = np.pad(image, [(0, padding[0]), (0, padding[1]), (0, 0)])
        rows, landmarks = self._detector.detect(cv2.cvtColor(padded, cv2.COLOR_RGB2BGR))
        faces = [
            Face(np.concatenate([row[:2], row[2:4] - row[:2]]), points.astype(np.float64), float(row[4]))
            for row, points in zip(rows.astype(np.float64), landmarks, strict=True)
        ]
        return check_face_count(sorted(faces, key=lambda face: -face.area))

    def track_faces(self, image: RgbImage, faces: Sequence[Face]) -> list[Face]:
        return self.detect_faces(image)


def _download_default_pack() -> Path:
    from insightface.utils import ensure_available

    try:
        return Path(ensure_available("models", DEFAULT_PACK))
    except (OSError, RuntimeError) as error:
        raise SetupError(
            f"insightface could not download its {DEFAULT_PACK} pack ({error}). Pass --faces insightface:DIRECTORY"
        ) from error
