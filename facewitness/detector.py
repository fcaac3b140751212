"""The public entry point, from a file to verdicts. The web app and the CLI are thin layers over it."""

import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np

from facewitness.bundle import Bundle
from facewitness.errors import BundleError, FacewitnessError, MediaError, ReferenceSetError
from facewitness.media import MAX_SECONDS, RgbImage, Source, StillImage, Video, get_source_path
from facewitness.media.files import has_video_suffix, open_stream
from facewitness.pipeline.decision import build_file_result
from facewitness.pipeline.explanation import FaceExplanation, explain_faces
from facewitness.pipeline.face_scorer import FaceScorer
from facewitness.pipeline.media_file import MediaFile, open_media_file
from facewitness.pipeline.scan_details import ScanDetails
from facewitness.pipeline.video_scan import scan_video
from facewitness.provenance import read_trust_list
from facewitness.references.enrolment import Enrolment, enrol_person
from facewitness.references.store import ReferenceSet
from facewitness.results import Result
from facewitness.runtime import select_backend
from facewitness.runtime.face_detection import open_face_detector
from facewitness.runtime.predictors import IctPredictor
from facewitness.scoring.gallery import Gallery
from facewitness.scoring.identity import IdentityThresholds
from facewitness.utils.concurrency import Progress, map_files
from facewitness.utils.hashing import hash_stream


class ScanOptions(TypedDict, total=False):
    references: ReferenceSet | None
    """Overrides the detector's reference set."""
    claimed: str | None
    """Compare only with this enrolled person."""
    prior: float
    """Overrides the detector's prior."""
    progress: Progress
    """Called with the completed fraction of a video. An exception that it raises cancels the scan."""
    longest: float
    """The maximum duration of a video, in seconds."""


@dataclass(frozen=True)
class ScanRequest:
    """The resolved arguments of a scan. It is picklable if its `source` is."""

    source: Source
    gallery: Gallery | None
    max_duration_seconds: float
    prior: float


class Detector:
    """Loads a model once, then scans any number of files. Thread-safe.

    `model` is `fast`, a bundle directory or a Hugging Face repository id. `prior` is the prior probability of forgery.
    `trust_list` is a PEM file of the root certificates whose Content Credentials are `trusted`.
    Raises `FacewitnessError` if the model, back end, face detector, references or trust list cannot be opened.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        *,
        backend: str = "auto",
        faces: str = "yunet",
        prior: float = 0.5,
        references: ReferenceSet | str | os.PathLike[str] | None = None,
        trust_list: str | os.PathLike[str] | None = None,
    ) -> None:
        self.prior = _validate_prior(prior)
        self.trust_anchors = None if trust_list is None else read_trust_list(trust_list)
        self.references = ReferenceSet(references) if isinstance(references, str | os.PathLike) else references
        self.bundle = Bundle.open(model)
        self._model_version = self.bundle.version
        custom_detector = None if faces == "yunet" else open_face_detector(faces)  # its errors concern no back end
        self.face_detector, self.scorer = select_backend(
            backend,
            lambda name: (
                custom_detector or open_face_detector(faces, name),
                FaceScorer.from_bundle(self.bundle, name),
            ),
        )
        self.cdc, self.ict = self.scorer.cdc, self.scorer.ict
        self.backend = self.cdc.backend
        """The back end and precision in use."""
        self.get_gallery()  # fails early if the references are unusable

    def scan(self, source: Source, **options: Unpack[ScanOptions]) -> Result:
        """Scan a path, bytes, a binary stream or an RGB uint8 array. Unreadable input gives the status `error`."""
        return self.examine(source, **options).result

    def scan_many(self, sources: Iterable[Source], **options: Unpack[ScanOptions]) -> Iterator[Result]:
        """Scan `sources` concurrently, and yield the results in input order."""

        def scan_source(source: Source, progress: Progress) -> Result:
            return self.scan(source, **(options | ScanOptions(progress=progress)))

        yield from map_files(scan_source, sources, options.get("progress", lambda _: None))

    def examine(self, source: Source, **options: Unpack[ScanOptions]) -> ScanDetails:
        """Like `scan`, but also return the image, the observations and the aligned crops."""
        references = options.get("references") or self.references
        gallery, start_time = self._select_gallery(references, options.get("claimed")), time.perf_counter()
        prior = _validate_prior(options.get("prior", self.prior))
        request = ScanRequest(source, gallery, options.get("longest", MAX_SECONDS), prior)
        details = self.run_pipeline(request, options.get("progress"))
        return replace(details, references=references, seconds=time.perf_counter() - start_time)

    def explain(self, details: ScanDetails) -> dict[int, list[FaceExplanation]]:
        """Compute heat maps and attention maps for the highest-scoring faces, by index into `result.faces`."""
        return explain_faces(details, self.scorer)

    def run_pipeline(self, request: ScanRequest, progress: Progress | None = None) -> ScanDetails:
        """The part of `examine` that does not access a reference set. A subclass can run it in another process."""
        source, gallery, prior = request.source, request.gallery, request.prior
        path, is_video = get_source_path(source), has_video_suffix(source)
        stream, sha256, width, height = None, None, None, None
        callback_errors: list[Exception] = []

        def report_progress(fraction: float) -> None:
            try:
                if progress:
                    progress(fraction)
            except Exception as error:
                callback_errors.append(error)
                raise

        with ExitStack() as resources:
            try:
                stream = None if isinstance(source, np.ndarray) else resources.enter_context(open_stream(source))
                is_video = False  # from here on, the content decides
                with open_media_file(source, stream, request.max_duration_seconds) as file:
                    if isinstance(file.media, StillImage):
                        details = self._scan_image(path, file, file.media.pixels, gallery, prior)
                    else:
                        is_video = True
                        details = self._scan_video(path, file, file.media, gallery, report_progress, prior)
                    width, height = file.media.info.width, file.media.info.height  # a video's are known once decoded
            except Exception as error:  # one file never ends a batch; cancellation and an unusable model do
                if callback_errors or (isinstance(error, FacewitnessError) and not isinstance(error, MediaError)):
                    raise
                details = ScanDetails(_build_error_result(path, is_video, error), backend=self.backend)
            # An input that exceeds a limit is refused without being read to its end.
            if stream and details.result.error_code not in ("too_large", "too_long"):
                with suppress(OSError):
                    sha256 = hash_stream(stream)
        result = replace(
            details.result, sha256=sha256, model_version=self._model_version, prior=prior, width=width, height=height
        )
        return replace(details, result=result)

    def enrol(
        self,
        references: ReferenceSet,
        name: str,
        sources: Sequence[Source],
        *,
        same_person: bool = False,
        longest: float = MAX_SECONDS,
    ) -> Enrolment:
        """Add genuine images or videos of the person `name`. `same_person` disables the identity check."""
        ict, thresholds = self._require_identity_model()
        max_distance = math.inf if same_person else thresholds.same_below
        return enrol_person(references, name, sources, self.face_detector, ict, max_distance, longest)

    def get_gallery(self) -> Gallery | None:
        """Return the embeddings of the detector's reference set, or None if it has none."""
        return self._select_gallery(self.references, None)

    def _scan_image(
        self, path: str | None, file: MediaFile, image: RgbImage, gallery: Gallery | None, prior: float
    ) -> ScanDetails:
        faces = self.face_detector.detect_faces(image)
        scored_faces = self.scorer.score_faces([(image, face) for face in faces], gallery)
        tracks = [[evidence.observation] for evidence in scored_faces]
        provenance = file.read_provenance(self.trust_anchors)
        calibration = self.bundle.manifest.calibration
        result = build_file_result(
            path,
            tracks,
            calibration,
            prior,
            provenance=provenance,
            info=file.media.info,
            has_claim=bool(gallery and gallery.claimed),
        )
        return ScanDetails(result, image, tracks, [[evidence] for evidence in scored_faces], backend=self.backend)

    def _scan_video(
        self, path: str | None, file: MediaFile, video: Video, gallery: Gallery | None, progress: Progress, prior: float
    ) -> ScanDetails:
        calibration = self.bundle.manifest.calibration
        tracks, evidence = scan_video(video, self.face_detector, self.scorer, calibration, gallery, progress)
        provenance = file.read_provenance(self.trust_anchors)
        result = build_file_result(
            path,
            tracks,
            calibration,
            prior,
            round(video.duration, 3),
            video.decode_errors,
            provenance=provenance,
            smooth=not video.samples_every_frame,
            info=video.info,
            has_claim=bool(gallery and gallery.claimed),
        )
        return ScanDetails(result, None, tracks, evidence, backend=self.backend)

    def _require_identity_model(self) -> tuple[IctPredictor, IdentityThresholds]:
        if not (self.ict and self.scorer.thresholds):
            raise BundleError(f"references require ICT, and the model in {self.bundle.directory} has only CDC")
        return self.ict, self.scorer.thresholds

    def _select_gallery(self, references: ReferenceSet | None, claimed: str | None) -> Gallery | None:
        if references is None:
            if claimed is not None:
                raise ReferenceSetError(
                    f"claimed={claimed!r} requires a reference set in which that person is enrolled"
                )
            return None
        gallery = references.get_gallery(self._require_identity_model()[0])
        return gallery if claimed is None else gallery.select_person(references.resolve_name(claimed))


def _validate_prior(prior: float) -> float:
    if not 0 < prior < 1:
        raise ValueError(f"prior must be strictly between 0 and 1, got {prior}")
    return prior


def _build_error_result(path: str | None, is_video: bool, error: Exception) -> Result:
    if isinstance(error, MediaError):
        return Result(path, "video" if is_video else error.kind, "error", str(error), error_code=error.code)
    message = f"the file could not be scanned because of an internal error: {error!r}"
    return Result(path, "video" if is_video else "image", "error", message, error_code="internal_error")
