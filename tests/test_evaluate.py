"""`facewitness evaluate` and `facewitness calibrate`."""

import csv
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import ADMIRAL, ALTERED, ASTRONAUT, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from facewitness import Detector
from facewitness.cli import main
from facewitness.evaluation.degradations import DEGRADATIONS, create_degradation
from facewitness.evaluation.fit_calibration import MAX_NO_SIGN_THRESHOLD, MIN_LIKELY_THRESHOLD
from facewitness.evaluation.metrics import compute_detection_rate
from facewitness.media import read_image
from facewitness.scoring.calibration import compute_probability

SWAP = "=<b>swap"


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("labelled")
    for method, path in (("real", ASTRONAUT), (SWAP, ALTERED), ("other", ALTERED)):
        (root / method).mkdir()
        for index in range(24 if method == "real" else 12):
            Image.fromarray(read_image(path)[index:260, 90 + index : 360]).save(
                root / method / f"{index}.jpg", quality=95
            )
    write_video(root / "other/clip.mp4", [read_image(ALTERED)[:260, 100:360]] * 4)
    Image.new("RGB", (64, 64)).save(root / "real/blank.png")
    (root / "real/broken.jpg").write_text("broken")
    return root


def read_csv(file):
    return [*csv.DictReader(file.read_text("utf-8-sig").splitlines())]


def test_evaluate_writes_metrics_scores_and_report(dataset_directory, detector, tmp_path, capsys):
    assert main(["evaluate", str(dataset_directory), "--out", str(tmp_path)]) == 1
    assert "49 files scored, 1 with no face, 1 unreadable" in capsys.readouterr().out
    metric_rows = {
        tuple(row[key] for key in ("method", "signal", "level", "measure")): row
        for row in read_csv(tmp_path / "figures.csv")
    }
    assert {key[0] for key in metric_rows} == {"all", f"'{SWAP}", "other"}
    assert {key[1] for key in metric_rows} > {"fused", "cdc", "ict", "baseline: sharpness"}
    auc = metric_rows["other", "cdc", "frame", "auc"]
    assert (auc["value"], auc["genuine"], auc["forged"], auc["no_face"]) == ("100.0", "24", "13", "1")

    scores = read_csv(tmp_path / "scores.csv")
    probabilities, forged = np.array([(float(row["probability"]), row["method"] != "real") for row in scores]).T
    brier = np.mean([np.mean((probabilities[forged == label] - label) ** 2) for label in (0, 1)])
    assert float(metric_rows["all", "fused", "file", "brier"]["value"]) == pytest.approx(100 * brier, abs=0.06)
    assert probabilities[0] == pytest.approx(detector.scan(scores[0]["path"]).probability, abs=0.02)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(title in page for title in ("ROC", "Reliability", "Confidence index")) and "<b>" not in page


def test_evaluate_reports_reference_and_degradation_conditions(tmp_path):
    (tmp_path / "labels.csv").write_text(f"path,label\n{ASTRONAUT},real\n{ALTERED},fake\n")
    Image.open(ASTRONAUT).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "mirrored.png")
    main(["references", "add", str(tmp_path / "team"), "Person A", str(ASTRONAUT), str(tmp_path / "mirrored.png")])
    options = ["--references", str(tmp_path / "team"), "--degrade", "--out", str(tmp_path)]
    assert main(["evaluate", str(tmp_path / "labels.csv"), *options]) == 0
    rows = [row for row in read_csv(tmp_path / "figures.csv") if (row["signal"], row["measure"]) == ("ict_ref", "auc")]
    assert [row["condition"] for row in rows[:3]] == ["", "photos per person: 1", "photos per person: 2"]
    assert (len(rows), rows[0]["value"]) == (3 + 7 * 5, "100.0")
    assert (tmp_path / "report.html").read_text("utf-8").count("<svg") == 3 + 1 + 7


def test_evaluate_omits_auc_for_single_class(tmp_path):
    (tmp_path / "real").mkdir()
    shutil.copy(ADMIRAL, tmp_path / "real")
    assert main(["evaluate", str(tmp_path), "--out", str(tmp_path / "out")]) == 0
    assert {row["measure"] for row in read_csv(tmp_path / "out/figures.csv")} == {"accuracy", "ece", "brier"}


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_degradation_error_increases_with_level(name, astronaut):
    image = astronaut[31:230, 130:331]
    errors = [
        np.abs(create_degradation(name, level)(image).astype(int) - image).mean() for level in DEGRADATIONS[name][1]
    ]
    assert errors[0] > 0 and errors == sorted({*errors})


@given(
    st.lists(st.integers(0, 9), min_size=1), st.lists(st.integers(0, 9), min_size=1), st.sampled_from([0.01, 0.05, 0.3])
)
def test_detection_rate_is_maximal_within_false_positive_rate(genuine, forged, max_rate):
    allowed = [level for level in range(10) if np.mean(np.array(genuine) > level) <= max_rate]
    actual = compute_detection_rate(genuine + forged, [False] * len(genuine) + [True] * len(forged), max_rate)
    assert actual == np.mean(np.array(forged) > min(allowed))


def test_calibrate_writes_a_new_bundle_without_torch(dataset_directory, detector, tmp_path):
    script = "import sys, facewitness.cli as cli; cli.main(sys.argv[1:]); print('torch' in sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", script, "calibrate", dataset_directory], cwd=tmp_path, capture_output=True, text=True
    )
    assert (
        "24 genuine and 25 forged" in process.stdout
        and "Brier" in process.stdout
        and process.stdout.endswith("False\n")
    )
    refitted = Detector(tmp_path / "calibrated-model")
    original, updated = detector.bundle.manifest, refitted.bundle.manifest
    assert updated.model_copy(update={"calibration": original.calibration}) == original
    assert (updated.calibration.fitted_on, updated.calibration.terms["ict_ref"]) == (
        [dataset_directory.name],
        original.calibration.terms["ict_ref"],
    )
    assert updated.calibration.generated == original.calibration.generated
    genuine, forged = (  # of the refitted hypothesis alone, because the other depends on the shipped model
        compute_probability(updated.calibration.sum_terms(refitted.scan(path).faces[0].signals))
        for path in (ASTRONAUT, ALTERED)
    )
    assert genuine < MAX_NO_SIGN_THRESHOLD and forged > MIN_LIKELY_THRESHOLD


@pytest.mark.parametrize(
    ("labels", "count", "output_name", "cause"),
    [("01", 5, "new", "there are 5 and"), ("10", 24, "new", "right way round"), ("01", 24, ".", "not empty")],
)
def test_calibrate_rejects_invalid_input(dataset_directory, tmp_path, capsys, labels, count, output_name, cause):
    rows = [f"{dataset_directory}/real/{index}.jpg,{labels[0]}" for index in range(count)]
    rows += [
        f"{dataset_directory}/{method}/{index}.jpg,{labels[1]}"
        for method in (SWAP, "other")
        for index in range(count // 2)
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    with pytest.raises(SystemExit):
        main(["calibrate", str(tmp_path / "labels.csv"), "--model", "fast", "--out", str(tmp_path / output_name)])
    assert cause in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["labels.csv"]
