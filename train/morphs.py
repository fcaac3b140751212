"""Face morphs, which imitate current swappers: sharp, smooth-skinned, and aligned with the original's features."""

import cv2
import numpy as np
from numpy.random import Generator

from facewitness.datasets.face_cache import CachedFace
from facewitness.faces import Points
from facewitness.media import RgbImage
from train.blending import create_blended_pair, degrade_quality
from train.image_ops import (
    FloatImage,
    blur_image,
    compute_face_width,
    displace_image,
    resize_face,
    restore_image,
    sharpen_image,
    to_float,
    to_uint8,
)
from train.masks import create_blending_mask
from train.swaps import DonorPool, composite_face, match_lighting


def morph_face(face: CachedFace, donors: DonorPool, rng: Generator) -> tuple[RgbImage, RgbImage]:
    """Return a genuine image, and a copy whose inner face is averaged with those of one to three donors."""
    image, landmarks = face.load()
    outer, width = to_float(image), compute_face_width(landmarks)
    warped_donors = [
        warp_donor(donors.select_similar(face, rng), outer, landmarks, rng) for _ in range(rng.integers(1, 4))
    ]
    original_weight = rng.uniform(0.1, 0.6)
    inner = to_float(np.mean(warped_donors, 0) * (1 - original_weight) + outer * original_weight)
    if rng.random() < 0.5:
        inner = restore_image(inner, width, rng)
    else:
        inner = sharpen_image(inner, max(0.7, width * 0.006), rng.uniform(0.2, 1))
    if rng.random() < 0.3:
        outer = degrade_quality(outer, rng)
    mask = create_blending_mask(image.shape, landmarks, rng, swap=True)
    return create_blended_pair(inner, outer, mask)


def warp_donor(donor: CachedFace, target: FloatImage, landmarks: Points, rng: Generator) -> FloatImage:
    """Warp the donor's face onto the features of `target` by optical flow, and match its lighting."""
    (image, donor_landmarks), width = donor.load(), compute_face_width(landmarks)
    if (scale := width / compute_face_width(donor_landmarks)) < 0.8:
        pixels, donor_landmarks = resize_face(to_float(image), donor_landmarks, scale)
        image = to_uint8(pixels)
    aligned = composite_face(image, donor_landmarks, target.shape, landmarks)
    flow_estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow = to_float(
        flow_estimator.calc(_normalize_lighting(target, width), _normalize_lighting(aligned, width), np.empty(0))
    )
    kernel_size = width * rng.uniform(0.12, 0.3)
    return match_lighting(displace_image(aligned, blur_image(flow, width * 0.04)), target, kernel_size)


def _normalize_lighting(pixels: FloatImage, width: float) -> RgbImage:
    grey = to_float(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    return to_uint8(match_lighting(grey, np.full_like(grey, 120), width / 4))
