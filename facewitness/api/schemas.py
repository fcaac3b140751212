"""The request and response bodies of the HTTP API, besides `Result`."""

from dataclasses import dataclass
from typing import Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field

from facewitness.results import Result

type JobState = Literal["queued", "running", "done", "failed"]


class ScanForm(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt `claimed` must not silently scan without it

    file: UploadFile = Field(description="One photo or video")
    prior: float | None = Field(None, gt=0, lt=1, description="Prior probability of forgery. Default: the server's")
    claimed: str | None = Field(None, description="Compare only with this enrolled person")


@dataclass(frozen=True)
class JobStatus:
    """`result` is set when `state` is `done`, also for an unreadable file. `failed` means an internal server error."""

    id: str
    state: JobState
    progress: float
    expires_at: str
    result: Result | None


@dataclass(frozen=True)
class ErrorResponse:
    detail: str


@dataclass(frozen=True)
class Health:
    status: Literal["ok"]
