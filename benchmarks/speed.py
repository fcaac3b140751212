"""Time the library, the CLI, the web API and the baselines: `python -m benchmarks.speed`."""

import argparse
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

import numpy as np
from gradio_client import Client, handle_file

from benchmarks.inputs import DIRECTORY, make_inputs, make_portraits
from benchmarks.networks import BASELINES, create_baseline_task, time_networks
from benchmarks.processes import COMMAND, ENVIRONMENT, run_server
from benchmarks.table import RESULTS_DIRECTORY, write_table
from benchmarks.timing import Timing, measure_seconds, time_interleaved
from facewitness import Detector
from facewitness.bundle import FAST_MODEL
from facewitness.media import media_in
from facewitness.report.html import Report
from facewitness.scoring.gallery import Gallery

REFERENCE_COUNT = 100_000
FAST_INTERFACE = f"library, model {FAST_MODEL}"
INTERFACES = {"default": "library", FAST_MODEL: FAST_INTERFACE}


def time_with_baselines(detector: Detector, directory: Path) -> Iterator[Timing]:
    def scan_directory(scanner: Detector) -> None:
        list(scanner.scan_many(media_in(directory)))

    scanners = {"library": detector, FAST_INTERFACE: Detector(FAST_MODEL)}
    tasks: dict[tuple[str, str], Callable[[], object]] = {
        (interface, DIRECTORY): partial(scan_directory, scanner) for interface, scanner in scanners.items()
    }
    tasks |= {("eager torch (f32, cpu), batch 1", title): create_baseline_task(title) for title in BASELINES}
    yield from ((*labels, seconds) for labels, seconds in time_interleaved(tasks).items())


def time_gallery_search(detector: Detector) -> Iterator[Timing]:
    thresholds, rng = detector.bundle.manifest.identity_scale, np.random.default_rng(0)
    assert thresholds and detector.ict
    embeddings = rng.standard_normal((REFERENCE_COUNT, 2, detector.ict.width), np.float32)
    embeddings /= np.linalg.norm(embeddings, axis=-1, keepdims=True)
    gallery = Gallery(
        range(REFERENCE_COUNT), [str(row // 5) for row in range(REFERENCE_COUNT)], embeddings.astype(np.float16)
    )
    yield (
        "library",
        f"search of {REFERENCE_COUNT:,} references",
        measure_seconds(partial(gallery.compare, embeddings[7], thresholds)),
    )


def time_library(detector: Detector, inputs: dict[str, Path]) -> Iterator[Timing]:
    def build_report(path: Path) -> None:
        Report(detector.examine(path), detector).render_document()

    fast_detector = Detector(FAST_MODEL)
    for name, path in inputs.items():
        yield FAST_INTERFACE, name, measure_seconds(partial(fast_detector.scan, path))
        yield "library", name, measure_seconds(partial(detector.scan, path))
        yield "library, with the report", name, measure_seconds(partial(build_report, path))


def time_cli(inputs: dict[str, Path], directory: Path) -> Iterator[Timing]:
    for name, path in (inputs | {DIRECTORY: directory}).items():
        scan = partial(
            subprocess.run, [*COMMAND, "scan", "--json", str(path)], check=True, capture_output=True, env=ENVIRONMENT
        )
        yield "CLI, from process start", name, measure_seconds(scan)


def time_web_api(inputs: dict[str, Path]) -> Iterator[Timing]:
    start = time.perf_counter()
    with run_server() as (address, _):
        urlopen(address).close()
        yield "web app", "process start to page served", time.perf_counter() - start
        client = Client(address, verbose=False)
        for name, path in inputs.items():
            yield "web API", name, measure_seconds(partial(client.predict, handle_file(path), api_name="/scan"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY / "speed.csv")
    parser.add_argument("--networks", action="store_true", help="also time the networks alone on each CPU back end")
    options = parser.parse_args()
    detector = Detector()
    print(f"Scans run on {detector.backend}.")
    with TemporaryDirectory() as temporary_directory:
        inputs, directory = (
            make_inputs(Path(temporary_directory)),
            make_portraits(Path(temporary_directory) / "portraits"),
        )
        benchmarks = (
            time_with_baselines(detector, directory),
            time_library(detector, inputs),
            time_gallery_search(detector),
            time_networks(detector.bundle) if options.networks else (),
            time_cli(inputs, directory),
            time_web_api(inputs),
        )
        timings = (timing for benchmark in benchmarks for timing in benchmark)
        write_table(
            options.out,
            (
                {"interface": interface, "workload": workload, "ms": round(1000 * seconds, 2)}
                for interface, workload, seconds in timings
            ),
        )


if __name__ == "__main__":
    main()
