"""CDC's training with adapted teachers: LoRA, the replay buffer and distillation."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from helpers import ROOT, build_data_arguments, wait_until
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from training_helpers import read_scalars, run_torchrun, write_recipe

from facewitness.faces import TIGHT
from facewitness.nets.cdc import Cdc
from facewitness.nets.lora import get_trained_state
from facewitness.nets.storage import load_checkpoint, load_entry
from facewitness.nets.teachers import Teachers
from train import cdc, pretrained
from train.adapted_teachers import STAGES
from train.cdc_network import build_cdc
from train.cdc_recipe import CdcRecipe, Distillation
from train.checkpoint import read_origin
from train.head_tasks import DistillationTask, perturb_crops
from train.int8_backbone import quantise_frozen_layers
from train.loop import create_autocast
from train.pair_batches import FaceClass
from train.replay import ReplayBatches, ReplayBuffer
from train.run import Run

RECIPE = CdcRecipe.read("smoke-teachers")
LARGE_TEACHERS = """relabel = true

[large_teachers]
backbone = "test_vit"
weights = "example/tiny-vit"
depth = 3
rank = 2
crop_size = 48
upscale_to = 64
schedule = { steps = 3, batch_size = 8, learning_rate = 1e-2, mixed_precision = false }

[teachers]"""


@pytest.fixture
def teachers():
    """Teachers whose adapters and head are random, as after training."""
    torch.manual_seed(0)
    network = Teachers(RECIPE.teachers.build_architecture(TIGHT))
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return network


def create_crops(count, size):
    return torch.randint(256, (count, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def test_merged_lora_equals_unmerged(teachers):
    crops = create_crops(3, 48)
    unmerged, merged = teachers.train()(crops), teachers.eval()(crops)
    torch.testing.assert_close(merged, unmerged, rtol=0, atol=1e-4)
    teachers.vit.blocks[1].mlp.fc2.up.weight.data.zero_()
    assert (teachers(crops) - merged).abs().max() > 1e-2


def test_int8_backbone_approximates_outputs_and_gradients_and_keeps_state_keys(teachers):
    def run_backward():
        teachers.zero_grad()
        (logits := teachers.train()(create_crops(4, 48))).square().sum().backward()
        return logits, torch.cat(
            [parameter.grad.flatten() for parameter in teachers.parameters() if parameter.requires_grad]
        )

    keys, (expected_logits, expected_gradient) = list(teachers.state_dict()), run_backward()
    quantise_frozen_layers(teachers)
    logits, gradient = run_backward()
    assert 0 < (logits - expected_logits).norm() < 0.02 * expected_logits.norm()
    assert (gradient - expected_gradient).norm() < 0.05 * expected_gradient.norm()
    assert list(teachers.state_dict()) == keys


def test_checkpoint_and_state_hold_only_trained_tensors(teachers, teachers_run):
    layers = ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")
    expected = {f"vit.blocks.1.{layer}.{matrix}.weight" for layer in layers for matrix in ("down", "up")}
    modules = ("head", "vit.norm", "vit.blocks.1.norm1", "vit.blocks.1.norm2")
    expected |= {f"{module}.{name}" for module in modules for name in ("weight", "bias")}
    assert {name for name, parameter in teachers.named_parameters() if parameter.requires_grad} == expected
    assert get_trained_state(teachers).keys() == expected
    checkpoint = load_file(teachers_run / "teachers.safetensors")
    assert checkpoint.keys() == expected
    assert checkpoint["vit.blocks.1.attn.qkv.up.weight"].abs().max() > 0
    state = torch.load(teachers_run / "teachers/state.pt")
    assert state["network"].keys() == state["average"].keys() == {f"network.{name}" for name in expected}


def test_checkpoints_describe_architecture_and_origin(teachers_run):
    with safe_open(teachers_run / "teachers.safetensors", "pt") as file:
        assert file.metadata()["architecture"] == RECIPE.teachers.build_architecture(TIGHT).model_dump_json()
    student, origin = load_checkpoint(Cdc, teachers_run / "student.safetensors")
    assert student.architecture.generated_head and student.typical.abs().max() > 0
    assert CdcRecipe.model_validate(origin["recipe"]) == RECIPE
    assert list(read_scalars(teachers_run / "student")["auc/ffpp/val"]) == [2, 4]


def test_replay_buffer_holds_pairs_for_both_networks(teachers_run):
    buffer = ReplayBuffer(teachers_run / "replay", 32)
    assert buffer.row_count == 32
    shapes = [buffer.get_array(field).shape for field in ("teachers", "student", "logits", "features")]
    assert shapes == [(32, 48, 48, 3), (32, 64, 64, 3), (32, 4), (32, 128)]
    classes = buffer.get_array("classes")
    assert set(classes[0::2]) == {FaceClass.GENUINE}
    assert set(classes[1::2]) == {FaceClass.SWAP, FaceClass.REENACTMENT, FaceClass.GENERATED}


@pytest.mark.parametrize(("batch_count", "expected"), [(1, [0, 1, 2, 3]), (4, [10, 11, 12, 13, 14, 15, 6, 7, 8, 9])])
def test_replay_buffer_keeps_last_rows_and_samples_whole_pairs(tmp_path, batch_count, expected):
    buffer = ReplayBuffer(tmp_path / "replay", 10)
    for index in range(batch_count):
        buffer.write_batch(index, {"values": torch.arange(4) + 4 * index})
    buffer.flush()
    assert buffer.get_array("values")[: buffer.row_count].tolist() == expected
    batches = ReplayBatches(buffer, ("values",), 100, seed=0)
    (values,) = batches[0]
    assert set(values.tolist()) == set(expected)
    assert (values[0::2] % 2 == 0).all() and torch.equal(values[1::2], values[0::2] + 1)
    assert torch.equal(pickle.loads(pickle.dumps(batches))[0][0], values)


def test_replay_buffer_with_gap_is_not_usable(tmp_path):
    buffer, is_usable = ReplayBuffer(tmp_path, 16), []
    for batch_index in (1, 0):
        is_usable.append(buffer.is_usable())
        buffer.write_batch(batch_index, {"classes": torch.zeros(4)})
        buffer.flush()
    assert [*is_usable, buffer.is_usable()] == [False, False, True]


def test_perturb_crops_adds_one_grey_level_of_noise_and_misaligns_every_second_pair():
    torch.manual_seed(0)
    crops = create_crops(8, 64)
    errors = (perturb_crops(crops).float() - crops).abs().mean((1, 2, 3))
    assert errors[[2, 3, 6, 7]].tolist() == pytest.approx([0.76] * 4, abs=0.03)  # E|round(z)| for a standard normal z
    assert errors[[0, 1, 4, 5]].min() > 5


def test_distillation_task_adds_feature_and_consistency_losses():
    def run_network(crops):  # three crops, then a perturbed copy of the first
        assert len(crops) == 4
        return torch.tensor([[1.0], [0], [0], [2]]), torch.tensor([[1.0, 0]] * 4)

    def compute_losses(**weights):
        task = DistillationTask(0, {}, TIGHT, None, None, [0], torch.tensor([1.0, 1]), Distillation(**weights))
        batch = create_crops(3, 8), torch.zeros(3).long(), torch.zeros(3, 4), torch.tensor([[4.0, 5]] * 3)
        return {name: loss.item() for name, loss in task.compute_losses(run_network, *batch).items()}

    losses, base_loss = compute_losses(), compute_losses(feature_weight=0, consistency_weight=0)["total"]
    assert losses["features"] == pytest.approx(1 - 3 / 5)
    assert losses["consistency"] == pytest.approx(1 - 0.25 / 2)
    assert losses["total"] == pytest.approx(base_loss + 8 * 0.4 + 2 * 0.875)


def test_large_teachers_load_pretrained_backbone_and_are_distilled_into_both_networks(data, tmp_path, monkeypatch):
    torch.manual_seed(0)
    weights = timm.create_model("test_vit").state_dict()
    save_file(weights, tmp_path / "vit.safetensors")
    monkeypatch.setattr(pretrained, "hf_hub_download", lambda *_: str(tmp_path / "vit.safetensors"))
    shutil.copytree(data / "ffpp", tmp_path / "ffpp")
    for path in list((tmp_path / "ffpp/train").glob("*/*.jpg")):
        path.rename(path.with_name(f"18{path.name}"))
    replacements = {"\n[teachers]": LARGE_TEACHERS, "steps = 6": "steps = 2", "steps = 4": "steps = 2"}
    replacements |= {
        f'path = "{name}"': f"path = {json.dumps(str(data / name))}" for name in ("portraits", "generated")
    }
    recipe = write_recipe(tmp_path, "smoke-teachers", replacements)
    cdc.main([recipe, *build_data_arguments(tmp_path, tmp_path / "run"), "--threads", "1"])

    role = CdcRecipe.read(recipe).large_teachers
    network = Teachers(role.build_architecture(TIGHT)).eval()
    pretrained.load_pretrained_backbone(network, role, tmp_path)
    expected = weights["blocks.2.mlp.fc1.weight"]
    torch.testing.assert_close(network.vit.blocks[2].mlp.fc1.weight, expected, rtol=0, atol=expected.abs().max() / 254)
    network.load_state_dict(network.state_dict() | load_file(tmp_path / "run/large-teachers.safetensors"))
    buffer = ReplayBuffer(tmp_path / "run/replay", 32)
    assert buffer.row_count == 24
    logits = network(torch.from_numpy(buffer.get_array("teachers")[:24])).detach().numpy()
    np.testing.assert_allclose(buffer.get_array("logits")[:24], logits, atol=1e-4)
    for stage in ("teachers", "student"):
        assert list(read_scalars(tmp_path / "run" / stage)["loss/features"]) == [1, 2]
        assert read_origin(tmp_path / f"run/{stage}.safetensors")["trained_on"] == {"faceforensics": ["181", "182"]}


def test_start_bundle_supplies_student_weights_and_training_videos(data, detector, tmp_path):
    recipe = CdcRecipe.read("default")
    run = Run(data, tmp_path, None, torch.device("cpu"), 0, detector.bundle)
    network = build_cdc(recipe, recipe.student, load_pretrained=False)
    run.load_start_weights(network)
    expected = load_entry(detector.bundle.directory, detector.bundle.manifest.cdc).state_dict()
    torch.testing.assert_close({name: network.state_dict()[name] for name in expected}, expected)
    run.save_stage("student", network, recipe, {"dfdc": ["abcdefghij"]})
    trained_on = read_origin(run.get_checkpoint_path("student"))["trained_on"]
    assert "abcdefghij" in trained_on["dfdc"]
    assert all(ids <= set(trained_on[name]) for name, ids in detector.bundle.manifest.get_training_videos().items())


def test_killed_run_resumes_to_same_weights(data, tmp_path):
    recipe = write_recipe(tmp_path, "smoke-teachers", {"steps = 6,": "steps = 30,"})

    def build_arguments(name):
        return [recipe, *build_data_arguments(data, tmp_path / name), "--threads", "1"]

    state_path = tmp_path / "killed/teachers/state.pt"
    with subprocess.Popen([sys.executable, "-m", "train.cdc", *build_arguments("killed")], cwd=ROOT) as process:
        wait_until(lambda: process.poll() is not None or state_path.exists(), timeout=600)
        process.kill()
    assert 0 < torch.load(state_path)["step"] < 30
    for name in ("killed", "uninterrupted"):
        cdc.main(build_arguments(name))
    for stage in ("teachers", "student"):
        actual, expected = (load_file(tmp_path / name / f"{stage}.safetensors") for name in ("killed", "uninterrupted"))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_two_processes_train_like_one(data, tmp_path):
    """A ViT has no BatchNorm, whose statistics would differ between processes."""
    recipe = write_recipe(tmp_path, "smoke-teachers", {"learning_rate": "mixed_precision = false, learning_rate"})
    cdc.main([recipe, *build_data_arguments(data, tmp_path / "one"), "--stage", "teachers", "--threads", "1"])
    run_torchrun("train.cdc", recipe, *build_data_arguments(data, tmp_path / "two"), "--threads", "1")
    buffers = [ReplayBuffer(tmp_path / name / "replay", 32) for name in ("one", "two")]
    np.testing.assert_allclose(*(np.sort(buffer.get_array("logits"), 0) for buffer in buffers), atol=2e-3)
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "teachers.safetensors") for name in ("one", "two")), rtol=0, atol=2e-3
    )
    assert (tmp_path / "two/student.safetensors").exists()


@pytest.mark.parametrize("stage", ["id-teacher", "motion-teacher"])
def test_separate_teacher_stage_selects_adapted_teachers(data, teachers_run, capsys, stage):
    cdc.main(["smoke-teachers", *build_data_arguments(data, teachers_run), "--stage", stage])
    assert capsys.readouterr().out.strip() == str(teachers_run / "teachers.safetensors")


def test_missing_replay_buffer_is_refilled_by_finished_teachers_and_resumes(data, teachers_run, tmp_path, monkeypatch):
    def write_or_interrupt(buffer, batch_index, fields):
        buffer.flush()
        if batch_index == 3:
            raise KeyboardInterrupt
        write_batch(buffer, batch_index, fields)

    shutil.copy(teachers_run / "teachers.safetensors", tmp_path)
    arguments, write_batch = ["smoke-teachers", *build_data_arguments(data, tmp_path)], ReplayBuffer.write_batch
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ReplayBuffer, "write_batch", write_or_interrupt)
        cdc.main(arguments)
    buffer = ReplayBuffer(tmp_path / "replay", RECIPE.replay.capacity)
    assert not buffer.exists()

    cdc.main(arguments)
    assert buffer.row_count == RECIPE.replay.capacity and (tmp_path / "student.safetensors").exists()
    torch.manual_seed(RECIPE.seed * len(STAGES) + STAGES.index("teachers"))  # the backbone is random
    network = Teachers(RECIPE.teachers.build_architecture(TIGHT))
    network.load_state_dict(load_file(tmp_path / "teachers.safetensors"), strict=False)
    with torch.no_grad(), create_autocast(torch.device("cpu"), enabled=True):
        expected = torch.cat([network(crops) for crops in torch.tensor(buffer.get_array("teachers")).split(8)])
    np.testing.assert_allclose(buffer.get_array("logits"), expected, atol=0.02 * expected.abs().max().item())
