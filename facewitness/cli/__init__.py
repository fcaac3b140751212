"""The `facewitness` command: argument parsing and printing."""

import argparse
import atexit
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from facewitness.cli import dataset_options, references, scan, serve
from facewitness.errors import FacewitnessError
from facewitness.version import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status of the command. Usage and setup errors exit with 2."""
    return _run_command(arguments, argparse.Namespace())


def run_and_exit() -> NoReturn:
    """The console entry point. A local scan skips the teardown of its models, which takes a quarter of a short run."""
    options = argparse.Namespace()
    status = _run_command(None, options)
    if options.command != "scan" or options.ray:
        sys.exit(status)
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(status)


def _run_command(arguments: Sequence[str] | None, options: argparse.Namespace) -> int:
    parser = build_parser()
    parser.parse_args(arguments, options)
    try:
        return int(options.run(options))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the consumer, such as `head`, closed the pipe
        sys.stdout = None
        return 141
    except (FacewitnessError, OSError) as error:
        parser.exit(2, f"facewitness: {error}\n")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="facewitness", description="Was this face swapped, reenacted or generated?")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for add_arguments, name, summary in (
        (scan.add_arguments, "scan", "scan photos, videos and directories"),
        (serve.add_arguments, "serve", "run the web app and the HTTP API"),
        (dataset_options.add_evaluate_arguments, "evaluate", "measure the model on labelled files"),
        (dataset_options.add_calibrate_arguments, "calibrate", "refit the probabilities on labelled files"),
        (references.add_arguments, "references", "enrol, list and remove people"),
    ):
        add_arguments(commands.add_parser(name, help=summary))
    return parser
