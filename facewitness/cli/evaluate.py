"""`facewitness evaluate`."""

from argparse import Namespace
from collections.abc import Iterator

from facewitness.cli.dataset_summary import build_dataset_config, format_excluded_counts, print_dataset_notices
from facewitness.cli.options import open_detector
from facewitness.evaluation.loading import load_datasets
from facewitness.evaluation.plots import EvaluationResult, group_metric_rows
from facewitness.evaluation.run import evaluate_dataset, write_evaluation
from facewitness.report.messages import escape_control_characters


def run_evaluate(options: Namespace) -> int:
    """Return 1 if a file was unreadable, and otherwise 0."""
    detector, results = open_detector(options), []
    options.out.mkdir(parents=True, exist_ok=True)
    with load_datasets(build_dataset_config(options, "test"), detector) as datasets:
        for dataset in datasets:
            print_dataset_notices(dataset, detector.bundle)
            results.append(evaluate_dataset(dataset, detector, degrade=options.degrade))
            print(*map(escape_control_characters, _format_summary(results[-1])), sep="\n", flush=True)
    write_evaluation(results, detector.bundle, options.out)
    print(f"All metrics, with plots: {options.out / 'report.html'}")
    return int(any(dataset.unreadable_count for dataset in datasets))


def _format_summary(result: EvaluationResult) -> Iterator[str]:
    file_count = len(result.scores.by_file.samples)
    yield f"{result.name}: {file_count} files scored, {format_excluded_counts([result.dataset])}"
    for (condition, method, level, signal, counts), metrics in group_metric_rows(result.metrics).items():
        if not condition and (auc := metrics.get("auc")):
            label = f"{signal}, {method}, by {level} ({counts} genuine / forged)"
            yield f"  AUC {auc.value:5.1f} ({auc.low:5.1f} to {auc.high:5.1f})  {label}"
