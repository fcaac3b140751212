"""Verdict titles, and the formatting of numbers and untrusted text for end users."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from facewitness.references.enrolment import Enrolment
from facewitness.results import Verdict

TITLES = {
    Verdict.LIKELY_FORGED: "Likely forged",
    Verdict.INCONCLUSIVE: "Inconclusive",
    Verdict.NO_SIGN_OF_FORGERY: "No sign of forgery",  # never "authentic"
}


def format_percent(probability: float) -> str:
    """Round to a whole percentage, but never to 0% or 100%."""
    if probability > 0.99:
        return "over 99%"
    return "under 1%" if probability < 0.01 else f"{probability:.0%}"


def format_timestamp(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def format_spans(spans: Iterable[Sequence[float]]) -> str:
    return ", ".join(" to ".join(dict.fromkeys(map(format_timestamp, span))) for span in spans)


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_sentence(clause: str) -> str:
    """Capitalize `clause`, such as an error message, and end it with a full stop."""
    return f"{clause[:1].upper()}{clause[1:].removesuffix('.')}."


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that a file name cannot inject a line or a terminal sequence."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_enrolment(enrolment: Enrolment, format_path: Callable[[str], str] = str) -> list[str]:
    lines = [f"Enrolled {format_count(enrolment.added, 'photo')} of {enrolment.person}."]
    for skipped, count in Counter(enrolment.skipped).items():
        name = format_path(skipped.path or "an array")
        lines.append(f"Skipped {name}{f' ({count} times)' if count > 1 else ''}: {skipped.reason}")
    return [escape_control_characters(line) for line in lines]
