"""Convert YuNet's outputs to faces: those of the packaged network, or of an ONNX file that OpenCV runs."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from facewitness.errors import SetupError
from facewitness.faces.types import Face, Points
from facewitness.media import RgbImage

CELLS_OUTPUT = "cells"
STRIDES = (8, 16, 32)
NMS_IOU_THRESHOLD = 0.45


def decode_cells(cells: NDArray[np.float32], input_shape: tuple[int, ...], min_confidence: float) -> list[Face]:
    """A row of `cells` has a confidence, the box's centre and log size, and five landmarks, relative to its cell."""
    indices = np.flatnonzero(cells[:, 0] >= min_confidence)
    rows, (positions, strides) = cells[indices].astype(np.float64), _compute_cell_grid(*input_shape)
    positions, strides = positions[indices], strides[indices]
    sizes = np.exp(rows[:, 3:5]) * strides
    boxes = np.hstack([(positions + rows[:, 1:3]) * strides - sizes / 2, sizes])
    landmarks = (positions[:, None] + rows[:, 5:].reshape(-1, 5, 2)) * strides[:, None]
    kept = cv2.dnn.NMSBoxes(boxes.tolist(), rows[:, 0].tolist(), 0, NMS_IOU_THRESHOLD)
    return [Face(boxes[index], landmarks[index], float(rows[index, 0])) for index in kept]


@lru_cache(maxsize=32)
def _compute_cell_grid(height: int, width: int) -> tuple[Points, Points]:
    """Return each cell's column and row, and a column of strides."""
    grids = [np.indices((height // stride, width // stride), np.float64)[::-1].reshape(2, -1).T for stride in STRIDES]
    return np.concatenate(grids), np.repeat(np.array(STRIDES, np.float64), [*map(len, grids)])[:, None]


class OpenCvYunet:
    """`FaceDetectorYN` is not thread-safe, so instances are pooled, one for each concurrent call."""

    def __init__(self, model: Path) -> None:
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # each instance warns about a default
        try:
            self._graph = np.fromfile(model, np.uint8)
            self._idle_networks = [self._create_network()]
        except (OSError, cv2.error) as error:
            raise SetupError(f"{model} is not a YuNet ONNX file") from error

    def __call__(self, image: RgbImage, min_confidence: float) -> list[Face]:
        try:
            network = self._idle_networks.pop()
        except IndexError:
            network = self._create_network()
        network.setInputSize((image.shape[1], image.shape[0]))
        network.setScoreThreshold(min_confidence)
        _, detections = network.detect(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
        self._idle_networks.append(network)
        rows = np.empty((0, 15)) if detections is None else np.asarray(detections, np.float64)
        return [Face(row[:4], row[4:14].reshape(5, 2), float(row[14])) for row in rows]

    def _create_network(self) -> cv2.FaceDetectorYN:
        return cv2.FaceDetectorYN.create(
            "onnx", self._graph, np.empty(0, np.uint8), (320, 320), nms_threshold=NMS_IOU_THRESHOLD
        )
