"""The two tasks of a recipe with `teachers`: learning from labelled pairs, and distillation from the replay buffer."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, cosine_similarity, grid_sample, smooth_l1_loss
from torch.utils.data import Dataset

from facewitness.datasets.face_cache import CachedFace
from facewitness.faces import AlignmentSpec
from facewitness.nets.cdc import Cdc
from facewitness.nets.teachers import HEADS, Teachers
from train.cdc_recipe import Distillation
from train.distributed import RANK, WORLD_SIZE
from train.head_losses import GENERATED, MANIPULATED, compute_distillation_losses, compute_multi_head_loss
from train.pair_batches import PairBatches
from train.replay import ReplayBatches, ReplayBuffer
from train.validation import compute_detection_metrics, predict_faces

PROJECTOR_HIDDEN_WIDTH = 1024


class FeatureClassifier(nn.Module):
    """Maps crops to a logit for each of `head_indices`, and pooled features, projected to `projected_width` if set."""

    def __init__(self, network: Cdc | Teachers, projected_width: int | None = None) -> None:
        super().__init__()
        self.network, self.projector = network, nn.Sequential()
        self.head_indices = [MANIPULATED, GENERATED] if isinstance(network, Cdc) else list(range(len(HEADS)))
        if projected_width:
            feature_width = len(network.typical) if isinstance(network, Cdc) else network.feature_width
            self.projector.extend([nn.Linear(feature_width, PROJECTOR_HIDDEN_WIDTH), nn.GELU()])
            self.projector.append(nn.Linear(PROJECTOR_HIDDEN_WIDTH, projected_width))

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        features = self.network.extract_features(crops)
        if isinstance(self.network, Teachers):
            return self.network.classify(features), self.projector(features).float()
        logits = torch.stack([self.network.classify(features), self.network.classify_generated(features)], 1)
        return logits, self.projector(features.mean((2, 3))).float()


@dataclass(frozen=True)
class _FeatureClassifierTask:
    step_count: int
    validation_sets: dict[str, list[CachedFace]]
    crop: AlignmentSpec
    device: torch.device

    def compute_metrics(self, network: nn.Module) -> dict[str, float]:
        def score_faces(faces: Sequence[CachedFace]) -> Tensor:
            logits = predict_faces(lambda crops: network(crops)[0], faces, self.crop, self.device)
            return logits[:, [0, -1]].amax(1)  # manipulated or generated

        return compute_detection_metrics(self.validation_sets, score_faces)


@dataclass(frozen=True)
class EnumeratedBatches(Dataset[tuple[Tensor, ...]]):
    """Prepends the step to each batch."""

    batches: PairBatches

    def __getitem__(self, step: int) -> tuple[Tensor, ...]:
        return torch.tensor(step), *self.batches[step]


@dataclass(frozen=True)
class TeachersTask(_FeatureClassifierTask):
    """Also writes each batch to `buffer`. A field of crops is named after the stage that reads it."""

    batches: EnumeratedBatches
    buffer: ReplayBuffer

    def compute_losses(self, network: nn.Module, *batch: Tensor) -> dict[str, Tensor]:
        step, crops, student_crops, classes = batch
        logits, features = network(crops)
        self.buffer.write_batch(
            int(step) * WORLD_SIZE + RANK,
            {"teachers": crops, "student": student_crops, "classes": classes}
            | {"logits": logits, "features": features.half()},
        )
        return {"total": compute_multi_head_loss(logits, classes)}


@dataclass(frozen=True)
class DistillationTask(_FeatureClassifierTask):
    batches: ReplayBatches
    head_indices: list[int]
    teacher_feature_mean: Tensor
    settings: Distillation

    def compute_losses(self, network: nn.Module, *batch: Tensor) -> dict[str, Tensor]:
        crops, classes, teacher_logits, teacher_features = batch
        crops = crops.flip(2) if torch.rand(()) < 0.5 else crops
        perturbed_count = max(1, len(crops) // 3)
        outputs, features = network(torch.cat([crops, perturb_crops(crops[:perturbed_count])]))
        logits, perturbed_logits = outputs.tensor_split([len(crops)])
        losses = compute_distillation_losses(logits, self.head_indices, teacher_logits, classes, self.settings)
        target_features = teacher_features - self.teacher_feature_mean
        losses["features"] = 1 - cosine_similarity(features[: len(crops)], target_features).mean()
        losses["consistency"] = smooth_l1_loss(perturbed_logits, logits[:perturbed_count], beta=0.25)
        losses["total"] = losses["total"] + self.settings.feature_weight * losses["features"]
        losses["total"] = losses["total"] + self.settings.consistency_weight * losses["consistency"]
        return losses


def perturb_crops(crops: Tensor) -> Tensor:
    """Add noise of about one grey level, and to every second pair the misalignment that landmark noise causes."""
    with torch.autocast(crops.device.type, enabled=False):
        pixels = crops.permute(0, 3, 1, 2).float()
        is_misaligned = (torch.arange(len(crops), device=crops.device) % 4 < 2)[:, None, None]
        matrices = torch.eye(2, 3, device=crops.device) + 0.01 * is_misaligned * torch.randn_like(pixels[:, 0, :2, :3])
        grid = affine_grid(matrices, list(pixels.shape), align_corners=False)
        pixels = grid_sample(pixels, grid, "bicubic", "border", align_corners=False)
        return (pixels + torch.randn_like(pixels)).round().clamp(0, 255).byte().permute(0, 2, 3, 1)
