"""Flatten an XMP packet to text fields."""

import re
from contextlib import suppress
from xml.parsers import expat

from facewitness.provenance.text import TextField

MAX_ELEMENT_COUNT = 100_000
MAX_KEY_LENGTH = 80
_ROOT_ELEMENT = re.compile(r"<(?:\w{1,20}:)(?:x[am]pmeta|RDF)\b")
_INVALID_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_UNESCAPED_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d{2,7}|#9|#x[0-9a-fA-F]{1,6});)")


def parse_xmp(packet: bytes) -> list[TextField]:
    """Return the properties that precede the first syntax error, keyed by name without the namespace prefix.

    Parsing starts at the root element, so that a document type declaration cannot define entities.
    """
    text = _INVALID_CHARACTERS.sub("", packet.decode(errors="replace"))
    if not (root := _ROOT_ELEMENT.search(text)):
        return []
    fields: list[TextField] = []
    keys, text_parts = [""], list[str]()
    element_count = 0

    def get_key(name: str) -> str:
        """RDF's own elements and attributes (`li`, `resource`) hold the value of the enclosing property."""
        return keys[-1] if name.startswith("rdf:") else name.rpartition(":")[2][:MAX_KEY_LENGTH]

    def start_element(name: str, attributes: dict[str, str]) -> None:
        nonlocal element_count
        if (element_count := element_count + 1 + len(attributes)) > MAX_ELEMENT_COUNT:
            raise expat.ExpatError(f"more than {MAX_ELEMENT_COUNT} elements and attributes")
        keys.append(get_key(name))
        text_parts.clear()
        fields.extend(
            TextField("XMP", get_key(attribute), value)
            for attribute, value in attributes.items()
            if not attribute.startswith(("xml", "rdf:parseType", "rdf:about"))
        )

    def end_element(_: str) -> None:
        key = keys.pop()
        if value := "".join(text_parts).strip():
            fields.append(TextField("XMP", key, value))
        text_parts.clear()

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler = text_parts.append
    with suppress(expat.ExpatError):
        parser.Parse(_UNESCAPED_AMPERSAND.sub("&amp;", text[root.start() :]), True)
    return fields
