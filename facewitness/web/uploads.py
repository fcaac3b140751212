"""The private directory that holds every upload, and its retention."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from filelock import FileLock

from facewitness.web import limits

DIRECTORY_PREFIX = "facewitness-uploads-"
LOCK_FILE_NAME = "server.lock"


@contextmanager
def open_upload_directory() -> Iterator[Path]:
    """Yield a directory that only this user can read, and delete it on exit.

    Everything below it is deleted `limits.RETENTION_SECONDS` after its last write, whoever wrote it: Gradio's own
    cleanup covers completed uploads only.
    """
    delete_orphaned_directories()
    with TemporaryDirectory(prefix=DIRECTORY_PREFIX, ignore_cleanup_errors=True) as name:
        directory = Path(name)
        with FileLock(directory / LOCK_FILE_NAME), run_periodically(lambda: delete_expired_files(directory)):
            yield directory


def delete_expired_files(directory: Path) -> None:
    """Delete the files and empty subdirectories below `directory` that are past the retention period."""
    cutoff = time.time() - limits.RETENTION_SECONDS
    for path in sorted(directory.rglob("*"), reverse=True):  # children before their parent
        with suppress(OSError):  # deleted concurrently, or a directory that is not empty
            if path != directory / LOCK_FILE_NAME and path.lstat().st_mtime < cutoff:
                path.rmdir() if path.is_dir() else path.unlink()


def delete_orphaned_directories() -> None:
    """Delete the upload directories of servers that were killed or crashed, whose lock is therefore free."""
    for lock_file in Path(gettempdir()).glob(f"{DIRECTORY_PREFIX}*/{LOCK_FILE_NAME}"):
        with suppress(OSError):  # includes filelock.Timeout: that server is running
            with FileLock(lock_file, blocking=False):
                pass
            shutil.rmtree(lock_file.parent)


@contextmanager
def run_periodically(cleanup: Callable[[], object]) -> Iterator[None]:
    """Call `cleanup` on a background thread every `limits.CLEANUP_INTERVAL_SECONDS`, until the context exits."""
    exited = threading.Event()

    def run_loop() -> None:
        while not exited.wait(limits.CLEANUP_INTERVAL_SECONDS):
            cleanup()

    threading.Thread(target=run_loop, name="facewitness-cleanup", daemon=True).start()
    try:
        yield
    finally:
        exited.set()
