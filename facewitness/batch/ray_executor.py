"""Scan files on a Ray cluster. Every node must see the same files at the same paths."""

import logging
import os
import sys
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from facewitness.batch.job import Job, ScanConfig
from facewitness.batch.runner import Executor
from facewitness.errors import FacewitnessError, SetupError
from facewitness.media.files import has_video_suffix
from facewitness.results import Result
from facewitness.runtime.backends import CPU_BACKENDS
from facewitness.utils.concurrency import Progress

MAX_RETRIES = 3
GPU_FRACTION = 0.25  # a worker spends most of its time on decoding and face detection

_jobs: dict[ScanConfig, Job] = {}  # on a worker: keeps the model loaded between tasks


@contextmanager
def open_ray_executor(config: ScanConfig, address: str) -> Iterator[Executor]:
    try:
        import ray
    except ImportError as error:
        raise SetupError('--ray needs the `ray` extra (`pip install ".[ray]"` in a clone)') from error
    with redirect_stdout(sys.stderr):  # Ray prints to standard output, which is reserved for results
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, include_dashboard=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise SetupError(f"cannot reach Ray at {address}: {error}") from error
        try:
            driver = _Driver(ray, config)
            yield Executor(driver.submit_file, driver.fingerprint, driver.backend)
        except ray.exceptions.RayTaskError as error:
            raise FacewitnessError(f"on a Ray worker: {error.cause}") from error
        except ray.exceptions.RayError as error:
            raise FacewitnessError(f"Ray failed: {error}") from error
        finally:
            ray.shutdown()


class _Driver:
    def __init__(self, ray: Any, config: ScanConfig) -> None:
        self._exceptions, self._job_arguments = ray.exceptions, (config, Path.cwd())
        use_gpus = config.backend not in CPU_BACKENDS and ray.cluster_resources().get("GPU")
        remote = ray.remote(num_cpus=1, num_gpus=GPU_FRACTION if use_gpus else 0, max_retries=MAX_RETRIES, max_calls=0)
        self._scan_file = remote(_scan_file)
        self.fingerprint, self.backend = ray.get(remote(_describe_job).remote(*self._job_arguments))

    def submit_file(self, path: str | Path, _: Progress) -> Future[Result]:
        future: Future[Result] = Future()
        task = self._scan_file.remote(*self._job_arguments, self.fingerprint, path, _get_file_size(path))
        task.future().add_done_callback(partial(self._resolve_future, future, path))
        return future

    def _resolve_future(self, future: Future[Result], path: str | Path, task: Future[Result]) -> None:
        exceptions = self._exceptions
        try:
            future.set_result(task.result())
        except (exceptions.WorkerCrashedError, exceptions.NodeDiedError, exceptions.OutOfMemoryError):
            future.set_result(_build_error_result(path, f"the Ray worker died on all {MAX_RETRIES + 1} attempts"))
        except BaseException as error:
            future.set_exception(error)


def _get_job(config: ScanConfig, working_directory: Path) -> Job:
    try:
        os.chdir(working_directory)
    except OSError as error:
        raise SetupError(f"cannot change to {working_directory}: run from a directory that all nodes share") from error
    return _jobs.setdefault(config, Job(config))


def _describe_job(config: ScanConfig, working_directory: Path) -> tuple[str, str]:
    job = _get_job(config, working_directory)
    return job.fingerprint, job.detector.backend


def _scan_file(
    config: ScanConfig, working_directory: Path, fingerprint: str, path: str | Path, expected_size: int | None
) -> Result:
    job = _get_job(config, working_directory)
    if job.fingerprint != fingerprint:
        raise SetupError("its model or reference set differs from another worker's")
    if _get_file_size(path) != expected_size:
        return _build_error_result(path, "the file is missing or differs on the Ray worker: all nodes must share it")
    return job.scan_file(path)


def _get_file_size(path: str | Path) -> int | None:
    with suppress(OSError):
        return Path(path).stat().st_size
    return None


def _build_error_result(path: str | Path, message: str) -> Result:
    kind: Literal["image", "video"] = "video" if has_video_suffix(path) else "image"
    return Result(os.fspath(path), kind, "error", message, error_code="worker_failed")
