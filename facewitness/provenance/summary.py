"""Provenance in plain language. The text quotes untrusted metadata: escape it, and never turn it into a link."""

from facewitness.results import AiDeclaration, ContentCredentials, Provenance

METADATA_NOTE = (
    "Metadata is easily removed or made up, and most websites strip it, so its absence means nothing. "
    "It never changes the probability."
)
_STATUS_DESCRIPTIONS = {
    "none": "None.",
    "valid": "Valid: the file is as it was signed. Anyone can sign under any name, and this signer was not verified.",
    "trusted": "Trusted: the file is as it was signed, by a signer that your trust list vouches for.",
    "invalid": "Invalid: they failed validation, so nothing that they state is confirmed.",
}
_REMOTE_DESCRIPTION = "The file points to credentials that are stored online. They were not fetched."
_MAX_QUOTE_LENGTH = 100


def describe_ai_declaration(provenance: Provenance | None) -> str | None:
    """Return one sentence that quotes the first declaration, or None if there is none."""
    if not (provenance and provenance.ai_declarations):
        return None
    quote = _quote_declaration(provenance.ai_declarations[0], _MAX_QUOTE_LENGTH)
    return f"The file's metadata says that AI made or edited it ({quote})."


def list_provenance_notes(provenance: Provenance | None) -> list[str]:
    """Return the sentences for the terminal and the CSV, which are none for an ordinary file."""
    notes = [note] if (note := describe_ai_declaration(provenance)) else []
    if provenance and (credentials := provenance.content_credentials).remote_manifest:
        notes.append("Content Credentials: stored online, and not fetched.")
    elif provenance and credentials.status != "none":
        caveat = "" if credentials.status == "trusted" else " (not verified)"
        signer = f', signer "{credentials.signer}"{caveat}' if credentials.signer else ""
        notes.append(f"Content Credentials: {credentials.status}{signer}.")
    return notes


def list_provenance_rows(provenance: Provenance) -> list[tuple[str, str]]:
    """Return a label and a text for each known property. Show `METADATA_NOTE` with them."""
    credentials = provenance.content_credentials
    declarations = [_quote_declaration(declaration) for declaration in provenance.ai_declarations]
    rows = [
        *(("Declares AI", text) for text in declarations or ["No declaration was found."]),
        ("Content Credentials", _describe_status(credentials)),
        ("Signer", credentials.signer),
        ("Signed at", credentials.signed_at),
        ("Signed with", credentials.generator),
        ("Actions", ", ".join(credentials.actions)),
        ("Failed checks", ", ".join(credentials.failures)),
        ("Camera", provenance.camera),
        ("Software", provenance.software),
        ("Capture time", provenance.capture_time),
        ("Codec", provenance.codec),
        ("Resolution", f"{provenance.width} x {provenance.height} px" if provenance.width else None),
        ("JPEG quality", f"about {provenance.jpeg_quality} of 100" if provenance.jpeg_quality else None),
    ]
    return [(label, text) for label, text in rows if text]


def _describe_status(credentials: ContentCredentials) -> str:
    return _REMOTE_DESCRIPTION if credentials.remote_manifest else _STATUS_DESCRIPTIONS[credentials.status]


def _quote_declaration(declaration: AiDeclaration, max_length: int | None = None) -> str:
    value = declaration.value[:max_length]
    return f'{declaration.field}: "{value}{"" if value == declaration.value else "..."}"'
