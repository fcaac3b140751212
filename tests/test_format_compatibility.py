"""Files in format 1 open whole. These tests do not use the shipped weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ADMIRAL, ALTERED, ROOT

from facewitness import Detector, ReferenceSet
from facewitness.bundle import Bundle
from facewitness.cli import main
from facewitness.nets.storage import load_entry
from facewitness.utils.hashing import hash_json

FIXTURES = ROOT / "tests/fixtures/format_1"
HASHES = json.loads((FIXTURES / "hashes.json").read_text())
STORED_RESULTS = [
    json.loads(line)[1] for line in (FIXTURES / "results.jsonl.unfinished").read_text().splitlines() if line
]


@pytest.fixture(scope="module")
def format_1_detector():
    return Detector(FIXTURES / "bundle", backend="onnxruntime")


@pytest.fixture
def references(tmp_path):
    return ReferenceSet(shutil.copytree(FIXTURES / "references", tmp_path / "references"))


def select_stored_keys(actual, stored):
    """Return `actual` without the keys that later releases added."""
    if isinstance(stored, dict):
        return {key: select_stored_keys(actual[key], value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [select_stored_keys(*pair) for pair in zip(actual, stored, strict=True)]
    return actual


def test_bundle_keeps_every_manifest_value_and_its_version():
    bundle, stored = Bundle.open(FIXTURES / "bundle"), json.loads((FIXTURES / "bundle/manifest.json").read_text())
    assert select_stored_keys(bundle.manifest.model_dump(mode="json"), stored) == stored
    assert bundle.version == HASHES["bundle_version"]
    assert [load_entry(bundle.directory, entry).name for entry in bundle.manifest.entries.values()] == ["cdc", "ict"]


def test_bundle_reproduces_stored_scores_and_explains_them(format_1_detector, references):
    details = format_1_detector.examine(ALTERED, references=references)
    (actual,), (expected,) = details.result.faces, STORED_RESULTS[0]["faces"]
    assert select_stored_keys(actual.signals, expected["signals"]) == pytest.approx(expected["signals"], rel=0.02)
    assert actual.probability == pytest.approx(expected["probability"], abs=0.005)
    assert (actual.verdict, actual.match) == (expected["verdict"], expected["match"])
    (explanation,) = format_1_detector.explain(details)[0]
    assert np.isfinite(explanation.heat_map).all()
    assert explanation.attention_maps.keys() == explanation.nearest_references.keys() == {"inner", "outer"}


def test_reference_set_opens_without_reembedding(format_1_detector, references):
    assert references.people() == {"Person A": 2, "Zoë B": 1}
    assert format_1_detector.ict.version == HASHES["ict_version"]
    assert format_1_detector.scan(ADMIRAL, references=references).faces[0].match == "Zoë B"
    photo_ids = references.get_gallery(format_1_detector.ict).photo_ids
    assert [references.get_crop(photo_id).to_image().shape for photo_id in photo_ids] == [(224, 224, 3)] * 3
    assert (references.directory / "references.sqlite").read_bytes() == (
        FIXTURES / "references/references.sqlite"
    ).read_bytes()


@pytest.mark.usefixtures("references")
def test_unfinished_scan_resumes_without_rescanning(tmp_path, monkeypatch):
    """A journal key includes the file's ctime, which cannot be restored, so keys are recomputed in their format."""
    monkeypatch.chdir(tmp_path)
    with Path("results.jsonl.unfinished").open("w") as journal:
        for result in STORED_RESULTS:
            (path := Path(result["path"])).write_text("a scan of this file would be an error")
            stat = path.stat()
            key = hash_json([HASHES["journal_settings"], str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
            print(json.dumps([key, result]), file=journal)
    options = ["--model", str(FIXTURES / "bundle"), "--references", "references", "--backend", "onnxruntime"]
    assert main(["scan", "a.jpg", "b.mp4", "--output", "results.jsonl", *options]) == 0
    results = [json.loads(line) for line in Path("results.jsonl").read_text().splitlines()]
    assert select_stored_keys(results, STORED_RESULTS) == STORED_RESULTS
