"""One upload in a visitor's list: its state, its result and its report."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from facewitness.media import RgbImage
from facewitness.pipeline.explanation import sort_faces_by_probability
from facewitness.pipeline.scan_details import ScanDetails
from facewitness.report.annotated_video import Clip
from facewitness.report.html import Report
from facewitness.report.messages import CLAIM_LABELS, MANIPULATION_LABELS, format_percent, format_sentence
from facewitness.report.overlays import encode_jpeg
from facewitness.report.summary import get_title, is_judged
from facewitness.report.tables import build_result_row, list_notes
from facewitness.results import Result
from facewitness.web.task_queue import Task

THUMBNAIL_SIDE = 128


@dataclass(eq=False)
class Scan:
    """`Session` guards every field with its lock."""

    id: int
    name: str
    path: Path
    created_at: float = field(default_factory=time.monotonic)
    scan_task: Task[None] | None = None
    """Set while the scan is queued or running."""
    evidence_task: Task[None] | None = None
    """Set while the report's steps, or a clip at another time, are queued or running."""
    report: Report | None = None
    requested_clip: Clip | None = None
    """Shown in place of the report's clip after a seek outside it."""
    is_clip_pending: bool = False
    thumbnail: bytes | None = None
    failure: str | None = None
    """Why the scan raised, in plain language."""
    is_expired: bool = False
    is_stripped: bool = False
    """Whether `report` has lost its evidence, by expiry or to a new comparison."""
    revision: int = 0
    """Increases whenever `render_fragment` would change."""

    @property
    def state(self) -> Literal["queued", "running", "done", "stopped", "failed"]:
        if self.scan_task:
            return "running" if self.scan_task.future.running() else "queued"
        if self.report:
            return "failed" if self.report.result.status == "error" else "done"
        return "failed" if self.failure else "stopped"

    @property
    def pending_steps(self) -> tuple[str, ...]:
        steps = self.report.pending_steps if self.report else ()
        return ("clip", *steps) if self.is_clip_pending else steps

    def set_report(self, report: Report) -> None:
        self.report, self.requested_clip, self.is_clip_pending = report, None, False
        self.is_stripped = False
        self.revision += 1

    def end_scan_task(self) -> None:
        self.scan_task = None
        if self.report:
            self.revision += 1  # a stripped report now offers to scan again

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that the page's list shows."""
        state: dict[str, Any] = {
            "id": self.id,
            "state": self.state,
            "progress": self.scan_task and self.scan_task.progress,
            "step": self.evidence_task and (self.pending_steps or ["finishing"])[0],
            "step_progress": self.evidence_task and self.evidence_task.progress,
            "revision": self.revision,
            "has_thumbnail": self.thumbnail is not None,
            "note": self.failure,
        }
        if self.report:
            result = self.report.result
            state |= {"title": get_title(result), "note": self.failure or describe_row(result)}
            if result.probability is not None and is_judged(result):
                state |= {"verdict": result.verdict, "probability": format_percent(result.probability)}
        return state

    def render_fragment(self) -> str:
        if not self.report:
            return ""
        pending_steps = self.pending_steps
        clip = None if self.is_clip_pending else self.requested_clip or self.report.clip
        return self.report.render(
            "result.html",
            is_interactive=True,
            rescan_reason=self._get_rescan_reason(),
            pending_steps=pending_steps,
            clip=clip,
        )

    def discard_comparisons(self) -> None:
        """Remove every enrolled name and photo from the result, and keep the verdict."""
        if previous := self.report:
            faces = [replace(face, match=None, comparison=None, claim=None) for face in previous.result.faces]
            report = self._strip_report(previous, faces=faces)
            report.preview, report.preview_size, report.clip = previous.preview, previous.preview_size, previous.clip

    def expire(self) -> None:
        """Delete the upload and every image made from it, and keep the verdict."""
        self.path.unlink(missing_ok=True)
        self.is_expired, self.thumbnail = True, None
        if self.report:
            self._strip_report(self.report)

    def _get_rescan_reason(self) -> str | None:
        if self.is_expired:
            return "The upload and its pictures have been deleted from the server."
        if self.is_stripped and not self.scan_task:
            return "The people to compare with have changed, and this result was not updated."
        return None

    def _strip_report(self, previous: Report, **result_changes: Any) -> Report:
        """Replace the report with one that has no evidence and no steps."""
        result = replace(previous.result, **result_changes)
        details = ScanDetails(result, seconds=previous.details.seconds, backend=previous.details.backend)
        self.set_report(report := Report(details, previous.detector, self.name))
        report.pending_steps, self.is_stripped = (), True
        return report


def describe_row(result: Result) -> str:
    """Return the small print under a row's verdict."""
    row = build_result_row(result)
    if not is_judged(result):
        return row["notes"] and format_sentence(row["notes"])
    sentences = [
        result.manipulation and format_sentence(MANIPULATION_LABELS[result.manipulation]),
        *list_notes(result),
        CLAIM_LABELS.get(row["claim"]) or (row["matches"] and f"Resembles {row['matches']}."),
    ]
    return " ".join(filter(None, sentences))


def encode_thumbnail(details: ScanDetails) -> bytes | None:
    """Encode the image, or for a video the most suspect face."""
    image: RgbImage | None = details.image
    if image is None:
        frames = (frame for index in sort_faces_by_probability(details) for frame in details.evidence[index])
        image = next((frame.crops["cdc"] for frame in frames), None)
    if image is None:
        return None
    stride = max(1, min(image.shape[:2]) // (4 * THUMBNAIL_SIDE))  # much faster than averaging every pixel
    return encode_jpeg(image[::stride, ::stride], THUMBNAIL_SIDE)
