"""How much evidence of forgery each codec and quality erases, beside the measures that the caution is based on."""

from collections.abc import Callable, Iterator
from io import BytesIO
from itertools import islice

import av
import numpy as np
from PIL import Image

from benchmarks.context import BenchmarkContext, Row, build_rate_row, build_row
from facewitness import Verdict
from facewitness.datasets.face_cache import CachedFace
from facewitness.datasets.loaders import load_labelled_samples
from facewitness.evaluation import metrics
from facewitness.faces import Face
from facewitness.media import MediaInfo, RgbImage, StillImage, open_media
from facewitness.pipeline.compression import get_compression_measure, is_heavily_compressed
from facewitness.scoring.verdicts import classify_evidence

DATASETS, FILES_PER_DATASET = ("bench/hidf-photos", "bench/rwfs", "bench/celebdf", "bench/openforensics"), 8
CLIP_FRAME_COUNT = 5
FAST_IMAGE_OPTIONS: dict[str, dict[str, object]] = {
    "AVIF": {"speed": 8},
    "HEIF": {"enc_params": {"preset": "veryfast"}},
}
FAST_ENCODER_OPTIONS = {"libx264": {"preset": "veryfast"}, "libvpx-vp9": {"cpu-used": "5", "b": "0"}}


def _encode_image(image: RgbImage, image_format: str, quality: int) -> bytes:
    options = FAST_IMAGE_OPTIONS.get(image_format, {})
    Image.fromarray(image).save(stream := BytesIO(), image_format, quality=quality, **options)
    return stream.getvalue()


def encode_clip(image: RgbImage, encoder: str, crf: int) -> bytes:
    """Encode `image` as the first frame of a slow pan."""
    image = image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]
    with av.open(stream := BytesIO(), "w", "matroska") as container:
        video = container.add_stream(encoder, 25, {"crf": str(crf)} | FAST_ENCODER_OPTIONS[encoder])
        assert isinstance(video, av.VideoStream)
        video.codec_context.height, video.codec_context.width = image.shape[:2]
        for shift in range(CLIP_FRAME_COUNT):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.roll(image, shift, 1))))
        container.mux(video.encode())
    return stream.getvalue()


CONDITIONS: dict[str, tuple[Callable[[RgbImage, str, int], bytes], tuple[int, ...]]] = {
    "JPEG": (_encode_image, (75, 50, 35, 20)),
    "WEBP": (_encode_image, (75, 50, 20)),
    "AVIF": (_encode_image, (50, 35, 20)),
    "HEIF": (_encode_image, (50, 30, 20)),
    "libx264": (encode_clip, (23, 30, 37)),
    "libvpx-vp9": (encode_clip, (32, 60)),
}
"""By Pillow format or FFmpeg encoder: the qualities, or the constant rate factors."""


def measure_compression(context: BenchmarkContext) -> Iterator[Row]:
    """Recompress forged faces of the development splits that are not cleared as they are stored."""
    faces = [face for name in DATASETS for face in islice(_iter_uncleared_faces(context, name), FILES_PER_DATASET)]
    images, labels = [face.load()[0] for face in faces], [True] * len(faces)
    originals, calibration = _compute_ratios(context, faces, images), context.detector.bundle.manifest.calibration
    for codec, (encode, levels) in CONDITIONS.items():
        for level in levels:
            decoded, infos = zip(*(decode_first_frame(encode(image, codec, level)) for image in images), strict=True)
            ratios = _compute_ratios(context, faces, [*decoded])
            names, measures = zip(*filter(None, map(get_compression_measure, infos)), strict=True)
            title = f"{codec} {level}, {names[0]} {np.min(measures):.3g} to {np.max(measures):.3g}"
            lost = metrics.bootstrap(
                lambda rows, ratios=ratios: float(1 - ratios[rows].sum() / originals[rows].sum()),  # type: ignore[misc]
                [face.sample.person for face in faces],
            )
            yield build_row("evidence lost", title, lost, labels)
            cleared = [classify_evidence(ratio, calibration) is Verdict.NO_SIGN_OF_FORGERY for ratio in ratios]
            yield build_rate_row("cleared without the caution", title, cleared, labels)
            yield build_rate_row("caution", title, [is_heavily_compressed(info) for info in infos], labels)


def _iter_uncleared_faces(context: BenchmarkContext, name: str) -> Iterator[CachedFace]:
    """Yield one face of each forged file or video whose log-likelihood ratio is positive."""
    samples = load_labelled_samples(context.data_directory / name)
    for sample in {
        sample.media_key: sample for sample in samples if sample.forged and not sample.is_test_split
    }.values():
        for face in context.face_cache.load_faces([sample], 1, name):
            if _compute_ratios(context, [face], [face.load()[0]])[0] > 0:
                yield face


def decode_first_frame(content: bytes) -> tuple[RgbImage, MediaInfo]:
    if isinstance(media := open_media(content), StillImage):
        return media.pixels, media.info
    with media:
        images = [frame.to_image() for frame in media.iter_samples(1, CLIP_FRAME_COUNT)]
        return images[0], media.info


def _compute_ratios(context: BenchmarkContext, faces: list[CachedFace], images: list[RgbImage]) -> np.ndarray:
    detections = [Face(np.array([0, 0, face.width, face.width]), face.landmarks, confidence=1) for face in faces]
    scored_faces = context.detector.scorer.score_faces([*zip(images, detections, strict=True)])
    calibration = context.detector.bundle.manifest.calibration
    return np.array([face.observation.compute_log_likelihood_ratio(calibration, None) for face in scored_faces])
