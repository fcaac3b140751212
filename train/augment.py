"""Data augmentation that imitates capture, editing and compression. It is the same for both classes."""

from collections.abc import Sequence
from copy import deepcopy

import cv2
import numpy as np
from numpy.random import Generator

from facewitness.faces import AlignmentSpec, Points
from facewitness.media import RgbImage
from train.image_ops import (
    FloatImage,
    add_noise,
    blur_image,
    compute_face_width,
    recolour_image,
    recompress_image,
    resize_face,
    sample_log_uniform,
    sharpen_image,
    to_float,
    to_uint8,
)

MIN_FACE_WIDTH = 56  # pixels; downscaling further removes most forgery artefacts


def augment_crop(image: RgbImage, landmarks: Points, crop: AlignmentSpec, rng: Generator) -> RgbImage:
    """Degrade `image` at its original resolution, then align it as a scan does.

    Two generators in the same state sample the same parameters, regardless of the image.
    """
    return augment_crops(image, landmarks, [crop], rng)[0]


def augment_crops(image: RgbImage, landmarks: Points, crops: Sequence[AlignmentSpec], rng: Generator) -> list[RgbImage]:
    """Return the same augmented view at the size of each of `crops`."""
    colour_rng, resampling_rng, degradation_rng, framing_rng = rng.spawn(4)
    pixels, landmarks = _resample_image(_jitter_colour(to_float(image), colour_rng), landmarks, resampling_rng)
    degraded = _degrade_image(pixels, degradation_rng)
    return [_jitter_crop(degraded, landmarks, crop, deepcopy(framing_rng)) for crop in crops]


def transcode_image(image: RgbImage, landmarks: Points, rng: Generator) -> tuple[RgbImage, Points]:
    """Resample and recompress, which replaces the JPEG history that identifies an image's data set."""
    scale = max(sample_log_uniform(rng, 0.55, 1.3), min(1.0, 1.3 * MIN_FACE_WIDTH / compute_face_width(landmarks)))
    interpolation = int(rng.choice([cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC]))
    pixels, landmarks = resize_face(to_float(image), landmarks, scale, interpolation)
    suffix = ".jpg" if rng.random() < 0.7 else ".webp"
    return recompress_image(to_uint8(pixels), suffix, int(rng.integers(50, 96))), landmarks


def _resample_image(pixels: FloatImage, landmarks: Points, rng: Generator) -> tuple[FloatImage, Points]:
    """Sometimes downscale with antialiasing, or rotate and scale with an aliasing filter."""
    resampling_draw, scale = rng.random(), sample_log_uniform(rng, 0.35, 0.95)
    if resampling_draw < 0.27:
        scale = min(1.0, max(scale, MIN_FACE_WIDTH / compute_face_width(landmarks)))
        return resize_face(pixels, landmarks, scale)
    if resampling_draw < 0.35:
        matrix = cv2.getRotationMatrix2D(landmarks.mean(0).tolist(), rng.uniform(-20, 20), rng.uniform(0.75, 1.05))
        flags, border = int(rng.choice([cv2.INTER_NEAREST, cv2.INTER_LINEAR])), cv2.BORDER_REPLICATE
        rotated = cv2.warpAffine(pixels, matrix, pixels.shape[1::-1], flags=flags, borderMode=border)
        return to_float(rotated), np.column_stack([landmarks, np.ones(5)]) @ matrix.T
    return pixels, landmarks


def _jitter_colour(pixels: FloatImage, rng: Generator) -> FloatImage:
    if rng.random() < 0.7:
        pixels = recolour_image(pixels, rng, tint=0.15, contrast=0.3, saturation=0.4)
    if (exposure := rng.random()) < 0.4:
        pixels = pixels * np.float32(rng.uniform(0.3, 0.8) if exposure < 0.2 else rng.uniform(1.1, 1.6))
    pixels = pixels.clip(0, 255)
    if rng.random() < 0.3:
        pixels = to_float(255 * cv2.pow(pixels / 255, sample_log_uniform(rng, 0.6, 1.6)))
    if rng.random() < 0.06:
        pixels = to_float(cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB))
    return pixels


def _degrade_image(pixels: FloatImage, rng: Generator) -> RgbImage:
    filter_draw, noise_draw, codec_draw = rng.random(3)
    quality = int(100 - 65 * rng.random() ** 1.5)
    if filter_draw < 0.1:
        pixels = blur_image(pixels, rng.uniform(0.4, 1.3))
    elif filter_draw < 0.3:
        pixels = sharpen_image(pixels, rng.uniform(0.7, 2.0), rng.uniform(0.3, 1.5))
    elif filter_draw < 0.36:  # a phone's noise reduction
        pixels = to_float(cv2.bilateralFilter(to_uint8(pixels), 5, rng.uniform(8, 30), 3))
    if noise_draw < 0.15:
        pixels = add_noise(pixels, rng.uniform(1, 6), rng)
    image = to_uint8(pixels)
    if codec_draw < 0.45:
        return recompress_image(image, ".jpg", quality)
    if codec_draw < 0.6:  # lossy WebP is a VP8 key frame, so it has a video codec's deblocking
        return recompress_image(image, ".webp", quality)
    return image


def _jitter_crop(image: RgbImage, landmarks: Points, crop: AlignmentSpec, rng: Generator) -> RgbImage:
    centred = landmarks - landmarks.mean(0)
    rotation = rng.normal(0, 0.05)
    jitter = centred @ (np.array([[0, rotation], [-rotation, 0]]) + np.eye(2) * rng.uniform(-0.12, 0.08))
    aligned = crop.align_face(image, landmarks + jitter + rng.normal(0, 0.02, 2) * compute_face_width(landmarks))
    if rng.random() < 0.12:  # an image border inside the crop
        top, bottom, left, right = (rng.uniform(-0.05, 0.18, 4).clip(0) * crop.size).astype(int)
        visible = aligned[top : crop.size - bottom, left : crop.size - right]
        aligned = np.pad(visible, [(top, bottom), (left, right), (0, 0)], "edge")
    if rng.random() < 0.12:  # an occlusion, such as a microphone, a caption or a hand
        x, y, width, height = (rng.uniform([0, 0, 0.08, 0.08], [1, 1, 0.22, 0.22]) * crop.size).astype(int).tolist()
        angle, colour = rng.uniform(0, 180), rng.uniform(0, 255, 3).tolist()
        cv2.ellipse(aligned, (x, y), (width, height // 2), angle, 0, 360, colour, -1)
    return aligned[:, ::-1] if rng.random() < 0.5 else aligned
