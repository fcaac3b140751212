"""CDC's stages for a recipe with `teacher`, as in the paper: an ID teacher, a motion teacher, then the student."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from facewitness.datasets.face_cache import CachedFace
from facewitness.datasets.sample import GENUINE
from facewitness.faces import AlignmentSpec
from facewitness.nets.cdc import Cdc
from facewitness.nets.storage import load_checkpoint
from train.cdc_losses import compute_hard_loss, compute_student_losses
from train.cdc_network import build_cdc, store_genuine_feature_mean
from train.cdc_recipe import CdcRecipe, Distillation, Role
from train.pair_batches import ALL_FORGERIES, SWAPS, FaceClass, ForgeryKinds, PairBatches
from train.run import Run
from train.training_videos import list_training_videos
from train.validation import compute_detection_metrics, predict_faces

STAGES = {"id-teacher": SWAPS, "motion-teacher": ForgeryKinds(swaps=False, reenactments=True), "student": ALL_FORGERIES}
TEACHER_STAGES = ("id-teacher", "motion-teacher")


@dataclass(frozen=True)
class HardLabelTask:
    batches: PairBatches
    step_count: int
    validation_sets: dict[str, list[CachedFace]]
    crop: AlignmentSpec
    device: torch.device

    def compute_losses(self, network: nn.Module, *batch: Tensor) -> dict[str, Tensor]:
        crops, classes = batch
        return self.compute_label_losses(network, crops, (classes != FaceClass.GENUINE).float())

    def compute_label_losses(self, network: nn.Module, crops: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"total": compute_hard_loss(network(crops), labels)}

    def compute_metrics(self, network: nn.Module) -> dict[str, float]:
        return compute_detection_metrics(
            self.validation_sets, lambda faces: predict_faces(network, faces, self.crop, self.device)
        )


@dataclass(frozen=True)
class StudentTask(HardLabelTask):
    teachers: Sequence[Cdc]
    distillation: Distillation

    def compute_label_losses(self, network: nn.Module, crops: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return compute_student_losses(network(crops), self.compute_teacher_logits(crops), labels, self.distillation)

    @torch.no_grad()
    def compute_teacher_logits(self, crops: Tensor) -> list[Tensor]:
        return [teacher(crops) for teacher in self.teachers]


def train_stage(run: Run, recipe: CdcRecipe, stage: str) -> None:
    """Train `stage` unless its checkpoint exists. The student first trains its teachers."""
    is_student, distillation = stage == "student", recipe.distillation
    with run.claim_stage(stage, recipe, ignored_keys=set() if is_student else {"student", "distillation"}):
        if run.get_checkpoint_path(stage).exists():
            return
        role, seed = _get_role(recipe, stage), derive_seed(recipe, stage)
        needs_teachers = is_student and (distillation.teacher_weight or distillation.start_from_teachers)
        teachers = load_teachers(run, recipe) if needs_teachers else []
        torch.manual_seed(seed)
        network = build_cdc(recipe, role, load_pretrained=not run.start)
        if teachers and distillation.start_from_teachers:
            _load_mean_backbone(network, teachers)
        task = build_task(run, recipe, stage)
        if run.start:
            run.load_start_weights(network, backbone_only=not is_student)
        if is_student:
            task = StudentTask(**vars(task), teachers=teachers, distillation=distillation)
        run.fit_stage(stage, network, task, role.schedule, seed)
        store_genuine_feature_mean(network, task.validation_sets[recipe.data.validation], run.device)
        run.save_stage(stage, network, recipe, list_training_videos(task.batches.sources))


def derive_seed(recipe: CdcRecipe, stage: str) -> int:
    return recipe.seed * len(STAGES) + list(STAGES).index(stage)


def load_teachers(run: Run, recipe: CdcRecipe) -> list[Cdc]:
    """Return the ID teacher and the motion teacher, after training any that has no checkpoint."""
    for stage in TEACHER_STAGES:
        train_stage(run, recipe, stage)
    teachers = (load_checkpoint(Cdc, run.get_checkpoint_path(stage))[0] for stage in TEACHER_STAGES)
    return [teacher.to(run.device).to(memory_format=torch.channels_last) for teacher in teachers]


def build_task(run: Run, recipe: CdcRecipe, stage: str) -> HardLabelTask:
    role, data, kinds = _get_role(recipe, stage), recipe.data, STAGES[stage]
    crop, store = recipe.build_architecture(role).crop, run.open_face_store(data.frames_per_video)
    seed = derive_seed(recipe, stage)
    batches = PairBatches(store.load_mix(data), data, kinds, [crop], role.schedule.batch_size, seed)
    methods = (GENUINE, *kinds.list_methods(data))
    validation_faces = [face for face in store.load_labelled(data.validation) if face.sample.method in methods]
    validation_sets = {data.validation: validation_faces} | store.load_validation_sets(data.watch)
    return HardLabelTask(batches, role.schedule.count_steps(batches.faces_per_epoch), validation_sets, crop, run.device)


def _get_role(recipe: CdcRecipe, stage: str) -> Role:
    assert recipe.teacher
    return recipe.teacher if stage in TEACHER_STAGES else recipe.student


def _load_mean_backbone(network: Cdc, teachers: Sequence[Cdc]) -> None:
    first, second = (teacher.state_dict() for teacher in teachers)
    mean = {name: (first[name] + second[name]) / 2 for name in first if not name.startswith("transformer.")}
    network.load_state_dict(network.state_dict() | mean)
