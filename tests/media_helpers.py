"""Encoders and assertions that the media tests share."""

import io

import numpy as np
from helpers import ADMIRAL, ASTRONAUT
from PIL import Image

from facewitness.media import open_video, read_image
from facewitness.media.color import PQ

PORTRAIT = read_image(ASTRONAUT)[40:200, 160:280]
OTHER_PORTRAIT = read_image(ADMIRAL)[120:280, 200:320]
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


def encode_image(image, image_format, more_images=(), **options):
    first, *others = (Image.fromarray(page) if isinstance(page, np.ndarray) else page for page in [image, *more_images])
    stream = io.BytesIO()
    first.save(stream, image_format, **options, **({"save_all": True, "append_images": others} if others else {}))
    return stream.getvalue()


def encode_hdr(image, transfer):
    """Return the 16-bit PQ or HLG signal that displays `image` with its white at 203 nits (ITU-R BT.2408)."""
    nits = 203 * (image / 255) ** 2.4 @ BT709_TO_BT2020.T
    if transfer == PQ:
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        luminance = (nits / 1000 @ [0.2627, 0.678, 0.0593]).clip(1e-9)[..., None]
        scene = nits / 1000 * luminance ** (1 / 1.2 - 1)
        highlights = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
        signal = np.where(scene < 1 / 12, np.sqrt(3 * scene), highlights)
    return (signal * 65535).astype(np.uint16)


def read_samples(source):
    """Return the exhausted video, and the times and pixels of the frames that a scan would score."""
    with open_video(source) as video:
        samples = [(frame.time, frame.to_image()) for frame in video.iter_samples(0.5, 16)]
    return video, [time for time, _ in samples], [image for _, image in samples]


def is_close(actual, expected, tolerance=6):
    return actual.shape == expected.shape and np.abs(actual.astype(int) - expected).mean() < tolerance


def assert_close(actual, expected, tolerance=6):
    assert actual.shape == expected.shape and actual.dtype == np.uint8
    assert np.abs(actual.astype(int) - expected).mean() < tolerance
