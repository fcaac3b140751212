"""The `/v1` routes."""

import asyncio
import json
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.requests import ClientDisconnect

from facewitness.api.jobs import Job, JobStore
from facewitness.api.scan_queue import ScanQueue, ScanTask
from facewitness.api.schemas import ErrorResponse, JobStatus, ScanForm
from facewitness.detector import Detector, ScanOptions
from facewitness.errors import ReferenceSetError
from facewitness.media import MAX_SECONDS
from facewitness.media.files import has_video_suffix
from facewitness.results import Result

type ResponseSchemas = dict[int | str, dict[str, Any]]

# The routes parse the form themselves, because FastAPI would read the whole body before a full queue can refuse it.
FORM_SCHEMA = {
    "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": ScanForm.model_json_schema()}}}
}
UPLOAD_ERRORS: ResponseSchemas = {
    400: {"model": ErrorResponse, "description": "The form is malformed, or `claimed` is not enrolled"},
    413: {"content": {"text/plain": {}}, "description": "The body exceeds the limit"},
    429: {"model": ErrorResponse, "description": "The queue is full. Retry after `Retry-After` seconds"},
}
JOB_ERRORS: ResponseSchemas = {"4XX": {"model": ErrorResponse, "description": "404: unknown, expired or deleted"}}
MAX_FORM_FIELDS, MAX_FIELD_BYTES = 8, 4096


def build_router(
    detector: Detector, scan_queue: ScanQueue, job_queue: ScanQueue, jobs: JobStore, max_duration_seconds: float
) -> APIRouter:
    """`max_duration_seconds` limits `/v1/scan`. Jobs accept any video that the command line does."""
    router = APIRouter(prefix="/v1", generate_unique_id_function=lambda route: route.name)

    async def submit_upload(request: Request, queue: ScanQueue, max_seconds: float) -> ScanTask:
        queue.check_capacity()
        try:
            form_data = await request.form(max_files=1, max_fields=MAX_FORM_FIELDS, max_part_size=MAX_FIELD_BYTES)
        except ClientDisconnect as error:
            raise HTTPException(400, "the connection closed before the end of the body") from error
        try:
            form = _validate_form(form_data)
            if form.claimed is not None:
                await run_in_threadpool(_check_claimed_name, detector, form.claimed)
            suffix = PurePath(form.file.filename or "").suffix if has_video_suffix(form.file.filename) else ""
            options = ScanOptions(prior=form.prior or detector.prior, claimed=form.claimed, longest=max_seconds)
            queue.submit(task := ScanTask(form.file.file, suffix, options))
        except BaseException:
            await form_data.close()
            raise
        return task

    def require_job(job_id: str) -> Job:
        if not (job := jobs.get_job(job_id)):
            raise HTTPException(404, "there is no such job: it may have expired or been deleted")
        return job

    unreadable: ResponseSchemas = {422: {"model": Result, "description": "The file is unreadable: see `error_code`"}}

    @router.post("/scan", response_model=Result, responses=UPLOAD_ERRORS | unreadable, openapi_extra=FORM_SCHEMA)
    async def scan_file(request: Request) -> Response:
        """Scan one photo or video, and return the object that `facewitness scan --json` prints."""
        task = await submit_upload(request, scan_queue, max_duration_seconds)
        scan, disconnect = asyncio.wrap_future(task.future), asyncio.ensure_future(request.receive())
        try:
            futures: list[asyncio.Future[Any]] = [scan, disconnect]
            await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
            if not scan.done():
                raise HTTPException(499, "the client closed the connection")
            result = scan.result()
        finally:
            task.cancel()
            scan.cancel()
            disconnect.cancel()
        return _encode_json(result, 422 if result.status == "error" else 200)

    @router.post("/jobs", status_code=202, response_model=JobStatus, responses=UPLOAD_ERRORS, openapi_extra=FORM_SCHEMA)
    async def create_job(request: Request) -> Response:
        """Queue a scan, for a video that takes too long for one request."""
        jobs.check_capacity()
        job = jobs.add_job(await submit_upload(request, job_queue, MAX_SECONDS))
        response = _encode_json(job.get_status(), 202)
        response.headers["Location"] = f"/v1/jobs/{job.id}"
        return response

    @router.get("/jobs/{job_id}", response_model=JobStatus, responses=JOB_ERRORS)
    def get_job(job_id: str) -> Response:
        """Return a job's progress and, once it is done, its result."""
        return _encode_json(require_job(job_id).get_status(), 200)

    @router.delete("/jobs/{job_id}", status_code=204, responses=JOB_ERRORS)
    def delete_job(job_id: str) -> None:
        """Cancel a job, and delete its upload and result."""
        jobs.delete_job(require_job(job_id).id)

    return router


def _validate_form(form_data: FormData) -> ScanForm:
    if len(form_data.multi_items()) != len(form_data):
        raise HTTPException(400, "a form field is repeated")
    try:
        # An HTML form sends an empty string for an optional field that was left blank.
        return ScanForm.model_validate({name: value for name, value in form_data.items() if value != ""})
    except ValidationError as error:
        causes = "; ".join(
            f"{detail['loc'][0] if detail['loc'] else 'field'!a}: {detail['msg']}" for detail in error.errors()
        )
        raise HTTPException(400, f"expected a multipart form with a file in the field 'file' ({causes})") from error


def _check_claimed_name(detector: Detector, name: str) -> None:
    if detector.references is None:
        raise HTTPException(400, "'claimed' requires a server that was started with --references")
    try:
        detector.references.resolve_name(name)
    except ReferenceSetError as error:
        raise HTTPException(400, f"'claimed': {error}") from error


def _encode_json(body: Result | JobStatus, status_code: int) -> Response:
    """Serialize as the command line does: in ASCII, so that a lone surrogate in metadata cannot fail."""
    return Response(json.dumps(asdict(body)), status_code, {"Cache-Control": "no-store"}, "application/json")
