"""Measure whole scans per second on one back end, with threads alone and with several processes."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from threading import Barrier, BrokenBarrierError

from facewitness import Detector


def measure_throughput(model: str | None, backend: str, paths: Sequence[Path], process_count: int) -> float:
    """Return the photos and sampled video frames per second, after each process has loaded the model and warmed up."""
    context = get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(process_count, context) as pool:
        scan = partial(_time_scans, model, backend, manager.Barrier(process_count))
        counts, durations = zip(
            *pool.map(scan, [paths[index::process_count] for index in range(process_count)]), strict=True
        )
    return sum(counts) / max(durations)


def _time_scans(model: str | None, backend: str, barrier: Barrier, paths: Sequence[Path]) -> tuple[int, float]:
    try:
        detector = Detector(model, backend=backend)
        detector.scan(paths[0])
    except BaseException:
        barrier.abort()
        raise
    with suppress(BrokenBarrierError):  # the process that broke it reports the cause
        barrier.wait()
    start = time.perf_counter()
    results = [*detector.scan_many(paths)]
    return sum(len(result.faces[0].timeline) or 1 for result in results), time.perf_counter() - start


def iter_throughput_rows(
    model: str | None, backend: str, workloads: dict[str, Sequence[Path]], process_counts: Sequence[int]
) -> Iterator[dict[str, object]]:
    for name, paths in workloads.items():
        for process_count in process_counts:
            rate = measure_throughput(model, backend, paths, process_count)
            yield {"workload": name, "backend": backend, "processes": process_count, "per_second": round(rate, 1)}
