"""An append-only log of results, from which an interrupted scan resumes."""

import json
import os
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from facewitness.results import Result
from facewitness.utils.hashing import hash_json


class Journal:
    """The file `OUTPUT.unfinished`. `fingerprint` identifies every input to a result except the scanned file."""

    def __init__(self, output: Path, fingerprint: str) -> None:
        self._fingerprint = fingerprint
        self._path = output.with_name(f"{output.name}.unfinished")
        self._results: dict[str, Result] = {}
        output.parent.mkdir(parents=True, exist_ok=True)
        adapter = TypeAdapter(Result)
        with self._path.open("a+", encoding="ascii", errors="replace") as file:
            file.write("\n")  # terminates a line that was truncated when the process was killed
            file.seek(0)
            for line in file:
                with suppress(ValueError, TypeError):
                    key, result = json.loads(line)
                    self._results[key] = adapter.validate_python(result)

    def compute_key(self, path: str | Path) -> str | None:
        """Return a key that changes when the file does, or None if the file cannot be accessed."""
        try:
            stat = Path(path).stat()
        except OSError:
            return None
        return hash_json([self._fingerprint, os.fspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])

    @property
    def has_previous_results(self) -> bool:
        return bool(self._results)

    def get_result(self, key: str | None) -> Result | None:
        """Return the result that a previous run recorded."""
        return self._results.get(key or "")

    def append_result(self, key: str | None, result: Result) -> None:
        """Error results are not recorded, because their cause may be transient."""
        if key and result.status != "error":
            with self._path.open("a", encoding="ascii") as file:
                file.write(json.dumps([key, result.to_dict()]) + "\n")

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)
