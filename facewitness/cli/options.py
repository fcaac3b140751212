"""Options and helpers that several commands share."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from facewitness.batch.job import STDIN
from facewitness.detector import Detector
from facewitness.media import search_directory
from facewitness.report.messages import escape_control_characters, format_count
from facewitness.runtime import BACKENDS

MAX_LISTED_SUFFIXES = 5


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model", help="fast (without the teachers), a bundle directory or a Hugging Face id")
    parser.add_argument("--backend", choices=["auto", *BACKENDS], default="auto", help="auto selects the fastest")
    parser.add_argument("--faces", default="yunet", help="yunet (default) or insightface; NAME:PATH for other weights")


def add_detector_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--prior", type=_parse_prior, default=0.5, help="prior probability of forgery (default: 0.5)")
    parser.add_argument("--references", type=Path, metavar="DIR", help="compare faces with the people enrolled here")
    parser.add_argument("--trust-list", type=Path, metavar="FILE", help="PEM root certificates for Content Credentials")


def open_detector(options: Namespace) -> Detector:
    optional = {name: value for name, value in vars(options).items() if name in ("prior", "references", "trust_list")}
    return Detector(options.model, backend=options.backend, faces=options.faces, **optional)


def expand_paths(paths: Sequence[str]) -> list[str | Path]:
    """Replace each directory with the media files below it, and count its other files on standard error."""
    files: list[str | Path] = []
    for path in paths:
        if path in ("", STDIN) or not (Path(path).is_dir()):
            files.append(path)
            continue
        search = search_directory(Path(path))
        files += search.media
        if search.skipped:
            counts = Counter(file.suffix.lower() or "without an extension" for file in search.skipped)
            listed = [f"{count} {suffix}" for suffix, count in counts.most_common(MAX_LISTED_SUFFIXES)]
            summary = ", ".join(listed + ["..."] * (len(counts) > MAX_LISTED_SUFFIXES))
            print_notice(f"skipped {format_count(len(search.skipped), 'non-media file')} in {path} ({summary})")
        if not search.media:
            print_notice(f"there are no photos or videos in {path}")
    return files


def print_notice(message: str) -> None:
    print(f"facewitness: {escape_control_characters(message)}", file=sys.stderr)


def _parse_prior(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise ArgumentTypeError(f"expected a number between 0 and 1, exclusive, got {text}")
