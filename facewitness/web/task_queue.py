"""A thread pool that serves its owners in turn, and reports each task's queue position and progress."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Any

from facewitness.utils.concurrency import Progress


@dataclass(eq=False)
class Task[T]:
    owner: Hashable
    function: Callable[[Progress], T]
    future: Future[T] = field(default_factory=Future)
    progress: float = 0.0
    is_cancelled: bool = False
    context: Context = field(default_factory=copy_context)
    """The submitting request's context variables, from which ZeroGPU reads whose quota to charge."""

    def report_progress(self, fraction: float) -> None:
        if self.is_cancelled:
            raise CancelledError
        self.progress = fraction

    def run(self) -> None:
        try:
            self.future.set_result(self.context.run(self.function, self.report_progress))
        except Exception as error:
            self.future.set_exception(error)


class TaskQueue:
    """Round-robin over owners and first-in, first-out for each, so that a large batch does not block other owners."""

    def __init__(self, worker_count: int) -> None:
        self._executor = ThreadPoolExecutor(worker_count, "facewitness-task")
        self._lock = threading.Lock()
        self._pending: dict[Hashable, deque[Task[Any]]] = {}
        self._running: set[Task[Any]] = set()

    def submit[T](self, owner: Hashable, function: Callable[[Progress], T]) -> Task[T]:
        """Queue `function`. It receives a progress callback, which raises `CancelledError` after `cancel`."""
        task = Task(owner, function)
        with self._lock:
            self._pending.setdefault(owner, deque()).append(task)
        self._executor.submit(self._run_next)
        return task

    def cancel(self, task: Task[Any]) -> None:
        """Drop a pending task, or end a running one at its next progress report."""
        with self._lock:
            task.is_cancelled = True
            if task.future.cancel():
                self._remove_pending(task)

    def prioritize(self, task: Task[Any]) -> None:
        """Move a pending task ahead of its owner's other tasks."""
        with self._lock:
            if task in (tasks := self._pending.get(task.owner, deque())):
                tasks.remove(task)
                tasks.appendleft(task)

    def get_positions(self) -> dict[Task[Any], int]:
        """Map each pending task to its position in the order of execution, starting at 1."""
        with self._lock:
            tasks = filter(None, chain.from_iterable(zip_longest(*self._pending.values())))
            return {task: position for position, task in enumerate(tasks, 1)}

    def close(self) -> None:
        """Cancel every task, without waiting for the running ones to end."""
        with self._lock:
            tasks = [*self._running, *chain.from_iterable(self._pending.values())]
        for task in tasks:
            self.cancel(task)
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _run_next(self) -> None:
        with self._lock:
            if not self._pending:
                return
            owner = next(iter(self._pending))
            self._pending[owner] = self._pending.pop(owner)  # moves the owner to the end of the rotation
            task = self._pending[owner][0]
            self._remove_pending(task)
            task.future.set_running_or_notify_cancel()
            self._running.add(task)
        task.run()
        with self._lock:
            self._running.remove(task)

    def _remove_pending(self, task: Task[Any]) -> None:
        if task in (tasks := self._pending.get(task.owner, deque())):
            tasks.remove(task)
            if not tasks:
                del self._pending[task.owner]
