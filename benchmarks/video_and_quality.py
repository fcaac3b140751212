"""Metrics for whole videos, crowds, changes of framing, and the limits of the quality gate."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise, product

import cv2
import numpy as np

from benchmarks.context import LFW, BenchmarkContext, Row, build_auc_row, build_rate_row, crop_around_box
from facewitness import Verdict
from facewitness.datasets.loaders import load_labelled_samples
from facewitness.datasets.sample import Sample
from facewitness.faces import TIGHT, Points, quality
from facewitness.faces.quality import Quality
from facewitness.media import RgbImage, downscale_image, read_image
from facewitness.pipeline.decision import build_file_result
from facewitness.pipeline.observation import FaceObservation
from facewitness.pipeline.video_scan import SAMPLE_INTERVAL_SECONDS
from facewitness.scoring.calibration import compute_probability
from train import image_ops

VIDEO_DATASETS = ("bench/hidf", "bench/fakeavceleb")
IMAGE_DATASETS = ("bench/hidf-photos", "bench/openforensics", LFW, "ffpp/test")
DEGRADED_DATASETS = ("ffpp/val", "bench/hidf", "bench/fakeavceleb")
TRIAL_COUNT, MAX_FACES_PER_DATASET = 200, 60

FRAMINGS: dict[str, Callable[[RgbImage, list[int]], RgbImage]] = {
    "mirrored": lambda image, _: image[:, ::-1],
    "cropped to the face": lambda image, box: crop_around_box(image, box, 0.05),
    "given a margin": lambda image, _: np.pad(image, [(97, 60), (151, 30), (0, 0)]),
    "reduced to 0.7": lambda image, _: downscale_image(image, round(0.7 * max(image.shape))),
    "enlarged by 1.5": lambda image, _: image_ops.to_uint8(
        image_ops.resize_image(image_ops.to_float(image), 1.5, cv2.INTER_CUBIC)
    ),
}


def measure_videos(context: BenchmarkContext) -> Iterator[Row]:
    """Scan each clip end to end, then splice one-minute videos from the clips' observations."""
    clips: dict[bool, list[list[FaceObservation]]] = {False: [], True: []}
    for name in VIDEO_DATASETS:
        samples = _load_test_samples(context, name)
        scans = [context.detector.examine(sample.file).tracks for sample in samples]
        results = [build_file_result(None, tracks, context.fit_without(name), 0.5, 1) for tracks in scans]
        labels = [sample.forged for sample in samples]
        yield build_auc_row("auc of whole videos", name, samples, [result.probability or 0.5 for result in results])
        yield build_rate_row("videos with one track", name, [len(tracks) == 1 for tracks in scans], labels)
        for label in clips:
            indices = [index for index, sample in enumerate(samples) if sample.forged == label]
            flagged = [results[index].verdict == Verdict.LIKELY_FORGED for index in indices]
            yield build_rate_row("videos likely_forged", name, flagged, [label] * len(indices))
            clips[label] += [_resample_track(scans[index][0]) for index in indices if scans[index]]

    rng, calibration = np.random.default_rng(0), context.detector.bundle.manifest.calibration
    genuine_clips, forged_clips = (
        clips[False],
        [clip for clip in clips[True] if len(clip) >= 3 / SAMPLE_INTERVAL_SECONDS],
    )
    outcomes = []
    for _ in range(TRIAL_COUNT):
        genuine = [frame for index in rng.permutation(len(genuine_clips)) for frame in genuine_clips[index]][:120]
        spliced = genuine[:60] + forged_clips[rng.integers(len(forged_clips))][:6] + genuine[66:]
        results = [
            build_file_result(None, [_retime_track(track)], calibration, 0.5, 60) for track in (genuine, spliced)
        ]
        is_located = any(start <= 32.5 and end >= 30 for start, end in results[1].faces[0].suspect_spans)
        outcomes.append([*(result.verdict == Verdict.LIKELY_FORGED for result in results), is_located])
    false_positives, true_positives, located = np.array(outcomes).T.tolist()
    genuine_labels, forged_labels = [False] * len(genuine_clips), [True] * len(forged_clips)
    yield build_rate_row("a minute cut from genuine clips likely_forged", "both", false_positives, genuine_labels)
    yield build_rate_row("three forged seconds in it likely_forged", "both", true_positives, forged_labels)
    yield build_rate_row("three forged seconds in it among suspect_spans", "both", located, forged_labels)


def measure_crowds(context: BenchmarkContext) -> Iterator[Row]:
    """Measure the false positive rate of mosaics of genuine portraits, assembled from their observations."""
    calibration, rng = context.fit_without(LFW), np.random.default_rng(0)
    observations = context.get_predictions(LFW).observations
    for size, has_equal_sizes in [(1, True), *product((2, 5, 30), (True, False))]:
        flagged = []
        for crowd in rng.permuted(np.tile(np.arange(len(observations)), (size, 1)), axis=1).T:
            sides = np.full(size, 100) if has_equal_sizes else (40 * 15 ** rng.random(size)).astype(int)
            tracks = [
                [replace(observations[row], box=[0, 0, side, side])]
                for row, side in zip(crowd, sides.tolist(), strict=True)
            ]
            flagged.append(build_file_result(None, tracks, calibration, 0.5).verdict == Verdict.LIKELY_FORGED)
        metric = f"photos of {size} genuine faces{'' if has_equal_sizes else ' of 40 to 600 px'} likely_forged"
        yield build_rate_row(metric, LFW, flagged, [False] * len(flagged))


def measure_verdict_flips(context: BenchmarkContext) -> Iterator[Row]:
    """Count faces that a change of framing moves between `likely_forged` and `no_sign_of_forgery`."""
    flips, labels = [], []
    for sample in [sample for name in IMAGE_DATASETS for sample in _subsample(_load_test_samples(context, name))]:
        image = read_image(sample.file)
        if faces := context.detector.scan(image).faces:
            results = (context.detector.scan(reframe(image, faces[0].box)) for reframe in FRAMINGS.values())
            verdict_pairs = ({faces[0].verdict, *(face.verdict for face in result.faces[:1])} for result in results)
            flips.append([pair == {Verdict.LIKELY_FORGED, Verdict.NO_SIGN_OF_FORGERY} for pair in verdict_pairs])
            labels.append(sample.forged)
    for name, outcomes in zip([*FRAMINGS, "any of the five"], [*np.transpose(flips), np.any(flips, 1)], strict=True):
        yield build_rate_row(f"flips when {name}", "four photo sets", outcomes, labels)


def measure_quality_limits(context: BenchmarkContext) -> Iterator[Row]:
    """Measure CDC without the quality gate, in bands on either side of each of the gate's limits."""
    rng, cdc = np.random.default_rng(0), context.detector.cdc
    faces = [
        face
        for name in DEGRADED_DATASETS
        for face in _subsample([face for face in context.get_predictions(name).faces if not face.sample.is_test_split])
    ]
    for attribute, limit, degrade in (
        ("width", quality.MIN_FACE_WIDTH, _shrink_face),
        ("brightness", quality.MIN_BRIGHTNESS, _darken_face),
        ("sharpness", quality.MIN_SHARPNESS, _blur_face),
    ):
        measurements = []
        for face in faces:
            for level in (np.arange(3) + rng.random()) / 3:
                image, landmarks = degrade(*face.load(), level)
                compressed = image_ops.recompress_image(image, ".jpg", 85)
                crop = cdc.crop.align_face(compressed, landmarks)
                face_quality = Quality.from_crop(image_ops.compute_face_width(landmarks), landmarks, crop)
                measurements.append((face.sample, face_quality, cdc.compute_logits([crop])[0]))
        yield from _measure_bands(context, attribute, limit, measurements)
    measurements = [
        (face.sample, Quality.from_crop(face.width, face.landmarks, face.align_face(TIGHT)), logit)
        for dataset in map(context.get_predictions, context.held_out.calibration)
        for face, logit in zip(dataset.faces, dataset.signals["cdc"], strict=True)
    ]
    yield from _measure_bands(context, "yaw_ratio", quality.MAX_YAW_RATIO, measurements)


def _measure_bands(
    context: BenchmarkContext, attribute: str, limit: float, measurements: list[tuple[Sample, Quality, float]]
) -> Iterator[Row]:
    calibration = context.detector.bundle.manifest.calibration
    for low, high in pairwise([0, 0.75 * limit, limit, 1.33 * limit, np.inf]):
        band = [(sample, logit) for sample, values, logit in measurements if low <= getattr(values, attribute) < high]
        if len({sample.forged for sample, _ in band}) == 2:
            (samples, logits), title = zip(*band, strict=True), f"{attribute} {low:.3g} to {high:.3g}"
            yield build_auc_row("auc of CDC", title, samples, logits)
            genuine_logits = [logit for sample, logit in band if not sample.forged]
            probabilities = compute_probability(calibration.compute_log_likelihood_ratio({"cdc": genuine_logits}))
            file_labels = [False] * len({sample for sample in samples if not sample.forged})
            yield build_rate_row("likely_forged", title, probabilities > calibration.likely_above, file_labels)


def _shrink_face(image: RgbImage, landmarks: Points, level: float) -> tuple[RgbImage, Points]:
    scale = min(1, 20 * 4.5**level / image_ops.compute_face_width(landmarks))
    return image_ops.to_uint8(image_ops.resize_image(image_ops.to_float(image), scale)), (landmarks + 0.5) * scale - 0.5


def _darken_face(image: RgbImage, landmarks: Points, level: float) -> tuple[RgbImage, Points]:
    return image_ops.to_uint8(image_ops.to_float(image) * np.float32(0.05 * 12**level)), landmarks


def _blur_face(image: RgbImage, landmarks: Points, level: float) -> tuple[RgbImage, Points]:
    sigma = image_ops.compute_face_width(landmarks) * 0.05 * 0.1**level
    return image_ops.to_uint8(image_ops.blur_image(image_ops.to_float(image), sigma)), landmarks


def _load_test_samples(context: BenchmarkContext, name: str) -> list[Sample]:
    samples = load_labelled_samples(context.data_directory / name)
    return [sample for sample in samples if context.is_test_sample(name, sample)]


def _subsample[T](values: list[T]) -> list[T]:
    return [values[index] for index in np.random.default_rng(0).permutation(len(values))[:MAX_FACES_PER_DATASET]]


def _resample_track(track: list[FaceObservation]) -> list[FaceObservation]:
    """Keep one observation per sampling interval, as in a long video."""
    return list({int(observation.time / SAMPLE_INTERVAL_SECONDS): observation for observation in track}.values())


def _retime_track(track: list[FaceObservation]) -> list[FaceObservation]:
    return [replace(observation, time=index * SAMPLE_INTERVAL_SECONDS) for index, observation in enumerate(track)]
