"""Scans that outlive their request, by id."""

import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from facewitness.api.scan_queue import QueueFullError, ScanTask
from facewitness.api.schemas import JobState, JobStatus

MAX_STORED_JOBS = 10_000


@dataclass(frozen=True)
class Job:
    id: str
    task: ScanTask
    expiry_time: float

    def get_status(self) -> JobStatus:
        future, result = self.task.future, None
        state: JobState = "running" if future.running() else "queued"
        if future.done():
            result = None if future.cancelled() or future.exception() else future.result()
            state = "done" if result else "failed"
        expires_at = datetime.fromtimestamp(self.expiry_time, UTC).isoformat(timespec="seconds")
        return JobStatus(self.id, state, 1.0 if result else round(self.task.progress, 3), expires_at, result)


class JobStore:
    """A job is cancelled and deleted `retention_seconds` after its submission, finished or not."""

    def __init__(self, retention_seconds: float) -> None:
        self._retention_seconds = retention_seconds
        self._jobs: dict[str, Job] = {}

    def check_capacity(self) -> None:
        if len(self._jobs) >= MAX_STORED_JOBS:
            raise QueueFullError(f"{MAX_STORED_JOBS} jobs are stored: delete the finished ones")

    def add_job(self, task: ScanTask) -> Job:
        job = Job(secrets.token_urlsafe(24), task, time.time() + self._retention_seconds)
        self._jobs[job.id] = job
        return job

    def get_job(self, job_id: str) -> Job | None:
        job = self._jobs.get(job_id)
        return job if job and job.expiry_time > time.time() else None

    def delete_job(self, job_id: str) -> None:
        if job := self._jobs.pop(job_id, None):
            job.task.cancel()

    def delete_expired_jobs(self) -> None:
        for job_id in [*self._jobs]:
            if not self.get_job(job_id):
                self.delete_job(job_id)
