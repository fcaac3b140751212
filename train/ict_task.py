"""The losses and validation metrics of one stage of ICT's training."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from facewitness.datasets.face_cache import CachedFace
from facewitness.evaluation.metrics import compute_auc
from facewitness.faces import AlignmentSpec
from facewitness.scoring.identity import compute_inner_outer_distance
from train.face_store import MAX_VALIDATION_FACES
from train.ict_batches import SwapBatches
from train.ict_losses import compute_contrast_loss, compute_ict_losses
from train.ict_recipe import Stage
from train.swaps import DonorPool, swap_face
from train.validation import predict_faces
from train.verification import VerificationSet


@dataclass(frozen=True)
class IctTask:
    batches: SwapBatches
    centres: Tensor
    stage: Stage
    crop: AlignmentSpec
    verification: VerificationSet
    validation_sets: dict[str, list[CachedFace]]
    device: torch.device
    targets: Tensor | None = None
    """The recogniser's embedding of each training face."""

    @property
    def step_count(self) -> int:
        return self.batches.step_count

    def compute_losses(self, network: nn.Module, *batch: Tensor) -> dict[str, Tensor]:
        crops, labels, face_indices, progress = batch
        embeddings, contrast_embeddings = network(crops).tensor_split([len(labels)])
        losses = compute_ict_losses(embeddings, self.centres, labels, progress.item(), self.stage.objective)
        if self.targets is not None:
            losses["distillation"] = 1 - (embeddings * self.targets[face_indices]).sum(-1).mean()
            losses["total"] = losses["total"] + self.stage.objective.distillation * losses["distillation"]
        if self.stage.contrast:
            losses["contrast"] = compute_contrast_loss(contrast_embeddings)
            losses["total"] = losses["total"] + self.stage.contrast.weight * losses["contrast"]
        return losses

    def compute_metrics(self, network: nn.Module) -> dict[str, float]:
        genuine = predict_faces(network, self.verification.faces, self.crop, self.device)
        swapped = network(self._create_swapped_crops().to(self.device)).cpu()
        distances = compute_inner_outer_distance(torch.cat([genuine, swapped]).numpy())
        metrics = {
            "verification/inner": self.verification.compute_accuracy(genuine[:, 0]),
            "verification/outer": self.verification.compute_accuracy(genuine[:, 1]),
            "auc/synthetic": compute_auc(distances, np.arange(len(distances)) >= len(genuine)),
        }
        for name, faces in self.validation_sets.items():
            distances = compute_inner_outer_distance(predict_faces(network, faces, self.crop, self.device).numpy())
            metrics[f"auc/{name}"] = compute_auc(distances, [face.sample.forged for face in faces])
        return {name: 100 * value for name, value in metrics.items()}

    def _create_swapped_crops(self) -> Tensor:
        rng, donors = np.random.default_rng(0), DonorPool(self.verification.faces)
        crops = [
            self.crop.align_face(swap_face(donors.select_similar(face, rng), face, rng), face.landmarks)
            for face in self.verification.faces[:MAX_VALIDATION_FACES]
        ]
        return torch.from_numpy(np.stack(crops))
