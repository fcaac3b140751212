"""The Gradio app: the page, which is one custom HTML component, and the `/scan` endpoint."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import gradio as gr
from fastapi import FastAPI
from jinja2 import ChoiceLoader, PackageLoader

from facewitness.assets import EXAMPLES, Example
from facewitness.detector import Detector
from facewitness.errors import FacewitnessError
from facewitness.report.html import templates as report_templates
from facewitness.report.summary import describe_scope, get_title
from facewitness.results import Result, Verdict
from facewitness.web import limits
from facewitness.web.routes import STATIC_DIRECTORY, STATIC_PATH, create_page_api
from facewitness.web.session_store import SessionStore
from facewitness.web.task_queue import TaskQueue
from facewitness.web.uploads import run_periodically

START_SCRIPT = f"""import(new URL("ui{STATIC_PATH}/app.js", document.baseURI))
    .then(({{ App }}) => new App(element.querySelector(".fw-app")));"""
THEME = gr.themes.Base(
    neutral_hue="slate",
    font=[gr.themes.LocalFont("IBM Plex Sans", (400, 700)), "system-ui", "sans-serif"],
    font_mono=["monospace"],
).set(body_background_fill="#f5f6f8", body_background_fill_dark="#0d1119")

templates = report_templates.overlay(
    loader=ChoiceLoader([PackageLoader("facewitness.web"), PackageLoader("facewitness.report")])
)


def mount_page(app: FastAPI, detector: Detector, upload_directory: Path) -> None:
    """Mount the page at "/". Routes that are added to `app` afterwards are unreachable."""
    os.environ["GRADIO_TEMP_DIR"] = str(upload_directory / "gradio")  # the default is readable by every local user
    store = SessionStore(detector)
    page = build_page(detector, store.scan_queue)

    def delete_expired() -> None:
        store.delete_expired()
        delete_expired_gradio_sessions(page)

    @asynccontextmanager
    async def run_cleanup(_: FastAPI) -> AsyncIterator[None]:
        with closing(store), run_periodically(delete_expired):
            yield

    # In `head`, not `css`: Gradio rewrites the selectors of the latter, and splits `:is(a, b)` at its comma.
    style = "".join(templates.get_template(name).render() for name in ("result.css", "page.css"))
    preloads = "".join(
        f'<link rel="modulepreload" href="ui{STATIC_PATH}/{path.name}">' for path in STATIC_DIRECTORY.glob("*.js")
    )
    app.mount("/ui", create_page_api(store, upload_directory))
    gr.mount_gradio_app(
        app,
        page,
        "/",
        app_kwargs={"lifespan": run_cleanup},
        ssr_mode=False,
        mcp_server=False,
        show_error=False,
        max_file_size=limits.MAX_UPLOAD_BYTES,
        run_history=False,
        enable_monitoring=False,
        footer_links=["api"],
        theme=THEME,
        head=f"{preloads}<style>{style}</style>",
        favicon_path=str(STATIC_DIRECTORY / "icon.svg"),
    )


def build_page(detector: Detector, scan_queue: TaskQueue) -> gr.Blocks:
    def scan_file(file: str | None) -> dict[str, Any]:
        """Scan one photo or video, and return the object that `facewitness scan --json` prints."""
        if file is None:
            raise gr.Error("Send one file.", print_exception=False)
        task = scan_queue.submit(
            scan_file, lambda progress: detector.scan(file, progress=progress, longest=limits.MAX_DURATION_SECONDS)
        )
        try:
            # The path is private to the server, and Gradio's client would try to download it.
            return replace(task.future.result(), path=None).to_dict()
        except FacewitnessError as error:
            raise gr.Error(str(error), print_exception=False) from error

    manifest = detector.bundle.manifest
    html = templates.get_template("app.html").render(
        limits=limits,
        examples=[(example.path.name, *caption_example(example, detector.scan(example.path))) for example in EXAMPLES],
        scope=describe_scope(manifest.calibration),
        supports_references=detector.ict is not None,
        terms=manifest.terms,
    )
    with gr.Blocks(title="Facewitness", analytics_enabled=False, fill_width=True) as page:
        gr.HTML(html, js_on_load=START_SCRIPT, apply_default_css=False)
        # gr.File passes the original bytes. gr.Image would re-encode some, which changes the evidence.
        gr.Button(visible=False).click(
            scan_file,
            gr.File(visible=False),
            gr.JSON(visible=False),
            api_name="scan",
            concurrency_limit=limits.CONCURRENCY_LIMIT,
        )
    return page.queue(max_size=limits.MAX_QUEUED_REQUESTS)


def caption_example(example: Example, result: Result) -> tuple[str, str]:
    """Return a title and a description that agree with `result`, so that no model or prior contradicts its caption."""
    label, expected_verdict = (
        ("Forged", Verdict.LIKELY_FORGED) if example.is_forged else ("Genuine", Verdict.NO_SIGN_OF_FORGERY)
    )
    if result.verdict is expected_verdict:
        return label, example.description
    return "Hard case", f"{example.description}: {label.lower()}, yet it gets “{get_title(result).lower()}”"


def delete_expired_gradio_sessions(page: gr.Blocks) -> None:
    """Gradio keeps each session's last inputs and outputs in `config_values`, and never expires them."""
    cutoff = datetime.now() - timedelta(seconds=limits.RETENTION_SECONDS)
    for session_id, last_used in list(page.state_holder.time_last_used.items()):
        if last_used < cutoff:
            page.state_holder.session_data.pop(session_id, None)
            page.state_holder.time_last_used.pop(session_id, None)
