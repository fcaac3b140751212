"""Measure the coarse search's recall of small faces in a large photo: `python -m benchmarks.face_search`."""

import argparse
from collections.abc import Iterator
from itertools import batched, product
from pathlib import Path

import cv2
import numpy as np

from benchmarks.context import LFW, Row, build_rate_row
from benchmarks.table import RESULTS_DIRECTORY, write_table
from facewitness.assets import EXAMPLES
from facewitness.datasets.face_cache import select_main_face
from facewitness.datasets.loaders import load_labelled_samples
from facewitness.faces.multiscale import MultiscaleDetector
from facewitness.faces.quality import MIN_FACE_WIDTH
from facewitness.media import read_image
from facewitness.runtime.face_detection import open_face_detector

POSITIONS = tuple(product((100, 500, 900, 2700, 3100, 3500), range(100, 2700, 400)))
"""Beside the large face of the background."""
PHOTO_COUNT = 5 * len(POSITIONS)


def measure_recall(data_directory: Path) -> Iterator[Row]:
    """Paste photos of the test half into a 12-megapixel portrait, with their faces at the smallest judged width."""
    detector, rng = open_face_detector(), np.random.default_rng(0)
    assert isinstance(detector, MultiscaleDetector)
    samples = {sample.person: sample for sample in load_labelled_samples(data_directory / LFW) if sample.is_test_split}
    photos = [read_image(sample.file) for sample in [*samples.values()][:PHOTO_COUNT]]
    faces = [(photo, face) for photo in photos if (face := select_main_face(detector.detect_faces(photo), photo))]
    searches = {"coarse search": detector.detect_faces, "exhaustive search": detector.search_exhaustively}
    outcomes: dict[str, list[bool]] = {name: [] for name in searches}
    for batch in batched(faces, len(POSITIONS)):
        image, centres = np.asarray(cv2.resize(read_image(EXAMPLES[0].path)[:384], (4000, 3000)), np.uint8), []
        for (photo, face), position in zip(batch, POSITIONS, strict=False):
            scale, (x, y) = MIN_FACE_WIDTH / face.box[2], position + rng.integers(32, size=2)
            pixels = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            image[y : y + pixels.shape[0], x : x + pixels.shape[1]] = pixels
            centres.append(face.centre * scale + (x, y))
        for name, search in searches.items():
            found = np.array([face.centre for face in search(image)])
            outcomes[name] += [np.abs(found - centre).max(1).min() < MIN_FACE_WIDTH / 2 for centre in centres]
    for name, hits in outcomes.items():
        yield build_rate_row(f"{MIN_FACE_WIDTH} px faces found by the {name}", LFW, hits, [False] * len(hits))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.face_search", description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY / "face_search.csv")
    options = parser.parse_args()
    write_table(options.out, measure_recall(options.data))


if __name__ == "__main__":
    main()
