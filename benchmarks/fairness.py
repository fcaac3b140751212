"""False positive rates on genuine images, by image transform and by demographic group."""

from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.context import LFW, BenchmarkContext, Row, build_rate_row, crop_around_box
from facewitness import Verdict
from facewitness.datasets.sample import Sample
from facewitness.evaluation.degradations import create_degradation
from facewitness.media import RgbImage
from train import image_ops as px

IMAGE_DATASETS = (LFW, "bench/hidf-photos", "bench/openforensics")
TRANSFORMS: dict[str, Callable[[RgbImage, list[int]], RgbImage]] = {
    "cropped to the face": lambda image, box: crop_around_box(image, box, 0.05),
    "grey": lambda image, _: create_degradation("colour kept", 0)(image),
    "softened": lambda image, box: create_degradation("blur sigma", _compute_sigma(box))(image),
    "sharpened": lambda image, box: px.to_uint8(px.sharpen_image(px.to_float(image), _compute_sigma(box), 1)),
}


def measure_false_positives(context: BenchmarkContext) -> Iterator[Row]:
    """Scan both splits of each dataset end to end, because the groups are small."""
    faces = [
        (name, face)
        for name in IMAGE_DATASETS
        for face in context.get_predictions(name).faces
        if not face.sample.forged
    ]
    flagged = np.array([_scan_variants(context, name, face.sample) for name, face in faces])
    groups = {"everyone": np.ones(len(faces), bool)} | context.classify_appearance([face for _, face in faces])
    for group, mask in groups.items():
        for transform_name, outcomes in zip(("as they are", *TRANSFORMS), flagged[mask].T, strict=True):
            yield build_rate_row(
                f"genuine photos likely_forged, {transform_name}", group, outcomes, [False] * len(outcomes)
            )


def _scan_variants(context: BenchmarkContext, name: str, sample: Sample) -> list[bool]:
    (image,) = sample.iter_frames(1)
    original = context.scan_image(name, image)
    box = max((face.box for face in original.faces), key=lambda box: box[2] * box[3])
    results = [original, *(context.scan_image(name, transform(image, box)) for transform in TRANSFORMS.values())]
    return [result.verdict == Verdict.LIKELY_FORGED for result in results]


def _compute_sigma(box: list[int]) -> float:
    return max(0.8, box[2] / 120)
