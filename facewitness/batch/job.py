"""The configuration of a batch scan, and the work that is done for each file."""

import shutil
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from facewitness.detector import Detector
from facewitness.results import Result
from facewitness.utils.concurrency import Progress
from facewitness.utils.hashing import hash_json

STDIN = "-"  # as a string; a `Path` of that name is a file


@dataclass(frozen=True)
class ScanConfig:
    """The arguments of `Detector` and `Detector.scan`, and where to write reports."""

    model: str | None = None
    backend: str = "auto"
    faces: str = "yunet"
    prior: float = 0.5
    references: Path | None = None
    claimed: str | None = None
    report_directory: Path | None = None
    trust_list: Path | None = None


class Job:
    """Loads the model on first use, so that a Ray driver never does."""

    def __init__(self, config: ScanConfig) -> None:
        self.config = config

    @cached_property
    def detector(self) -> Detector:
        config = self.config
        return Detector(
            config.model,
            backend=config.backend,
            faces=config.faces,
            prior=config.prior,
            references=config.references,
            trust_list=config.trust_list,
        )

    @cached_property
    def fingerprint(self) -> str:
        """Hash of every input to a result except the file and the back end. Journal keys depend on its layout."""
        config, gallery = self.config, self.detector.get_gallery()
        options = (config.faces, config.prior, config.references, config.claimed, config.report_directory)
        trust_anchors = filter(None, [self.detector.trust_anchors])
        return hash_json(
            [
                self.detector.bundle.version,
                [*map(str, options), *trust_anchors],
                [*gallery.photo_ids] if gallery else [],
            ]
        )

    def scan_file(self, path: str | Path, progress: Progress = lambda _: None) -> Result:
        """A failure that concerns only this file, including one to write its report, gives an error result."""
        if path == STDIN:
            return replace(self._scan_stdin(progress), path=STDIN)
        details = self.detector.examine(path, claimed=self.config.claimed, progress=progress)
        if self.config.report_directory:
            from facewitness.report.files import write_report
            from facewitness.report.html import Report

            self.config.report_directory.mkdir(parents=True, exist_ok=True)  # would fail for every file, so it raises
            try:
                write_report(Report(details, self.detector), self.config.report_directory)
            except Exception as error:
                message = f"the report could not be written: {error!r}"
                return replace(
                    details.result,
                    status="error",
                    error=message,
                    error_code="report_failed",
                    verdict=None,
                    probability=None,
                    faces=[],
                )
        return details.result

    def _scan_stdin(self, progress: Progress) -> Result:
        if not self.config.report_directory:
            return self.detector.scan(sys.stdin.buffer, claimed=self.config.claimed, progress=progress)
        with TemporaryDirectory(prefix="facewitness-") as directory:  # a report reads the file again
            with (path := Path(directory, "stdin")).open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
            return self.scan_file(path, progress)
