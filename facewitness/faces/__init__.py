"""Detect and align faces. `runtime.face_detection` opens a detector."""

from facewitness.faces.alignment import HEAD, TIGHT, AlignmentSpec
from facewitness.faces.types import MAX_FACES, Face, FaceDetector, Points

__all__ = ["HEAD", "MAX_FACES", "TIGHT", "AlignmentSpec", "Face", "FaceDetector", "Points"]
