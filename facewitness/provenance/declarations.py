"""Recognize the metadata fields that declare generative AI. Prose that mentions AI is no declaration."""

import re
from typing import Literal

from facewitness.provenance.text import TextField, sanitize_text
from facewitness.results import AiDeclaration

SOURCE_TYPE_KEYS = ("digitalsourcetype", "digitalsourcefiletype")
# IPTC's `algorithmicMedia` and `algorithmicallyEnhanced` involve no generative model.
_AI_SOURCE_TYPE = re.compile(
    r"(?:^|[/:])(?:trainedAlgorithmic(?:Media|Data)|composited?WithTrainedAlgorithmicMedia|compositeSynthetic)/?$",
    re.IGNORECASE,
)
_IPTC_AI_KEYS = ("aisystemused", "aipromptinformation")
_SOFTWARE_KEYS = ("software", "creatortool", "softwareagent", "make", "encoder")
_GENERATOR_NAME = re.compile(
    r"(?:Adobe Firefly|ComfyUI|DALL.?E|Draw Things|Fooocus|Ideogram|InvokeAI|Midjourney|NovelAI|Stable Diffusion)\b",
    re.IGNORECASE,
)
_GENERATOR_KEYS = ("invokeai_metadata", "invokeai_graph", "sd-metadata", "fooocus_scheme", "negative_prompt")
_SIGNATURE_BY_KEY = {
    "parameters": re.compile(r"\b(?:Steps: \d|Sampler: |CFG scale: |Negative prompt:)"),
    "prompt": re.compile(r"\w"),
    "workflow": re.compile(r'"nodes"\s*:\s*\['),
    "dream": re.compile(r" -s ?\d+ "),  # early InvokeAI
    "aigc": re.compile(r'"Label"\s*:\s*"?1\b'),  # China's GB 45438; the labels 2 and 3 are only suspicions
}
"""For a generator's own key. Other programs use some of these keys too, so the value must match."""
_JSON_START = r'\A\s*+(?:\w{1,20}:\s*+)?"?\{'  # ComfyUI writes `prompt:{...}` into EXIF tags


def _match_json_key(names: str) -> str:
    return rf'"(?i:{names})\\*"\s*:'  # the quotes are escaped where JSON is nested in a JSON string


_SIGNATURES = [
    [re.compile(pattern) for pattern in patterns]
    for patterns in (
        (r"Steps: \d+, ", r"(?:Sampler|CFG scale|Guidance Scale): ", r"Seed: -?\d"),  # AUTOMATIC1111
        (r"Steps: \d+, Sampler: ",),
        (r"Job ID: [0-9a-f]{8}-[0-9a-f-]{27}", r" --(?:ar|v|niji|s|stylize|style|chaos|q) "),  # Midjourney
        (_JSON_START, _match_json_key("class_type"), _match_json_key("inputs")),  # ComfyUI's prompt
        (_JSON_START, _match_json_key("last_node_id|widgets_values")),  # ComfyUI's workflow
        (_JSON_START, _match_json_key("ContentProducer"), r'"Label\\*"\s*:\s*\\*"?1\b'),  # GB 45438
        (  # Fooocus, SwarmUI, NovelAI, Easy Diffusion and others
            _JSON_START,
            _match_json_key("(?:positive_)?prompt"),
            _match_json_key(
                "negative_?prompt|sampler(?:_name)?|cfg_?scale|guidance(?:_scale)?|num_inference_steps|seed"
            ),
        ),
    )
]
"""For any field, including captions: every pattern of one signature must match."""


def is_ai_source_type(value: object) -> bool:
    """Accept a term of IPTC's Digital Source Type vocabulary as a URI, a QCode or a bare name."""
    return isinstance(value, str) and bool(_AI_SOURCE_TYPE.search(value.strip()))


def build_declaration(source: Literal["c2pa", "iptc", "generator"], field: TextField) -> AiDeclaration:
    name = sanitize_text(f"{field.container} {field.key}")
    return AiDeclaration(source, name or "", sanitize_text(field.value) or "")


def find_declaration(field: TextField) -> AiDeclaration | None:
    key, value = field.key.lower(), field.value
    if not value.strip():
        return None
    if (key in SOURCE_TYPE_KEYS and is_ai_source_type(value)) or key in _IPTC_AI_KEYS:
        return build_declaration("iptc", field)
    if (
        key in _GENERATOR_KEYS
        or (key in _SOFTWARE_KEYS and _GENERATOR_NAME.match(value))
        or (key in _SIGNATURE_BY_KEY and _SIGNATURE_BY_KEY[key].search(value))
        or _matches_signature(value)
    ):
        return build_declaration("generator", field)
    return None


def _matches_signature(value: str) -> bool:
    if ": " not in value and "{" not in value:  # true of most fields, of which a raw converter writes hundreds
        return False
    return any(all(pattern.search(value) for pattern in signature) for signature in _SIGNATURES)
