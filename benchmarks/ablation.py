"""CDC's ablation: `python -m benchmarks.ablation RECIPE --data DIR --out DIR`, where `--out` may hold its teachers.

The students start from the same weights, and are trained together on the same batches.
"""

from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.context import TEST, UNSEEN, Row, build_mean_auc_row
from benchmarks.table import RESULTS_DIRECTORY, write_table
from facewitness.errors import FacewitnessError
from facewitness.nets.cdc import Cdc
from train.cdc_losses import compute_student_losses
from train.cdc_network import build_cdc
from train.cdc_recipe import CdcRecipe, Distillation
from train.cli import report_errors
from train.loop import create_autocast
from train.run import Run, parse_run
from train.separate_teachers import StudentTask, build_task, derive_seed, load_teachers
from train.validation import predict_faces

STAGE = "ablation"


class _Students(nn.ModuleList):
    def forward(self, crops: Tensor) -> list[Tensor]:
        return [student(crops) for student in self]


class _AblationTask(StudentTask):
    def compute_label_losses(self, network: nn.Module, crops: Tensor, labels: Tensor) -> dict[str, Tensor]:
        teacher_logits, variants = self.compute_teacher_logits(crops), list_variants(self.distillation).values()
        losses = [
            compute_student_losses(logits, teacher_logits, labels, settings)["total"]
            for logits, settings in zip(network(crops), variants, strict=True)
        ]
        return {"total": torch.stack(losses).mean()}

    def compute_metrics(self, network: nn.Module) -> dict[str, float]:
        return {}


def list_variants(full_settings: Distillation) -> dict[str, Distillation]:
    """Each variant adds one component of Eq. 16 to the previous one."""
    unsmoothed = full_settings.model_copy(update={"smoothing_weight": 0})
    return {
        "no teachers": unsmoothed.model_copy(update={"teacher_weight": 0}),
        "teachers": unsmoothed.model_copy(update={"dynamic_weights": False}),
        "dynamic weights": unsmoothed,
        "label smoothing": full_settings,
    }


def train_variants(run: Run, recipe: CdcRecipe, step_count: int) -> dict[str, Cdc]:
    """Return the students, followed by the teachers."""
    if recipe.teacher is None:
        raise FacewitnessError("the ablation needs a recipe with a `teacher` table, such as two-teachers")
    with run.claim_stage(STAGE, recipe, suffix=f"\nfor {step_count} steps"):
        teachers, seed = load_teachers(run, recipe), derive_seed(recipe, "student")
        torch.manual_seed(seed)
        initial_student = build_cdc(recipe, recipe.student, load_pretrained=True)
        students = {name: deepcopy(initial_student) for name in list_variants(recipe.distillation)}
        base_task = replace(build_task(run, recipe, "student"), step_count=step_count)
        task = _AblationTask(**vars(base_task), teachers=teachers, distillation=recipe.distillation)
        schedule = recipe.student.schedule.model_copy(update={"seconds": None})
        run.fit_stage(STAGE, _Students(students.values()), task, schedule, seed)
    return students | dict(zip(("ID teacher", "motion teacher"), teachers, strict=True))


def compute_rows(run: Run, recipe: CdcRecipe, networks: dict[str, Cdc]) -> Iterator[Row]:
    store, crop = run.open_face_store(recipe.data.frames_per_video), recipe.build_architecture(recipe.student).crop
    test_faces = store.load_labelled(TEST, "test")
    groups = {
        "swaps": [[face for face in test_faces if face.sample.method not in recipe.data.reenactments]],
        "reenactments": [[face for face in test_faces if face.sample.method not in recipe.data.swaps]],
        "unseen": [
            [face for face in store.load_labelled(name, "test") if face.sample.is_test_split] for name in UNSEEN
        ],
    }
    all_faces = list(dict.fromkeys(face for datasets in groups.values() for faces in datasets for face in faces))
    for network_name, network in networks.items():
        with torch.no_grad(), create_autocast(run.device, True):
            logits = dict(zip(all_faces, predict_faces(network, all_faces, crop, run.device).tolist(), strict=True))
        for group_name, datasets in groups.items():
            scored_sets = [([face.sample for face in faces], [logits[face] for face in faces]) for faces in datasets]
            yield build_mean_auc_row(network_name, group_name, scored_sets)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(prog="python -m benchmarks.ablation", description=__doc__)
    parser.add_argument("--steps", type=int, default=600, help="for each student (default: %(default)s)")
    parser.add_argument("--table", type=Path, default=RESULTS_DIRECTORY / "ablation.csv")
    with report_errors(parser):
        run, recipe, options = parse_run(parser, CdcRecipe, arguments)
        write_table(options.table, compute_rows(run, recipe, train_variants(run, recipe, options.steps)))


if __name__ == "__main__":
    main()
