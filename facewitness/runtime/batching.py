"""Merge concurrent calls into batches, so that a GPU processes faces from several files and frames together."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import NDArray

from facewitness.runtime.interface import MAX_BATCH_SIZE, Outputs


class DynamicBatcher:
    """Merge queued requests into batches of at most `MAX_BATCH_SIZE` rows.

    A batch starts as soon as the previous one finishes; there is no batching delay.
    """

    def __init__(self, run: Callable[[NDArray[Any]], Outputs], shape: tuple[int, ...], backend: str) -> None:
        self._run, self.shape, self.backend = run, shape, backend
        self._queue: deque[tuple[NDArray[Any], Future[Outputs]]] = deque()
        self._run_lock = threading.Lock()

    def __call__(self, batch: NDArray[Any]) -> Outputs:
        future: Future[Outputs] = Future()
        self._queue.append((batch, future))
        with self._run_lock:
            while not future.done():
                self._run_next_batch()
        return future.result()

    def _run_next_batch(self) -> None:
        requests = [self._queue.popleft()]
        while self._queue and sum(len(batch) for batch, _ in (*requests, self._queue[0])) <= MAX_BATCH_SIZE:
            requests.append(self._queue.popleft())
        try:
            outputs, start = self._run(np.concatenate([batch for batch, _ in requests])), 0
        except BaseException as error:
            for _, future in requests:
                future.set_exception(error)
            return
        for batch, future in requests:
            future.set_result({name: values[start : start + len(batch)] for name, values in outputs.items()})
            start += len(batch)
