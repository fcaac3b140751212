"""Face quality thresholds, past which scores are unreliable. `benchmarks/video_and_quality.py` measures the effect."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from facewitness.faces import HEAD, TIGHT, Points
from facewitness.media import RgbImage

MIN_FACE_WIDTH = 40
MIN_SHARPNESS = 0.30
MIN_BRIGHTNESS = 40
MAX_YAW_RATIO = 0.35
MIN_EDGE_MARGIN = 0.06  # a brow-to-chin crop has about 0.2
MIN_FEATURE_BALANCE = 0.06  # sunglasses, or an eye in deep shadow, give about 0.1
# The detector may fit all five landmarks into the visible half of a face, which brings the eyes close together.
# Below each eye spacing, the stricter minimum beside it applies.
CUT_OFF_EYE_SPACING, STRICT_MIN_EDGE_MARGIN = 0.78, 0.15
OCCLUDED_EYE_SPACING, STRICT_MIN_FEATURE_BALANCE = 0.65, 0.25
MIN_HEAD_COVERAGE = 0.7
"""Fraction of ICT's crop that must lie inside the image. A brow-to-chin crop covers about 0.55."""
HEAD_CUT_OFF = "The picture cuts off the head, so identity consistency was not checked."
_ANALYSIS_SIDE = 112


@dataclass(frozen=True)
class Quality:
    width: float
    """In image pixels."""
    sharpness: float
    """Ratio of high-frequency to low-frequency contrast, which is invariant to exposure and skin tone."""
    brightness: float
    """The 98th percentile of luminance, 0 to 255. The mean would count dark skin as underexposure."""
    yaw_ratio: float
    """Lateral offset of the nose, as a fraction of the distance from the eyes to the mouth."""
    eye_spacing: float
    """Distance between the eyes, as a fraction of the distance from the eyes to the mouth. About 1 when frontal."""
    edge_margin: float
    """Distance from the outermost landmark to the image border, as a fraction of the side of the `TIGHT` crop."""
    feature_balance: float
    """Ratio of the lowest to the highest local contrast among the eyes and the mouth. An occluder makes it near 0."""

    @classmethod
    def from_crop(cls, width: float, landmarks: Points, crop: RgbImage, image: RgbImage | None = None) -> Self:
        """`crop` is aligned to `TIGHT`, and `landmarks` are in `image`. Without `image`, `edge_margin` is infinite."""
        size = (_ANALYSIS_SIDE, _ANALYSIS_SIDE)
        gray = cv2.resize(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA).astype(np.float32)
        blurs = {sigma: cv2.GaussianBlur(gray, (0, 0), sigma) for sigma in (1, 2, 3, 4, 8)}
        inner = np.s_[28:100, 22:90]
        sharpness = np.std((blurs[1] - blurs[2])[inner]) / (np.std((blurs[4] - blurs[8])[inner]) + 1e-3)
        points = landmarks @ np.array([1, 1j])
        eyes, mouth = points[:2].mean(), points[3:].mean()
        return cls(
            width,
            float(sharpness),
            float(np.quantile(blurs[1][inner], 0.98)),
            float(abs(((points[2] - eyes) / (mouth - eyes)).imag)),
            float(abs((points[1] - points[0]) / (mouth - eyes))),
            np.inf if image is None else _compute_edge_margin(image, landmarks),
            _compute_feature_balance(cv2.absdiff(blurs[1], blurs[3])),
        )

    def list_quality_issues(self) -> list[str]:
        """Return the reasons, in the user's language, why the face must not be judged."""
        if self.width < MIN_FACE_WIDTH:
            return [f"The face is too small to judge: under {MIN_FACE_WIDTH} px wide."]
        if self.edge_margin < (STRICT_MIN_EDGE_MARGIN if self.eye_spacing < CUT_OFF_EYE_SPACING else MIN_EDGE_MARGIN):
            return ["The edge of the picture cuts off too much of the face to judge it."]
        min_balance = STRICT_MIN_FEATURE_BALANCE if self.eye_spacing < OCCLUDED_EYE_SPACING else MIN_FEATURE_BALANCE
        conditions = {
            "The face is too dark to judge.": self.brightness < MIN_BRIGHTNESS,
            "The face is too blurred to judge.": self.sharpness < MIN_SHARPNESS,
            "The face is turned too far away to judge.": self.yaw_ratio > MAX_YAW_RATIO,
            "Too much of the face is hidden to judge it.": self.feature_balance < min_balance,
        }
        return [issue for issue, applies in conditions.items() if applies]


def is_head_in_frame(image: RgbImage, landmarks: Points) -> bool:
    return HEAD.compute_coverage(image, landmarks) >= MIN_HEAD_COVERAGE


def _compute_edge_margin(image: RgbImage, landmarks: Points) -> float:
    distance = min(landmarks.min(), (image.shape[1::-1] - landmarks).min())
    return float(distance * np.hypot(*TIGHT.compute_transform(landmarks)[0, :2]) / TIGHT.size)


def _compute_feature_balance(band_pass: NDArray[np.generic]) -> float:
    left_eye, right_eye, _, left_mouth, right_mouth = (np.array(TIGHT.template) * _ANALYSIS_SIDE).astype(int)
    centres = left_eye, right_eye, (left_mouth + right_mouth) // 2
    contrasts = [float(band_pass[y - 7 : y + 8, x - 9 : x + 10].astype(np.float32).std()) for x, y in centres]
    return min(contrasts) / (max(contrasts) + 1e-6)
