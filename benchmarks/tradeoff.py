"""Plot speed against accuracy from the benchmarks' CSV files: `python -m benchmarks.tradeoff`."""

import argparse
import csv
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.inputs import DIRECTORY, PORTRAIT_COUNT
from benchmarks.networks import BASELINES
from benchmarks.speed import INTERFACES
from benchmarks.table import RESULTS_DIRECTORY

PLOT = Path(__file__).parents[1] / "docs" / "images" / "speed-accuracy.svg"


def draw_plot(results_directory: Path) -> Figure:
    timings, targets = (
        [*csv.DictReader((results_directory / name).read_text("utf-8").splitlines())]
        for name in ("speed.csv", "targets.csv")
    )
    axes = (figure := Figure((7, 3.6), layout="constrained")).subplots()
    for model, interface in INTERFACES.items():
        (timing,) = (row for row in timings if (row["interface"], row["workload"]) == (interface, DIRECTORY))
        (target,) = (
            row
            for row in targets
            if (row["variant"], row["set"]) == (model, "mean of these sets") and row["measure"] == "auc"
        )
        milliseconds, (auc, low, high) = (
            float(timing["ms"]) / PORTRAIT_COUNT,
            (float(target[key]) for key in ("value", "low", "high")),
        )
        axes.errorbar(milliseconds, auc, [[auc - low], [high - auc]], fmt="o", color="#1f5fbf", capsize=4)
        axes.annotate(
            f"{model}\n{milliseconds:.0f} ms, AUC {auc}",
            (milliseconds, auc),
            (8, 0),
            textcoords="offset points",
            va="center",
        )
    for row in timings:
        if row["workload"] in BASELINES:
            axes.axvline(float(row["ms"]), color="grey", linestyle="--")
            label = f" {row['workload']}, {float(row['ms']):.0f} ms"
            axes.text(float(row["ms"]) * 1.05, 65, label, rotation=90, color="dimgrey", fontsize=9)
    axes.set(xscale="log", xlim=(10, 3000), ylim=(65, 100), ylabel="Mean AUC, with 95% interval")
    axes.set_xlabel("Milliseconds per photo on two cores (peers: time of the network alone)")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tradeoff", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS_DIRECTORY, help="directory of the CSV files")
    parser.add_argument("--out", type=Path, default=PLOT)
    options = parser.parse_args()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "facewitness"}):
        draw_plot(options.results).savefig(options.out, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
