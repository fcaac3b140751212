"""Detect each sample's main face once, and cache its pixels and landmarks on disk."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from facewitness.datasets.sample import Sample
from facewitness.errors import MediaError
from facewitness.faces import TIGHT, AlignmentSpec, Face, FaceDetector, Points
from facewitness.media import RgbImage
from facewitness.utils.atomic_write import write_atomically
from facewitness.utils.concurrency import map_files
from facewitness.utils.hashing import hash_json

CONTEXT_REGION = TIGHT.widen(1.5, size=448)  # leaves a margin for augmentation; only larger faces are downscaled
CACHE_VERSION = 6  # increment when the stored arrays change, or a change to face detection moves landmarks

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class CachedFace:
    sample: Sample
    path: Path
    frame: int
    landmarks: Points
    width: float
    """Width of the detected box, in pixels of the source image."""

    def load(self) -> tuple[RgbImage, Points]:
        """Return the unaligned region around the face, and the landmarks within it."""
        with np.load(self.path) as arrays:
            return arrays[f"image{self.frame}"], self.landmarks

    def align_face(self, crop: AlignmentSpec) -> RgbImage:
        return crop.align_face(*self.load())


class FaceCache:
    def __init__(self, directory: Path, face_detector: FaceDetector, face_detector_name: str = "yunet") -> None:
        self._directory = directory if face_detector_name == "yunet" else directory / hash_json(face_detector_name)
        self._face_detector = face_detector
        self.unreadable: set[Sample] = set()
        self._directory.mkdir(parents=True, exist_ok=True)

    def load_faces(self, samples: Sequence[Sample], frames_per_video: int, title: str) -> list[CachedFace]:
        """Return one face for each image and sampled frame, skipping unreadable files and those without a face."""
        with closing(map_files(lambda sample, _: self._load_sample(sample, frames_per_video), samples)) as results:
            faces = [face for batch in tqdm(results, title, len(samples), disable=None, leave=False) for face in batch]
        log.info("%s: faces in %d of %d files", title, len({face.path for face in faces}), len(samples))
        return faces

    def _load_sample(self, sample: Sample, frames_per_video: int) -> list[CachedFace]:
        try:
            path = self._directory / f"{_compute_cache_key(sample, frames_per_video)}.npz"
            content = None if path.exists() else self._extract_faces(sample, frames_per_video)
        except Exception as error:  # one file must not end the run; a failure to write the cache, below, does
            reason = error if isinstance(error, MediaError) else repr(error)
            log.warning("skipped %r: %s", str(sample.file / sample.member), reason)
            self.unreadable.add(sample)
            return []
        if content:
            write_atomically(path, lambda file: file.write_bytes(content))
        with np.load(path) as arrays:
            rows = enumerate(zip(arrays["landmarks"], arrays["widths"].tolist(), strict=True))
            return [CachedFace(sample, path, frame, landmarks, width) for frame, (landmarks, width) in rows]

    def _extract_faces(self, sample: Sample, frames_per_video: int) -> bytes:
        """Return the content of the sample's `.npz` cache file."""
        images: dict[str, RgbImage] = {}
        landmarks, widths = [], []
        for frame in sample.iter_frames(frames_per_video):
            if face := select_main_face(self._face_detector.detect_faces(frame), frame):
                region, region_to_crop = CONTEXT_REGION.extract_region(frame, face.landmarks)
                aligned = face.transform(CONTEXT_REGION.compute_transform(face.landmarks))
                crop_to_region = np.asarray(cv2.invertAffineTransform(region_to_crop), np.float64)
                images[f"image{len(images)}"] = region
                landmarks.append(aligned.transform(crop_to_region).landmarks)
                widths.append(float(face.box[2]))
        buffer = BytesIO()
        np.savez(buffer, allow_pickle=False, landmarks=np.array(landmarks), widths=np.array(widths), **images)
        return buffer.getvalue()


def select_main_face(faces: Sequence[Face], image: RgbImage) -> Face | None:
    """Return the face that the file's label refers to: the largest, weighted by its distance from the centre."""
    size = np.array(image.shape[1::-1])
    return max(faces, key=lambda face: face.area * np.exp(-12 * np.sum((face.centre / size - 0.5) ** 2)), default=None)


def _compute_cache_key(sample: Sample, frames_per_video: int) -> str:
    try:
        stat = sample.file.stat()
    except OSError as error:
        raise MediaError(f"the file cannot be opened: {error.strerror}") from error
    key = (CACHE_VERSION, sample.file.resolve(), sample.member, stat.st_size, stat.st_mtime_ns, frames_per_video)
    return hashlib.sha256(repr(key).encode()).hexdigest()[:32]
