"""Schedule files on an executor, journal their results, and write the output file."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from facewitness.batch.job import STDIN, Job, ScanConfig
from facewitness.batch.journal import Journal
from facewitness.report.tables import encode_results, sort_results
from facewitness.results import Result
from facewitness.utils.atomic_write import write_atomically
from facewitness.utils.concurrency import Progress, WorkerPool, prefetch_futures

MAX_PENDING_FILES = 2000  # files that may be submitted beyond the oldest unfinished one


@dataclass(frozen=True)
class Executor:
    submit: Callable[[str | Path, Progress], Future[Result]]
    fingerprint: str
    backend: str


@contextmanager
def open_local_executor(config: ScanConfig) -> Iterator[Executor]:
    job = Job(config)
    with WorkerPool() as pool:
        yield Executor(partial(pool.start, job.scan_file), job.fingerprint, job.detector.backend)


def scan_files(
    executor: Executor,
    paths: Sequence[str | Path],
    output: Path | None = None,
    on_progress: Callable[[float], object] = lambda _: None,
) -> Iterator[Result]:
    """Yield one result for each path, in order. `on_progress` receives increments, of 1 in total for each file.

    With `output`, an interrupted scan resumes, and `output` is replaced after the last result, unless no file was read.
    """
    journal = Journal(output, f"{executor.fingerprint} {executor.backend}") if output else None
    results = []
    for future in prefetch_futures(partial(_submit_file, executor, journal, on_progress), paths, MAX_PENDING_FILES):
        yield (result := future.result())
        if output:
            results.append(result)
    if output and journal:
        if any_read := any(result.status != "error" for result in results):
            content = encode_results(sort_results(results), output.suffix.lower())
            write_atomically(output, lambda path: path.write_bytes(content))
        if any_read or not journal.has_previous_results:
            journal.delete()


def _submit_file(
    executor: Executor, journal: Journal | None, on_progress: Callable[[float], object], path: str | Path
) -> Future[Result]:
    """The result is journalled as soon as it is complete, even if earlier files are still pending."""
    key, reported_fraction = journal.compute_key(path) if journal and path != STDIN else None, 0.0
    journalled: Future[Result] = Future()

    def report_progress(fraction: float) -> None:
        nonlocal reported_fraction
        on_progress(fraction - reported_fraction)
        reported_fraction = fraction

    def record_result(scanned: Future[Result]) -> None:
        try:
            if journal:
                journal.append_result(key, scanned.result())
            report_progress(1)
            journalled.set_result(scanned.result())
        except BaseException as error:
            journalled.set_exception(error)

    if previous := journal and journal.get_result(key):
        report_progress(1)
        journalled.set_result(previous)
    else:
        executor.submit(path, report_progress).add_done_callback(record_result)
    return journalled
