"""Convert a downloaded data set to a training layout: `python -m train.prepare KIND SOURCE OUTPUT`."""

import csv
import logging
import shutil
from argparse import ArgumentParser
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from facewitness.datasets.face_cache import select_main_face
from facewitness.errors import DatasetError, MediaError
from facewitness.media import media_in, read_image
from facewitness.runtime.face_detection import open_face_detector
from facewitness.utils.concurrency import map_files
from train.cli import report_errors
from train.image_ops import (
    compute_face_width,
)

FORGERIES_PER_ORIGINAL = 2
DETECTION_SIZE = 256
RESAMPLING_FILTERS = (Image.Resampling.LANCZOS, Image.Resampling.BICUBIC, Image.Resampling.BOX)
GENUINE_PROFILES = ((0.7, (155, 190), 95), (0.3, (195, 275), 90))
"""Probability, face width range and JPEG quality of FFHQ at 256 px, and of the studio portraits."""


log = logging.getLogger("train")


def prepare_dfdc(
    source_directory: Path, output_directory: Path, limit: int | None, excluded_directories: Sequence[Path]
) -> None:
    """Copy `limit` originals with their forgeries, except the videos that files in `excluded_directories` name."""
    if not (metadata_path := source_directory / "metadata.csv").is_file():
        raise DatasetError(f"{metadata_path} is missing: expected a CSV with the columns videoname and original")
    excluded_videos = {
        word for path in excluded_directories for file in media_in(path) for word in file.stem.split("_")
    }
    crops = {file.stem: file for file in media_in(source_directory)}
    forgeries = defaultdict(list)
    with metadata_path.open(newline="", encoding="utf-8") as stream:
        for row in csv.DictReader(stream):
            video, original = Path(row["videoname"]).stem, Path(row["original"]).stem
            if {video, original} <= crops.keys():
                forgeries[original].append(video)
    originals = [name for name, videos in forgeries.items() if excluded_videos.isdisjoint([name, *videos])]
    rows = [("path", "label", "method", "person")]
    for original in sorted(originals)[:limit]:
        rows.append((crops[original].name, "real", "real", original))
        rows += [(crops[name].name, "fake", "dfdc", original) for name in forgeries[original][:FORGERIES_PER_ORIGINAL]]
    for name, *_ in rows[1:]:
        shutil.copyfile(crops[Path(name).stem], output_directory / name)
    with (output_directory / "labels.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(rows)


def prepare_generated(source_directory: Path, output_directory: Path, limit: int | None) -> None:
    """Give generated faces the face width and JPEG quality of the genuine sets, so that neither predicts the label."""
    face_detector = open_face_detector()

    def convert_file(entry: tuple[int, Path], _: object) -> None:
        index, file = entry
        try:
            rng, image = np.random.default_rng(index), Image.fromarray(read_image(file))
        except MediaError as error:
            log.warning("skipped %r: %s", str(file), error)
            return
        thumbnail = np.asarray(image.reduce(factor := max(1, min(image.size) // DETECTION_SIZE)))
        if face := select_main_face(face_detector.detect_faces(thumbnail), thumbnail):
            _, widths, quality = GENUINE_PROFILES[int(rng.random() >= GENUINE_PROFILES[0][0])]
            scale = min(1, rng.uniform(*widths) / (factor * compute_face_width(face.landmarks)))
            size = round(image.width * scale), round(image.height * scale)
            resampling = RESAMPLING_FILTERS[rng.integers(len(RESAMPLING_FILTERS))]
            image.resize(size, resampling).save(
                output_directory / f"{output_directory.name}{index}.jpg", quality=quality
            )

    list(map_files(convert_file, enumerate(_select_files(source_directory, limit))))


def prepare_photos(source_directory: Path, output_directory: Path, limit: int | None) -> None:
    """Copy the images into a subdirectory for each person. A file name up to its first `_` identifies the person."""
    files = _select_files(source_directory, limit)
    if repeated_names := [name for name, count in Counter(file.name for file in files).items() if count > 1]:
        raise DatasetError(f"{source_directory}: file names must be unique, but {repeated_names[0]!r} is repeated")
    for file in files:
        directory = output_directory / f"{output_directory.name}{file.stem.partition('_')[0]}"
        directory.mkdir(exist_ok=True)
        shutil.copyfile(file, directory / file.name)


def _select_files(source_directory: Path, limit: int | None) -> list[Path]:
    """Return at most `limit` files, evenly spaced in name order."""
    if not (files := media_in(source_directory)):
        raise DatasetError(f"{source_directory} contains no images")
    return [files[index] for index in np.linspace(0, len(files) - 1, min(limit or len(files), len(files)), dtype=int)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(prog="python -m train.prepare", description=__doc__)
    parser.add_argument("kind", choices=["dfdc", "generated", "photos"])
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--limit", type=int, help="maximum number of photos, or of DFDC originals")
    parser.add_argument("--exclude", type=Path, nargs="*", default=[], help="DFDC crops that are used for evaluation")
    options = parser.parse_args(arguments)
    with report_errors(parser):
        for directory in (options.source, *options.exclude):
            if not directory.is_dir():
                raise DatasetError(f"{directory} is not a directory")
        options.output.mkdir(parents=True, exist_ok=True)
        if options.kind == "dfdc":
            prepare_dfdc(options.source, options.output, options.limit, options.exclude)
        else:
            prepare = prepare_generated if options.kind == "generated" else prepare_photos
            prepare(options.source, options.output, options.limit)


if __name__ == "__main__":
    main()
