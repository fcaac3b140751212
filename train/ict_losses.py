"""ICT's losses (Eq. 1 to 4).

A batch holds pairs, I_ij then I_ji. Embeddings are N x 2 x width and labels N x 2, the inner face first.
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, softplus

from train.ict_recipe import Objective

CONTRAST_SCALE = 8  # on inner-outer distances, which range from about 0.1 to 1.4


def compute_identity_loss(cosines: Tensor, labels: Tensor, scale: float, margin: float) -> Tensor:
    """Eq. 1: ArcFace, averaged over both tokens of every image."""
    angles = cosines.gather(-1, labels[..., None]).clamp(-1 + 1e-6, 1 - 1e-6).acos()
    logits = scale * cosines.scatter(-1, labels[..., None], (angles + margin).clamp(max=torch.pi).cos())
    return cross_entropy(logits.flatten(0, -2), labels.flatten())


def compute_consistency_loss(embeddings: Tensor, is_correct: Tensor) -> Tensor:
    """Eq. 2 and 3, averaged over pairs. A term counts only if both of its embeddings were classified correctly."""
    distances = (embeddings[0::2] - embeddings[1::2].flip(1)).square().sum(-1)
    return (distances * (is_correct[0::2] & is_correct[1::2].flip(1))).sum(1).mean()


def compute_contrast_loss(embeddings: Tensor) -> Tensor:
    """For pairs of a genuine face and its swap: lower the first inner-outer distance, and rank it below the second."""
    genuine, swapped = (embeddings[:, 0] - embeddings[:, 1]).norm(dim=1).unflatten(0, (-1, 2)).T
    return (softplus(1 + CONTRAST_SCALE * (genuine - swapped)) + genuine.square()).mean()


def compute_ict_losses(
    embeddings: Tensor, centres: Tensor, labels: Tensor, progress: float, objective: Objective
) -> dict[str, Tensor]:
    """Eq. 4 as `total`. `centres` is the head that both tokens share, and `progress` runs from 0 to 1."""
    margin = objective.margin * (progress / objective.margin_reached if progress < objective.margin_reached else 1)
    initial_weight, final_weight = objective.consistency
    with torch.autocast(embeddings.device.type, enabled=False):  # the scale would magnify bf16's rounding
        cosines = embeddings @ normalize(centres, dim=1).T
    is_correct = cosines.argmax(-1) == labels
    identity, consistency = (
        compute_identity_loss(cosines, labels, objective.scale, margin),
        compute_consistency_loss(embeddings, is_correct),
    )
    total = identity + (initial_weight + (final_weight - initial_weight) * progress) * consistency
    return {
        "total": total,
        "identity": identity,
        "consistency": consistency,
        "error_rate": 1 - is_correct.float().mean(),
    }
