"""Detect swapped, reenacted and generated faces, with calibrated probabilities and explanations."""

import os

# Each of these libraries reports usage unless told not to before it is imported.
os.environ.update(
    GRADIO_ANALYTICS_ENABLED="False",
    HF_HUB_DISABLE_TELEMETRY="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    ORT_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
)

from facewitness.detector import Detector
from facewitness.errors import FacewitnessError
from facewitness.references.store import ReferenceSet
from facewitness.results import FaceResult, Result, Verdict

__all__ = ["Detector", "FaceResult", "FacewitnessError", "ReferenceSet", "Result", "Verdict"]
