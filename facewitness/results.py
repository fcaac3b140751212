"""What a scan returns. `Result.to_dict()` is the JSON that the CLI and the web API give."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Literal

from facewitness.errors import MediaErrorCode

type ErrorCode = MediaErrorCode | Literal["internal_error", "report_failed", "worker_failed"]
type Claim = Literal["consistent", "cannot_tell", "different_person"]
type Manipulation = Literal["swap_or_reenactment", "generated"]

PARTLY_READ = "was only partly read"
"""Part of every caution about a decode error, also in stored results."""


class Verdict(StrEnum):
    LIKELY_FORGED = "likely_forged"
    INCONCLUSIVE = "inconclusive"
    NO_SIGN_OF_FORGERY = "no_sign_of_forgery"


@dataclass(frozen=True, slots=True)
class TimelinePoint:
    """One person in one sampled frame."""

    time: float
    box: list[int]
    probability: float | None
    """For this frame as a single image. None where the face could not be judged."""


@dataclass(frozen=True)
class FaceResult:
    """A face in a photo, or a person in a video."""

    box: list[int]
    """x, y, width, height in the upright image."""
    verdict: Verdict
    probability: float
    signals: dict[str, float | None]
    """Raw scores, higher meaning more suspect."""
    match: str | None = None
    """The enrolled person whom this face resembles."""
    cautions: list[str] = field(default_factory=list)
    judged: bool = True
    """False if no observation passed the quality gate, so that its signals do not contribute."""
    comparison: str | None = None
    """How its inner and outer face compare with the references, in words."""
    time: float | None = None
    """In a video, the time of the highest-scoring frame, to which `box` belongs."""
    suspect_spans: list[list[float]] = field(default_factory=list)
    """Start and end, in seconds, of each run of frames above the `likely_forged` threshold."""
    timeline: list[TimelinePoint] = field(default_factory=list)
    claim: Claim | None = None
    """Whether it resembles the claimed person. None if the scan had no `claimed`."""
    manipulation: Manipulation | None = None
    """The more probable kind of forgery. None unless the verdict is `likely_forged`."""


type CredentialStatus = Literal["none", "valid", "trusted", "invalid"]


@dataclass(frozen=True)
class ContentCredentials:
    """The active C2PA manifest. Only the status `trusted` confirms who the signer is."""

    status: CredentialStatus = "none"
    signer: str | None = None
    generator: str | None = None
    signed_at: str | None = None
    actions: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """The C2PA validation codes behind the status `invalid`."""
    remote_manifest: bool = False
    """True if the file only refers to a manifest by URL. It is not fetched, so the status is `none`."""


@dataclass(frozen=True)
class AiDeclaration:
    """A metadata field that says that generative AI made or edited the file."""

    source: Literal["c2pa", "iptc", "generator"]
    field: str
    value: str


@dataclass(frozen=True)
class Provenance:
    """What the file says about its origin. Every string is untrusted, printable, on one line and of bounded length."""

    content_credentials: ContentCredentials = field(default_factory=ContentCredentials)
    declares_ai: bool = False
    ai_declarations: list[AiDeclaration] = field(default_factory=list)
    camera: str | None = None
    software: str | None = None
    capture_time: str | None = None
    """ISO 8601, with a UTC offset only if the file has one."""
    codec: str | None = None
    width: int | None = None
    height: int | None = None
    jpeg_quality: int | None = None


@dataclass(frozen=True)
class Result:
    path: str | None
    """None for bytes, a stream, an array or an upload."""
    kind: Literal["image", "video"]
    status: Literal["ok", "no_face", "error"]
    error: str | None = None
    verdict: Verdict | None = None
    probability: float | None = None
    faces: list[FaceResult] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    """About the file as a whole: that it was only partly read, or is heavily compressed."""
    duration: float | None = None
    error_code: ErrorCode | None = None
    """Set with `error`. Unlike that message, it is stable across releases."""
    sha256: str | None = None
    """Of the file's bytes. None for an array, and for a file that is empty, cannot be opened or exceeds a limit."""
    model_version: str | None = None
    prior: float | None = None
    width: int | None = None
    """Of the upright image or frame, in pixels. None if the scan failed."""
    height: int | None = None
    provenance: Provenance | None = None
    """None for an array, and for the status `error`."""
    manipulation: Manipulation | None = None
    """That of the highest-scoring face. None unless the verdict is `likely_forged`."""

    def __post_init__(self) -> None:
        scored = (self.verdict is not None, self.probability is not None, bool(self.faces))
        if set(scored) != {self.status == "ok"} or (self.error is None) == (self.status == "error"):
            raise ValueError(f"these fields do not belong to the status {self.status!r}")

    @property
    def fully_decoded(self) -> bool:
        return self.status != "error" and not any(PARTLY_READ in caution for caution in self.cautions)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
