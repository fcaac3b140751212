"""One open page: its scans and its enrolled people. Nothing here outlives the page."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from facewitness.detector import Detector
from facewitness.errors import FacewitnessError, ReferenceSetError
from facewitness.references.enrolment import Enrolment
from facewitness.references.store import ReferenceSet
from facewitness.report.annotated_video import encode_annotated_video
from facewitness.report.html import Report
from facewitness.report.messages import format_sentence
from facewitness.report.tables import compute_sort_key
from facewitness.results import Result
from facewitness.utils.concurrency import Progress
from facewitness.web import limits
from facewitness.web.scan import Scan, encode_thumbnail
from facewitness.web.task_queue import TaskQueue

UNEXPECTED_FAILURE = "Something went wrong while checking this file. Your other files are not affected."

logger = logging.getLogger(__name__)


class Session:
    """Thread-safe. Verdicts run on `scan_queue`; pictures, clips and enrolment run on `evidence_queue`."""

    def __init__(self, detector: Detector, scan_queue: TaskQueue, evidence_queue: TaskQueue) -> None:
        self._detector, self._scan_queue, self._evidence_queue = detector, scan_queue, evidence_queue
        self._lock = threading.RLock()
        self._scans: dict[int, Scan] = {}
        self._references: ReferenceSet | None = None
        self._claimed: str | None = None
        self._opened_scan_id: int | None = None
        self._is_closed = False
        self.last_request_at = time.monotonic()

    def list_scans(self) -> list[Scan]:
        with self._lock:
            return list(self._scans.values())

    def get_scan(self, scan_id: int) -> Scan | None:
        return self._scans.get(scan_id)

    def list_results(self) -> list[Result]:
        """Return the results by descending suspicion, each with the visitor's name for the file as its path."""
        with self._lock:
            return [replace(report.result, path=scan.name) for scan, report in self._rank_scans()]

    def compute_version(self) -> str:
        """Return a token that changes when a scan is added, ends or gains evidence. Cheap, and takes no lock."""
        scans = list(self._scans.values())
        return str(hash(tuple((scan.id, scan.revision, scan.scan_task, scan.evidence_task) for scan in scans)))

    def to_dict(self) -> dict[str, Any]:
        own_people = self._list_own_people()
        people = own_people or (self._detector.references.people() if self._detector.references else {})
        with self._lock:
            version = self.compute_version()
            positions = self._scan_queue.get_positions()
            ranks = {scan: rank for rank, (scan, _) in enumerate(self._rank_scans())}
            scans = [
                scan.to_dict() | {"rank": ranks.get(scan), "position": scan.scan_task and positions.get(scan.scan_task)}
                for scan in self._scans.values()
            ]
        return {
            "version": version,
            "scans": scans,
            "people": [*people.items()],
            "has_own_people": bool(own_people),
            "claimed": self._claimed,
        }

    def add_scan(self, scan: Scan) -> None:
        """Take ownership of `scan.path`, replace any scan with the same id, and queue the new one."""
        with self._lock:
            if previous := self._scans.get(scan.id):
                self.remove_scan(previous)
            if self._is_closed:  # the page was closed during the upload
                scan.expire()
            else:
                self._scans[scan.id] = scan
                self._queue_scan(scan)

    def prioritize_scan(self, scan: Scan) -> None:
        with self._lock:
            self._opened_scan_id = scan.id
            if scan.scan_task:
                self._scan_queue.prioritize(scan.scan_task)

    def stop_scans(self, scans: Iterable[Scan]) -> None:
        with self._lock:
            for scan in scans:
                if scan.scan_task:
                    self._scan_queue.cancel(scan.scan_task)
                    scan.end_scan_task()

    def remove_scan(self, scan: Scan) -> None:
        with self._lock:
            self.expire_scan(scan)
            self._scans.pop(scan.id, None)

    def expire_scan(self, scan: Scan) -> None:
        with self._lock:
            self._cancel_tasks(scan)
            scan.expire()

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._references, self._claimed = True, None, None
            self.stop_scans(self.list_scans())
            for scan in self.list_scans():
                self.remove_scan(scan)

    def open_scan(self, scan: Scan) -> str:
        """Return the result's HTML as far as it is computed, and start the remaining steps."""
        with self._lock:
            self.prioritize_scan(scan)
            fragment = scan.render_fragment()
            if scan.report and scan.report.pending_steps and not scan.evidence_task:
                self._queue_evidence(scan, scan.report, None)
            return fragment

    def request_clip(self, scan: Scan, center_time: float) -> None:
        """Encode another clip around `center_time`, after any steps that are still pending."""
        with self._lock:
            if scan.report and scan.report.result.kind == "video" and scan.report.result.faces and not scan.is_expired:
                scan.is_clip_pending = True
                scan.revision += 1
                self._queue_evidence(scan, scan.report, center_time)

    def render_report(self, report: Report) -> str:
        return self._evidence_queue.submit(self, lambda _: report.render_document()).future.result()

    def enrol_person(self, name: str, paths: Sequence[Path], same_person: bool) -> Enrolment:
        """Raises `ReferenceSetError`."""
        with self._lock:
            references = self._references = self._references or ReferenceSet()
        if sum(references.people().values()) >= limits.MAX_IMAGES_PER_SESSION:
            raise ReferenceSetError(
                f"this page holds up to {limits.MAX_IMAGES_PER_SESSION} photos: remove someone first"
            )
        enrol = partial(self._detector.enrol, same_person=same_person, longest=limits.MAX_DURATION_SECONDS)
        enrolment = self._evidence_queue.submit(self, lambda _: enrol(references, name, paths)).future.result()
        if enrolment.added:
            self.set_claimed(self._claimed)
        return enrolment

    def remove_person(self, name: str) -> None:
        with self._lock:
            if self._references and name in self._references.people():
                self._references.remove(name)
                self.set_claimed(self._claimed)

    def set_claimed(self, name: str | None) -> None:
        """Compare with `name` alone, or with everyone if it is not enrolled, and update every result."""
        with self._lock:
            references = self._get_references()
            self._claimed = name if references and name in references.people() else None
            outdated = [
                scan
                for scan in sorted(self._scans.values(), key=lambda scan: scan.id != self._opened_scan_id)
                if scan.scan_task or (scan.report and scan.report.result.faces)
            ]
            for scan in outdated:
                self._cancel_tasks(scan)
                scan.discard_comparisons()
            for scan in outdated:
                if not scan.is_expired:
                    self._queue_scan(scan)

    def _list_own_people(self) -> dict[str, int]:
        return references.people() if (references := self._references) else {}

    def _get_references(self) -> ReferenceSet | None:
        return self._references if self._list_own_people() else self._detector.references

    def _rank_scans(self) -> list[tuple[Scan, Report]]:
        finished = [(scan, scan.report) for scan in self._scans.values() if scan.report]
        return sorted(finished, key=lambda pair: compute_sort_key(pair[1].result))

    def _cancel_tasks(self, scan: Scan) -> None:
        self.stop_scans([scan])
        if scan.evidence_task:
            self._evidence_queue.cancel(scan.evidence_task)
            scan.evidence_task = None

    def _queue_scan(self, scan: Scan) -> None:
        references, claimed = self._get_references(), self._claimed

        def run_scan(progress: Progress) -> None:
            report, thumbnail, failure = None, None, None
            try:
                details = self._detector.examine(
                    scan.path,
                    references=references,
                    claimed=claimed,
                    progress=progress,
                    longest=limits.MAX_DURATION_SECONDS,
                )
                report, thumbnail = Report(details, self._detector, scan.name), encode_thumbnail(details)
            except CancelledError:
                raise
            except FacewitnessError as error:
                failure = format_sentence(str(error))
            except Exception:
                logger.exception("scan raised an unexpected exception")
                failure = UNEXPECTED_FAILURE
            with self._lock:
                progress(1)  # raises if the task was cancelled, so that an outdated result is never stored
                scan.end_scan_task()
                scan.failure = failure
                if report:
                    scan.thumbnail = thumbnail
                    scan.set_report(report)

        scan.scan_task = self._scan_queue.submit(self, run_scan)

    def _queue_evidence(self, scan: Scan, report: Report, clip_time: float | None) -> None:
        def run_step(step: Callable[[], None], progress: Progress) -> None:
            progress(0)
            try:
                step()
            except CancelledError:
                raise
            except Exception:
                logger.exception("computing evidence raised an exception; the verdict is kept")
            with self._lock:
                scan.revision += 1

        def encode_clip(progress: Progress) -> None:
            try:
                clip = encode_annotated_video(report.path, report.result, report.zones, progress, clip_time)
            finally:
                with self._lock:
                    progress(1)
                    scan.is_clip_pending = False
            scan.requested_clip = clip

        def run_steps(progress: Progress) -> None:
            if clip_time is not None:
                run_step(partial(encode_clip, progress), progress)
            while report.pending_steps:
                run_step(partial(report.run_next_step, progress), progress)
            with self._lock:
                progress(1)
                scan.evidence_task = None

        if scan.evidence_task:
            self._evidence_queue.cancel(scan.evidence_task)
        scan.evidence_task = self._evidence_queue.submit(self, run_steps)
        self._evidence_queue.prioritize(scan.evidence_task)
