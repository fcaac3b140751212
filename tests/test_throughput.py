from helpers import ASTRONAUT

from benchmarks.throughput import iter_throughput_rows


def test_throughput_is_measured_in_worker_processes():
    (row,) = iter_throughput_rows("fast", "auto", {"photos": [ASTRONAUT] * 4}, [2])
    assert (row["workload"], row["processes"]) == ("photos", 2) and row["per_second"] > 0
