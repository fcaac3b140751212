"""`facewitness scan`."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from tqdm import tqdm

from facewitness.batch.job import STDIN, ScanConfig
from facewitness.batch.ray_executor import open_ray_executor
from facewitness.batch.runner import open_local_executor, scan_files
from facewitness.cli.options import add_detector_arguments, expand_paths, print_notice
from facewitness.errors import FacewitnessError
from facewitness.report.tables import FORMATS, format_json_line
from facewitness.report.text import format_result, format_result_table
from facewitness.results import Result, Verdict

PROGRESS_FORMAT = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} files [{elapsed}<{remaining}]"
FAILING_VERDICTS = {
    Verdict.LIKELY_FORGED.value: {Verdict.LIKELY_FORGED},
    Verdict.INCONCLUSIVE.value: {Verdict.LIKELY_FORGED, Verdict.INCONCLUSIVE},
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a file, a directory to search, or - for standard input"
    )
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each file")
    parser.add_argument("--claimed", metavar="NAME", help="compare with this enrolled person only")
    parser.add_argument("--report", type=Path, metavar="DIR", help="write each file's report and images below DIR")
    parser.add_argument(
        "--output", type=_parse_output_path, metavar="FILE", help="a .csv or .jsonl file; an interrupted scan resumes"
    )
    parser.add_argument(
        "--fail-on", choices=FAILING_VERDICTS, help="exit with 3 if a file has this verdict or a worse one"
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="distribute the files over this Ray cluster")
    add_detector_arguments(parser)
    parser.set_defaults(run=run_scan)


def run_scan(options: Namespace) -> int:
    """Return 3 if a verdict matches `--fail-on`, else 1 if a file was not decoded completely, else 0."""
    if STDIN in options.paths and (options.ray or options.paths.count(STDIN) > 1 or sys.stdin.isatty()):
        raise FacewitnessError(
            "- reads one file from a pipe or a redirection, and cannot be repeated or used with --ray"
        )
    output_notice = f"; {options.output} was not changed" if options.output else ""
    if not (paths := expand_paths(options.paths)):
        raise FacewitnessError(f"nothing to scan{output_notice}")
    config = ScanConfig(
        options.model,
        options.backend,
        options.faces,
        options.prior,
        options.references,
        options.claimed,
        options.report,
        options.trust_list,
    )
    stdout = sys.stdout  # the Ray executor redirects sys.stdout
    table: list[Result] = []
    verdicts: set[Verdict | None] = set()
    all_decoded, any_read = True, False
    try:
        with (
            tqdm(total=len(paths), bar_format=PROGRESS_FORMAT, disable=None, leave=False, delay=0.5, miniters=0) as bar,
            open_ray_executor(config, options.ray) if options.ray else open_local_executor(config) as executor,
        ):
            options.executor = executor  # keeps the models alive for `run_and_exit`

            def advance_bar(increment: float) -> None:
                bar.update(min(increment, len(paths) - bar.n))  # rounding can take the sum past the total

            if not options.json or sys.stderr.isatty():
                print_notice(f"scanning on {executor.backend}")
            for result in scan_files(executor, paths, options.output, advance_bar):
                verdicts.add(result.verdict)
                all_decoded &= result.fully_decoded
                any_read |= result.status != "error"
                if options.json:
                    bar.clear()
                    print(format_json_line(result), end="", file=stdout, flush=True)
                else:
                    table.append(result)
    except KeyboardInterrupt:
        advice = "Repeat the command to resume." if options.output else "With --output, a scan can be resumed."
        print_notice(f"interrupted. {advice}")
        raise
    finally:
        if table:
            print(format_result(table[0]) if len(paths) == 1 else format_result_table(table), flush=True)
    if options.output and not any_read:
        print_notice(f"no file could be read{output_notice}")
    return 3 if verdicts & FAILING_VERDICTS.get(options.fail_on, set()) else int(not all_decoded)


def _parse_output_path(text: str) -> Path:
    if Path(text).suffix.lower() not in FORMATS or Path(text).is_dir():
        raise ArgumentTypeError(f"expected a file name that ends in {' or '.join(FORMATS)}, got {text}")
    return Path(text)
