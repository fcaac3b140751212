"""Read labels from directory names, such as `real/` and `fake/`."""

import re
from pathlib import Path

from facewitness.datasets.naming import FACEFORENSICS_METHODS
from facewitness.datasets.sample import FORGED, GENUINE, Sample
from facewitness.errors import DatasetError
from facewitness.media import media_in

# All words are in the singular, as `_split_words` returns them.
GENUINE_WORDS = frozenset({"real", "genuine", "authentic", "original", "pristine", "bonafide", "unaltered"})
FORGED_WORDS = frozenset(
    {"fake", "forged", "forgery", "deepfake", "manipulated", "altered", "tampered"}
    | {"synthetic", "generated", "aigenerated", "ai", "swapped", "spoof"}
)
# Words that add nothing to a label, as in `training_fake` and `Real images`.
_FILLER_WORDS = frozenset({"image", "img", "photo", "picture", "face", "video", "frame", "sequence", "training", "set"})
# Words that do not name a forgery method.
_UNLABELLED_WORDS = frozenset(
    {"unsorted", "unlabelled", "unlabeled", "unknown", "unsure", "uncertain", "undecided", "unverified", "maybe"}
    | {"misc", "mixed", "todo", "review", "inbox", "new", "old", "tmp", "temp", "backup", "trash", "copy", "all"}
    | {"train", "val", "valid", "validation", "test", "data", "mask", "thumbnail", "crop", "reference", "source"}
    | {"not", "non", "no", "true", "false", "positive", "negative", "live", "clean", "untitled"}
)


def parse_label(name: str) -> str | None:
    """Return `GENUINE` or `FORGED` if `name` is that label or a synonym of it, and otherwise None."""
    word = "".join(_split_words(name))
    return GENUINE if word in GENUINE_WORDS else FORGED if word in FORGED_WORDS else None


def read_label_directories(directory: Path) -> list[Sample] | None:
    """Return None unless a subdirectory is named after a label. Raise `DatasetError` for an ambiguous one."""
    subdirectories = [path for path in sorted(directory.glob("*/")) if not path.name.startswith((".", "__", "@"))]
    labels = {path: _parse_directory_label(path.name) for path in subdirectories}
    if not any(labels.values()):
        return None
    files = {path: paths for path in subdirectories if (paths := media_in(path))}
    # Beside a genuine directory alone, other directories are forgery methods. Beside `fake/`, they could be either.
    expects_methods = {labels[path] for path in files} - {None} == {GENUINE}
    samples = []
    for subdirectory, paths in files.items():
        if not (method := labels[subdirectory] or _parse_method(subdirectory.name, expects_methods)):
            raise _build_ambiguity_error(subdirectory, "its name is neither a label nor clearly a forgery method")
        for nested in sorted({path.parent for path in paths}):
            nested_labels = {parse_label(name) for name in nested.relative_to(subdirectory).parts}
            if (FORGED if method == GENUINE else GENUINE) in nested_labels:
                raise _build_ambiguity_error(nested, f"it contradicts the enclosing {subdirectory.name}/")
        samples += [Sample(path, method) for path in paths]
    return samples


def _parse_directory_label(name: str) -> str | None:
    """As `parse_label`, but `Deepfakes` and numbered methods such as `fake2` remain method names."""
    label = parse_label(name)
    is_method = name.lower() in FACEFORENSICS_METHODS or name[-1].isdigit()
    return None if label == FORGED and is_method else label


def _parse_method(name: str, expects_methods: bool) -> str | None:
    if name.lower() in FACEFORENSICS_METHODS:
        return name
    words = {*_split_words(name)}
    if not words or words & (GENUINE_WORDS | _UNLABELLED_WORDS):
        return None
    return name if expects_methods or words & FORGED_WORDS else None


def _split_words(name: str) -> list[str]:
    """Split at punctuation, digits and camel case. Return singular lower-case words, without filler words."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    singular = (re.sub("ies$", "y", word).removesuffix("s") for word in words)
    return [word for word in singular if word not in _FILLER_WORDS]


def _build_ambiguity_error(directory: Path, reason: str) -> DatasetError:
    return DatasetError(
        f"{directory}: the label of this directory is ambiguous, because {reason}. Move its files into real/ or "
        "fake/, name it fake_METHOD, move it out of the data set, or give a CSV of paths and labels"
    )
