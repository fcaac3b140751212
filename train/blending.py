"""Self-blended forgeries: a genuine face, blended with an altered copy of itself."""

import numpy as np
from numpy.random import Generator

from facewitness.faces import Points
from facewitness.media import RgbImage
from train.image_ops import (
    FloatImage,
    add_noise,
    compute_face_width,
    create_smooth_field,
    displace_image,
    downscale_and_upscale,
    recolour_image,
    restore_image,
    sample_log_uniform,
    sharpen_image,
    to_float,
    to_uint8,
)
from train.masks import create_blending_mask


def self_blend(
    image: RgbImage, landmarks: Points, rng: Generator, *, swap: bool, donor: FloatImage | None = None
) -> tuple[RgbImage, RgbImage]:
    """Return a genuine image and its forgery, which differ only inside the face.

    Sometimes the background is degraded, in both images. Sharpness therefore does not predict the label: only a
    mismatch between the inner face and the background does. `donor`, another face aligned to this one, replaces
    the copy.
    """
    width = compute_face_width(landmarks)
    mask = create_blending_mask(image.shape, landmarks, rng, swap=swap)
    outer = to_float(image)
    inner = outer if donor is None else donor
    alteration = rng.choice(["regenerated", "restored", "cleaner", "pasted"], p=[0.3, 0.3, 0.2, 0.2])
    if alteration == "regenerated":
        inner = downscale_and_upscale(inner, min(0.6, sample_log_uniform(rng, 40, 128) / width), rng)
    elif alteration == "restored":
        inner = restore_image(inner, width, rng)
    elif alteration == "cleaner":
        outer = degrade_quality(outer, rng)
        inner = sharpen_image(inner, rng.uniform(0.7, 1.5), rng.uniform(0, 0.7))
    if donor is None:
        if alteration == "pasted" or rng.random() < 0.4:
            inner = recolour_image(inner, rng, tint=0.09, contrast=0.2, saturation=0.25)
        if alteration == "pasted" or rng.random() < 0.7:
            inner = _deform_face(inner, landmarks, width, rng)
    opacity = np.float32(min(1.0, rng.uniform(0.6, 1.8)))
    return create_blended_pair(inner, outer, mask * opacity)


def blend_decoded(
    original: RgbImage, decoded: RgbImage, landmarks: Points, rng: Generator, *, swap: bool
) -> tuple[RgbImage, RgbImage]:
    """Return a genuine image, and a copy whose inner face comes from `decoded`, an autoencoder's reconstruction."""
    inner, outer = to_float(decoded), to_float(original)
    if rng.random() < 0.3:
        inner = restore_image(inner, compute_face_width(landmarks), rng)
    if rng.random() < 0.25:
        outer = degrade_quality(outer, rng)
    mask = create_blending_mask(original.shape, landmarks, rng, swap=swap)
    return create_blended_pair(inner, outer, mask)


def create_blended_pair(inner: FloatImage, outer: FloatImage, mask: FloatImage) -> tuple[RgbImage, RgbImage]:
    """Return `outer`, and `inner` alpha-blended over it."""
    return to_uint8(outer), to_uint8(outer + (inner - outer) * mask)


def degrade_quality(image: FloatImage, rng: Generator) -> FloatImage:
    if rng.random() < 0.3:
        return add_noise(image, rng.uniform(3, 7), rng)
    return downscale_and_upscale(image, rng.uniform(0.3, 0.6), rng)


def _deform_face(face: FloatImage, landmarks: Points, width: float, rng: Generator) -> FloatImage:
    """Apply a small translation, stretch and elastic warp, which imitate a donor's misalignment."""
    field = create_smooth_field(face.shape, width / 4, rng) * np.float32(width * rng.uniform(0.002, 0.012))
    shift, stretch = rng.uniform(-0.02, 0.02, 2) * width, rng.uniform(-0.05, 0.05, 2)
    centre = landmarks.mean(0)
    field[..., 0] += shift[0] + stretch[0] * (np.arange(face.shape[1]) - centre[0])
    field[..., 1] += shift[1] + stretch[1] * (np.arange(face.shape[0])[:, None] - centre[1])
    return displace_image(face, field)
