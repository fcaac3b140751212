"""The smoke recipe, from faces to a served bundle."""

import json
import sys

import numpy as np
import pytest
import torch
from gradio_client import Client, handle_file
from helpers import ASTRONAUT, ROOT, build_data_arguments, run_server
from safetensors.torch import load_file, save_file
from training_helpers import VIT_WITHOUT_TEACHERS, write_recipe

from export import bundle as export
from export import network_source
from export.graphs import write_graphs
from facewitness import Detector, ReferenceSet
from facewitness.bundle import Bundle
from facewitness.errors import BundleError
from facewitness.nets.cdc import Cdc
from facewitness.nets.ict import Ict
from facewitness.nets.storage import load_checkpoint, load_entry, load_packed
from train import cdc
from train.cdc_recipe import CdcRecipe


@pytest.fixture(scope="module")
def run(smoke_run):
    return smoke_run


@pytest.fixture(scope="module")
def bundle(data, run):
    checkpoints = [str(run / "student.safetensors"), "--ict", str(run / "ict.safetensors")]
    export.main([*checkpoints, *build_data_arguments(data, data / "bundle")])
    return data / "bundle"


def test_server_with_exported_bundle_returns_library_result(bundle, tmp_path):
    with run_server("--model", bundle) as address:
        result = Client(address, verbose=False).predict(handle_file(ASTRONAUT), api_name="/scan")
    assert result["status"] == "ok"
    assert result["faces"] == Detector(bundle).scan(ASTRONAUT).to_dict()["faces"]


def test_packed_weights_in_torch_match_onnx_graphs(bundle):
    detector = Detector(bundle, backend="onnxruntime")
    manifest = detector.bundle.manifest
    for network, entry, run in (
        (Cdc(manifest.cdc.architecture), manifest.cdc, detector.cdc.compute_logits),
        (Ict(manifest.ict.architecture), manifest.ict, detector.ict.compute_embeddings),
    ):
        load_packed(network.eval(), bundle / entry.weights)
        side = network.architecture.crop.size
        crops = np.random.default_rng(0).integers(256, size=(5, side, side, 3), dtype=np.uint8)
        assert run(list(crops)) == pytest.approx(network(torch.from_numpy(crops)).detach().numpy(), abs=1e-4)


def test_reference_set_is_reembedded_for_another_model(bundle, detector):
    references, other = ReferenceSet(), Detector(bundle)
    other.enrol(references, "Person A", [ASTRONAUT])
    assert detector.scan(ASTRONAUT, references=references).faces[0].match == "Person A"
    assert references.get_gallery(other.ict).embeddings.shape == (1, 2, 32)


def test_bundle_without_ict_scans_and_rejects_references(data, run, tmp_path):
    export.main([str(run / "student.safetensors"), *build_data_arguments(data, tmp_path)])
    assert Detector(tmp_path).scan(ASTRONAUT).faces[0].signals["ict"] is None
    with pytest.raises(BundleError, match="only CDC"):
        Detector(tmp_path, references=ReferenceSet())


def test_export_from_bundle_keeps_network_unchanged(data, run, bundle, tmp_path, capsys):
    export.main([str(bundle), *build_data_arguments(data, tmp_path)])
    with pytest.raises(SystemExit):
        export.main([str(run / "student.safetensors"), "--ict", str(tmp_path), *build_data_arguments(data, tmp_path)])
    assert "has no network 'ict'" in capsys.readouterr().err
    export.main([str(tmp_path), "--ict", str(bundle), *build_data_arguments(data, tmp_path)])
    assert Bundle.open(tmp_path).manifest == Bundle.open(bundle).manifest


def test_bundle_records_recipe_and_no_local_path(bundle, data):
    origin = json.loads((bundle / "manifest.json").read_text())["cdc"]["origin"]
    assert CdcRecipe.model_validate(origin["recipe"]) == CdcRecipe.read("smoke")
    for file in bundle.iterdir():
        assert not any(str(path).encode() in file.read_bytes() for path in (ROOT, data, sys.prefix))


def test_export_fails_when_its_graphs_differ_from_torch(data, run, tmp_path, monkeypatch, capsys):
    def write_other_graphs(network, directory):
        return write_graphs(load_checkpoint(Cdc, run / "student.safetensors")[0], directory)

    network, origin = load_checkpoint(Cdc, run / "student.safetensors")
    network.transformer.head[1].bias.data += 0.5
    metadata = {"architecture": network.architecture.model_dump_json(), "origin": json.dumps(origin)}
    save_file(network.state_dict(), tmp_path / "other.safetensors", metadata)
    monkeypatch.setattr(network_source, "write_graphs", write_other_graphs)
    with pytest.raises(SystemExit):
        export.main([str(tmp_path / "other.safetensors"), *build_data_arguments(data, tmp_path / "out")])
    assert "differ from torch" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_export_refuses_output_directory_with_other_files(data, run, capsys):
    with pytest.raises(SystemExit):
        export.main([str(run / "student.safetensors"), *build_data_arguments(data, run)])
    assert "other than a model bundle" in capsys.readouterr().err


def test_fine_tuning_starts_from_a_bundle_of_the_same_architecture(data, bundle, tmp_path, capsys):
    recipe = write_recipe(tmp_path, "smoke", {"2e-3": "1e-9", "steps = 6,": "steps = 1,", "steps = 12": "steps = 1"})
    cdc.main([str(recipe), *build_data_arguments(data, tmp_path / "tuned"), "--start", str(bundle)])
    tuned, origin = load_checkpoint(Cdc, tmp_path / "tuned/student.safetensors")
    start = Bundle.open(bundle)
    expected = load_entry(bundle, start.manifest.cdc)
    torch.testing.assert_close(dict(tuned.named_parameters()), dict(expected.named_parameters()))
    assert origin["start"] == start.version
    with pytest.raises(SystemExit):
        cdc.main([str(recipe), *build_data_arguments(data, tmp_path / "other"), "--start"])
    assert "architecture of --start" in capsys.readouterr().err


def test_vit_backbone_export_supports_int8_heat_map_and_fp16(data, tmp_path):
    recipe = write_recipe(tmp_path, "smoke", VIT_WITHOUT_TEACHERS)
    cdc.main([str(recipe), *build_data_arguments(data, tmp_path / "run"), "--threads", "1"])
    export.main([str(tmp_path / "run/student.safetensors"), *build_data_arguments(data, tmp_path / "bundle")])
    detector = Detector(tmp_path / "bundle")
    ((evidence,),) = detector.examine(ASTRONAUT).evidence
    assert detector.cdc.compute_heat_map(evidence.features).shape == (4, 4)
    assert detector.bundle.manifest.cdc.ranges == "cdc-ranges.npy"
    assert load_file(tmp_path / "bundle/cdc.safetensors")["stages.1.mlp.fc1.weight"].dtype == torch.int8
    network = load_entry(tmp_path / "bundle", detector.bundle.manifest.cdc).convert_to_fp16()
    assert len(network.stages) == 1 + 2 + 1
    assert network(torch.tensor(evidence.crops["cdc"][None])).item() == pytest.approx(
        evidence.observation.signals["cdc"], abs=0.05
    )
