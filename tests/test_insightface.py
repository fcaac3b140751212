"""The adapter runs through real insightface, on a small graph with SCRFD's inputs and outputs that detects red."""

import numpy as np
import pytest
import torch
from helpers import compute_iou
from torch.nn.functional import avg_pool2d

from facewitness import Detector
from facewitness.errors import SetupError
from facewitness.runtime.face_detection import open_face_detector

OFFSETS = [-0.2, -0.2, 0.2, -0.2, 0.0, 0.0, -0.15, 0.25, 0.15, 0.25]


class RedCellDetector(torch.nn.Module):
    """Reports a face three cells wide around each entirely red cell of the coarsest grid."""

    def forward(self, image):
        red = (image[:, :1] - image[:, 2:]) / 2
        cells = [avg_pool2d(red, stride).reshape(-1, 1).repeat(1, 2).reshape(-1, 1) for stride in (8, 16, 32)]
        scores = [cells[0] * 0, cells[1] * 0, cells[2].relu() ** 16]
        return *scores, *(c * 0 + torch.full([4], 1.5) for c in cells), *(c * 0 + torch.tensor(OFFSETS) for c in cells)


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pack")
    dynamic_axes = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    example = (torch.zeros(1, 3, 128, 128),)
    torch.onnx.export(
        RedCellDetector().eval(), example, directory / "det.onnx", dynamic_shapes=(dynamic_axes,), external_data=False
    )
    return directory


@pytest.fixture
def image():
    image = np.zeros((960, 1280, 3), np.uint8)
    image[256:320, 512:576, 0] = 255
    return image


def test_adapter_converts_boxes_landmarks_and_channel_order(pack, image, capsys):
    face_detector = open_face_detector(f"insightface:{pack}")
    (face,) = face_detector.detect_faces(image)
    assert face.box == pytest.approx([416, 160, 192, 192], abs=1)
    assert face.landmarks == pytest.approx(np.reshape(OFFSETS, (5, 2)) * 64 + [512, 256], abs=1)
    assert face_detector.detect_faces(image[..., ::-1].copy()) == []
    assert face_detector.detect_faces(np.zeros((1, 3000, 3), np.uint8)) == []
    assert capsys.readouterr().out == ""


def test_scan_uses_insightface_detector(pack, image):
    result = Detector(faces=f"insightface:{pack / 'det.onnx'}").scan(image)
    assert compute_iou(result.faces[0].box, (416, 160, 192, 192)) > 0.95


def test_directory_without_detector_raises_setup_error(tmp_path):
    with pytest.raises(SetupError, match="no insightface detector"):
        open_face_detector(f"insightface:{tmp_path}")
    (tmp_path / "det.onnx").write_text("not a graph")
    with pytest.raises(SetupError, match="cannot load"):
        open_face_detector(f"insightface:{tmp_path}")
