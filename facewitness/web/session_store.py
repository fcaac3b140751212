"""Every open page's session, the queues that they share, and their expiry."""

import secrets
import time

from facewitness.detector import Detector
from facewitness.web import limits
from facewitness.web.session import Session
from facewitness.web.task_queue import TaskQueue


class SessionStore:
    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._sessions: dict[str, Session] = {}
        self.scan_queue = TaskQueue(limits.CONCURRENCY_LIMIT)
        self._evidence_queue = TaskQueue(limits.CONCURRENCY_LIMIT)  # separate, so that long scans do not delay pictures

    def create_session(self) -> str:
        """Return the new session's id, which is its only credential."""
        session_id = secrets.token_urlsafe()
        self._sessions[session_id] = Session(self._detector, self.scan_queue, self._evidence_queue)
        return session_id

    def get_session(self, session_id: str) -> Session | None:
        """Return the session, and record that its page is still open."""
        if session := self._sessions.get(session_id):
            session.last_request_at = time.monotonic()
        return session

    def close_session(self, session_id: str) -> None:
        if session := self._sessions.pop(session_id, None):
            session.close()

    def count_stored_uploads(self) -> int:
        return sum(not scan.is_expired for session in list(self._sessions.values()) for scan in session.list_scans())

    def delete_expired(self) -> None:
        """Stop the scans of unreachable pages, and delete uploads and sessions that are past the retention period."""
        now = time.monotonic()
        for session_id, session in list(self._sessions.items()):
            idle_seconds = now - session.last_request_at
            if idle_seconds > limits.RETENTION_SECONDS:
                self.close_session(session_id)
            elif idle_seconds > limits.IDLE_TIMEOUT_SECONDS:
                session.stop_scans(session.list_scans())
            for scan in session.list_scans():
                if not scan.is_expired and now - scan.created_at > limits.RETENTION_SECONDS:
                    session.expire_scan(scan)

    def close(self) -> None:
        self.scan_queue.close()
        self._evidence_queue.close()
        for session_id in list(self._sessions):
            self.close_session(session_id)
