"""Read CSV files of labels and of verification pairs, as programs write them or spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from io import StringIO
from itertools import islice
from pathlib import Path

from charset_normalizer import from_path

from facewitness.datasets.label_directories import parse_label
from facewitness.datasets.naming import assign_people
from facewitness.datasets.sample import FORGED, GENUINE, Sample
from facewitness.errors import DatasetError

LABEL_COLUMNS = {
    "path": ("path", "file", "filename", "file_name", "filepath", "file_path", "image", "video"),
    "label": ("label", "class", "fake", "forged", "is_fake"),
}
PAIR_COLUMNS = {"first": ("first",), "second": ("second",), "same_person": ("same_person",)}
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what spreadsheets save; unrestricted detection fails on short files
MAX_TITLE_ROWS = 10  # rows that may precede the header
_BOOLEANS = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}


def read_label_csv(file: Path) -> list[Sample]:
    """Paths are relative to the directory of `file`."""
    samples: dict[Path, Sample] = {}
    for line_number, row in _iter_rows(file, LABEL_COLUMNS):
        name, label, location = row["path"], row["label"], f"{file}, line {line_number}"
        forged = parsed == FORGED if (parsed := parse_label(label)) else _parse_boolean(label)
        if forged is None or not name:
            raise DatasetError(f"{location}: expected a path and real, fake, 0 or 1, but found {name!r} and {label!r}")
        path, method = file.parent / name.replace("\\", "/"), row.get("method") or FORGED
        if forged and parse_label(method) == GENUINE:
            raise DatasetError(f"{location}: {name} has label={label!r}, but method={method!r}")
        sample = Sample(path, method if forged else GENUINE, row.get("person", ""))
        if samples.setdefault(path, sample).forged != forged:
            raise DatasetError(f"{location}: {name} is labelled both real and fake")
    return assign_people([*samples.values()])


def read_pair_csv(file: Path) -> list[tuple[str, str, bool]]:
    """Return two file names for each row, and whether they show the same person."""
    pairs = []
    for line_number, row in _iter_rows(file, PAIR_COLUMNS):
        if (same_person := _parse_boolean(row["same_person"])) is None or not (row["first"] and row["second"]):
            raise DatasetError(f"{file}, line {line_number}: expected two file names and 0 or 1, but found {row}")
        pairs.append((row["first"], row["second"], same_person))
    return pairs


def _parse_boolean(text: str) -> bool | None:
    return _BOOLEANS.get(re.sub(r"([.,]0+)?(e\+00?)?$", "", text.lower()))  # also 1.0, 1,00 and NumPy's 1.000e+00


def _iter_rows(file: Path, required: Mapping[str, Sequence[str]]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each data row with its line number. `required` maps each mandatory column to its accepted names."""
    if (decoded := from_path(file, cp_isolation=ENCODINGS, threshold=1.0).best()) is None:
        raise DatasetError(f"{file}: expected a text file: save it as CSV UTF-8")
    text = str(decoded).removeprefix("\ufeff")
    columns = {synonym: column for column, synonyms in required.items() for synonym in synonyms}
    for delimiter in ",;\t|":
        reader = csv.reader(StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
        for header_cells in islice(rows, MAX_TITLE_ROWS + 1):
            names = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in header_cells]
            header = [columns.get(name, name) for name in names]
            if all(header.count(column) == 1 for column in required):
                for cells in rows:
                    if cells != header_cells:  # concatenated files repeat the header
                        yield reader.line_num, dict.fromkeys(required, "") | dict(zip(header, cells, strict=False))
                return
    first_line = text.strip().partition("\n")[0].strip()[:200]
    raise DatasetError(f"{file}: expected a header with one column each of {', '.join(required)}; found {first_line!r}")
