"""Overhead, throughput and robustness of the HTTP API, on loopback: `python -m benchmarks.api`."""

import argparse
import json
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import av
import httpx
import numpy as np
import psutil
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.inputs import make_portraits
from benchmarks.processes import COMMAND, run_server
from benchmarks.table import RESULTS_DIRECTORY, write_table
from facewitness import Detector
from facewitness.web.limits import MAX_UPLOAD_BYTES

type Row = tuple[str, float]

CLIENT_COUNT, THROUGHPUT_ROUNDS, SOAK_ROUNDS, SOAK_PHOTO_COUNT = 8, 3, 4, 40
REQUEST_WEIGHTS = {"scan": 70, "job": 8, "drop during upload": 10, "drop during scan": 4, "oversized": 4, "bad form": 4}


def post_file(client: httpx.Client, route: str, path: Path, **fields: str) -> httpx.Response:
    return client.post(route, files={"file": (path.name, path.read_bytes())}, data=fields)


def measure_speed(client: httpx.Client, portraits: list[Path]) -> Iterator[Row]:
    """The library and the server alternate, so that a change in the machine's load affects both."""
    detector = Detector()

    def scan_over_http(path: Path) -> None:
        post_file(client, "/v1/scan", path).raise_for_status()

    def measure_milliseconds(function: Any, argument: object) -> float:
        start_time = time.perf_counter()
        function(argument)
        return 1000 * (time.perf_counter() - start_time)

    pairs = [[measure_milliseconds(scan, path) for scan in (detector.scan, scan_over_http)] for path in portraits]
    yield "512 px portrait: ms in the library", median(library for library, _ in pairs)
    yield "512 px portrait: ms over HTTP", median(http for _, http in pairs)
    yield "512 px portrait: ms added by HTTP", median(http - library for library, http in pairs)
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        batch_scans = (lambda paths: [*detector.scan_many(paths)], lambda paths: [*pool.map(scan_over_http, paths)])
        rounds = [[measure_milliseconds(scan, portraits) for scan in batch_scans] for _ in range(THROUGHPUT_ROUNDS)]
    library_rate, http_rate = 1000 * len(portraits) / np.median(rounds, axis=0)
    yield "portraits a second: scan_many", library_rate
    yield f"portraits a second: {CLIENT_COUNT} clients", http_rate
    yield "throughput in percent of scan_many", 100 * http_rate / library_rate


def make_soak_files(directory: Path, portraits: list[Path]) -> list[Path]:
    """Photos that all differ, so that a response sent to the wrong client shows; a video; and damaged files."""
    directory.mkdir()
    with av.open(video := directory / "clip.mkv", "w") as output:
        stream = output.add_stream("libx264", 5, width=512, height=512)
        for _ in range(5):
            output.mux(stream.encode(av.VideoFrame.from_image(Image.open(portraits[0]))))
        output.mux(stream.encode())
    Image.new("RGB", (800, 800)).save(directory / "faceless.bmp")  # larger than what the server buffers in memory
    rng = random.Random(0)
    for index, path in enumerate([video, *portraits[:7]]):
        content = path.read_bytes()
        for name, damaged in (("empty", b""), ("truncated", content[:3000]), ("random", rng.randbytes(3000))):
            (directory / f"{name}-{index}{path.suffix}").write_bytes(damaged)
    return [*portraits[:SOAK_PHOTO_COUNT], *sorted(directory.iterdir())]


def send_request(client: httpx.Client, kind: str, path: Path, expected: dict[str, Any]) -> bool:
    """Return whether the response is the expected one. A dropped request has none."""
    if kind == "scan":
        response = post_file(client, "/v1/scan", path)
        return (response.status_code, response.json()) == (422 if expected["error"] else 200, expected)
    if kind == "job":
        url = post_file(client, "/v1/jobs", path).headers["Location"]
        while (status := client.get(url).json())["state"] in ("queued", "running"):
            time.sleep(0.05)
        return bool(client.delete(url).status_code == 204 and status["result"] == expected)
    if kind == "bad form":
        return post_file(client, "/v1/scan", path, prior="2").status_code == 400
    request = client.build_request("POST", "/v1/scan", files={"file": (path.name, path.read_bytes())})
    body = request.read()
    if kind == "oversized":
        request.headers["Content-Length"], body = str(MAX_UPLOAD_BYTES + 1), b""
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection((request.url.host, request.url.port)) as connection:
        sent_body = body[: len(body) * 3 // 4] if kind == "drop during upload" else body
        connection.sendall(f"POST /v1/scan HTTP/1.1\r\n{head}\r\n".encode() + sent_body)
        return kind != "oversized" or connection.recv(12) == b"HTTP/1.1 413"


def run_soak(client: httpx.Client, server: psutil.Process, paths: list[Path], request_count: int) -> Iterator[Row]:
    scan = subprocess.run([*COMMAND, "scan", "--json", *paths], capture_output=True, check=False)
    lines = zip(paths, scan.stdout.splitlines(), strict=True)
    expected = {path: json.loads(line) | {"path": None} for path, line in lines}
    rng = random.Random(0)
    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        for _ in range(SOAK_ROUNDS):
            kinds = rng.choices([*REQUEST_WEIGHTS], [*REQUEST_WEIGHTS.values()], k=request_count // SOAK_ROUNDS)
            requests = [(kind, path, expected[path]) for kind in kinds for path in [rng.choice(paths)]]
            counts["unexpected"] += [*pool.map(lambda request: send_request(client, *request), requests)].count(False)
            counts["sent"] += len(kinds)
            counts["dropped"] += sum(kind.startswith("drop") for kind in kinds)
            yield f"server's MB after {counts['sent']} mixed requests", server.memory_info().rss // 2**20
    yield "mixed requests that were dropped part-way", counts["dropped"]
    yield "responses that differ from the CLI's or from the expected refusal", counts["unexpected"]


def read_samples(client: httpx.Client, name: str) -> list[Any]:
    families = text_string_to_metric_families(client.get("/metrics").text)
    return [sample for family in families for sample in family.samples if sample.name == name]


def count_leftover_files(client: httpx.Client, server: psutil.Process, temporary_directory: Path) -> int:
    """Count files on disk, and deleted files that the server holds open (on Linux)."""
    while any(sample.value for sample in read_samples(client, "facewitness_unfinished_scans")):
        time.sleep(0.1)
    descriptors = (path.resolve() for path in Path(f"/proc/{server.pid}/fd").glob("*"))
    files = {*descriptors, *(path for path in temporary_directory.rglob("*") if path.is_file())}
    return sum(path.is_relative_to(temporary_directory) and path.suffix != ".lock" for path in files)


def run_schemathesis(client: httpx.Client, directory: Path, example_count: int) -> Iterator[Row]:
    def count_responses() -> float:
        return sum(sample.value for sample in read_samples(client, "facewitness_responses_total"))

    previous_count = count_responses()
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", str(client.base_url.join("openapi.json"))]
    arguments = ["--checks", checks, "--max-examples", str(example_count), "--seed", "0"]
    process = subprocess.run([*command, *arguments], cwd=directory, stdout=sys.stderr, check=False)
    yield "schemathesis: requests to /v1", count_responses() - previous_count
    yield "schemathesis: exit status", process.returncode


def iter_rows(directory: Path, request_count: int) -> Iterator[Row]:
    portraits = sorted(make_portraits(directory / "portraits").iterdir())[: max(10, request_count // 20)]
    (temporary_directory := directory / "server").mkdir()
    with (
        run_server(TMPDIR=str(temporary_directory)) as (url, process_id),
        httpx.Client(base_url=url, timeout=120) as client,
    ):
        server = psutil.Process(process_id)
        yield from measure_speed(client, portraits)
        yield from run_soak(client, server, make_soak_files(directory / "soak", portraits), request_count)
        yield "files left behind", count_leftover_files(client, server, temporary_directory)
        yield from run_schemathesis(client, directory, max(10, request_count // 40))
        responses = read_samples(client, "facewitness_responses_total")
        yield "5xx responses", sum(sample.value for sample in responses if sample.labels["code"].startswith("5"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.api", description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY / "api.csv")
    parser.add_argument("--requests", type=int, default=2000, help="size of the soak test; scales the other parts too")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        rows = iter_rows(Path(name).resolve(), options.requests)
        write_table(options.out, ({"measure": measure, "value": f"{round(value, 1):g}"} for measure, value in rows))


if __name__ == "__main__":
    main()
