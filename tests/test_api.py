"""The HTTP API, on a real server in a thread of this process."""

import json
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from gradio_client import Client, handle_file
from helpers import ADMIRAL, ALTERED, ASTRONAUT, ROOT, wait_until, write_video
from playwright.sync_api import sync_playwright

from facewitness import ReferenceSet
from facewitness.api.app import JOB_WORKERS, ApiLimits, create_api
from facewitness.api.auth import is_loopback
from facewitness.errors import SetupError
from facewitness.utils.concurrency import MAX_FILE_WORKERS
from facewitness.web.server import bind_socket, create_app, format_url, serve

LIMITS = ApiLimits(2_000_000, 60, 1, 3600, 0.05)
API_KEY = "test-key"


@contextmanager
def run_app(app):
    """Yield a client for `app`."""
    with bind_socket("127.0.0.1", 0) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            with httpx.Client(base_url=format_url(listener), timeout=120) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def client(detector, tmp_path):
    (tmp_path / "uploads").mkdir()
    with run_app(create_api(detector, tmp_path / "uploads", LIMITS)) as client:
        yield client
        wait_until(lambda: not [*(tmp_path / "uploads").iterdir()])


@pytest.fixture
def blocked_scans(detector, monkeypatch):
    """Each scan reports a progress of 0.5 until `release` is set or it is cancelled. `running` lists such scans."""
    state, scan = SimpleNamespace(release=threading.Event(), running=[]), detector.scan

    def scan_after_release(source, **options):
        state.running.append(source)
        try:
            while not state.release.wait(0.01):
                options["progress"](0.5)
            return scan(source, **options)
        finally:
            state.running.remove(source)

    monkeypatch.setattr(detector, "scan", scan_after_release)
    yield state
    state.release.set()


def upload_file(client, route, path=ADMIRAL, **fields):
    return client.post(route, files={"file": (path.name, path.read_bytes())}, data=fields)


def send_request_head(client, route, content_length, body=b""):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)
    headers = f"Host: localhost\r\nContent-Type: multipart/form-data; boundary=x\r\nContent-Length: {content_length}"
    connection.sendall(f"POST {route} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body)
    return connection


def test_scan_returns_library_result(client, detector, astronaut, tmp_path):
    (tmp_path / "corrupt.mp4").write_text("corrupt")
    (tmp_path / "empty.jpg").touch()
    video = write_video(tmp_path / "clip.mp4", [astronaut[:260, 100:360]] * 2)
    for path, status in ((ALTERED, 200), (video, 200), (tmp_path / "corrupt.mp4", 422), (tmp_path / "empty.jpg", 422)):
        response = upload_file(client, "/v1/scan", path)
        assert (response.status_code, response.json()) == (status, detector.scan(path).to_dict() | {"path": None})
    metrics = client.get("/metrics").text
    assert 'facewitness_responses_total{code="422"} 2.0' in metrics
    assert 'facewitness_scans_total{kind="video",outcome="error"} 1.0' in metrics


def test_scan_applies_prior_to_one_request(client, detector):
    low, default = (upload_file(client, "/v1/scan", prior=prior).json() for prior in ("0.2", ""))
    assert (low["prior"], default["prior"]) == (0.2, 0.5)
    assert low["probability"] == detector.scan(ADMIRAL, prior=0.2).probability < default["probability"]


def test_scan_compares_with_claimed_person(client, detector, monkeypatch):
    monkeypatch.setattr(detector, "references", ReferenceSet())
    detector.enrol(detector.references, "Person A", [ASTRONAUT])
    expected = detector.scan(ADMIRAL, claimed="Person A").to_dict() | {"path": None}
    assert upload_file(client, "/v1/scan", claimed="person a").json() == expected
    response = upload_file(client, "/v1/jobs", claimed="Person B")
    assert response.status_code == 400 and "Person B" in response.json()["detail"]


def test_malformed_form_gets_400_naming_the_field(client):
    for name, value in (("prior", "1"), ("prior", "nan"), ("claimed", "Person A"), ("claim", "Person A")):
        response = upload_file(client, "/v1/scan", **{name: value})
        assert response.status_code == 400 and f"'{name}'" in response.json()["detail"]
    for body in ({"content": ADMIRAL.read_bytes()}, {"data": {"file": str(ADMIRAL)}}, {"files": [("file", b"a")] * 2}):
        assert client.post("/v1/scan", **body).status_code == 400


def test_oversized_body_gets_413_before_it_is_sent(client):
    with send_request_head(client, "/v1/scan", LIMITS.max_body_bytes + 1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    chunks = iter([head, bytes(LIMITS.max_body_bytes)])  # chunked, so there is no Content-Length
    assert client.post("/v1/jobs", content=chunks, headers=headers).status_code == 413


def test_full_queue_gets_429_and_recovers(client, blocked_scans):
    capacity = MAX_FILE_WORKERS + LIMITS.max_queued
    with ThreadPoolExecutor(capacity) as pool:
        accepted = [pool.submit(upload_file, client, "/v1/scan") for _ in range(capacity)]
        try:
            wait_until(
                lambda: f'facewitness_unfinished_scans{{queue="scan"}} {capacity}' in client.get("/metrics").text
            )
            with send_request_head(client, "/v1/scan", 1000) as connection:
                response = connection.recv(1000)
            assert response.startswith(b"HTTP/1.1 429") and b"retry-after: 2" in response
            assert client.get("/healthz").json() == {"status": "ok"}
        finally:
            blocked_scans.release.set()
    assert [future.result().status_code for future in accepted] == [200] * capacity


def test_disconnect_cancels_running_scan(client, blocked_scans):
    body = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\ncontent\r\n--x--\r\n'
    with send_request_head(client, "/v1/scan", len(body), body):
        wait_until(lambda: blocked_scans.running)
    wait_until(lambda: not blocked_scans.running)


def test_job_reports_progress_then_result(client, detector, blocked_scans):
    response = upload_file(client, "/v1/jobs")
    url = response.headers["Location"]
    assert (response.status_code, url) == (202, f"/v1/jobs/{response.json()['id']}")
    wait_until(lambda: client.get(url).json()["progress"] == 0.5)
    assert client.get(url).json().items() >= {"state": "running", "result": None}.items()
    blocked_scans.release.set()
    wait_until(lambda: client.get(url).json()["state"] == "done")
    assert client.get(url).json()["result"] == detector.scan(ADMIRAL).to_dict() | {"path": None}


def test_delete_cancels_queued_and_running_jobs(client, blocked_scans):
    urls = [upload_file(client, "/v1/jobs").headers["Location"] for _ in range(JOB_WORKERS + LIMITS.max_queued)]
    wait_until(lambda: len(blocked_scans.running) == JOB_WORKERS)
    assert client.get(urls[-1]).json()["state"] == "queued"
    assert upload_file(client, "/v1/jobs").status_code == 429
    for url in reversed(urls):
        assert (client.delete(url).status_code, client.get(url).status_code) == (204, 404)
    wait_until(lambda: 'facewitness_unfinished_scans{queue="jobs"} 0' in client.get("/metrics").text)


def test_expired_job_is_cancelled_and_deleted(detector, blocked_scans, tmp_path):
    with run_app(create_api(detector, tmp_path, replace(LIMITS, retention_seconds=0.2))) as client:
        url = upload_file(client, "/v1/jobs").headers["Location"]
        wait_until(lambda: 'facewitness_unfinished_scans{queue="jobs"} 0' in client.get("/metrics").text)
        assert (client.get(url).status_code, [*tmp_path.iterdir()]) == (404, [])


def test_openapi_schema_describes_form_and_result(client, detector):
    schema = client.get("/openapi.json").json()
    assert {*schema["paths"]} == {"/v1/scan", "/v1/jobs", "/v1/jobs/{job_id}", "/healthz", "/metrics"}
    form = schema["paths"]["/v1/scan"]["post"]["requestBody"]["content"]["multipart/form-data"]["schema"]
    assert ([*form["properties"]], form["required"]) == (["file", "prior", "claimed"], ["file"])
    assert [*schema["components"]["schemas"]["Result"]["properties"]] == [*detector.scan(b"").to_dict()]


@pytest.fixture(scope="module")
def protected_url(detector, tmp_path_factory):
    """A server with the page and an API key."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_TEMP_DIR", "")  # create_app sets it
        with run_app(create_app(detector, tmp_path_factory.mktemp("uploads"), API_KEY)) as client:
            yield str(client.base_url)


def test_browser_scans_with_api_key_as_password(protected_url):
    with sync_playwright() as playwright:
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[loopback_only])
        page = browser.new_page(http_credentials={"username": "anyone", "password": API_KEY})
        page.set_default_timeout(120_000)
        page.goto(protected_url)
        page.wait_for_selector("[data-ready]")
        page.locator("#file-input").set_input_files(ADMIRAL)
        assert page.locator(".fw-verdict .fw-name").inner_text() == ADMIRAL.name


def test_schema_with_api_key_has_only_api_routes_and_requires_bearer(protected_url):
    paths = httpx.get(f"{protected_url}openapi.json", headers={"X-API-Key": API_KEY}, timeout=120).json()["paths"]
    assert {path for path in paths if not path.startswith("/v1/")} == {"/healthz", "/metrics"}
    assert paths["/v1/scan"]["post"]["security"] == [{"HTTPBearer": []}]


def test_api_key_guards_every_route_except_healthz(protected_url):
    with httpx.Client(base_url=protected_url, timeout=120) as client:
        assert client.get("/healthz").status_code == 200
        for route in ("/", "/config", "/metrics", "/openapi.json", "/gradio_api/info"):
            assert client.get(route).headers["WWW-Authenticate"].startswith("Basic")
            assert client.get(route, headers={"Authorization": "Bearer wrong"}).status_code == 401
            assert client.get(route, auth=("anyone", API_KEY)).status_code == 200
        for route in ("/v1/scan", "/v1/jobs", "/gradio_api/upload", "/gradio_api/queue/join", "/ui/scans", "/healthz/"):
            assert upload_file(client, route).status_code == 401
        same_origin = str(client.base_url).rstrip("/")
        for origin, status in ((same_origin, 200), ("http://other.invalid", 401), ("null", 401)):
            assert client.get("/config", auth=("", API_KEY), headers={"Origin": origin}).status_code == status
        for malformed in (b"Basic !", b"Basic \xe9", b"Bearer \xe9", b"Bearer"):
            assert client.get("/metrics", headers={"Authorization": malformed}).status_code == 401
        client.headers["Authorization"] = f"Bearer {API_KEY}"
        expected = upload_file(client, "/v1/scan").json()
        gradio_client = Client(same_origin, headers={"X-API-Key": API_KEY}, verbose=False)
        assert gradio_client.predict(handle_file(ADMIRAL), api_name="/scan") == expected


@pytest.mark.parametrize(
    ("host", "expected"), [("127.0.0.1", True), ("[::1]", True), ("0.0.0.0", False), ("::", False), ("", False)]
)
def test_is_loopback(host, expected):
    assert is_loopback(host) == expected


@pytest.mark.parametrize(("api_key", "cause"), [(None, "would expose the enrolled names"), ("", "is empty")])
def test_serve_refuses_references_beyond_loopback_without_key(detector, monkeypatch, api_key, cause):
    monkeypatch.delenv("FACEWITNESS_API_KEY", raising=False)
    if api_key is not None:
        monkeypatch.setenv("FACEWITNESS_API_KEY", api_key)
    monkeypatch.setattr(detector, "references", ReferenceSet())
    monkeypatch.setattr("facewitness.web.server.bind_socket", lambda *_: pytest.fail("the server bound a socket"))
    with pytest.raises(SetupError, match=cause):
        serve(detector, "0.0.0.0", 0)


def test_no_ui_serves_api_without_importing_gradio_or_torch(monkeypatch):
    monkeypatch.setenv("FACEWITNESS_API_KEY", API_KEY)
    script = "import sys, json, facewitness.cli as cli; cli.main(sys.argv[1:]); print(json.dumps([*sys.modules]))"
    command = [sys.executable, "-c", script, "serve", "--no-ui", "--port", "0", "--backend", "openvino"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            url = next(word for word in process.stdout.readline().split() if word.startswith("http://"))
            with httpx.Client(base_url=url, timeout=120) as client:
                assert client.get("/").status_code == 401
                client.headers["X-API-Key"] = API_KEY
                assert (upload_file(client, "/v1/scan").status_code, client.get("/").status_code) == (200, 404)
        finally:
            process.terminate()
        assert not {"gradio", "torch"} & {*json.loads(process.stdout.read())}
