"""Fair scheduling, queue positions and cancellation."""

import threading
from concurrent.futures import CancelledError
from contextlib import closing
from contextvars import ContextVar

import pytest
from helpers import wait_until
from hypothesis import given
from hypothesis import strategies as st

from facewitness.web.task_queue import TaskQueue


def submit_blocker(queue, released):
    def block(progress):
        while not released.wait(0.001):
            progress(0.5)

    task = queue.submit("blocker", block)
    wait_until(lambda: task.progress == 0.5)
    return task


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["keep", "cancel", "prioritize"])), max_size=12))
def test_tasks_run_in_order_of_reported_positions(submissions):
    released, executed, indices = threading.Event(), [], {}
    with closing(TaskQueue(1)) as queue:
        submit_blocker(queue, released)
        for index, (owner, action) in enumerate(submissions):
            task = queue.submit(owner, lambda _, index=index: executed.append(index))
            indices[task] = index
            if action != "keep":
                getattr(queue, action)(task)
        positions = queue.get_positions()
        released.set()
        for task in positions:
            task.future.result(60)
    assert executed == [indices[task] for task in sorted(positions, key=positions.get)]
    assert sorted(executed) == [index for index, (_, action) in enumerate(submissions) if action != "cancel"]


def test_large_batch_does_not_block_another_owner():
    with closing(TaskQueue(1)) as queue:
        submit_blocker(queue, threading.Event())
        for _ in range(200):
            queue.submit("batch", lambda _: None)
        task = queue.submit("visitor", lambda _: None)
        assert queue.get_positions()[task] == 2


def test_cancel_ends_running_task_and_next_task_gets_submitter_context():
    variable = ContextVar("variable")
    with closing(TaskQueue(1)) as queue:
        blocker = submit_blocker(queue, threading.Event())
        variable.set("submitter")
        task = queue.submit("visitor", lambda _: variable.get())
        queue.cancel(blocker)
        with pytest.raises(CancelledError):
            blocker.future.result(60)
        assert task.future.result(60) == "submitter"
