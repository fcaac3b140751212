"""`facewitness evaluate` on a data set that overlaps the model's training data."""

import csv
import json
import shutil

import pytest
from helpers import ADMIRAL

from facewitness.bundle import MANIFEST
from facewitness.cli import main


def copy_bundle(detector, directory, trained_on):
    shutil.copytree(detector.bundle.directory, directory)
    manifest = json.loads((directory / MANIFEST).read_text())
    for entry in manifest.values():
        if isinstance(entry, dict):
            entry.pop("trained_on", None)
    manifest["cdc"] |= {"trained_on": trained_on} if trained_on else {}
    (directory / MANIFEST).write_text(json.dumps(manifest))
    return directory


def run_evaluate(tmp_path, names, *arguments):
    """Return the file names in scores.csv."""
    for name in names:
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ADMIRAL, tmp_path / "set" / name)
    assert main(["evaluate", str(tmp_path / "set"), "--out", str(tmp_path), *map(str, arguments)]) == 0
    rows = csv.DictReader((tmp_path / "scores.csv").read_text("utf-8-sig").splitlines())
    return sorted(row["path"].rpartition("/")[2] for row in rows)


NAMES = ["real/001.jpg", "real/183.jpg", "Deepfakes/001_002.jpg", "Deepfakes/183_253.jpg"]


def test_evaluate_excludes_and_counts_training_videos(detector, tmp_path, capsys):
    model = copy_bundle(detector, tmp_path / "model", {"faceforensics": "183 184", "dfdc": "001"})
    assert run_evaluate(tmp_path, NAMES, "--model", model) == ["001.jpg", "001_002.jpg"]
    assert "2 left out because the model was trained on their videos" in capsys.readouterr().out
    assert len(run_evaluate(tmp_path, [], "--model", model, "--include-training-videos")) == 4


def test_evaluate_refuses_dataset_of_only_training_videos(detector, tmp_path, capsys):
    model = copy_bundle(detector, tmp_path / "model", {"faceforensics": "001 183"})
    with pytest.raises(SystemExit):
        run_evaluate(tmp_path, NAMES, "--model", model)
    assert "all 4 files are from videos that the model was trained on" in capsys.readouterr().err


def test_evaluate_warns_if_bundle_has_no_record(detector, tmp_path, capsys):
    assert len(run_evaluate(tmp_path, NAMES, "--model", copy_bundle(detector, tmp_path / "model", None))) == 4
    assert "does not record its training videos" in capsys.readouterr().err


def test_evaluate_scores_extracted_frames_as_one_video(tmp_path):
    assert len(run_evaluate(tmp_path, ["genuine/7_f1.jpg", "genuine/7_f2.jpg", "fake/7_f1.jpg"])) == 2
