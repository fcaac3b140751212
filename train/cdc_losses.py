"""CDC's losses (Eq. 5 to 16). Network outputs are logits; labels are 1 for forged."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from train.cdc_recipe import Distillation


def compute_hard_loss(student: Tensor, labels: Tensor) -> Tensor:
    """Eq. 5."""
    return cross_entropy(student, labels)


def compute_divergence(student: Tensor, teacher: Tensor) -> Tensor:
    """KL(teacher || student) over the two classes, for each sample."""
    target = teacher.sigmoid()
    return cross_entropy(student, target, reduction="none") - cross_entropy(teacher, target, reduction="none")


def compute_confidence(teacher: Tensor) -> Tensor:
    """Eq. 8 and 9."""
    return (2 * teacher.sigmoid() - 1).abs()


def compute_teacher_loss(student: Tensor, teachers: Sequence[Tensor], *, dynamic_weights: bool) -> Tensor:
    """Eq. 10 to 12 with dynamic weights, and Eq. 6 without."""
    terms = [
        compute_divergence(student, teacher) * (compute_confidence(teacher) if dynamic_weights else 1)
        for teacher in teachers
    ]
    return sum(terms, torch.zeros_like(student)).mean()


def compute_smoothing_loss(student: Tensor, labels: Tensor, epsilon: float) -> Tensor:
    """Eq. 13 to 15."""
    return cross_entropy(student, labels * (1 - epsilon) + (1 - labels) * epsilon)


def compute_student_losses(
    student: Tensor, teachers: Sequence[Tensor], labels: Tensor, settings: Distillation
) -> dict[str, Tensor]:
    """Eq. 16 as `total`, with its three terms."""
    hard = compute_hard_loss(student, labels)
    teacher = compute_teacher_loss(student, teachers, dynamic_weights=settings.dynamic_weights)
    smoothing = compute_smoothing_loss(student, labels, settings.epsilon)
    total = (
        (1 - settings.teacher_weight) * hard + settings.teacher_weight * teacher + settings.smoothing_weight * smoothing
    )
    return {"total": total, "hard": hard, "teacher": teacher, "smoothing": smoothing}
