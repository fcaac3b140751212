"""Print rows as they are produced, then write them as CSV."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

RESULTS_DIRECTORY = Path(__file__).parent / "results"


def write_table(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    printed_rows = []
    for row in rows:
        print(" | ".join(map(str, row.values())), flush=True)
        printed_rows.append(row)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(printed_rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(printed_rows)
