"""Options and error reporting for the training, export and benchmark commands."""

import logging
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm.contrib.logging import logging_redirect_tqdm

from facewitness.errors import FacewitnessError
from facewitness.utils.cache import get_cache_directory


def add_data_options(parser: ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, default=Path("data"), help="base directory of the recipe's paths")
    cache_directory = get_cache_directory("faces")
    parser.add_argument(
        "--cache", type=Path, default=cache_directory, help="face cache directory (default: %(default)s)"
    )


@contextmanager
def report_errors(parser: ArgumentParser) -> Iterator[None]:
    """Route logging through tqdm, and exit with status 1 and no traceback on a `FacewitnessError`."""
    logging.basicConfig(format="%(message)s")
    for name in ("facewitness", "train", "export"):
        logging.getLogger(name).setLevel(logging.INFO)
    try:
        with logging_redirect_tqdm():
            yield
    except FacewitnessError as error:
        parser.exit(1, f"error: {error}\n")
