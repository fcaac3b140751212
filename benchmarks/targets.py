"""The headline metrics, on the test splits. Each file gets one verdict, from its main face in up to eight frames."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from benchmarks.context import LFW, TEST, BenchmarkContext, Row, build_mean_auc_row, build_rate_row, build_row
from benchmarks.fairness import IMAGE_DATASETS
from facewitness import Verdict
from facewitness.datasets.sample import Sample
from facewitness.evaluation import metrics
from facewitness.evaluation.cross_validation import decide_file_verdict
from facewitness.evaluation.degradations import create_degradation
from facewitness.evaluation.fit_calibration import compute_balanced_weights
from facewitness.evaluation.held_out import BENCH_ROLES
from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.scoring.calibration import Calibration, compute_probability

CURRENT_SWAPS = tuple(name for name, role in BENCH_ROLES.items() if role.has_current_swaps)
AUC_DATASETS = (*CURRENT_SWAPS, "bench/celebdf", "bench/fakeavceleb", TEST)
LABELLED_DATASETS = (*AUC_DATASETS, "bench/dfdc-crops", "bench/openforensics")
GENERATED_DATASETS = ("bench/stylegan2", "bench/sd3")
RECOMPRESSED_DATASET, JPEG_QUALITY = "bench/rwfs", 60
NOISE_SIGMA, NOISE_FILES_PER_DATASET = 1, 20

type CalibrationGetter = Callable[[str], Calibration]


def measure_auc(context: BenchmarkContext) -> Iterator[Row]:
    def compute_scores(dataset: DatasetPredictions) -> tuple[list[Sample], NDArray[np.float64]]:
        return dataset.samples, dataset.compute_log_likelihood_ratios(context.fit_without(dataset.name))

    scores = {name: compute_scores(context.get_test_predictions(name)) for name in AUC_DATASETS}
    yield from (build_mean_auc_row("auc", name, [scores[name]]) for name in scores)
    yield build_mean_auc_row("auc", "mean of these sets", [*scores.values()])
    faces = context.get_test_predictions(RECOMPRESSED_DATASET).faces
    recompress = create_degradation("JPEG quality", JPEG_QUALITY)
    recompressed = DatasetPredictions.from_faces(RECOMPRESSED_DATASET, faces, context.detector.scorer, recompress)
    yield build_mean_auc_row(
        f"auc after JPEG quality {JPEG_QUALITY}", recompressed.name, [compute_scores(recompressed)]
    )


def measure_verdicts(context: BenchmarkContext) -> Iterator[Row]:
    """Under the calibration that is fitted without each dataset, and then under the bundle's own."""
    getters: dict[str, CalibrationGetter] = {
        "": context.fit_without,
        ", shipped calibration": lambda _: context.detector.bundle.manifest.calibration,
    }
    for suffix, get_calibration in getters.items():
        for benchmark in (_measure_verdict_rates, _measure_group_false_positives, _measure_calibration_error):
            yield from (row | {"measure": f"{row['measure']}{suffix}"} for row in benchmark(context, get_calibration))


def measure_noise_sensitivity(context: BenchmarkContext) -> Iterator[Row]:
    """Scan the first frame of some files end to end, with and without Gaussian noise of one grey level."""
    add_noise, rng = create_degradation("noise sigma", NOISE_SIGMA), np.random.default_rng(0)
    shifts, samples = [], []
    for name in AUC_DATASETS:
        files = [*context.get_test_predictions(name).group_rows_by_file()]
        for index in rng.permutation(len(files))[:NOISE_FILES_PER_DATASET]:
            (image,) = files[index].iter_frames(1)
            before, after = (context.detector.scan(pixels).probability for pixels in (image, add_noise(image)))
            if before is not None and after is not None:
                shifts.append(abs(after - before))
                samples.append(files[index])
    values, labels = np.array(shifts), [sample.forged for sample in samples]
    for name, reduce in (("mean", np.mean), ("largest", np.max)):
        estimate = metrics.bootstrap(
            lambda rows, reduce=reduce: float(reduce(values[rows])),  # type: ignore[misc]
            [sample.person for sample in samples],
        )
        yield build_row(f"{name} shift from invisible noise", "all sets", estimate, labels)


def _decide_verdicts(dataset: DatasetPredictions, calibration: Calibration, *, forged: bool) -> dict[Sample, Verdict]:
    ratios, judged = dataset.compute_log_likelihood_ratios(calibration), dataset.judged
    return {
        sample: decide_file_verdict(ratios[rows][judged[rows]], calibration)
        for sample, rows in dataset.group_rows_by_file().items()
        if sample.forged == forged
    }


def _measure_verdict_rates(context: BenchmarkContext, get_calibration: CalibrationGetter) -> Iterator[Row]:
    groups: list[tuple[str, Sequence[str], bool]] = [
        ("current swaps", CURRENT_SWAPS, True),
        *((name, [name], True) for name in (*CURRENT_SWAPS, *GENERATED_DATASETS)),
        ("all sets", (*LABELLED_DATASETS, LFW), False),
    ]
    for title, names, forged in groups:
        verdicts = [
            verdict
            for dataset in map(context.get_test_predictions, names)
            for verdict in _decide_verdicts(dataset, get_calibration(dataset.name), forged=forged).values()
        ]
        for verdict in (Verdict.LIKELY_FORGED, Verdict.NO_SIGN_OF_FORGERY):
            metric, outcomes = f"{'forged' if forged else 'genuine'} files {verdict}", np.array(verdicts) == verdict
            yield build_rate_row(metric, title, outcomes, [forged] * len(verdicts))


def _measure_group_false_positives(context: BenchmarkContext, get_calibration: CalibrationGetter) -> Iterator[Row]:
    """Use both splits, because the groups are small."""
    datasets = [*map(context.get_predictions, IMAGE_DATASETS)]
    verdicts: dict[Sample, Verdict] = {}
    for dataset in datasets:
        verdicts |= _decide_verdicts(dataset, get_calibration(dataset.name), forged=False)
    faces = [face for dataset in datasets for face in dataset.faces if not face.sample.forged]
    flagged = np.array([verdicts[face.sample] is Verdict.LIKELY_FORGED for face in faces])
    rows = [
        build_rate_row("genuine photos likely_forged", group, flagged[mask], [False] * mask.sum())
        for group, mask in context.classify_appearance(faces).items()
    ]
    yield from rows
    yield max(rows, key=lambda row: float(str(row["value"]))) | {"set": "worst sex or skin tone"}


def _measure_calibration_error(context: BenchmarkContext, get_calibration: CalibrationGetter) -> Iterator[Row]:
    datasets = [*map(context.get_test_predictions, LABELLED_DATASETS)]
    ratios = [dataset.compute_log_likelihood_ratios(get_calibration(dataset.name)) for dataset in datasets]
    probabilities, label_sets = compute_probability(np.concatenate(ratios)), [dataset.forged for dataset in datasets]
    forged, weights = np.concatenate(label_sets), compute_balanced_weights(label_sets)
    file_labels = [sample.forged for dataset in datasets for sample in dataset.group_rows_by_file()]
    for name, metric in (("brier", metrics.compute_brier_score), ("ece", metrics.compute_calibration_error)):
        estimate = metrics.bootstrap(
            lambda rows, metric=metric: metric(probabilities[rows], forged[rows], weights[rows]),  # type: ignore[misc]
            np.concatenate([dataset.people for dataset in datasets]),
        )
        yield build_row(name, "all sets", estimate, file_labels)
