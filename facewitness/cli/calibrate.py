"""`facewitness calibrate`."""

from argparse import Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path

from facewitness.cli.dataset_summary import build_dataset_config, format_excluded_counts, print_dataset_notices
from facewitness.cli.options import open_detector
from facewitness.errors import BundleError
from facewitness.evaluation.loading import load_datasets
from facewitness.evaluation.refitting import cross_validate_calibration, refit_calibration
from facewitness.evaluation.run import write_calibrated_bundle
from facewitness.report.messages import escape_control_characters


def run_calibrate(options: Namespace) -> int:
    """Return 1 if a file was unreadable, and otherwise 0."""
    output_directory: Path = options.out
    if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
        raise BundleError(f"{output_directory} is not empty: choose another --out")
    detector, predictions = open_detector(options), []
    with load_datasets(build_dataset_config(options, "val"), detector) as datasets:
        for dataset in datasets:
            print_dataset_notices(dataset, detector.bundle)
            # A bundle may be distributed, so it names each data set without its path.
            name = escape_control_characters(Path(dataset.predictions.name).resolve().name)
            predictions.append(replace(dataset.predictions, name=name))
    original = detector.bundle.manifest.calibration
    refitted = refit_calibration(original, predictions)
    write_calibrated_bundle(detector.bundle, refitted, output_directory)

    counts = Counter(sample.forged for dataset in predictions for sample in {*dataset.samples})
    print(f"Fitted on {counts[False]} genuine and {counts[True]} forged files.")
    print(f"Not used: {format_excluded_counts(datasets)}.")
    for metric, (before, after) in cross_validate_calibration(original, predictions).items():
        print(f"{metric}, in percent: {before} before; {after} after, on people left out of the fit")
    high, low = refitted.likely_above, refitted.no_sign_below
    print(f"likely_forged is now above {high:.2f}, and no_sign_of_forgery below {low:.2f}.")
    print(f"Use it with --model {output_directory}")
    return int(any(dataset.unreadable_count for dataset in datasets))
