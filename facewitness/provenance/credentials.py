"""Validate Content Credentials (C2PA), without network access. `c2pa` is imported only for a file that has them."""

import json
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from facewitness.errors import SetupError
from facewitness.provenance.declarations import SOURCE_TYPE_KEYS, build_declaration, is_ai_source_type
from facewitness.provenance.text import MAX_LIST_LENGTH, TextField, sanitize_text
from facewitness.results import AiDeclaration, ContentCredentials, CredentialStatus

if TYPE_CHECKING:
    from c2pa import Context

UNREADABLE_MANIFEST = "manifest.unreadable"
_OFFLINE_SETTINGS = {
    "verify": {"remote_manifest_fetch": False, "ocsp_fetch": False},
    # An identity assertion can name a `did:web` document, which decoding it would download.
    "core": {"decode_identity_assertions": False, "allowed_network_hosts": []},
}
_STATUSES: dict[str, CredentialStatus] = {"Valid": "valid", "Trusted": "trusted"}

type _Json = dict[str, Any]


def read_trust_list(path: str | os.PathLike[str]) -> str:
    """Return the certificates of a PEM file. Raises `SetupError` if it is unreadable, malformed or has none."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    try:
        certificates = x509.load_pem_x509_certificates(Path(path).read_bytes())
    except OSError as error:
        raise SetupError(f"the trust list {path} cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise SetupError(f"the trust list {path} is not a file of PEM certificates") from error
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in certificates)


def read_credentials(stream: IO[bytes], trust_anchors: str | None) -> tuple[ContentCredentials, list[AiDeclaration]]:
    """Validate the manifest store that `stream` embeds, and list the declarations of all its manifests."""
    import c2pa

    context = _create_context(trust_anchors)
    try:
        stream.seek(0)
        with c2pa.Reader(None, stream, context=context) as reader:
            store = json.loads(reader.json())
        return _summarize_store(store), [*_iter_declarations(store)]
    except Exception:  # the library raises several types, and the JSON's structure is under the file's control
        return ContentCredentials("invalid", failures=[UNREADABLE_MANIFEST]), []


@lru_cache(maxsize=4)
def _create_context(trust_anchors: str | None) -> "Context":
    import c2pa

    trust = {"trust": {"anchors": [{"trust_anchors": trust_anchors, "trust_kind": "manifest"}]}}
    return c2pa.Context.from_dict(_OFFLINE_SETTINGS | (trust if trust_anchors else {}))


def _summarize_store(store: _Json) -> ContentCredentials:
    manifest = store["manifests"][store["active_manifest"]]
    signature = manifest.get("signature_info", {})
    status = _STATUSES.get(store["validation_state"], "invalid")
    failures = [failure["code"] for failure in store.get("validation_status", [])] if status == "invalid" else []
    generator = (manifest.get("claim_generator_info") or [{}])[0]
    return ContentCredentials(
        status,
        signer=sanitize_text(signature.get("issuer") or signature.get("common_name")),
        generator=sanitize_text(" ".join(_sanitize_list([generator.get("name"), generator.get("version")])))
        or sanitize_text(manifest.get("claim_generator")),
        signed_at=sanitize_text(signature.get("time")),
        actions=_sanitize_list(
            value
            for assertion in manifest.get("assertions", [])
            if assertion["label"].startswith("c2pa.actions")
            for key, value in _iter_members(assertion)
            if key == "action"
        ),
        failures=_sanitize_list(code for code in failures if code != "signingCredential.untrusted"),
    )


def _iter_declarations(store: _Json) -> Iterator[AiDeclaration]:
    """The store holds the active manifest and, at any depth, those of its ingredients."""
    for label, manifest in store["manifests"].items():
        parts = [("C2PA" if label == store["active_manifest"] else "C2PA ingredient", manifest.get("assertions"))]
        for container, part in [*parts, ("C2PA ingredient", manifest.get("ingredients"))]:
            for key, value in _iter_members(part):
                if key.rpartition(":")[2].replace("_", "").lower() in SOURCE_TYPE_KEYS and is_ai_source_type(value):
                    yield build_declaration("c2pa", TextField(container, "digitalSourceType", value))


def _iter_members(node: object) -> Iterator[tuple[str, Any]]:
    """Yield the key and value of every object member at any depth, in document order."""
    if isinstance(node, dict):
        for key, value in node.items():
            yield key, value
            yield from _iter_members(value)
    elif isinstance(node, list):
        for item in node:
            yield from _iter_members(item)


def _sanitize_list(values: Iterable[object]) -> list[str]:
    return [*dict.fromkeys(filter(None, map(sanitize_text, values)))][:MAX_LIST_LENGTH]
