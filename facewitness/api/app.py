"""Assemble the FastAPI application: routes, limits, metrics and authentication."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from facewitness.api.auth import PUBLIC_PATH, ApiKeyMiddleware
from facewitness.api.jobs import JobStore
from facewitness.api.metrics import Metrics, ResponseCounterMiddleware
from facewitness.api.routes import build_router
from facewitness.api.scan_queue import QueueFullError, ScanQueue
from facewitness.api.schemas import ErrorResponse, Health
from facewitness.detector import Detector
from facewitness.utils.concurrency import MAX_FILE_WORKERS
from facewitness.version import __version__

JOB_WORKERS = 2  # jobs have their own threads, so that long videos cannot occupy those of /v1/scan
RETRY_AFTER_SECONDS = 2


@dataclass(frozen=True)
class ApiLimits:
    max_body_bytes: int
    max_duration_seconds: float
    max_queued: int
    retention_seconds: float
    cleanup_interval_seconds: float


def create_api(detector: Detector, upload_directory: Path, limits: ApiLimits, api_key: str | None = None) -> FastAPI:
    """`api_key` also protects every route and application that is added to the result later."""
    metrics, jobs = Metrics(), JobStore(limits.retention_seconds)
    scan_queue = ScanQueue(detector, metrics, upload_directory, MAX_FILE_WORKERS, limits.max_queued)
    job_queue = ScanQueue(detector, metrics, upload_directory, JOB_WORKERS, limits.max_queued)
    metrics.unfinished.labels("scan").set_function(scan_queue.get_unfinished_count)
    metrics.unfinished.labels("jobs").set_function(job_queue.get_unfinished_count)

    async def expire_jobs() -> None:
        while True:
            await asyncio.sleep(limits.cleanup_interval_seconds)
            jobs.delete_expired_jobs()

    @asynccontextmanager
    async def run_lifespan(_: FastAPI) -> AsyncIterator[None]:
        cleanup = asyncio.create_task(expire_jobs())
        try:
            yield
        finally:
            cleanup.cancel()
            scan_queue.close()
            job_queue.close()

    # FastAPI's documentation pages load scripts from a third party, so only the schema is served.
    app = FastAPI(title="Facewitness", version=__version__, lifespan=run_lifespan, docs_url=None, redoc_url=None)
    security = [Depends(HTTPBearer(auto_error=False))] if api_key else []  # for the schema; the middleware enforces it
    app.include_router(
        build_router(detector, scan_queue, job_queue, jobs, limits.max_duration_seconds),
        dependencies=security,
        responses={401: {"model": ErrorResponse}} if api_key else None,
    )

    @app.get(PUBLIC_PATH, operation_id="get_health")
    async def get_health() -> Health:
        """Answers once the model is loaded. Needs no API key."""
        return Health("ok")

    @app.get("/metrics", operation_id="get_metrics", response_class=PlainTextResponse, dependencies=security)
    def get_metrics() -> Response:
        """Metrics in the Prometheus text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(QueueFullError)
    async def reject_request(_: Request, error: QueueFullError) -> Response:
        return JSONResponse({"detail": str(error)}, 429, {"Retry-After": str(RETRY_AFTER_SECONDS)})

    app.add_middleware(_limit_api_body, limits.max_body_bytes)  # the last middleware to be added runs first
    if api_key:
        app.add_middleware(ApiKeyMiddleware, api_key)
    app.add_middleware(ResponseCounterMiddleware, metrics)
    return app


def _limit_api_body(app: ASGIApp, max_body_bytes: int) -> ASGIApp:
    """Limit only `/v1`: other routes accept several files in one body, and limit each."""
    limited_app = RequestBodyLimitMiddleware(app, max_body_bytes)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        await (limited_app if scope.get("path", "").startswith("/v1/") else app)(scope, receive, send)

    return dispatch
