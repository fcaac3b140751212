"""The server process: its address, Gradio's `/scan` endpoint, and the deletion of uploads."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
import uvicorn
from gradio_client import Client, handle_file
from helpers import ADMIRAL, ALTERED, ROOT, wait_until
from PIL import Image

from facewitness.errors import SetupError
from facewitness.web import limits, uploads
from facewitness.web.server import SHUTDOWN_SIGNALS, bind_socket, install_signal_handlers


@contextmanager
def run_process(command, temporary_directory):
    """Yield the server process and its URL."""
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment, cwd=ROOT) as process:
        try:
            yield process, re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def test_scan_endpoint_returns_library_result_for_original_bytes(live_server, detector, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(ALTERED).rotate(90).save(tmp_path / "phone.jpg", exif=exif)
    (tmp_path / "bad.jpg").write_text("not a photo")
    client = Client(live_server.url, verbose=False)
    for path in (tmp_path / "phone.jpg", tmp_path / "bad.jpg"):
        assert client.predict(handle_file(path), api_name="/scan") == detector.scan(path).to_dict() | {"path": None}


def test_scan_endpoint_upload_and_session_state_expire(live_server, monkeypatch, tmp_path):
    client = Client(live_server.url, verbose=False)
    client.predict(handle_file(shutil.copy(ADMIRAL, tmp_path / "private-name.jpg")), api_name="/scan")
    sessions = live_server.app.routes[-1].app.state_holder.session_data
    assert "private-name" in str(sessions[client.session_hash].config_values)
    assert list(live_server.upload_directory.rglob("private-name.jpg"))
    monkeypatch.setattr(limits, "RETENTION_SECONDS", 0)
    wait_until(lambda: not sessions and not list(live_server.upload_directory.rglob("private-name.jpg")))


def test_interrupted_multipart_upload_expires(live_server, monkeypatch):
    def list_uploads():
        return [path for path in (live_server.upload_directory / "gradio").rglob("*") if path.is_file()]

    existing = set(list_uploads())
    part = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a.jpg"\r\n\r\n' + ADMIRAL.read_bytes()
    url = urlsplit(live_server.url)
    headers = f"Host: {url.netloc}\r\nContent-Type: multipart/form-data; boundary=x\r\nContent-Length: 9999999"
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall(f"POST /gradio_api/upload HTTP/1.1\r\n{headers}\r\n\r\n".encode() + part + b"\r\n" + part)
        wait_until(lambda: len(set(list_uploads()) - existing) == 2)
    monkeypatch.setattr(limits, "RETENTION_SECONDS", 0)
    wait_until(lambda: not list_uploads())


def test_delete_expired_files_keeps_recent_files_and_lock(tmp_path):
    (tmp_path / "nested").mkdir()
    paths = [tmp_path / name for name in ("nested/old.jpg", "nested/new.jpg", uploads.LOCK_FILE_NAME)]
    for path in paths:
        path.touch()
    for path in (paths[0], paths[2], tmp_path / "nested"):
        os.utime(path, (0, time.time() - limits.RETENTION_SECONDS - 1))
    uploads.delete_expired_files(tmp_path)
    assert [path.exists() for path in paths] == [False, True, True]


def test_app_listens_on_loopback_and_deletes_private_uploads_on_sighup(tmp_path):
    with run_process([sys.executable, "demo/app.py"], tmp_path) as (process, url):
        assert urlsplit(url).hostname == "127.0.0.1"
        httpx.post(f"{url}gradio_api/upload", files={"files": ADMIRAL.read_bytes()}, timeout=60).raise_for_status()
        (directory,) = tmp_path.glob("facewitness-*")
        assert ADMIRAL.read_bytes() in [path.read_bytes() for path in directory.rglob("*") if path.is_file()]
        assert directory.stat().st_mode & 0o077 == 0
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 0
    assert not directory.exists()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_terminating_signal_requests_orderly_shutdown(signal_number):
    numbers = [getattr(signal, name) for name in SHUTDOWN_SIGNALS if hasattr(signal, name)]
    handlers = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        install_signal_handlers(server := uvicorn.Server(uvicorn.Config(None, log_config=None)))
        signal.raise_signal(signal_number)
        assert server.should_exit
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def test_startup_deletes_directory_of_killed_server_but_not_of_running_one(tmp_path, monkeypatch):
    script = """
from facewitness.web.uploads import open_upload_directory
with open_upload_directory() as directory:
    print(directory, flush=True)
    input()"""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, cwd=ROOT, **pipes) as process:
        directory = Path(process.stdout.readline().strip())
        with uploads.open_upload_directory():
            assert directory.exists()
        process.kill()
    with uploads.open_upload_directory():
        assert not directory.exists()


def test_bind_socket_skips_busy_default_port_and_refuses_busy_explicit_port(monkeypatch):
    with bind_socket("127.0.0.1", 0) as busy:
        port = busy.getsockname()[1]
        monkeypatch.setenv("GRADIO_SERVER_PORT", str(port))
        with bind_socket("127.0.0.1", None) as listener:
            assert listener.getsockname()[1] > port
        with pytest.raises(SetupError, match=f"cannot listen on 127.0.0.1:{port}"):
            bind_socket("127.0.0.1", port)
