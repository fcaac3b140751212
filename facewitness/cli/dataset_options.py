"""The arguments of `evaluate` and `calibrate`. The commands are imported on use, to keep `scan` quick to start."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from facewitness.cli.options import add_model_arguments


def add_evaluate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default="evaluation", metavar="DIR", help="default: %(default)s")
    parser.add_argument("--references", type=Path, metavar="DIR", help="also measure ICT-Ref with these people")
    parser.add_argument("--degrade", action="store_true", help="also measure under 35 degradations")
    _add_dataset_arguments(parser)
    parser.set_defaults(run=_run_evaluate)


def add_calibrate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default="calibrated-model", metavar="DIR", help="default: %(default)s")
    _add_dataset_arguments(parser)
    parser.set_defaults(run=_run_calibrate)


def _add_dataset_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("datasets", nargs="+", metavar="DATASET", help="a directory or CSV; PATH@train selects a split")
    parser.add_argument("--frames", type=_parse_count, default=8, metavar="N", help="frames per video (default: 8)")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep the detected faces for later runs")
    parser.add_argument(
        "--include-training-videos", action="store_true", help="keep videos that the model was trained on"
    )
    add_model_arguments(parser)


def _run_evaluate(options: Namespace) -> int:
    from facewitness.cli.evaluate import run_evaluate

    return run_evaluate(options)


def _run_calibrate(options: Namespace) -> int:
    from facewitness.cli.calibrate import run_calibrate

    return run_calibrate(options)


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected an integer of at least 1, got {text}")
    return int(text)
