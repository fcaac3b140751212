"""Render one scan as HTML with its images embedded: a fragment for the page, or a standalone report."""

import threading
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from jinja2 import Environment, PackageLoader, StrictUndefined

from facewitness.detector import Detector
from facewitness.errors import MediaError
from facewitness.media import RgbImage
from facewitness.pipeline.explanation import MAX_EXPLAINED_FACES, FaceExplanation, sort_faces_by_probability
from facewitness.pipeline.scan_details import ScanDetails
from facewitness.pipeline.video_scan import SAMPLE_INTERVAL_SECONDS
from facewitness.provenance import summary as provenance_summary
from facewitness.report import messages, summary
from facewitness.report.annotated_video import Clip, encode_annotated_video
from facewitness.report.evidence import draw_images
from facewitness.report.keyframes import MAX_KEYFRAMES, Keyframe, extract_keyframes
from facewitness.report.overlays import FULL_SCALE_HEAT, encode_data_url, encode_jpeg
from facewitness.report.zones import VerdictZones
from facewitness.utils.concurrency import Progress, parallel_map
from facewitness.version import __version__

templates = Environment(loader=PackageLoader("facewitness.report"), autoescape=True, undefined=StrictUndefined)
templates.filters.update(
    percent=messages.format_percent,
    printable=messages.escape_control_characters,
    sentence=messages.format_sentence,
    timestamp=messages.format_timestamp,
    spans=messages.format_spans,
    data_url=encode_data_url,
    jpeg=encode_jpeg,
)
templates.globals.update(
    provenance=provenance_summary,
    manipulation_labels=messages.MANIPULATION_LABELS,
    titles=messages.TITLES,
    describe_identity_distance=summary.describe_identity_distance,
    full_scale_heat=FULL_SCALE_HEAT,
    max_keyframes=MAX_KEYFRAMES,
    sample_interval=SAMPLE_INTERVAL_SECONDS,
)


class Report:
    """One file's evidence. Construction is cheap; the expensive parts are computed once, as `pending_steps`.

    It keeps a JPEG preview and the explained faces' crops, but not the decoded image. `name` replaces the file's name.
    """

    def __init__(self, examination: ScanDetails, detector: Detector, name: str | None = None) -> None:
        self.detector, self.result = detector, examination.result
        self.path = Path(self.result.path or "")
        self.name = name or self.path.name
        self.zones = VerdictZones.from_calibration(
            detector.bundle.manifest.calibration, self.result.prior or detector.prior
        )
        self.face_order = sort_faces_by_probability(examination)
        explained_indices = self.face_order[:MAX_EXPLAINED_FACES]
        evidence = [frames if index in explained_indices else [] for index, frames in enumerate(examination.evidence)]
        self.details = replace(examination, image=None, tracks=[], evidence=evidence)

        image = examination.image
        if image is None and evidence:
            image = next((frame.frame for index in self.face_order for frame in evidence[index]), None)
        self.preview = None if image is None else encode_jpeg(image)
        self.preview_size = None if image is None else image.shape[1::-1]

        self.explained: dict[int, list[tuple[FaceExplanation, dict[str, RgbImage]]]] = {}
        """By index into `result.faces`: each explained frame with its images by name, the most suspect first."""
        self.clip: Clip | None = None
        self.keyframes: list[Keyframe] = []
        is_video = self.result.kind == "video" and self.result.status != "error"
        steps = {"pictures": any(evidence), "clip": is_video and self.result.faces, "keyframes": is_video}
        self.pending_steps = tuple(step for step, applies in steps.items() if applies)
        self._lock = threading.Lock()

    def run_next_step(self, progress: Progress = lambda _: None) -> None:
        """Run the first of `pending_steps`, if any. A step that raises stays pending only if it was cancelled."""
        with self._lock, suppress(MediaError):  # a video that fails on a second decoding still gets its report
            remaining_steps = self.pending_steps[1:]
            try:
                match self.pending_steps:
                    case ("pictures", *_):
                        explanations = self.detector.explain(self.details)
                        drawn = parallel_map(_draw_frames, explanations.values())
                        self.explained = dict(zip(explanations, drawn, strict=True))
                    case ("clip", *_):
                        self.clip = encode_annotated_video(self.path, self.result, self.zones, progress)
                    case ("keyframes", *_):
                        self.keyframes = extract_keyframes(self.path, progress)
            except CancelledError:
                remaining_steps = self.pending_steps
                raise
            finally:
                self.pending_steps = remaining_steps

    def run_pending_steps(self) -> Self:
        while self.pending_steps:
            self.run_next_step()
        return self

    def render_document(self) -> str:
        """Run any pending steps, and return the standalone report."""
        self.run_pending_steps()
        return self.render("report.html", created_at=datetime.now(UTC), release=__version__)

    def render(self, template: str, **variables: object) -> str:
        """Render `template` with the steps that have run so far."""
        manifest = self.detector.bundle.manifest
        defaults = {
            "pending_steps": self.pending_steps,  # read first: a step stores its output before it stops being pending
            "report": self,
            "result": self.result,
            "clip": self.clip,
            "zones": self.zones,
            "title": summary.get_title(self.result),
            "is_judged": summary.is_judged(self.result),
            "summary": summary.summarize_result(self.result, self.zones),
            "error_rate": summary.describe_error_rate(self.result.verdict, manifest.calibration),
            "scope": summary.describe_scope(manifest.calibration),
            "calibration": manifest.calibration,
            "thresholds": manifest.identity_scale,
            "is_interactive": False,
            "rescan_reason": None,
        }
        return templates.get_template(template).render(defaults | variables)


def _draw_frames(frames: list[FaceExplanation]) -> list[tuple[FaceExplanation, dict[str, RgbImage]]]:
    return [(frame, draw_images(frame)) for frame in frames]
