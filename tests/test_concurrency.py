"""Concurrent execution gives the same results as sequential execution."""

import subprocess
import sys
import threading
from concurrent.futures import CancelledError

import pytest
from helpers import ADMIRAL, ALTERED, ASTRONAUT
from hypothesis import given
from hypothesis import strategies as st

from facewitness import Detector
from facewitness.utils.concurrency import WorkerPool, parallel_map


@given(st.lists(st.lists(st.integers(), max_size=20), max_size=20))
def test_nested_parallel_map_preserves_order(rows):
    assert parallel_map(lambda row: parallel_map(str, row), rows) == [[*map(str, row)] for row in rows]


@given(st.integers(0, 9))
def test_parallel_map_propagates_exception_of_any_task(failing_index):
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda number: 1 / (number - failing_index), range(10))


def test_worker_pool_exit_cancels_running_task():
    started = threading.Event()

    def run_forever(_, progress):
        while True:
            progress(0)

    with WorkerPool() as workers:
        future = workers.start(run_forever, None, lambda _: started.set())
        started.wait()
    assert isinstance(future.exception(), CancelledError)


def test_scan_many_equals_sequential_scans(detector, astronaut):
    sources = [ASTRONAUT, __file__, ADMIRAL, astronaut, ALTERED] * 4
    assert [*detector.scan_many(iter(sources))] == [*map(detector.scan, sources)]


def test_concurrent_first_inference_does_not_deadlock():
    script = """
import sys, numpy as np
from concurrent.futures import ThreadPoolExecutor
from facewitness import Detector
detector = Detector(backend="openvino")
def run_inference(image):
    detector.cdc.compute_logits([image])
    return detector.face_detector.detect_faces(image)
sys.setswitchinterval(1e-6)
side = detector.cdc.crop.size
print(*ThreadPoolExecutor(8).map(run_inference, np.zeros((8, side, side, 3), np.uint8)))"""
    for _ in range(4):
        assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120).stdout.count(b"[]") == 8


@pytest.mark.parametrize("corruption", ["none", "emptied", "truncated", "changed", "unwritable"])
def test_compiled_model_cache_does_not_change_results(tmp_path, monkeypatch, corruption):
    expected = Detector("fast").scan(ALTERED)
    monkeypatch.setenv("FACEWITNESS_CACHE", __file__ if corruption == "unwritable" else str(tmp_path))
    Detector("fast")
    cached_files = [*tmp_path.rglob("*.blob")]
    assert len(cached_files) == (0 if corruption == "unwritable" else 3)
    for file in cached_files:
        content, half = file.read_bytes(), file.stat().st_size // 2
        changed = content[:half] + bytes(50_000) + content[half + 50_000 :]
        file.write_bytes({"emptied": b"", "truncated": content[:half], "changed": changed}.get(corruption, content))
    assert Detector("fast").scan(ALTERED) == expected
