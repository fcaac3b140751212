"""The robustness study of the ICT paper: seven degradations at five levels, applied to a face and its context."""

from collections.abc import Callable, Sequence
from io import BytesIO

import av
import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from facewitness.media import RgbImage
from facewitness.media.image import decode_image

Degradation = Callable[[RgbImage, float, Generator], object]


def _compress_jpeg(image: RgbImage, quality: float, _: Generator) -> object:
    Image.fromarray(image).save(stream := BytesIO(), "JPEG", quality=int(quality))
    return decode_image(stream)


def _apply_blur(image: RgbImage, sigma: float, _: Generator) -> object:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _add_noise(image: RgbImage, sigma: float, rng: Generator) -> object:
    return (image + rng.normal(0.5, sigma, image.shape)).clip(0, 255)


def _pixelate(image: RgbImage, factor: float, _: Generator) -> object:
    downscaled = cv2.resize(
        image, [max(1, round(length / factor)) for length in image.shape[1::-1]], interpolation=cv2.INTER_AREA
    )
    return cv2.resize(downscaled, image.shape[1::-1], interpolation=cv2.INTER_LINEAR)


def _desaturate(image: RgbImage, saturation: float, _: Generator) -> object:
    grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(image, saturation, grey, 1 - saturation, 0)


def _occlude_blocks(image: RgbImage, count: float, rng: Generator) -> object:
    occluded, block_size = image.copy(), max(1, min(image.shape[:2]) // 32)
    for top, left in rng.integers(image.shape[:2], size=(int(count), 2)):
        occluded[top : top + block_size, left : left + block_size] = 128
    return occluded


def _compress_h264(image: RgbImage, quantiser: float, _: Generator) -> object:
    height, width = image.shape[:2]
    padded = np.pad(image, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    assert isinstance(encoder, av.VideoCodecContext) and isinstance(decoder, av.VideoCodecContext)
    encoder.height, encoder.width, encoder.pix_fmt = len(padded), padded.shape[1], "yuv420p"
    encoder.options = {"qp": str(int(quantiser)), "preset": "veryfast"}
    packets = [*encoder.encode(av.VideoFrame.from_ndarray(padded).reformat(format="yuv420p")), *encoder.encode(None)]
    (frame,) = (frame for packet in (*packets, None) for frame in decoder.decode(packet))
    return frame.to_ndarray(format="rgb24")[:height, :width]


DEGRADATIONS: dict[str, tuple[Degradation, Sequence[float]]] = {
    "JPEG quality": (_compress_jpeg, (90, 70, 50, 30, 15)),
    "blur sigma": (_apply_blur, (0.5, 1, 1.5, 2, 3)),
    "noise sigma": (_add_noise, (2, 5, 10, 15, 25)),
    "pixelation factor": (_pixelate, (1.5, 2, 3, 4, 6)),
    "colour kept": (_desaturate, (0.8, 0.6, 0.4, 0.2, 0)),
    "grey blocks": (_occlude_blocks, (16, 32, 48, 64, 80)),
    "H.264 quantiser": (_compress_h264, (26, 30, 34, 38, 42)),
}


def create_degradation(name: str, level: float) -> Callable[[RgbImage], RgbImage]:
    rng = np.random.default_rng(0)
    return lambda image: np.asarray(DEGRADATIONS[name][0](image, level, rng)).astype(np.uint8)
