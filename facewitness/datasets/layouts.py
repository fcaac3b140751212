"""Readers for the directory layouts of public data sets, as published or as preprocessed by DeepfakeBench.

Each reader takes a directory and a `SplitSelector`, and returns None if it does not recognise the layout.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from facewitness.datasets.label_csv import read_label_csv
from facewitness.datasets.label_directories import read_label_directories
from facewitness.datasets.naming import CELEB_DF_RULE, DFD_RULE, DFDC, FACEFORENSICS_RULE, assign_people
from facewitness.datasets.sample import FORGED, GENUINE, Sample
from facewitness.errors import DatasetError
from facewitness.media import media_in

SPLITS, COMPRESSIONS = ("train", "val", "test", "all"), ("c23", "raw", "c0", "c40")
_DFD_SOURCES = ("actors", "DeepFakeDetection")
_SPLITS_BY_DIRECTORY_NAME = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


@dataclass(frozen=True)
class SplitSelector:
    split: str
    is_explicit: bool = False
    """Whether the user named the split, in which case a data set without it is an error."""
    compression: str | None = None
    dfd: bool = False

    def reject_explicit_split(self, directory: Path, expected: str) -> None:
        """For a data set that lacks `split`: raise if the user named it."""
        if self.is_explicit and self.split != "all":
            raise DatasetError(f"{directory}: there is no {self.split} split: expected {expected}")

    def find_split_file(self, directory: Path, *patterns: str) -> Path | None:
        """Return the file that lists `split`, or None for the whole data set. Raise if only other splits are listed."""
        files = {
            split: file
            for split in SPLITS[:3]
            for pattern in patterns
            for file in directory.glob(pattern.format(split))
        }
        if self.split not in files:
            expected = patterns[0].format(self.split) if patterns else "no split"
            replace(self, is_explicit=self.is_explicit or bool(files)).reject_explicit_split(directory, expected)
        return files.get(self.split)


def read_faceforensics(directory: Path, selector: SplitSelector) -> list[Sample] | None:
    """Also reads DFD, which is distributed in the same tree."""
    sources = sorted([*directory.glob("original_sequences/*/"), *directory.glob("manipulated_sequences/*/")])
    if not sources:
        return None
    dfd = selector.dfd or all(source.name in _DFD_SOURCES for source in sources)
    sources = [source for source in sources if (source.name in _DFD_SOURCES) == dfd]
    available = (name for name in COMPRESSIONS if any((source / name).is_dir() for source in sources))
    compression = selector.compression or next(available, COMPRESSIONS[0])
    samples = [
        Sample(video, GENUINE if source.parent.name == "original_sequences" else source.name)
        for source in sources
        for video in _iter_videos(source / compression)
    ]
    samples = assign_people(samples, DFD_RULE if dfd else FACEFORENSICS_RULE)
    if not (split_file := selector.find_split_file(directory, *([] if dfd else ["splits/{}.json", "{}.json"]))):
        return samples
    video_ids = {video_id for pair in _read_json(split_file) for video_id in pair}
    return [sample for sample in samples if sample.person in video_ids]


def read_celeb_df(directory: Path, selector: SplitSelector) -> list[Sample] | None:
    methods = {"Celeb-real": GENUINE, "YouTube-real": GENUINE, "Celeb-synthesis": FORGED}
    if not (directory / "Celeb-synthesis").is_dir():
        return None
    samples = {
        (name, video.stem): Sample(video, method)
        for name, method in methods.items()
        for video in _iter_videos(directory / name)
    }
    if not (test_list := directory / "List_of_testing_videos.txt").exists():
        selector.reject_explicit_split(directory, test_list.name)
    elif selector.split != "all":
        test_keys = {(path.parent.name, path.stem) for path in map(Path, test_list.read_text("utf-8-sig").split())}
        samples = {key: sample for key, sample in samples.items() if (key in test_keys) == (selector.split == "test")}
    return assign_people([*samples.values()], CELEB_DF_RULE)


def read_dfdc(directory: Path, selector: SplitSelector) -> list[Sample] | None:
    nested = [file for file in sorted(directory.glob("*/metadata.json")) if not _parse_split(file.parent)]
    if not (metadata_files := [*directory.glob("dataset.json"), *directory.glob("metadata.json"), *nested]):
        return None
    if metadata_files[0].name != "dataset.json":
        selector.reject_explicit_split(directory, f"{selector.split}/metadata.json")
    samples = []
    for file in metadata_files:
        for name, entry in _read_json(file).items():
            if selector.split != "all" and "set" in entry and (entry["set"] == "test") != (selector.split == "test"):
                continue
            forged = entry["is_fake"] if "is_fake" in entry else {"fake": True, "real": False}[entry["label"].lower()]
            frames = file.parent / "frames" / Path(name).stem
            path = frames if frames.is_dir() else file.parent / name
            original = Path(entry.get("original") or entry.get("source_video") or name).stem
            samples.append(Sample(path, FORGED if forged else GENUINE, original, dataset=DFDC, original_id=original))
    return samples


def read_deeper_forensics(directory: Path, selector: SplitSelector) -> list[Sample] | None:
    if not (directory / "manipulated_videos").is_dir():
        return None

    def parse_actor(video: Path) -> str:
        """`M101_light_down_contempt_camera_down` shows actor M101, and `000_M101` has that actor's face."""
        return next((word for word in video.stem.split("_") if word[:1] in ("M", "W")), video.stem)

    methods = {path: path.name for path in sorted(directory.glob("manipulated_videos/*/"))}
    methods |= dict.fromkeys(directory.glob("source_videos/"), GENUINE)
    samples = [
        Sample(video, method, parse_actor(video)) for path, method in methods.items() for video in media_in(path)
    ]
    if not (split_file := selector.find_split_file(directory, "lists/splits/{}.txt")):
        return samples
    videos = [*map(Path, split_file.read_text("utf-8-sig").split())]
    stems, actors = {video.stem for video in videos}, {*map(parse_actor, videos)}
    return [sample for sample in samples if (sample.file.stem in stems if sample.forged else sample.person in actors)]


def read_deepfake_bench(file: Path, selector: SplitSelector) -> list[Sample]:
    """Read a file from DeepfakeBench's `dataset_json`, whose paths are relative to its `rgb` directory."""
    (labels,), methods = _read_json(file).values(), {}
    for label, splits in labels.items():
        for videos in splits.values() if selector.split == "all" else [splits[selector.split]]:
            if videos and videos.keys() <= {*COMPRESSIONS}:
                videos = videos[selector.compression or next(name for name in COMPRESSIONS if name in videos)]
            for frames in filter(None, (video["frames"] for video in videos.values())):
                directory = Path(frames[0].replace("\\", "/")).parent
                methods[directory] = GENUINE if GENUINE in label.lower() else label
    roots = [parent / child for parent in file.absolute().parents[:3] for child in ("", "rgb", "datasets/rgb")]
    if not (root := next((root for root in roots if any((root / directory).is_dir() for directory in methods)), None)):
        raise DatasetError(f"{file}: expected its {selector.split} frames in rgb/ or datasets/rgb/, beside or above it")
    samples = [Sample(root / directory, method) for directory, method in methods.items()]
    is_faceforensics = any(directory.match("original_sequences/youtube/*/*/*") for directory in methods)
    return assign_people(samples, FACEFORENSICS_RULE if is_faceforensics else None)


def read_by_directory_name(directory: Path, selector: SplitSelector) -> list[Sample] | None:
    """`real/`, and `fake/` or one subdirectory for each method."""
    if (samples := read_label_directories(directory)) is None:
        return None
    selector.reject_explicit_split(directory, f"{selector.split}/real")
    return assign_people(samples)


def read_by_label_csv(directory: Path, selector: SplitSelector) -> list[Sample] | None:
    if not (directory / "labels.csv").is_file():
        return None
    selector.reject_explicit_split(directory, f"{selector.split}/labels.csv")
    return read_label_csv(directory / "labels.csv")


def read_by_split(directory: Path, selector: SplitSelector) -> list[Sample] | None:
    """One subdirectory for each split."""
    splits = SPLITS[:3] if selector.split == "all" else [selector.split]
    selected = [path for split in splits for path in sorted(directory.glob("*/")) if _parse_split(path) == split]
    return [sample for path in selected for sample in read_dataset_directory(path, SplitSelector("all")) or ()] or None


def read_dataset_directory(directory: Path, selector: SplitSelector) -> list[Sample] | None:
    if not directory.is_dir():
        return None
    # `real/` and `fake/` take precedence over a metadata file. A synonym, such as `original/`, does not.
    has_label_directory = any(path.name.lower() in (GENUINE, FORGED) for path in directory.glob("*/"))
    metadata_readers = () if has_label_directory else (read_dfdc, read_by_label_csv, read_by_split)
    readers = (read_faceforensics, read_celeb_df, read_deeper_forensics, *metadata_readers, read_by_directory_name)
    return next((samples for read in readers if (samples := read(directory, selector)) is not None), None)


def _parse_split(directory: Path) -> str | None:
    return _SPLITS_BY_DIRECTORY_NAME.get(directory.name.lower())


def _iter_videos(directory: Path) -> Iterator[Path]:
    """Yield the videos or, where DeepfakeBench has replaced them, the directories of frames."""
    videos = sorted([*directory.glob("*.mp4"), *directory.glob("videos/*.mp4")])
    return (video for video in videos or sorted(directory.glob("frames/*/")) if not video.name.startswith("._"))


def _read_json(file: Path) -> Any:
    return json.loads(file.read_bytes())
