"""Thread pools. The decoders, OpenCV and the inference runtimes release the GIL, so threads use every core."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import cache, partial
from operator import call
from typing import Self, cast

CPU_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MAX_FILE_WORKERS = min(CPU_COUNT + 1, 8)  # each worker holds one file's decoded pixels

type Progress = Callable[[float], object]
"""Receives the completed fraction of a task. Raising cancels the task."""


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` to `items` on the shared thread pool, and return the results in input order.

    The calling thread runs any task that has not started, so nested calls cannot deadlock.
    """
    items = list(items)
    futures = {index: _get_shared_pool().submit(function, items[index]) for index in range(1, len(items))}
    try:
        results = {0: function(items[0])} if items else {}
        results |= {index: function(items[index]) for index in reversed(futures) if futures[index].cancel()}
        return [results[index] if index in results else futures[index].result() for index in range(len(items))]
    finally:
        for future in futures.values():
            future.cancel()


def run_concurrently[A, B](first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    first_result, second_result = parallel_map(call, [first, second])
    return cast(A, first_result), cast(B, second_result)


class WorkerPool:
    """Runs one task per file. Exiting drops queued tasks, and cancels running ones when they report progress."""

    def __init__(self) -> None:
        self._pool, self._is_closed = ThreadPoolExecutor(MAX_FILE_WORKERS, "facewitness-file"), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._pool.shutdown(cancel_futures=True)

    def start[T, R](self, function: Callable[[T, Progress], R], item: T, progress: Progress) -> Future[R]:
        def report_progress(fraction: float) -> None:
            if self._is_closed:
                raise CancelledError
            progress(fraction)

        return self._pool.submit(function, item, report_progress)


def prefetch_futures[T, R](
    submit: Callable[[T], Future[R]], items: Iterable[T], max_prefetch: int
) -> Iterator[Future[R]]:
    """Yield each item's future in input order, with at most `max_prefetch` later items already submitted."""
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(submit(item))
        if len(pending) > max_prefetch:
            yield pending.popleft()
    yield from pending


def map_files[T, R](
    function: Callable[[T, Progress], R], items: Iterable[T], progress: Progress = lambda _: None
) -> Generator[R, None, None]:
    """Apply `function` to `items` on a `WorkerPool`, and yield the results lazily in input order."""
    with WorkerPool() as workers:
        submit = partial(workers.start, function, progress=progress)
        yield from (future.result() for future in prefetch_futures(submit, items, 2 * MAX_FILE_WORKERS))


@cache
def _get_shared_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, CPU_COUNT - 1), "facewitness")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_shared_pool.cache_clear)  # threads do not survive a fork
