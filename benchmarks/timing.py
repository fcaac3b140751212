"""Timing helpers."""

import time
from collections.abc import Callable, Mapping
from statistics import median

Timing = tuple[str, str, float]
"""The interface or back end, the workload, and the duration in seconds."""
ROUND_BUDGET_SECONDS = 0.7


def measure_seconds(task: Callable[[], object], budget_seconds: float = 2) -> float:
    """Return the median duration of the runs that fit in `budget_seconds`: at least three, after one warm-up run.

    A task that takes more than twice the budget runs once.
    """
    durations: list[float] = []
    while sum(durations) < budget_seconds or (len(durations) < 4 and durations[0] < 2 * budget_seconds):
        start = time.perf_counter()
        task()
        durations.append(time.perf_counter() - start)
    return median(durations[1:] or durations)


def time_interleaved[Name](tasks: Mapping[Name, Callable[[], object]]) -> dict[Name, float]:
    """Return each task's median over three interleaved rounds, so that background load affects all equally."""
    rounds = [{name: measure_seconds(task, ROUND_BUDGET_SECONDS) for name, task in tasks.items()} for _ in range(3)]
    return {name: median(round_durations[name] for round_durations in rounds) for name in tasks}
