import json
import shutil

import pytest
from helpers import INT8_TOLERANCE

from facewitness import Detector, ReferenceSet
from facewitness.bundle import DEFAULT_BUNDLE, Bundle
from facewitness.errors import BundleError


@pytest.fixture
def bundle_copy(tmp_path):
    return shutil.copytree(DEFAULT_BUNDLE, tmp_path / "my model ü")


def edit_manifest(directory, change):
    manifest = json.loads((directory / "manifest.json").read_text())
    change(manifest)
    (directory / "manifest.json").write_text(json.dumps(manifest))


def test_default_bundle_meets_size_limits_and_is_calibrated_on_held_out_data():
    sizes = {file.name: file.stat().st_size for file in DEFAULT_BUNDLE.iterdir()}
    assert sum(sizes.values()) <= 120e6 and max(sizes.values()) < 50e6
    assert sum(sizes[name] for name in Bundle.open("fast").manifest.sha256) <= 48e6
    manifest = Bundle.open().manifest
    recipes = [entry.origin["recipe"] for entry in (manifest.cdc, manifest.teachers) if entry]
    trained_on = {source["path"] for recipe in recipes for source in recipe["data"]["sources"]}
    assert not any("bench" in path or "test" in path for path in trained_on)
    assert {*trained_on, "ffpp/test", "bench/stylegan2"}.isdisjoint(manifest.calibration.fitted_on)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_bundle_of_symlinks_gives_same_result(bundle_copy, tmp_path, astronaut, backend):
    """Hugging Face's cache holds each file as a link to a blob in another directory."""
    (tmp_path / "snapshot").mkdir()
    for index, file in enumerate(list(bundle_copy.iterdir())):
        (tmp_path / "snapshot" / file.name).symlink_to(file.rename(bundle_copy / str(index)))
    linked = Detector(tmp_path / "snapshot", backend=backend)
    assert linked.scan(astronaut) == Detector(backend=backend).scan(astronaut)


@pytest.mark.parametrize("name", sorted(file.name for file in DEFAULT_BUNDLE.iterdir()))
def test_truncated_or_missing_file_raises_bundle_error(bundle_copy, name):
    (bundle_copy / name).write_bytes((bundle_copy / name).read_bytes()[:-20])
    with pytest.raises(BundleError, match=name):
        Detector(bundle_copy)
    (bundle_copy / name).unlink()
    with pytest.raises(BundleError, match=name):
        Detector(bundle_copy)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest: manifest.update(format_version=2), "format version 2"),
        (lambda manifest: manifest.pop("calibration"), "calibration"),
        (lambda manifest: manifest["calibration"].update(bias=float("nan")), "bias"),
        (lambda manifest: manifest["sha256"].pop("cdc.onnx"), "no checksum"),
        (lambda manifest: manifest["cdc"].update(graph="../cdc.onnx"), "cdc.graph"),
        (lambda manifest: manifest["cdc"]["architecture"]["crop"].update(size=112), "112"),
    ],
)
def test_invalid_manifest_raises_bundle_error(bundle_copy, change, cause):
    edit_manifest(bundle_copy, change)
    with pytest.raises(BundleError, match=cause):
        Detector(bundle_copy)


def test_version_changes_with_calibration(bundle_copy):
    assert Bundle.open(bundle_copy).version == Bundle.open().version
    edit_manifest(bundle_copy, lambda manifest: manifest["calibration"].update(bias=5))
    assert Bundle.open(bundle_copy).version != Bundle.open().version


@pytest.mark.parametrize("model", ["nowhere", "models/typo", "./a/b", "/no/where"])
def test_missing_directory_is_not_treated_as_repository_id(model, tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BundleError, match="no model directory"):
        Bundle.open(model)


def test_manifest_without_optional_keys_opens(bundle_copy, detector, astronaut):
    def remove_optional_keys(manifest):
        del manifest["identity_scale"]["crowding"], manifest["cdc"]["architecture"]["depth"]
        del manifest["cdc"]["ranges"], manifest["sha256"][manifest["ict"].pop("ranges")]

    edit_manifest(bundle_copy, remove_optional_keys)
    edited_detector, references = Detector(bundle_copy), ReferenceSet()
    detector.enrol(references, "Person A", [astronaut])
    (face,) = edited_detector.scan(astronaut, references=references).faces
    assert face.match == "Person A"
    assert face.probability == pytest.approx(detector.scan(astronaut).probability, abs=INT8_TOLERANCE)
