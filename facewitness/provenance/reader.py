"""Assemble a file's `Provenance` from its metadata."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import IO

from facewitness.media import MediaInfo
from facewitness.provenance.blocks import MAX_BLOCK_BYTES
from facewitness.provenance.containers import iter_blocks
from facewitness.provenance.credentials import read_credentials
from facewitness.provenance.declarations import find_declaration
from facewitness.provenance.text import MAX_LIST_LENGTH, TextField, decode_text, sanitize_text
from facewitness.provenance.xmp import parse_xmp
from facewitness.results import ContentCredentials, Provenance

# Lower-case keys of EXIF, XMP, PNG text and video tags, in order of preference.
_MAKE_KEYS = ("make", "com.apple.quicktime.make", "com.android.manufacturer")
_MODEL_KEYS = ("model", "com.apple.quicktime.model", "com.android.model")
_SOFTWARE_KEYS = ("software", "creatortool", "com.apple.quicktime.software", "encoder")
_TIME_KEYS = ("datetimeoriginal", "datecreated", "com.apple.quicktime.creationdate", "creation_time")
_PROPERTY_KEYS = {*_MAKE_KEYS, *_MODEL_KEYS, *_SOFTWARE_KEYS, *_TIME_KEYS, "offsettimeoriginal", "provenance"}


def read_provenance(
    stream: IO[bytes], info: MediaInfo, tags: Mapping[str, str] | None = None, trust_anchors: str | None = None
) -> Provenance:
    """Read a seekable `stream`, ignoring malformed metadata.

    `tags` are a video's container tags, and `trust_anchors` the result of `read_trust_list`.
    """
    fields = [TextField("video tag", key, value) for key, value in (tags or {}).items()]
    has_manifest_store, xmp_budget = False, MAX_BLOCK_BYTES
    for block in iter_blocks(stream):
        has_manifest_store |= block.kind == "c2pa"
        if block.kind == "xmp" and xmp_budget > 0:  # XML is slow to parse, so all packets share one block's limit
            fields += parse_xmp(block.data[:xmp_budget])
            xmp_budget -= len(block.data)
        elif block.kind == "text":
            fields.append(TextField(block.container, block.key, decode_text(block.data)))

    declarations, properties = [], dict[str, str]()
    for field in fields:
        key = field.key.lower()
        if declaration := find_declaration(field):
            declarations.append(declaration)
        # ComfyUI stores its graph as the EXIF make and model, and a PNG's `model` names a neural network.
        is_false_camera = key in ("make", "model") and (declaration or field.container == "PNG")
        if key in _PROPERTY_KEYS and not is_false_camera and (value := sanitize_text(field.value)):
            properties.setdefault(key, value)

    if has_manifest_store:
        credentials, signed_declarations = read_credentials(stream, trust_anchors)
        declarations = signed_declarations + declarations
    else:
        is_remote = properties.get("provenance", "").lower().startswith(("http://", "https://"))
        credentials = ContentCredentials("none", remote_manifest=is_remote)
    return Provenance(
        credentials,
        declares_ai=bool(declarations),
        ai_declarations=[*dict.fromkeys(declarations)][:MAX_LIST_LENGTH],
        camera=_format_camera(_get_first(properties, _MAKE_KEYS), _get_first(properties, _MODEL_KEYS)),
        software=_get_first(properties, _SOFTWARE_KEYS),
        capture_time=_parse_capture_time(properties),
        codec=info.codec,
        width=info.width,
        height=info.height,
        jpeg_quality=info.jpeg_quality,
    )


def _get_first(properties: Mapping[str, str], keys: tuple[str, ...]) -> str | None:
    return next((properties[key] for key in keys if key in properties), None)


def _format_camera(make: str | None, model: str | None) -> str | None:
    """Many models repeat the make: `NIKON CORPORATION` and `NIKON D850`."""
    if make and model and not model.lower().startswith(make.split()[0].lower()):
        return sanitize_text(f"{make} {model}")
    return model or make


def _parse_capture_time(properties: Mapping[str, str]) -> str | None:
    """Return the first valid time in ISO 8601. Cameras whose clock is not set write zeros or spaces."""
    for key in _TIME_KEYS:
        text = re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", properties.get(key, ""))
        offset = properties.get("offsettimeoriginal", "") if key == "datetimeoriginal" else ""
        for candidate in (text + offset, text):
            with suppress(ValueError):
                time = datetime.fromisoformat(candidate)
                return time.isoformat(timespec="seconds") if ":" in text else time.date().isoformat()
    return None
