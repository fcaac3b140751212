"""Write a report and its images to a directory."""

import os
import re
from pathlib import Path

from PIL import Image

from facewitness.media.files import REPORT_SUFFIX
from facewitness.report.html import Report
from facewitness.utils.hashing import hash_json


def write_report(report: Report, reports: Path) -> Path:
    """Write to the scanned file's subdirectory of `reports`, replacing an earlier report, and return its path."""
    document = report.render_document()
    stem = os.fsencode(re.sub(r"[^\w-]+", "-", report.path.name).strip("-"))[:80].decode(errors="ignore")
    directory = reports / f"{stem}-{hash_json(os.path.realpath(report.path))}{REPORT_SUFFIX}"
    directory.mkdir(parents=True, exist_ok=True)
    for pattern in ("face-*", "keyframe-*", "annotated.mp4"):
        for stale_path in directory.glob(pattern):
            stale_path.unlink(missing_ok=True)
    for face_index in report.explained:
        _write_face_files(report, face_index, directory)
    for number, keyframe in enumerate(report.keyframes, 1):
        (directory / f"keyframe-{number}.jpg").write_bytes(keyframe.jpeg)
    if report.clip:
        (directory / "annotated.mp4").write_bytes(report.clip.mp4)
    (directory / "report.html").write_text(document, "utf-8")
    return directory


def _write_face_files(report: Report, face_index: int, directory: Path) -> None:
    face, prefix, plots = report.result.faces[face_index], f"face-{face_index + 1}", {}
    for rank, (explanation, images) in enumerate(report.explained[face_index], 1):
        for name, image in images.items():
            path = directory / f"{prefix}-{name}{f'-{rank}' if rank > 1 else ''}.png"
            Image.fromarray(image).save(path, compress_level=1)
        if "head" in images:
            plots["distance"] = report.render("distance.svg", distance=explanation.evidence.observation.signals["ict"])
    if face.timeline:
        plots["timeline"] = report.render("timeline.svg", face=face)
    for name, plot in plots.items():
        (directory / f"{prefix}-{name}.svg").write_text(plot, "utf-8")
