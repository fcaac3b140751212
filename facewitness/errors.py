"""Exception types. Their messages are shown to users."""

from typing import Literal

type MediaErrorCode = Literal[
    "unreadable", "empty", "unsupported_format", "corrupt", "too_large", "too_long", "too_many_faces"
]


class FacewitnessError(Exception):
    """The base class of every exception that Facewitness raises deliberately."""


class MediaError(FacewitnessError):
    """A photo or video cannot be read. `code` is stable for programs, and `kind` is what the file appears to be."""

    def __init__(self, message: str, code: MediaErrorCode = "unreadable") -> None:
        super().__init__(message)
        self.code = code
        self.kind: Literal["image", "video"] = "image"


class BundleError(FacewitnessError):
    """A model bundle is missing, partial or does not match its manifest."""


class SetupError(FacewitnessError):
    """The requested back end or face detector cannot run on this machine."""


class ReferenceSetError(FacewitnessError):
    """A reference set cannot be opened or changed, or does not hold the person who was named."""


class DatasetError(FacewitnessError):
    """A path does not contain the expected labelled files."""
