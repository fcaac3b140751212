"""A reference set: genuine photos of named people, in one SQLite file."""

import hashlib
import os
import sqlite3
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from facewitness.errors import ReferenceSetError
from facewitness.faces import HEAD, AlignmentSpec, Points
from facewitness.media import RgbImage
from facewitness.media.image import decode_image
from facewitness.runtime.predictors import IctPredictor
from facewitness.scoring.gallery import Gallery
from facewitness.scoring.identity import Embeddings

FILE = "references.sqlite"
FORMAT_VERSION = 1
STORED_ALIGNMENT = HEAD.model_copy(
    update={"size": 224}
)  # larger than ICT's input, so that later models can re-embed it
MAX_NAME_LENGTH = 100
BUSY_TIMEOUT_SECONDS = 600  # for another writer
EMBEDDING_CHUNK_SIZE = 256

_SCHEMA = (
    """CREATE TABLE photos (id INTEGER PRIMARY KEY AUTOINCREMENT, person TEXT NOT NULL, digest BLOB NOT NULL,
       model TEXT NOT NULL, identities BLOB NOT NULL, UNIQUE (person, digest))""",
    """CREATE TABLE crops (photo INTEGER PRIMARY KEY REFERENCES photos ON DELETE CASCADE,
       landmarks BLOB NOT NULL, jpeg BLOB NOT NULL)""",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


@dataclass(frozen=True)
class ReferenceCrop:
    """A stored head crop: its JPEG, and its landmarks as little-endian doubles."""

    landmarks: bytes
    jpeg: bytes

    @classmethod
    def from_image(cls, image: RgbImage, landmarks: Points) -> Self:
        matrix, stream = STORED_ALIGNMENT.compute_transform(landmarks), BytesIO()
        Image.fromarray(STORED_ALIGNMENT.align_face(image, landmarks)).save(stream, "JPEG", quality=95, subsampling=0)
        return cls((landmarks @ matrix[:, :2].T + matrix[:, 2]).astype("<f8").tobytes(), stream.getvalue())

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.jpeg).digest()

    def to_image(self) -> RgbImage:
        return decode_image(BytesIO(self.jpeg))

    def align_face(self, crop: AlignmentSpec) -> RgbImage:
        return crop.align_face(self.to_image(), np.frombuffer(self.landmarks, "<f8").reshape(5, 2))


class ReferenceSet:
    """The reference set in `directory`, or an empty in-memory set if it is None. Raises `ReferenceSetError`.

    Safe to share between threads and processes: each change is one transaction, and is visible to the next scan.
    """

    def __init__(self, directory: str | os.PathLike[str] | None = None, *, create: bool = False) -> None:
        self.directory = None if directory is None else Path(directory).expanduser().absolute()
        self._lock = threading.RLock()
        self._cached: tuple[object, Gallery] | None = None
        with self._access_database():
            if self.directory and not (self.directory / FILE).exists():
                if not create:
                    raise ReferenceSetError(f"there is no reference set in {self.directory}: enrol someone first")
                self.directory.mkdir(0o700, parents=True, exist_ok=True)
                (self.directory / FILE).touch(0o600)
            location = self.directory / FILE if self.directory else ":memory:"
            self._db = sqlite3.connect(
                location, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._db.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
            if not self._query_scalar("SELECT count(*) FROM sqlite_master"):
                with self._write_transaction():
                    for statement in () if self._query_scalar("PRAGMA user_version") else _SCHEMA:
                        self._db.execute(statement)
            if (version := self._query_scalar("PRAGMA user_version")) != FORMAT_VERSION:
                raise ReferenceSetError(
                    f"{location} has format version {version}, and this Facewitness reads {FORMAT_VERSION}"
                )

    def people(self) -> dict[str, int]:
        """Return the photo count of each person."""
        with self._access_database():
            return dict(self._db.execute("SELECT person, count(*) FROM photos GROUP BY person"))

    def normalize_name(self, name: str) -> str:
        """Return the enrolled name that equals `name` ignoring case and spacing, or else `name` normalized."""
        normalized = " ".join(unicodedata.normalize("NFC", name).split())
        if not 0 < len(normalized) <= MAX_NAME_LENGTH or any(
            unicodedata.category(character) in ("Cc", "Cs") for character in normalized
        ):
            raise ReferenceSetError(
                f"a name needs 1 to {MAX_NAME_LENGTH} characters of UTF-8, and no control character"
            )
        with self._access_database():
            if self._query_scalar("SELECT count(*) FROM photos WHERE person = ?", normalized):
                return normalized
        return next((person for person in self.people() if person.casefold() == normalized.casefold()), normalized)

    def resolve_name(self, name: str) -> str:
        """Like `normalize_name`, but raise `ReferenceSetError` unless the person is enrolled."""
        with self._access_database():
            if not self._query_scalar(
                "SELECT count(*) FROM photos WHERE person = ?", person := self.normalize_name(name)
            ):
                raise ReferenceSetError(f"nobody named {person} is enrolled")
        return person

    def get_digests(self, person: str) -> set[bytes]:
        with self._access_database():
            return {digest for (digest,) in self._db.execute("SELECT digest FROM photos WHERE person = ?", [person])}

    def add(
        self, name: str, reference_crops: Sequence[ReferenceCrop], embeddings: Embeddings, model: IctPredictor
    ) -> None:
        """Insert `reference_crops` in one transaction, without the checks of `Detector.enrol`."""
        with self._write_transaction():
            person = self.normalize_name(name)
            for reference_crop, crop_embeddings in zip(reference_crops, embeddings, strict=True):
                row = (person, reference_crop.digest, model.version, _serialize_embeddings(crop_embeddings))
                cursor = self._db.execute("INSERT OR IGNORE INTO photos VALUES (NULL, ?, ?, ?, ?)", row)
                if cursor.rowcount:
                    crop = (cursor.lastrowid, reference_crop.landmarks, reference_crop.jpeg)
                    self._db.execute("INSERT INTO crops VALUES (?, ?, ?)", crop)

    def list_photo_ids(self, name: str) -> list[int]:
        """Return the ids of a person's photos in order of enrolment. An id is never reused."""
        with self._access_database():
            rows = self._db.execute("SELECT id FROM photos WHERE person = ? ORDER BY id", [self.resolve_name(name)])
            return [photo_id for (photo_id,) in rows]

    def remove(self, name: str, photo_ids: Sequence[int] | None = None) -> int:
        """Erase all of a person's photos, or only `photo_ids`, from the file. Return the number erased."""
        with self._access_database():
            with self._write_transaction():
                enrolled_ids = {*self.list_photo_ids(name)}
                selected_ids = enrolled_ids if photo_ids is None else {*photo_ids}
                if unknown_ids := selected_ids - enrolled_ids:
                    raise ReferenceSetError(f"{name} has no photo with id {min(unknown_ids)}; nothing was removed")
                self._db.executemany("DELETE FROM photos WHERE id = ?", zip(selected_ids))
            self._cached = None
            self._db.execute("VACUUM")  # rewrites the file, so that no page keeps a stale copy
        return len(selected_ids)

    def get_crop(self, photo_id: int) -> ReferenceCrop | None:
        """Return None if the photo has been removed."""
        with self._access_database():
            row = self._db.execute("SELECT landmarks, jpeg FROM crops WHERE photo = ?", [photo_id]).fetchone()
        return ReferenceCrop(*row) if row else None

    def get_gallery(self, model: IctPredictor) -> Gallery:
        """Return all embeddings under `model`. Photos that another model embedded are re-embedded from their crops."""
        with self._access_database():
            cache_key = (model.version, self._query_scalar("PRAGMA data_version"), self._db.total_changes)
            if self._cached is None or self._cached[0] != cache_key:
                query = "SELECT id, person, CASE model WHEN ? THEN identities END FROM photos"
                rows = self._db.execute(query, [model.version]).fetchall()
                reembedded = self._reembed_photos([photo_id for photo_id, _, stored in rows if stored is None], model)
                rows = [row for row in rows if row[2] or row[0] in reembedded]
                packed = b"".join(stored or reembedded[photo_id] for photo_id, _, stored in rows)
                embeddings = np.frombuffer(packed, "<f2").reshape(len(rows), 2, model.width)
                gallery = Gallery([row[0] for row in rows], [row[1] for row in rows], embeddings)
                self._cached = ((*cache_key[:2], self._db.total_changes), gallery)
            return self._cached[1]

    def _reembed_photos(self, photo_ids: Sequence[int], model: IctPredictor) -> dict[int, bytes]:
        """Commit after each chunk, so that progress survives a kill. A read-only set is not updated."""
        reembedded: dict[int, bytes] = {}
        for start in range(0, len(photo_ids), EMBEDDING_CHUNK_SIZE):
            chunk = {
                photo_id: crop
                for photo_id in photo_ids[start : start + EMBEDDING_CHUNK_SIZE]
                if (crop := self.get_crop(photo_id))
            }
            embeddings = model.compute_embeddings(
                [reference_crop.align_face(model.crop) for reference_crop in chunk.values()]
            )
            reembedded |= zip(chunk, map(_serialize_embeddings, embeddings), strict=True)
            if self.directory is None or all(
                os.access(path, os.W_OK) for path in (self.directory, self.directory / FILE)
            ):
                with self._write_transaction():
                    changes = [(model.version, reembedded[photo_id], photo_id) for photo_id in chunk]
                    self._db.executemany("UPDATE photos SET model = ?, identities = ? WHERE id = ?", changes)
        return reembedded

    def _query_scalar(self, query: str, *arguments: object) -> int:
        return int(self._db.execute(query, arguments).fetchone()[0])

    @contextmanager
    def _access_database(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            raise ReferenceSetError(f"the reference set in {self.directory} cannot be used: {error}") from error

    @contextmanager
    def _write_transaction(self) -> Iterator[None]:
        with self._access_database(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield


def _serialize_embeddings(embeddings: Embeddings) -> bytes:
    return embeddings.astype("<f2").tobytes()
