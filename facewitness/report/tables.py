"""Sort results, and encode them as CSV or JSON Lines with one row for each file."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from typing import Any

from facewitness.provenance.summary import list_provenance_notes
from facewitness.report.messages import format_spans
from facewitness.report.summary import describe_flagged_faces, get_file_claim, is_judged
from facewitness.results import Result, Verdict

FORMATS = (".csv", ".jsonl")
COLUMNS = (
    "path",
    "kind",
    "status",
    "verdict",
    "probability",
    "faces",
    "matches",
    "suspect_spans",
    "notes",
    "error_code",
    "sha256",
    "model_version",
    "manipulation",
    "claim",
)
_VERDICT_RANKS = {verdict: rank for rank, verdict in enumerate([*Verdict, None])}


def compute_sort_key(result: Result) -> tuple[bool, int, bool, float, str]:
    """Order the most suspect first, then files with no judged face, then files without a verdict."""
    has_flagged_face = any(face.verdict is Verdict.LIKELY_FORGED or face.suspect_spans for face in result.faces)
    rank = _VERDICT_RANKS[result.verdict]
    return not is_judged(result), rank, not has_flagged_face, -(result.probability or 0), result.status


def sort_results(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=compute_sort_key)


def list_notes(result: Result) -> list[str]:
    """Return what a one-line listing must say beside the verdict."""
    return [
        *filter(None, [describe_flagged_faces(result)]),
        *list_provenance_notes(result.provenance),
        *result.cautions,
    ]


def build_result_row(result: Result) -> dict[str, Any]:
    unjudged_cautions = [caution for face in result.faces if not face.judged for caution in face.cautions]
    return {
        "path": result.path or "",
        "kind": result.kind,
        "status": result.status,
        "verdict": result.verdict,
        "probability": result.probability,
        "faces": len(result.faces),
        "matches": "; ".join(dict.fromkeys(face.match for face in result.faces if face.match)),
        "suspect_spans": format_spans(sorted(span for face in result.faces for span in face.suspect_spans)),
        "notes": result.error or " ".join(dict.fromkeys([*list_notes(result), *unjudged_cautions])),
        "error_code": result.error_code,
        "sha256": result.sha256,
        "model_version": result.model_version,
        "manipulation": result.manipulation,
        "claim": get_file_claim(result),
    }


def format_json_line(result: Result) -> str:
    return json.dumps(result.to_dict()) + "\n"


def encode_results(results: Iterable[Result], suffix: str) -> bytes:
    if suffix == ".jsonl":
        return "".join(map(format_json_line, results)).encode()
    return encode_csv([*map(build_result_row, results)], COLUMNS)


def encode_csv(rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()) -> bytes:
    text = StringIO()
    writer = csv.DictWriter(text, columns or [*rows[0]])
    writer.writeheader()
    writer.writerows({name: _escape_formula(value) for name, value in row.items()} for row in rows)
    return text.getvalue().encode("utf-8-sig", "backslashreplace")  # Excel needs the byte order mark for UTF-8


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
