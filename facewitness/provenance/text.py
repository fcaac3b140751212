"""Decode and sanitize the untrusted text of metadata fields."""

from typing import NamedTuple

MAX_TEXT_LENGTH = 300
MAX_LIST_LENGTH = 20


class TextField(NamedTuple):
    container: str
    """Where the field is stored, such as `PNG`, `EXIF` or `XMP`."""
    key: str
    value: str


def decode_text(data: bytes) -> str:
    """Decode UTF-8, which writers use whatever the format prescribes, or else Latin-1."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def sanitize_text(value: object) -> str | None:
    """Return one printable line of at most `MAX_TEXT_LENGTH` characters, or None if `value` is blank or no string."""
    if not isinstance(value, str):
        return None
    prefix = value.lstrip()[: 4 * MAX_TEXT_LENGTH]
    line = " ".join("".join(character if character.isprintable() else " " for character in prefix).split())
    return line[: MAX_TEXT_LENGTH - 3] + "..." if len(line) > MAX_TEXT_LENGTH else line or None
