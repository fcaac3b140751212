"""CDC's stages for a recipe with `teachers`: train an adapted ViT, then distil it from the replay buffer."""

import logging
import math
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.utils.data import DataLoader
from tqdm import tqdm

from facewitness.datasets.face_cache import CachedFace
from facewitness.faces import TIGHT
from facewitness.nets.cdc import Cdc
from facewitness.nets.teachers import Teachers
from train import distributed
from train.cdc_network import build_cdc, store_genuine_feature_mean
from train.cdc_recipe import CdcRecipe
from train.checkpoint import read_origin
from train.head_tasks import DistillationTask, EnumeratedBatches, FeatureClassifier, TeachersTask
from train.loop import create_autocast, prepare_network
from train.pair_batches import ALL_FORGERIES, PairBatches
from train.pretrained import load_pretrained_backbone
from train.recipe import AdapterRole, Schedule
from train.replay import ReplayBatches, ReplayBuffer
from train.run import Run
from train.training_videos import TrainingVideos, list_training_videos

STAGES = ("large-teachers", "teachers", "student")
RELABEL_BATCH_SIZE = 256
FEATURE_MEAN_ROW_COUNT = 8192

log = logging.getLogger(__name__)


def train_stage(run: Run, recipe: CdcRecipe, stage: str) -> None:
    """Train `stage` unless its checkpoint exists, after the first stage, which fills the replay buffer."""
    first_stage = "large-teachers" if recipe.large_teachers else "teachers"
    replay_directory = run.output_directory / "replay"
    if stage != first_stage:
        train_stage(run, recipe, first_stage)
    ignored_keys = {"teachers", "student", "distillation"} - {stage} if stage == first_stage else set()
    with run.claim_stage(stage, recipe, ignored_keys=ignored_keys):
        if run.get_checkpoint_path(stage).exists():
            return
        buffer = ReplayBuffer(replay_directory, recipe.replay.capacity)
        trainer = _StageTrainer(run, recipe, stage, _compute_seed(recipe, stage), buffer)
        if stage != first_stage:
            with run.lock_stage("replay"):
                if not buffer.is_usable():
                    trainer.refill_buffer(first_stage, replay_directory)
        torch.manual_seed(trainer.seed)
        role = {"large-teachers": recipe.large_teachers, "teachers": recipe.teachers}.get(stage)
        network = _build_teachers(run, role) if role else _build_student(run, recipe)
        schedule = (role or recipe.student).schedule
        if stage == first_stage:
            videos = trainer.fit_on_pairs(network, schedule)
        else:
            trainer.fit_on_replay(network, schedule)
            videos = read_origin(run.get_checkpoint_path(first_stage)).get("trained_on", {})
        run.save_stage(stage, network, recipe, videos)


def _compute_seed(recipe: CdcRecipe, stage: str) -> int:
    return recipe.seed * len(STAGES) + STAGES.index(stage)


def _build_teachers(run: Run, role: AdapterRole) -> Teachers:
    with run.device:
        network = Teachers(role.build_architecture(TIGHT))
    load_pretrained_backbone(network, role, run.data_directory)
    return network


def _build_student(run: Run, recipe: CdcRecipe) -> Cdc:
    network = build_cdc(recipe, recipe.student, load_pretrained=not run.start)
    if run.start:
        run.load_start_weights(network)
    return network


@dataclass(frozen=True)
class _StageTrainer:
    run: Run
    recipe: CdcRecipe
    stage: str
    seed: int
    buffer: ReplayBuffer

    @cached_property
    def validation_sets(self) -> dict[str, list[CachedFace]]:
        data, store = self.recipe.data, self.run.open_face_store(self.recipe.data.frames_per_video)
        return {data.validation: store.load_labelled(data.validation)} | store.load_validation_sets(data.watch)

    def fit_on_pairs(self, network: Cdc | Teachers, schedule: Schedule) -> TrainingVideos:
        """Train on the recipe's sources while filling the buffer, and return the public videos among them."""
        run, recipe = self.run, self.recipe
        if distributed.IS_MAIN_PROCESS and not run.has_started(self.stage):
            self.buffer.clear()  # an attempt that saved no state may have used other shapes
        distributed.wait_for_all()
        batches = self._create_pair_batches(network, schedule)
        step_count, classifier = schedule.count_steps(batches.faces_per_epoch), FeatureClassifier(network)
        task = TeachersTask(
            step_count,
            self.validation_sets,
            network.architecture.crop,
            run.device,
            EnumeratedBatches(batches),
            self.buffer,
        )
        run.fit_stage(self.stage, classifier, task, schedule, self.seed)
        self.buffer.flush()
        distributed.wait_for_all()
        if recipe.replay.relabel and distributed.IS_MAIN_PROCESS:
            with torch.no_grad(), create_autocast(run.device, schedule.mixed_precision):
                self._relabel_buffer(classifier)
        return list_training_videos(batches.sources)

    def fit_on_replay(self, network: Cdc | Teachers, schedule: Schedule) -> None:
        run, recipe, buffer = self.run, self.recipe, self.buffer
        batches = ReplayBatches(buffer, (self.stage, "classes", "logits", "features"), schedule.batch_size, self.seed)
        features = torch.from_numpy(buffer.get_array("features")[: min(buffer.row_count, FEATURE_MEAN_ROW_COUNT)])
        classifier = FeatureClassifier(network, features.shape[1])
        task = DistillationTask(
            step_count=schedule.count_steps(buffer.row_count),
            validation_sets=self.validation_sets,
            crop=network.architecture.crop,
            device=run.device,
            batches=batches,
            head_indices=classifier.head_indices,
            teacher_feature_mean=features.float().mean(0).to(run.device),
            settings=recipe.distillation,
        )
        run.fit_stage(self.stage, classifier, task, schedule, self.seed)
        if isinstance(network, Cdc):
            store_genuine_feature_mean(network, self.validation_sets[recipe.data.validation], run.device)

    def refill_buffer(self, first_stage: str, directory: Path) -> None:
        """Label new crops with the finished `first_stage`. An interrupted refill resumes."""
        run, capacity = self.run, self.recipe.replay.capacity
        role = self.recipe.large_teachers or self.recipe.teachers
        assert role
        torch.manual_seed(_compute_seed(self.recipe, first_stage))  # reproduces a backbone without pretrained weights
        network = _build_teachers(run, role)
        network.load_state_dict(load_file(run.get_checkpoint_path(first_stage)), strict=False)
        prepare_network(network, run.device, run.compile_on_cpu and run.device.type == "cpu")
        buffer = ReplayBuffer(partial_directory := directory.with_name("replay-partial"), capacity)
        batches, batch_size = self._create_pair_batches(network, role.schedule), role.schedule.batch_size
        filled_count = int(buffer.get_array("filled").sum()) if buffer.exists() else 0
        distributed.wait_for_all()
        steps = range(max(0, filled_count // batch_size - 2), math.ceil(capacity / batch_size))
        task = TeachersTask(0, {}, network.architecture.crop, run.device, EnumeratedBatches(batches), buffer)
        classifier = FeatureClassifier(network)
        with torch.no_grad(), create_autocast(run.device, role.schedule.mixed_precision):
            loader = DataLoader(task.batches, None, sampler=steps, num_workers=run.worker_count)
            for batch in tqdm(loader, "replay", mininterval=10):
                task.compute_losses(classifier, *(tensor.to(run.device) for tensor in batch))
        buffer.flush()
        distributed.wait_for_all()
        if distributed.IS_MAIN_PROCESS:
            shutil.rmtree(directory, ignore_errors=True)
            shutil.move(partial_directory, directory)

    def _create_pair_batches(self, network: Cdc | Teachers, schedule: Schedule) -> PairBatches:
        recipe, data = self.recipe, self.recipe.data
        crops = [network.architecture.crop, recipe.build_architecture(recipe.student).crop]
        sources = self.run.open_face_store(data.frames_per_video).load_mix(data)
        return PairBatches(sources, data, ALL_FORGERIES, crops, schedule.batch_size, self.seed)

    def _relabel_buffer(self, classifier: FeatureClassifier) -> None:
        row_count = self.buffer.row_count
        log.info("relabelling %d crops", row_count)
        for offset in range(0, row_count, RELABEL_BATCH_SIZE):
            end = min(offset + RELABEL_BATCH_SIZE, row_count)
            rows = slice(max(0, end - RELABEL_BATCH_SIZE), end)  # a shorter last batch would recompile the blocks
            outputs = classifier(torch.from_numpy(self.buffer.get_array("teachers")[rows]).to(self.run.device))
            for field, values in zip(("logits", "features"), outputs, strict=True):
                self.buffer.get_array(field)[rows] = values.cpu().numpy()
