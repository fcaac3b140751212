"""A data set's faces and landmarks in one compact file, which trains without the originals or a face detector."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from operator import attrgetter
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from facewitness.datasets.face_cache import CachedFace
from facewitness.datasets.sample import Sample
from facewitness.errors import DatasetError
from facewitness.faces import Points
from facewitness.media import RgbImage
from facewitness.utils.atomic_write import write_atomically
from train.image_ops import decode_image

SAMPLE_FIELDS = attrgetter("file.name", "method", "person", "member", "dataset", "original_id")


@dataclass(frozen=True, eq=False)
class PackedFace(CachedFace):
    content: bytes
    """The face with its surroundings, as JPEG, WebP or PNG."""

    def load(self) -> tuple[RgbImage, Points]:
        return decode_image(self.content), self.landmarks


def get_pack_path(data_directory: Path, name: str, suffix: str = ".npz") -> Path:
    return data_directory / "packs" / (re.sub(r"[/\\:]", ".", name) + suffix)


def write_pack(path: Path, faces: Sequence[PackedFace]) -> None:
    np.savez(
        buffer := BytesIO(),
        content=np.frombuffer(b"".join(face.content for face in faces), np.uint8),
        lengths=[len(face.content) for face in faces],
        landmarks=np.array([face.landmarks for face in faces], np.float32),
        frames=[face.frame for face in faces],
        labels=[SAMPLE_FIELDS(face.sample) for face in faces],
    )
    write_atomically(path, lambda temporary_path: temporary_path.write_bytes(buffer.getbuffer()))


def read_pack(path: Path) -> list[PackedFace]:
    """Training does not use a face's `width`, so it is not stored, and is NaN."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            contents = np.split(arrays["content"], arrays["lengths"].cumsum()[:-1])
            rows = zip(arrays["labels"].tolist(), arrays["frames"].tolist(), arrays["landmarks"], contents, strict=True)
    except (BadZipFile, EOFError, KeyError, ValueError) as error:
        raise DatasetError(f"{path} is not a valid face pack: delete it and pack again ({error})") from error
    return [
        PackedFace(Sample(Path(name), *labels), path, frame, landmarks.astype(np.float64), np.nan, content.tobytes())
        for (name, *labels), frame, landmarks, content in rows
    ]
