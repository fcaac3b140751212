"""A bounded queue of uploads, scanned on a thread pool."""

import logging
import shutil
import threading
import time
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from facewitness.api.metrics import Metrics
from facewitness.detector import Detector, ScanOptions
from facewitness.results import Result

log = logging.getLogger(__name__)


class QueueFullError(Exception):
    pass


@dataclass(eq=False)
class ScanTask:
    stream: IO[bytes]
    """The upload. The queue closes it."""
    suffix: str
    """Decides only how an unreadable file is described, as on the command line."""
    options: ScanOptions
    progress: float = 0.0
    is_cancelled: bool = False
    future: Future[Result] = field(init=False)

    def cancel(self) -> None:
        """Drop a queued task, or end a running one at its next progress report."""
        self.is_cancelled = True
        self.future.cancel()

    def report_progress(self, fraction: float) -> None:
        if self.is_cancelled:
            raise CancelledError
        self.progress = fraction


class ScanQueue:
    def __init__(
        self, detector: Detector, metrics: Metrics, upload_directory: Path, worker_count: int, max_queued: int
    ) -> None:
        self._detector, self._metrics, self._upload_directory = detector, metrics, upload_directory
        self._executor = ThreadPoolExecutor(worker_count, "facewitness-api")
        self._capacity = worker_count + max_queued
        self._lock = threading.Lock()
        self._tasks: set[ScanTask] = set()

    def get_unfinished_count(self) -> int:
        return len(self._tasks)

    def check_capacity(self) -> None:
        if len(self._tasks) >= self._capacity:
            raise QueueFullError(f"{self._capacity} scans are queued or running")

    def submit(self, task: ScanTask) -> None:
        """Set `task.future`, or raise `QueueFullError`."""
        with self._lock:
            self.check_capacity()
            task.future = self._executor.submit(copy_context().run, self._run_task, task)
            self._tasks.add(task)
        task.future.add_done_callback(lambda _: self._release_task(task))

    def close(self) -> None:
        with self._lock:
            tasks = [*self._tasks]
        for task in tasks:
            task.cancel()
        self._executor.shutdown(wait=False)

    def _run_task(self, task: ScanTask) -> Result:
        start_time = time.perf_counter()
        try:
            # A path, unlike a stream, can be passed to a detector that scans in another process.
            with NamedTemporaryFile(suffix=task.suffix, dir=self._upload_directory, delete_on_close=False) as file:
                shutil.copyfileobj(task.stream, file)
                task.stream.close()
                file.close()
                result = self._detector.scan(file.name, **(task.options | ScanOptions(progress=task.report_progress)))
        except Exception:
            if not task.is_cancelled:
                log.exception("the scan of an upload failed")
            raise
        self._metrics.record_scan(result, time.perf_counter() - start_time)
        return replace(result, path=None)

    def _release_task(self, task: ScanTask) -> None:
        task.stream.close()
        with self._lock:
            self._tasks.discard(task)
