"""Build the ASGI application and run it until a shutdown signal arrives."""

import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from facewitness.api.app import ApiLimits, create_api
from facewitness.api.auth import API_KEY_VARIABLE, is_loopback, read_api_key
from facewitness.detector import Detector
from facewitness.errors import SetupError
from facewitness.web import limits
from facewitness.web.uploads import open_upload_directory

DEFAULT_PORT, PORT_ATTEMPTS = 7860, 100
SHUTDOWN_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
SHUTDOWN_TIMEOUT_SECONDS = 1


def serve(detector: Detector, host: str, port: int | None, *, ui: bool = True) -> None:
    """Serve on `host` and `port`, or on the first free port from 7860 if `port` is None."""
    api_key = read_api_key()
    if detector.references is not None and api_key is None and not is_loopback(host):
        raise SetupError(
            f"with --references, --host {host} would expose the enrolled names and photos to the network: "
            f"set {API_KEY_VARIABLE} to a secret, or listen on 127.0.0.1"
        )
    with bind_socket(host, port) as listener, open_upload_directory() as upload_directory:
        app = create_app(detector, upload_directory, api_key, ui=ui)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS)
        server = uvicorn.Server(config)
        install_signal_handlers(server)
        print(f"Facewitness is ready at {format_url(listener)} on {detector.backend}  (Ctrl+C stops it)", flush=True)
        server.run([listener])


def create_app(detector: Detector, upload_directory: Path, api_key: str | None = None, *, ui: bool = True) -> FastAPI:
    api_limits = ApiLimits(
        limits.MAX_UPLOAD_BYTES,
        limits.MAX_DURATION_SECONDS,
        limits.MAX_QUEUED_REQUESTS,
        limits.RETENTION_SECONDS,
        limits.CLEANUP_INTERVAL_SECONDS,
    )
    app = create_api(detector, upload_directory, api_limits, api_key)
    if ui:
        from facewitness.web.page import mount_page  # imports Gradio

        mount_page(app, detector, upload_directory)  # last: it is mounted at "/", and shadows any later route
    return app


def bind_socket(host: str, port: int | None) -> socket.socket:
    first_port = int(os.environ.get("GRADIO_SERVER_PORT", DEFAULT_PORT)) if port is None else port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in range(first_port, first_port + (PORT_ATTEMPTS if port is None else 1)):
        with suppress(OSError, OverflowError):
            listener = socket.create_server((host.strip("[]"), candidate), family=family)
            # Accepted sockets inherit this. Without it, Nagle's algorithm delays each response by 40 ms.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise SetupError(f"cannot listen on {host}:{first_port}: choose another --port or --host")


def format_url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    host = "localhost" if address in ("0.0.0.0", "::") else f"[{address}]" if ":" in address else address
    return f"http://{host}:{port}/"


def install_signal_handlers(server: uvicorn.Server) -> None:
    """Shut down in order on each terminating signal, so that uploads are deleted. `nohup` still ignores SIGHUP."""
    for name in SHUTDOWN_SIGNALS:
        if (number := getattr(signal, name, None)) and signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, server.handle_exit)
