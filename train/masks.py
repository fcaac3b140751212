"""Blending masks: a template outline, warped onto five landmarks and then deformed."""

import cv2
import numpy as np
from numpy.random import Generator

from facewitness.faces import TIGHT, Points
from train.image_ops import (
    FloatImage,
    blur_image,
    compute_face_width,
    create_smooth_field,
    displace_image,
    sample_log_uniform,
)

# The left half of each outline, top to bottom, in fractions of the tight crop.
_WHOLE_FACE = [(0.36, 0.13), (0.18, 0.24), (0.13, 0.45), (0.17, 0.70), (0.28, 0.89), (0.42, 0.98)]
_BROW_TO_CHIN = [(0.33, 0.26), (0.16, 0.30), (0.15, 0.50), (0.19, 0.72), (0.30, 0.89), (0.43, 0.97)]
_FEATURES = [(0.35, 0.27), (0.19, 0.31), (0.20, 0.48), (0.28, 0.76), (0.36, 0.86), (0.45, 0.89)]
_LOWER_FACE = [(0.40, 0.53), (0.17, 0.54), (0.20, 0.74), (0.30, 0.90), (0.43, 0.98)]
_MOUTH = [(0.42, 0.63), (0.28, 0.68), (0.25, 0.78), (0.31, 0.88), (0.43, 0.92)]
_LOWER_BOX = [(0.14, 0.50), (0.14, 0.99)]

SWAP_OUTLINES = (_WHOLE_FACE, _BROW_TO_CHIN, _BROW_TO_CHIN, _FEATURES)
REENACTMENT_OUTLINES = (_BROW_TO_CHIN, _LOWER_FACE, _LOWER_FACE, _MOUTH, _LOWER_BOX)


def create_blending_mask(shape: tuple[int, ...], landmarks: Points, rng: Generator, *, swap: bool) -> FloatImage:
    """Return a height x width x 1 alpha mask, from 0 outside to 1 inside."""
    outlines = SWAP_OUTLINES if swap else REENACTMENT_OUTLINES
    left_half = np.array(outlines[rng.integers(len(outlines))])
    outline = np.concatenate([left_half, (left_half * (-1, 1) + (1, 0))[::-1]])
    outline += (outline - outline.mean(0)) * rng.uniform(-0.12, 0.06, 2)

    # The nose tip is outside the plane of the other landmarks, so it would shift the outline with yaw.
    coplanar = [0, 1, 3, 4]
    template_to_image = np.linalg.lstsq(np.column_stack([TIGHT.template, np.ones(5)])[coplanar], landmarks[coplanar])[0]
    vertices = np.column_stack([outline, np.ones(len(outline))]) @ template_to_image
    mask = np.zeros(shape[:2], np.float32)
    cv2.fillPoly(mask, [vertices.round().astype(np.int32)], (1.0,))

    width = compute_face_width(landmarks)
    mask = displace_image(mask, create_smooth_field(shape, width / 5, rng) * np.float32(width * rng.uniform(0, 0.02)))
    return blur_image(mask, width * sample_log_uniform(rng, 0.006, 0.05)).clip(0, 1)[..., None]
