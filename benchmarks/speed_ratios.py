"""Time scans against the least work that they could take, side by side: `python -m benchmarks.speed_ratios`."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import av

from benchmarks.inputs import CROWD, LARGE_PORTRAIT, MINUTE, PORTRAIT, make_inputs
from benchmarks.processes import COMMAND, ENVIRONMENT
from benchmarks.table import RESULTS_DIRECTORY, write_table
from benchmarks.timing import time_interleaved
from facewitness import Detector
from facewitness.bundle import FAST_MODEL
from facewitness.media import read_image
from facewitness.pipeline.video_scan import SAMPLE_INTERVAL_SECONDS
from facewitness.report.html import Report

type Task = Callable[[], object]


def decode_samples(path: Path) -> None:
    """Decode the reference frames with PyAV alone, and convert those that a scan samples to RGB."""
    with av.open(path) as container:
        decoder, due = container.streams.video[0].codec_context, 0.0
        decoder.thread_type, decoder.skip_frame = "AUTO", "NONREF"
        for frame in container.decode(video=0):
            if (frame.time or 0) >= due:
                frame.to_ndarray(format="rgb24")
                due += SAMPLE_INTERVAL_SECONDS


def iter_comparisons(inputs: dict[str, Path]) -> Iterator[tuple[str, str, Task, Task]]:
    """Yield the model, the comparison's name, the task and its baseline."""

    def scan_after_decoding(detector: Detector) -> None:
        read_image(inputs[LARGE_PORTRAIT])
        detector.scan(inputs[PORTRAIT])

    def render_report(detector: Detector) -> None:
        Report(detector.examine(inputs[CROWD]), detector).render_document()

    detectors = {"default": Detector(), FAST_MODEL: Detector(FAST_MODEL)}
    for model, detector in detectors.items():
        name = f"{LARGE_PORTRAIT}, against decoding it and scanning a {PORTRAIT}"
        yield model, name, partial(detector.scan, inputs[LARGE_PORTRAIT]), partial(scan_after_decoding, detector)
        name = f"{CROWD} with its report, against without"
        yield model, name, partial(render_report, detector), partial(detector.scan, inputs[CROWD])
    scan_video = partial(detectors[FAST_MODEL].scan, inputs[MINUTE])
    yield FAST_MODEL, f"{MINUTE}, against decoding it", scan_video, partial(decode_samples, inputs[MINUTE])

    run_process = partial(subprocess.run, check=True, capture_output=True, env=ENVIRONMENT)
    scan_process = partial(run_process, [*COMMAND, "scan", "--model", FAST_MODEL, str(inputs[PORTRAIT])])
    import_process = partial(run_process, [sys.executable, "-c", "import openvino, cv2"])
    yield FAST_MODEL, f"CLI on a {PORTRAIT}, against importing openvino and cv2", scan_process, import_process


def measure_ratios(inputs: dict[str, Path]) -> Iterator[dict[str, object]]:
    for model, name, task, baseline in iter_comparisons(inputs):
        seconds = time_interleaved({"ms": task, "baseline_ms": baseline})
        milliseconds = {key: round(1000 * value) for key, value in seconds.items()}
        yield {
            "model": model,
            "comparison": name,
            **milliseconds,
            "ratio": round(seconds["ms"] / seconds["baseline_ms"], 2),
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed_ratios", description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY / "speed_ratios.csv")
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        write_table(options.out, measure_ratios(make_inputs(Path(directory))))


if __name__ == "__main__":
    main()
