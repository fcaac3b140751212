"""Prometheus metrics. No label contains a file name, a person's name or a job id."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from facewitness.results import Result

DURATION_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 1800)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.responses = Counter("facewitness_responses", "Responses to /v1 requests", ["code"], registry=registry)
        self.unfinished = Gauge("facewitness_unfinished_scans", "Queued or running", ["queue"], registry=registry)
        self._scans = Counter("facewitness_scans", "Finished scans", ["kind", "outcome"], registry=registry)
        self._duration = Histogram(
            "facewitness_scan_seconds", "Time to scan a file", ["kind"], buckets=DURATION_BUCKETS, registry=registry
        )

    def record_scan(self, result: Result, seconds: float) -> None:
        self._scans.labels(result.kind, result.verdict or result.status).inc()
        self._duration.labels(result.kind).observe(seconds)


class ResponseCounterMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.responses.labels(message["status"]).inc()
            await send(message)

        await self._app(scope, receive, count_and_send if scope.get("path", "").startswith("/v1/") else send)
