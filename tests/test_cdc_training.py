"""CDC's training with separate teachers, and what all stages share: recipes, resuming, workers and time budgets."""

import csv
import itertools
import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, build_data_arguments
from safetensors.torch import load_file
from training_helpers import VIT_WITHOUT_TEACHERS, read_scalars, write_recipe

from benchmarks import ablation
from facewitness.datasets.face_cache import FaceCache
from train import cdc, loop, separate_teachers
from train.cdc_network import build_cdc
from train.cdc_recipe import CdcRecipe
from train.face_store import FaceStore
from train.ict_recipe import IctRecipe
from train.pair_batches import FaceClass, PairBatches
from train.training_state import TrainingState

RELEASED_RECORDS = ROOT / "tests" / "fixtures" / "released_recipes"
"""The `recipe.json` files that commit 090e499 writes, without indentation."""


def train_until_first_save(arguments, monkeypatch):
    def save_and_interrupt(state, step):
        save(state, step)
        raise KeyboardInterrupt

    save = TrainingState.save
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingState, "save", save_and_interrupt)
        cdc.main(arguments)


def test_losses_and_validation_metrics_are_logged(smoke_run):
    scalars = read_scalars(smoke_run / "student")
    assert list(scalars["loss/teacher"]) == list(range(1, 13))
    assert list(scalars["auc/ffpp/val"]) == [6, 12]


def test_run_from_earlier_release_resumes_to_same_weights(data, smoke_run, tmp_path, monkeypatch):
    arguments = ["smoke", *build_data_arguments(data, tmp_path), "--stage", "id-teacher", "--threads", "1"]
    train_until_first_save(arguments, monkeypatch)
    shutil.copyfile(RELEASED_RECORDS / "smoke-teacher.json", tmp_path / "id-teacher/recipe.json")
    state = torch.load(tmp_path / "id-teacher/state.pt")
    assert state["step"] == 3
    del state["seconds"]
    torch.save(state, tmp_path / "id-teacher/state.pt")
    cdc.main(arguments)
    actual, expected = (load_file(directory / "id-teacher.safetensors") for directory in (tmp_path, smoke_run))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_default_run_from_earlier_release_continues_with_its_recipe(data, tmp_path, capsys):
    (tmp_path / "student").mkdir()
    shutil.copyfile(RELEASED_RECORDS / "default-student.json", tmp_path / "student/recipe.json")
    for stage in separate_teachers.STAGES:
        (tmp_path / f"{stage}.safetensors").touch()
    cdc.main(["default", *build_data_arguments(data, tmp_path)])
    assert capsys.readouterr().out.strip() == str(tmp_path / "student.safetensors")
    assert CdcRecipe.model_validate_json((tmp_path / "student/recipe.json").read_text()) == CdcRecipe.read(
        "two-teachers"
    )


@pytest.mark.parametrize(
    ("replacements", "options", "message"),
    [
        ({"seed = 0": "seed = 1"}, [], "another recipe"),
        ({}, ["--start"], "another recipe or --start"),
        ({}, ["--stage", "teachers"], "no stage 'teachers'"),
        ({"drop_path": "drop_pth"}, [], "drop_pth"),
        ({"steps = 6,": ""}, [], "exactly one of steps"),
        ({"steps = 6,": "steps = 6, seconds = 5,"}, [], "exactly one of steps"),
        ({", sharp = true": ""}, [], "marked sharp"),
        ({'"people"': '"generated"'}, [], "has no genuine faces"),
        ({"recorded = 2": "recorded = 0", "blended = 1": "blended = 0"}, [], "positive recorded"),
    ],
)
def test_changed_or_invalid_settings_are_rejected(data, smoke_run, tmp_path, capsys, replacements, options, message):
    with pytest.raises(SystemExit):
        cdc.main([write_recipe(tmp_path, "smoke", replacements), *build_data_arguments(data, smoke_run), *options])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("recipe_class", [CdcRecipe, IctRecipe])
def test_built_in_recipes_survive_json_round_trip(recipe_class):
    recipes = [recipe_class.read(name) for name in recipe_class.list_built_in()]
    assert len(recipes) >= 4
    assert [recipe_class.model_validate_json(recipe.model_dump_json()) for recipe in recipes] == recipes


@pytest.mark.parametrize("name", ["default", "gpu"])
def test_recipes_have_architectures_of_shipped_bundle(detector, name):
    manifest, recipe = detector.bundle.manifest, CdcRecipe.read(name)
    expected = manifest.cdc.architecture.model_copy(update={"generated_head": True})
    assert recipe.build_architecture(recipe.student) == expected
    assert IctRecipe.read(name).architecture == manifest.ict.architecture


def test_freeze_slow_filters_freezes_only_depthwise_filters():
    recipe = CdcRecipe.read("smoke")
    network = build_cdc(recipe, recipe.student, load_pretrained=False)
    frozen_names = [name for name, parameter in network.named_parameters() if not parameter.requires_grad]
    assert frozen_names and all(name.endswith("conv_dw.weight") for name in frozen_names)


@pytest.mark.parametrize(
    ("stage", "method", "face_class"),
    [("id-teacher", "Deepfakes", FaceClass.SWAP), ("motion-teacher", "Face2Face", FaceClass.REENACTMENT)],
)
def test_teacher_batches_contain_only_its_forgery_kind(data, face_detector, stage, method, face_class):
    recipe = CdcRecipe.read("smoke")
    source = recipe.data.sources[0].model_copy(update={"sharp": True})
    all_faces = FaceStore(data, FaceCache(data / "cache", face_detector), 8).load_source(source)
    selected_faces = [face for face in all_faces if face.sample.method in ("real", method)]
    crop, kinds = recipe.build_architecture(recipe.teacher).crop, separate_teachers.STAGES[stage]
    (crops, classes), (expected_crops, _) = (
        PairBatches([(source, faces)], recipe.data, kinds, [crop], 16, 0)[1] for faces in (all_faces, selected_faces)
    )
    assert torch.equal(crops, expected_crops)
    assert classes.tolist() == [FaceClass.GENUINE, face_class] * 8


def test_worker_process_prepares_same_batches_from_zip(data, smoke_run, tmp_path):
    archive = shutil.make_archive(tmp_path / "people", "zip", data / "portraits")
    recipe = write_recipe(tmp_path, "smoke", {'"portraits"': json.dumps(archive)})
    cdc.main(
        [recipe, *build_data_arguments(data, tmp_path), "--stage", "id-teacher", "--workers", "1", "--threads", "1"]
    )
    torch.testing.assert_close(*(load_file(path / "id-teacher.safetensors") for path in (tmp_path, smoke_run)))


def test_time_budget_sets_learning_rate_and_step_count_across_resume(data, tmp_path, monkeypatch):
    clock = itertools.count(1)  # each step takes one second
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    replacements = {"steps = 12": "seconds = 4, cosine = true", "measure_every = 6": "measure_every = 3"}
    recipe = write_recipe(tmp_path, "smoke", VIT_WITHOUT_TEACHERS | replacements)
    arguments = [recipe, *build_data_arguments(data, tmp_path), "--threads", "1"]
    train_until_first_save(arguments, monkeypatch)
    assert torch.load(tmp_path / "student/state.pt")["seconds"] == 2
    cdc.main(arguments)
    elapsed_seconds = torch.tensor([0, 0, 1, 2, 2, 3, 4])  # the first step of each process is not timed
    expected = 2e-3 * (0.02 + 0.49 * (1 + torch.cos(torch.pi * elapsed_seconds / 4)))
    assert list(read_scalars(tmp_path / "student")["learning_rate"].values()) == pytest.approx(
        expected.tolist(), rel=1e-4
    )


def test_ablation_trains_and_evaluates_each_student(data, smoke_run, tmp_path, monkeypatch):
    monkeypatch.setattr(ablation, "TEST", "ffpp/val")
    monkeypatch.setattr(ablation, "UNSEEN", ["ffpp/val"])
    shutil.copytree(smoke_run, tmp_path / "run")
    table = tmp_path / "table.csv"
    ablation.main(["smoke", *build_data_arguments(data, tmp_path / "run"), "--steps", "3", "--table", str(table)])
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert len({(row["measure"], row["set"]) for row in rows}) == (4 + 2) * 3
    students = torch.load(tmp_path / "run/ablation/state.pt")["network"]
    assert len({students[f"{index}.pooled.3.weight"].sum().item() for index in range(4)}) == 4


def test_ablation_rejects_recipe_without_separate_teachers(data, tmp_path, capsys):
    with pytest.raises(SystemExit):
        ablation.main(["default", *build_data_arguments(data, tmp_path), "--table", str(tmp_path / "table.csv")])
    assert "two-teachers" in capsys.readouterr().err
