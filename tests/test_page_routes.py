"""The page's HTTP routes: limits, isolation between visitors, and what stays on the server."""

import gc
import socket
import weakref
from urllib.parse import quote, urlsplit

import httpx
import pytest
from helpers import ASTRONAUT, wait_until

from facewitness.web import limits


@pytest.fixture
def create_client(live_server):
    clients = []

    def create_client():
        session_id = httpx.post(f"{live_server.url}ui/sessions", timeout=60).json()["id"]
        clients.append(
            httpx.Client(base_url=f"{live_server.url}ui/sessions/{session_id}", timeout=60, follow_redirects=True)
        )
        return clients[-1]

    yield create_client
    for client in clients:
        client.delete("")
        client.close()


@pytest.fixture
def store(live_server):
    return next(route for route in live_server.app.routes if getattr(route, "path", "") == "/ui").app.state.store


def upload_photo(client, scan_id=1, name="a.jpg"):
    return client.put(f"scans/{scan_id}", content=ASTRONAUT.read_bytes(), headers={"X-File-Name": quote(name)})


def wait_for_scan(client):
    return wait_until(lambda: [scan for scan in client.get("").json()["scans"] if scan["state"] == "done"])[0]


def get_session(store, client):
    return store.get_session(client.base_url.path.split("/")[-2])


def list_uploads(live_server):
    return {path for path in live_server.upload_directory.iterdir() if path.is_file()}


def test_scan_is_private_to_its_session_and_name_is_never_a_path(create_client, store, live_server):
    owner, stranger = create_client(), create_client()
    upload_photo(owner, name="../../outside\n.jpg").raise_for_status()
    wait_for_scan(owner)
    path = get_session(store, owner).get_scan(1).path
    assert path.parent == live_server.upload_directory and "outside" not in path.name
    for route in ("scans/1", "scans/1/thumbnail", "scans/1/report"):
        assert owner.get(route).headers["Cache-Control"] == "no-store"
        assert stranger.get(route).status_code == 404
    assert httpx.get(f"{live_server.url}gradio_api/file={path}").status_code == 403


@pytest.mark.parametrize(
    ("limit", "status_code"), [("MAX_UPLOAD_BYTES", 413), ("MAX_FILES_PER_REQUEST", 429), ("MAX_STORED_UPLOADS", 429)]
)
def test_upload_past_a_limit_is_refused_and_not_stored(create_client, live_server, monkeypatch, limit, status_code):
    existing = list_uploads(live_server)
    monkeypatch.setattr(limits, limit, 0)
    assert upload_photo(create_client()).status_code == status_code
    assert list_uploads(live_server) <= existing


def test_interrupted_upload_is_deleted_at_once(create_client, live_server):
    client, existing = create_client(), list_uploads(live_server)
    url = urlsplit(f"{client.base_url}scans/1")
    headers = f"Host: {url.netloc}\r\nX-File-Name: a.jpg\r\nContent-Length: 999999"
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall(f"PUT {url.path} HTTP/1.1\r\n{headers}\r\n\r\npartial".encode())
        wait_until(lambda: list_uploads(live_server) - existing)
    wait_until(lambda: list_uploads(live_server) <= existing)
    assert client.get("").json()["scans"] == []


def test_expired_scan_keeps_its_verdict_and_loses_its_file_and_images(create_client, store):
    upload_photo(client := create_client())
    title = wait_for_scan(client)["title"]
    assert "data:image" in client.get("scans/1").text
    scan = get_session(store, client).get_scan(1)
    scan.created_at -= limits.RETENTION_SECONDS
    wait_until(lambda: not scan.path.exists())
    fragment = client.get("scans/1").text
    assert title in fragment and "have been deleted" in fragment and "data:" not in fragment
    assert client.get("scans/1/thumbnail").status_code == 404


def test_unreachable_page_has_its_scan_stopped(create_client, store, detector, monkeypatch):
    monkeypatch.setattr(detector, "examine", lambda path, progress, **_: wait_until(lambda: progress(0.5)))
    upload_photo(client := create_client())
    session = get_session(store, client)
    session.last_request_at -= limits.IDLE_TIMEOUT_SECONDS
    wait_until(lambda: session.get_scan(1).state == "stopped")


def test_expired_session_frees_previews_and_enrolled_names(create_client, store, live_server):
    client = create_client()
    enrolment = client.post("people", data={"name": "Person A"}, files={"files": ("a.jpg", ASTRONAUT.read_bytes())})
    assert enrolment.json()["added"] == 1 and not list(live_server.upload_directory.glob("tmp*"))
    upload_photo(client)
    assert "Person A" in wait_for_scan(client)["note"]
    client.get("scans/1/report").raise_for_status()
    session = get_session(store, client)
    report = session.get_scan(1).report
    weak_references = [weakref.ref(value) for value in (report, report.details.references)]
    session.last_request_at -= limits.RETENTION_SECONDS
    del report
    wait_until(lambda: not session.list_scans())
    wait_until(lambda: gc.collect() >= 0 and not any(reference() for reference in weak_references))
    assert client.get("").status_code == 404
