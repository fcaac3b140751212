"""Memory over long videos, and the web API under many clients: `python -m benchmarks.load`."""

import argparse
import json
import os
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from gradio_client import Client, handle_file
from PIL import Image

from benchmarks.inputs import MINUTE, make_inputs, repeat_video
from benchmarks.processes import COMMAND, run_server
from benchmarks.table import RESULTS_DIRECTORY, write_table
from facewitness.assets import EXAMPLES

CLIENT_COUNT, UPLOAD_COUNT, ROUND_COUNT = 8, 200, 4


def measure_peak_megabytes(path: Path) -> int:
    """Return the peak resident memory of one scan. Linux only."""
    with subprocess.Popen([*COMMAND, "scan", path], stdout=subprocess.DEVNULL) as scan:
        _, status, usage = os.wait4(scan.pid, 0)
    assert status == 0
    return usage.ru_maxrss // 1024


def make_uploads(directory: Path, video: Path) -> list[Path]:
    """Every valid image is distinct, so that a response sent to the wrong client is detected."""
    directory.mkdir()
    photos, clip = [Image.open(example.path) for example in EXAMPLES], video.read_bytes()
    for index in range(UPLOAD_COUNT):
        path = directory / f"{index:03}.{'mp4' if index % 25 == 0 else 'jpg'}"
        if index % 25 == 0:
            path.write_bytes(clip[: len(clip) // 2] if index % 50 else clip)
            continue
        Image.fromarray(np.asarray(photos[index % 3])[index // 8 + 300 * (index % 10 == 1) :, index % 50 :]).save(path)
        if index % 4 == 2:
            path.write_bytes([b"", b"<html>", path.read_bytes()[:4000]][index % 3])
    return sorted(directory.iterdir())


def measure_concurrent_clients(uploads: list[Path]) -> Iterator[tuple[str, float]]:
    scanned = subprocess.run([*COMMAND, "scan", "--json", *uploads], capture_output=True, check=False)
    expected = [json.loads(line) | {"path": None} for line in scanned.stdout.splitlines()]
    with run_server() as (address, server), ThreadPoolExecutor(CLIENT_COUNT) as pool:
        clients = [Client(address, verbose=False) for _ in range(CLIENT_COUNT)]
        responses: dict[Path, object] = {}

        def send_files(client: Client, paths: list[Path]) -> dict[Path, object]:
            return {path: client.predict(handle_file(path), api_name="/scan") for path in paths}

        for start in range(0, UPLOAD_COUNT, UPLOAD_COUNT // ROUND_COUNT):
            chunk = uploads[start : start + UPLOAD_COUNT // ROUND_COUNT]
            for response in pool.map(
                send_files, clients, (chunk[offset::CLIENT_COUNT] for offset in range(CLIENT_COUNT))
            ):
                responses |= response
            yield f"server's MB after {len(responses)} uploads", psutil.Process(server).memory_info().rss // 2**20
    yield "uploads that are errors", sum(result["status"] == "error" for result in expected)
    yield (
        "answers equal to the CLI's",
        sum(responses[path] == response for path, response in zip(uploads, expected, strict=True)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY / "load.csv")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        minute = make_inputs(directory)[MINUTE]
        rows: list[tuple[str, float]] = [
            ("peak MB for one minute of 1080p", measure_peak_megabytes(minute)),
            ("peak MB for ten minutes of 1080p", measure_peak_megabytes(repeat_video(directory / "loop.mp4", 600))),
            *measure_concurrent_clients(make_uploads(directory / "uploads", directory / "loop.mp4")),
        ]
    write_table(options.out, ({"measure": metric, "value": value} for metric, value in rows))


if __name__ == "__main__":
    main()
