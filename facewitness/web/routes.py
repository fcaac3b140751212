"""The internal HTTP routes that the page's script calls. Error details are shown to the visitor verbatim."""

import re
import secrets
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal
from urllib.parse import unquote

import anyio
from fastapi import APIRouter, Body, Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.datastructures import FormData, UploadFile
from starlette.requests import ClientDisconnect
from starlette.staticfiles import StaticFiles

from facewitness.assets import EXAMPLES_DIRECTORY
from facewitness.errors import ReferenceSetError
from facewitness.media import is_media_file
from facewitness.references.store import ReferenceSet
from facewitness.report.messages import escape_control_characters, format_enrolment, format_sentence
from facewitness.report.tables import encode_results
from facewitness.utils.hashing import hash_file, hash_json
from facewitness.web import limits
from facewitness.web.scan import Scan
from facewitness.web.session import Session
from facewitness.web.session_store import SessionStore

STATIC_DIRECTORY = Path(__file__).parent / "static"
# Named by content, so that a browser never mixes cached scripts with another release's page.
STATIC_PATH = f"/static/{hash_json([hash_file(path) for path in sorted(STATIC_DIRECTORY.iterdir())])}"
SESSION_PATH = "/sessions/{session_id}"
SCAN_PATH = SESSION_PATH + "/scans/{scan_id}"
PRIVATE_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
MAX_FILE_NAME_LENGTH = 1000
PROGRESS_INTERVAL_SECONDS, VERSION_CHECK_SECONDS = 0.4, 0.01


def create_page_api(store: SessionStore, upload_directory: Path) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.store, app.state.upload_directory = store, upload_directory
    app.include_router(router)
    app.mount("/examples", StaticFiles(directory=EXAMPLES_DIRECTORY))
    app.mount(STATIC_PATH, StaticFiles(directory=STATIC_DIRECTORY))
    return app


async def get_session(request: Request, session_id: str) -> Session:
    if session := request.app.state.store.get_session(session_id):
        return session
    raise HTTPException(404, "The server no longer holds this page's files. Try again.")


async def get_scan(session: Annotated[Session, Depends(get_session)], scan_id: int) -> Scan:
    if scan := session.get_scan(scan_id):
        return scan
    raise HTTPException(404, "The server no longer holds that file.")


SessionParameter = Annotated[Session, Depends(get_session)]
ScanParameter = Annotated[Scan, Depends(get_scan)]
router = APIRouter()


@router.post("/sessions")
async def create_session(request: Request) -> dict[str, str]:
    return {"id": request.app.state.store.create_session()}


@router.get(SESSION_PATH)
async def get_session_state(session: SessionParameter, known_version: str | None = None) -> Response:
    """A long poll: wait until the state differs from `known_version`, or until it is time to report progress."""
    with anyio.move_on_after(PROGRESS_INTERVAL_SECONDS):
        while session.compute_version() == known_version:
            await anyio.sleep(VERSION_CHECK_SECONDS)
    return JSONResponse(await run_in_threadpool(session.to_dict), headers=PRIVATE_HEADERS)


@router.delete(SESSION_PATH, status_code=204)
def close_session(request: Request, session_id: str) -> None:
    request.app.state.store.close_session(session_id)


@router.get(SESSION_PATH + "/table.{extension}")
def download_table(session: SessionParameter, extension: Literal["csv", "jsonl"]) -> Response:
    content = encode_results(session.list_results(), f".{extension}")
    return Response(content, headers=PRIVATE_HEADERS, media_type="application/octet-stream")


@router.post(SESSION_PATH + "/stop", status_code=204)
def stop_scans(session: SessionParameter, ids: Annotated[set[int], Body(embed=True)]) -> None:
    session.stop_scans(scan for scan in session.list_scans() if scan.id in ids)


@router.put(SCAN_PATH, status_code=204)
async def upload_scan(
    request: Request, session: SessionParameter, scan_id: int, x_file_name: Annotated[str, Header()]
) -> None:
    """Store the body, and queue its scan. A name with a slash comes from a directory, where non-media files get 415."""
    name = escape_control_characters(unquote(x_file_name))[-MAX_FILE_NAME_LENGTH:]
    check_content_length(request)
    await run_in_threadpool(check_capacity, request.app.state.store, session)
    path = create_upload_path(request.app.state.upload_directory, name)
    with ExitStack() as cleanup, suppress(ClientDisconnect):
        cleanup.callback(path.unlink, missing_ok=True)
        async with await anyio.open_file(path, "wb") as file:
            async for chunk in request.stream():
                await file.write(chunk)
        if "/" in name and not await run_in_threadpool(is_media_file, path):
            raise HTTPException(415, "The file is not a photo or video.")
        await run_in_threadpool(session.add_scan, Scan(scan_id, name, path))
        cleanup.pop_all()


@router.get(SCAN_PATH)
def open_scan(session: SessionParameter, scan: ScanParameter) -> Response:
    return Response(session.open_scan(scan), headers=PRIVATE_HEADERS, media_type="text/plain")


@router.delete(SCAN_PATH, status_code=204)
def remove_scan(session: SessionParameter, scan_id: int) -> None:
    if scan := session.get_scan(scan_id):
        session.remove_scan(scan)


@router.post(SCAN_PATH + "/priority", status_code=204)
def prioritize_scan(session: SessionParameter, scan: ScanParameter) -> None:
    session.prioritize_scan(scan)


@router.post(SCAN_PATH + "/clip", status_code=204)
def request_clip(
    session: SessionParameter, scan: ScanParameter, time: Annotated[float, Body(embed=True, allow_inf_nan=False)]
) -> None:
    session.request_clip(scan, time)


@router.get(SCAN_PATH + "/thumbnail")
def get_thumbnail(scan: ScanParameter) -> Response:
    return Response(scan.thumbnail, 200 if scan.thumbnail else 404, PRIVATE_HEADERS, "image/jpeg")


@router.get(SCAN_PATH + "/report")
def download_report(session: SessionParameter, scan: ScanParameter) -> Response:
    if scan.is_stripped or not (report := scan.report):
        raise HTTPException(409, "The report can be saved once the scan has finished.")
    return Response(session.render_report(report), headers=PRIVATE_HEADERS, media_type="application/octet-stream")


@router.put(SESSION_PATH + "/claim", status_code=204)
def set_claimed(session: SessionParameter, name: Annotated[str, Body(embed=True)]) -> None:
    session.set_claimed(name)


@router.delete(SESSION_PATH + "/people", status_code=204)
def remove_person(session: SessionParameter, name: Annotated[str, Body(embed=True)]) -> None:
    session.remove_person(name)


@router.post(SESSION_PATH + "/people")
async def enrol_person(request: Request, session: SessionParameter) -> dict[str, Any]:
    check_content_length(request)
    async with request.form(max_files=limits.MAX_FILES_PER_REQUEST) as form:
        return await run_in_threadpool(enrol_from_form, session, form, request.app.state.upload_directory)


def enrol_from_form(session: Session, form: FormData, upload_directory: Path) -> dict[str, Any]:
    """Enrol the form's files, and delete them."""
    try:
        name = ReferenceSet().normalize_name(str(form.get("name", "")))
    except ReferenceSetError as error:
        raise HTTPException(422, "That name is too long, or has hidden characters in it.") from error
    with TemporaryDirectory(dir=upload_directory) as directory:
        file_names = {}
        for upload in form.getlist("files"):
            if isinstance(upload, UploadFile):
                path = create_upload_path(Path(directory), upload.filename or "")
                with path.open("wb") as file:
                    shutil.copyfileobj(upload.file, file)
                file_names[path] = upload.filename or ""
        try:
            enrolment = session.enrol_person(name, [*file_names], "same_person" in form)
        except ReferenceSetError as error:
            raise HTTPException(422, f"Nobody was enrolled. {format_sentence(str(error))}") from error
    lines = format_enrolment(enrolment, lambda path: file_names[Path(path)])
    return {
        "added": enrolment.added,
        "lines": [line.replace("(--same-person)", "with the box above.") for line in lines],
    }


def check_content_length(request: Request) -> None:
    """Refuse an oversized body before reading it. The HTTP server never delivers more than the declared length."""
    if "content-length" not in request.headers or "transfer-encoding" in request.headers:
        raise HTTPException(411, "The upload did not state its size.")
    if int(request.headers["content-length"]) > limits.MAX_UPLOAD_BYTES:
        raise HTTPException(413, f"The upload is larger than the limit of {limits.MAX_UPLOAD_BYTES / 1e9:g} GB.")


def check_capacity(store: SessionStore, session: Session) -> None:
    if sum(scan.scan_task is not None for scan in session.list_scans()) >= limits.MAX_FILES_PER_REQUEST:
        raise HTTPException(429, f"{limits.MAX_FILES_PER_REQUEST} of your files are waiting already. Try again soon.")
    if store.count_stored_uploads() >= limits.MAX_STORED_UPLOADS:
        raise HTTPException(429, "The server is full. Remove scans that you no longer need, or try again later.")


def create_upload_path(directory: Path, name: str) -> Path:
    """Return a random path. Of the untrusted `name` it keeps only a plain suffix, which error messages depend on."""
    suffix = PurePosixPath(name).suffix
    return directory / (secrets.token_hex(16) + (suffix if re.fullmatch(r"\.\w{1,10}", suffix, re.ASCII) else ""))
