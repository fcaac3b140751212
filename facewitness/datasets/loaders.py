"""Load labelled data sets, identity data sets and verification pairs."""

import csv
import zipfile
from dataclasses import replace
from pathlib import Path, PurePosixPath

from facewitness.datasets.label_csv import read_label_csv, read_pair_csv
from facewitness.datasets.layouts import (
    COMPRESSIONS,
    SPLITS,
    SplitSelector,
    read_dataset_directory,
    read_deepfake_bench,
)
from facewitness.datasets.sample import GENUINE, Sample
from facewitness.errors import DatasetError
from facewitness.media import IMAGE_SUFFIXES, media_in

EXPECTED_LAYOUTS = (
    "expected photos or videos in real/ and in fake/ or a subdirectory for each method, a CSV of paths and labels, or "
    "FaceForensics++, DFD, Celeb-DF, DFDC, DeeperForensics or DeepfakeBench as published"
)


def load_labelled_samples(source: Path, split: str = "test") -> list[Sample]:
    """Load a directory, a CSV file or a DeepfakeBench JSON file. `split` applies if the data set defines splits.

    The path suffix `@train`, `@val`, `@test` or `@all` overrides `split`, `@c40` selects a compression level, and
    `@dfd` selects DFD.
    """
    source, selector = _parse_suffixes(source, SplitSelector(split))
    try:
        samples = _read_samples(source, selector)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:  # malformed metadata
        raise DatasetError(f"{source}: {EXPECTED_LAYOUTS} ({error!r})") from error
    if not samples:
        actual = f"no {selector.split} split or data set of that kind" if source.exists() else "nothing at that path"
        raise DatasetError(f"{source}: {EXPECTED_LAYOUTS}, but there is {actual}")
    return samples


def load_identity_samples(source: Path) -> list[Sample]:
    """Load genuine files from a directory, or images from a zip archive, with one subdirectory for each person."""
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            members = [PurePosixPath(name) for name in sorted(archive.namelist())]
        images = (path for path in members if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith("._"))
        samples = [Sample(source, GENUINE, path.parent.name, str(path)) for path in images]
    else:
        samples = [Sample(file, GENUINE, file.parent.name) for file in media_in(source) if file != source]
    if not samples:
        raise DatasetError(f"{source}: expected a directory or zip of photos, with a subdirectory for each person")
    return samples


def load_verification_pairs(file: Path) -> list[tuple[str, str, bool]]:
    """Return two file names for each pair, and whether they show the same person."""
    try:
        return read_pair_csv(file)
    except (OSError, csv.Error) as error:
        raise DatasetError(f"{file}: expected a CSV with the header first,second,same_person ({error})") from error


def _parse_suffixes(source: Path, selector: SplitSelector) -> tuple[Path, SplitSelector]:
    while not source.exists() and "@" in source.name.lstrip("@"):
        name, _, suffix = source.name.rpartition("@")
        if suffix in SPLITS:
            selector = replace(selector, split=suffix, is_explicit=True)
        elif suffix in COMPRESSIONS:
            selector = replace(selector, compression=suffix)
        elif suffix == "dfd":
            selector = replace(selector, dfd=True)
        else:
            raise DatasetError(f"{source}: no such file, and @{suffix} is not a split or compression level")
        source = source.with_name(name)
    return source, selector


def _read_samples(source: Path, selector: SplitSelector) -> list[Sample] | None:
    if not source.is_file():
        return read_dataset_directory(source, selector)
    if source.suffix.lower() == ".json":
        return read_deepfake_bench(source, selector)
    selector.reject_explicit_split(source, "one CSV file for each split")
    return read_label_csv(source)
