"""Losses of the teachers' four heads, and of networks that are distilled from them."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from facewitness.nets.teachers import HEADS
from train.cdc_losses import compute_confidence, compute_divergence
from train.cdc_recipe import Distillation
from train.pair_batches import FaceClass

MANIPULATED, SWAPPED, REENACTED, GENERATED = range(len(HEADS))
HEAD_WEIGHTS = (1.0, 0.25, 0.25, 0.4)
LABEL_SMOOTHING = 0.01
LOGIT_WEIGHT = 0.13
"""Weight of the logit distance relative to the divergence, whose gradient vanishes for confident teachers."""

# A row for each `FaceClass`, and a column for each head. A specialist sees genuine faces and its own class only.
_TARGETS = ((0, 0, 0, 0), (1, 1, 0, 0), (1, 0, 1, 0), (0, 0, 0, 1), (1, 1, 0, 0))
_WEIGHTS = ((1, 1, 1, 1), (1, 1, 0, 0.2), (1, 0, 1, 0.2), (0, 0, 0, 3), (1, 1, 0, 0.2))


def get_targets(classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return N x 4 labels and their N x 4 loss weights."""
    targets, weights = (torch.tensor(table, device=classes.device).float()[classes] for table in (_TARGETS, _WEIGHTS))
    return targets, weights


def compute_multi_head_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """Weighted cross-entropy. Down-weights a noisy swap that scores low, and like its original in the previous row."""
    targets, weights = get_targets(classes)
    scores = logits[:, MANIPULATED].detach()
    is_unchanged = (classes == FaceClass.NOISY_SWAP) & (scores < -1) & (scores - scores.roll(1) < 0.5)
    weights = weights * torch.where(is_unchanged, 0.2, 1)[:, None] * logits.new_tensor(HEAD_WEIGHTS)
    smoothed = targets.lerp(1 - targets, LABEL_SMOOTHING)
    return binary_cross_entropy_with_logits(logits, smoothed, weights, reduction="sum") / len(logits)


def compute_distillation_losses(
    logits: Tensor, head_indices: list[int], teacher_logits: Tensor, classes: Tensor, settings: Distillation
) -> dict[str, Tensor]:
    """Eq. 16 for each of `head_indices`, the columns of `logits`, plus the divergence from the teachers' same head.

    A noisy swap takes the teachers' probability as its label.
    """
    targets, weights = get_targets(classes)
    targets = torch.where((classes == FaceClass.NOISY_SWAP)[:, None], teacher_logits.sigmoid(), targets)[
        :, head_indices
    ]
    head_weights, matching_logits = (
        (weights * logits.new_tensor(HEAD_WEIGHTS))[:, head_indices],
        teacher_logits[:, head_indices],
    )

    def compute_weighted_mean(terms: Tensor) -> Tensor:
        return (terms * head_weights).sum(1).mean()

    hard, smoothing = (
        compute_weighted_mean(
            binary_cross_entropy_with_logits(logits, targets.lerp(1 - targets, epsilon), reduction="none")
        )
        for epsilon in (0.0, settings.epsilon)
    )
    soft = compute_weighted_mean(
        compute_divergence(logits, matching_logits)
        + LOGIT_WEIGHT * smooth_l1_loss(logits, matching_logits, reduction="none")
    )
    specialists = teacher_logits[:, [SWAPPED, REENACTED]]
    terms = compute_divergence(logits[:, :1].expand_as(specialists), specialists) * weights[:, [SWAPPED, REENACTED]]
    teacher = (terms * compute_confidence(specialists) if settings.dynamic_weights else terms).sum(1).mean()
    total = (1 - settings.teacher_weight) * hard + settings.teacher_weight * teacher
    total = total + settings.smoothing_weight * smoothing + settings.soft_weight * soft
    return {"total": total, "hard": hard, "teacher": teacher, "smoothing": smoothing, "soft": soft}
