"""Format results for a terminal."""

from collections.abc import Iterable

from facewitness.report.messages import (
    MANIPULATION_LABELS,
    TITLES,
    escape_control_characters,
    format_percent,
    format_spans,
)
from facewitness.report.summary import is_judged
from facewitness.report.tables import build_result_row, list_notes, sort_results
from facewitness.results import Manipulation, Result, Verdict


def format_result(result: Result) -> str:
    name = result.path or ""
    if result.verdict is None or result.probability is None:
        lines = [f"{name}: error: {result.error}" if result.error else f"{name}: no face"]
    elif not is_judged(result):
        lines = [f"{name}: {TITLES[result.verdict].lower()} (no face could be judged)"]
    else:
        lines = [f"{name}: {_format_verdict(result.verdict, result.probability, result.manipulation)}"]
    lines += [f"  {note}" for note in list_notes(result)]
    for number, face in enumerate(result.faces, 1):
        spans_text = face.suspect_spans and f"Suspect at {format_spans(face.suspect_spans)}."
        notes = [note for note in (spans_text, face.comparison, *face.cautions) if note]
        if notes or len(result.faces) > 1:
            x, y, width, height = face.box
            verdict_text = (
                _format_verdict(face.verdict, face.probability, face.manipulation) if face.judged else "not judged"
            )
            lines.append(f"  face {number} ({width} x {height} px at {x}, {y}): {verdict_text}")
            lines += [f"    {note}" for note in notes]
    return "\n".join(map(escape_control_characters, lines))


def format_result_table(results: Iterable[Result]) -> str:
    lines = [f"{'Verdict':<18}  {'Forged':>8}  {'Faces':>5}  File"]
    for result in sort_results(results):
        row = build_result_row(result)
        title = TITLES.get(row["verdict"]) or row["status"].replace("_", " ").capitalize()
        probability_text = format_percent(row["probability"]) if is_judged(result) else ""
        labels = {"matches": "matches ", "claim": "claim: ", "suspect_spans": "suspect at ", "notes": ""}
        notes = "".join(f"  [{label}{row[name]}]" for name, label in labels.items() if row[name])
        lines.append(f"{title:<18}  {probability_text:>8}  {row['faces']:>5}  {row['path']}{notes}")
    return "\n".join(map(escape_control_characters, lines))


def _format_verdict(verdict: Verdict, probability: float, manipulation: Manipulation | None) -> str:
    suffix = f": {MANIPULATION_LABELS[manipulation]}" if manipulation else ""
    return f"{TITLES[verdict].lower()} (probability of forgery {format_percent(probability)}){suffix}"
