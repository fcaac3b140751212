"""Evaluate a network on held-out faces during training."""

from collections.abc import Callable, Mapping, Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from facewitness.datasets.face_cache import CachedFace
from facewitness.evaluation.metrics import compute_auc
from facewitness.faces import AlignmentSpec

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 8, 128


def stack_crops(faces: Sequence[CachedFace], crop: AlignmentSpec) -> Tensor:
    return torch.from_numpy(np.stack([face.align_face(crop) for face in faces]))


def predict_faces(
    function: Callable[[Tensor], Tensor], faces: Sequence[CachedFace], crop: AlignmentSpec, device: torch.device
) -> Tensor:
    """Apply `function` to the aligned faces on `device`, and return its outputs on the CPU."""
    batch_size = CPU_BATCH_SIZE if device.type == "cpu" else GPU_BATCH_SIZE
    batches = (stack_crops(batch, crop) for batch in batched(faces, batch_size))
    with torch.compiler.set_stance("force_eager"):  # each batch size would be compiled again
        return torch.cat([function(crops.to(device)).float().cpu() for crops in batches])


def compute_detection_metrics(
    validation_sets: Mapping[str, Sequence[CachedFace]], score_faces: Callable[[Sequence[CachedFace]], Tensor]
) -> dict[str, float]:
    """Return each set's frame-level AUC, and its false positive rate or recall at logit 0, in percent."""
    metrics = {}
    for name, faces in validation_sets.items():
        logits, forged = score_faces(faces).numpy(), np.array([face.sample.forged for face in faces])
        if forged.any() and not forged.all():
            metrics[f"auc/{name}"] = 100 * compute_auc(logits, forged)
        if forged.all():
            metrics[f"recall/{name}"] = 100 * float(np.mean(logits > 0))
        else:
            metrics[f"false_positive_rate/{name}"] = 100 * float(np.mean(logits[~forged] > 0))
    return metrics
