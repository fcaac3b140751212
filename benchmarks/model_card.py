"""Fill the model card's tables from the CSV files of the benchmarks: `python -m benchmarks.model_card`.

A table stands between `<!-- table FILE.csv rows=A,B columns=C D="REGEX" -->` and `<!-- end table -->`. The CSV columns
`A` and `B` label its rows, and `C` its columns. Any other option keeps the CSV rows whose column `D` matches `REGEX`.
"""

import argparse
import csv
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.table import RESULTS_DIRECTORY

MODEL_CARD = Path(__file__).parents[1] / "docs" / "model-card.md"
TABLE_BLOCK = re.compile(r"(<!-- table (.+?) -->\n).*?(<!-- end table -->)", re.DOTALL)


def fill_tables(markdown: str, results_directory: Path) -> str:
    """Return `markdown` with the content of every table block replaced."""
    return TABLE_BLOCK.sub(lambda block: block[1] + render_table(block[2], results_directory) + block[3], markdown)


def render_table(specification: str, results_directory: Path) -> str:
    file_name, *options = shlex.split(specification)
    filters = dict(option.split("=", 1) for option in options)
    row_keys, column_key = filters.pop("rows").split(","), filters.pop("columns", "")
    with (results_directory / file_name).open(newline="", encoding="utf-8") as file:
        records = [
            record
            for record in csv.DictReader(file)
            if all(re.fullmatch(pattern, record[key]) for key, pattern in filters.items())
        ]
    if not records:
        raise ValueError(f"no row of {file_name} matches the table {specification!r}")
    rows: dict[tuple[str, ...], dict[str, Mapping[str, str]]] = {}
    for record in records:
        cells = rows.setdefault(tuple(record[key] for key in row_keys), {})
        if cells.setdefault(record[column_key] if column_key else "percent", record) is not record:
            raise ValueError(f"several rows of {file_name} belong to one cell of the table {specification!r}")
    columns = [*dict.fromkeys(column for cells in rows.values() for column in cells)]
    lines = [[*row_keys, "genuine / forged", *columns], ["---"] * (len(row_keys) + 1 + len(columns))]
    for labels, cells in rows.items():
        sample_sizes = dict.fromkeys(f"{record['genuine']} / {record['forged']}" for record in cells.values())
        estimates = ["{value} ({low} to {high})".format_map(cells[name]) if name in cells else "" for name in columns]
        lines.append([*labels, "; ".join(sample_sizes), *estimates])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.model_card", description=__doc__)
    parser.add_argument("markdown", type=Path, nargs="?", default=MODEL_CARD, help="the file to update in place")
    parser.add_argument("--results", type=Path, default=RESULTS_DIRECTORY, help="directory of the CSV files")
    options = parser.parse_args(arguments)
    try:
        options.markdown.write_text(fill_tables(options.markdown.read_text("utf-8"), options.results), "utf-8")
    except (OSError, KeyError, ValueError) as error:
        parser.exit(1, f"error: {error!r}\n")


if __name__ == "__main__":
    main()
