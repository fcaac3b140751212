"""Measure a bundle: `python -m benchmarks.accuracy --data DIR [--model M] [--baseline OLDER]`."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import compression, fairness, identity, robustness, targets, verdicts, video_and_quality
from benchmarks.context import BenchmarkContext, Row
from benchmarks.table import RESULTS_DIRECTORY, write_table
from facewitness import Detector
from facewitness.bundle import FAST_MODEL
from facewitness.datasets.face_cache import FaceCache
from facewitness.evaluation.output_cache import enable_output_cache
from train.cli import add_data_options, report_errors

TABLES = {
    "targets": (targets.measure_auc, targets.measure_verdicts, targets.measure_noise_sensitivity),
    "verdicts": (
        verdicts.measure_auc,
        verdicts.measure_verdict_rates,
        verdicts.measure_false_positives,
        verdicts.measure_precision_loss,
    ),
    "identity": (
        identity.measure_verification,
        identity.measure_auc_without_references,
        identity.measure_same_clip_references,
        identity.measure_other_image_references,
        identity.measure_false_matches,
        identity.measure_identification,
        identity.measure_claims,
    ),
    "casework": (
        video_and_quality.measure_videos,
        video_and_quality.measure_crowds,
        video_and_quality.measure_verdict_flips,
        video_and_quality.measure_quality_limits,
    ),
    "compression": (compression.measure_compression,),
    "robustness": (robustness.measure_confounders, robustness.measure_degradations),
    "fairness": (fairness.measure_false_positives,),
}


def iter_rows(context: BenchmarkContext, table: str) -> Iterator[Row]:
    for benchmark in TABLES[table]:
        yield from ({"model": context.detector.bundle.version} | row for row in benchmark(context))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add_data_options(parser)
    parser.add_argument("--model", help="default: the shipped bundle")
    parser.add_argument("--baseline", help="an older bundle, to add to the table `targets`")
    parser.add_argument("--tables", nargs="*", choices=TABLES, default=list(TABLES))
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY, help="directory for the CSV files")
    options = parser.parse_args(arguments)

    def open_context(model: str | None) -> BenchmarkContext:
        detector = Detector(model)
        enable_output_cache(detector.scorer.predictors, options.cache)
        return BenchmarkContext(detector, options.data, FaceCache(options.cache, detector.face_detector))

    with report_errors(parser):
        context = open_context(options.model)
        variants = {"default": context}
        if context.detector.bundle.manifest.teachers:
            variants[FAST_MODEL] = context.drop_teachers()
        if options.baseline:
            variants["baseline"] = open_context(options.baseline)
        for table in options.tables:
            rows = iter_rows(context, table)
            if table == "targets":
                rows = ({"variant": name} | row for name in variants for row in iter_rows(variants[name], "targets"))
            write_table(options.out / f"{table}.csv", rows)


if __name__ == "__main__":
    main()
