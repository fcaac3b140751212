"""CDC's losses against values computed from their equations with scalar arithmetic."""

from math import log

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from train import cdc_losses as losses
from train.cdc_recipe import Distillation
from train.head_losses import GENERATED, MANIPULATED, compute_distillation_losses, compute_multi_head_loss
from train.pair_batches import FaceClass

LABELS = torch.tensor([1.0, 0.0])
STUDENT, ID_TEACHER, MOTION_TEACHER = torch.tensor([[0.8, 0.4], [0.9, 0.5], [0.3, 0.1]]).logit()

HARD = -(log(0.8) + log(0.6)) / 2
KL_ID = (0.9 * log(0.9 / 0.8) + 0.1 * log(0.1 / 0.2), 0.5 * log(0.5 / 0.4) + 0.5 * log(0.5 / 0.6))
KL_MOTION = (0.3 * log(0.3 / 0.8) + 0.7 * log(0.7 / 0.2), 0.1 * log(0.1 / 0.4) + 0.9 * log(0.9 / 0.6))
WEIGHTED = (0.8 * KL_ID[0] + 0.0 * KL_ID[1]) / 2 + (0.4 * KL_MOTION[0] + 0.8 * KL_MOTION[1]) / 2
SMOOTH = -(0.9 * log(0.8) + 0.1 * log(0.2) + 0.9 * log(0.6) + 0.1 * log(0.4)) / 2


def approximate(value):
    return pytest.approx(value, abs=1e-6)


def test_eq_5_hard_loss():
    assert losses.compute_hard_loss(STUDENT, LABELS) == approximate(HARD)


def test_eq_6_runs_from_teacher_to_student():
    assert losses.compute_divergence(STUDENT, MOTION_TEACHER).tolist() == approximate(KL_MOTION)
    unweighted = losses.compute_teacher_loss(STUDENT, [ID_TEACHER, MOTION_TEACHER], dynamic_weights=False)
    assert unweighted == approximate(sum(KL_ID + KL_MOTION) / 2)


def test_eq_8_and_9_confidence():
    assert losses.compute_confidence(ID_TEACHER).tolist() == approximate([0.8, 0.0])
    assert losses.compute_confidence(MOTION_TEACHER).tolist() == approximate([0.4, 0.8])


def test_eq_10_to_12_dynamic_weights():
    assert losses.compute_teacher_loss(STUDENT, [ID_TEACHER, MOTION_TEACHER], dynamic_weights=True) == approximate(
        WEIGHTED
    )


def test_eq_13_to_15_label_smoothing():
    assert losses.compute_smoothing_loss(STUDENT, LABELS, 0.1) == approximate(SMOOTH)


def test_eq_16_total():
    actual = losses.compute_student_losses(STUDENT, [ID_TEACHER, MOTION_TEACHER], LABELS, Distillation())
    assert actual["total"] == approximate(0.85 * HARD + 0.15 * WEIGHTED + 0.2 * SMOOTH)


@given(st.floats(-80, 80), st.floats(-80, 80))
def test_divergence_is_finite_and_never_negative(student, teacher):
    logit = torch.tensor([student], requires_grad=True)
    value = losses.compute_divergence(logit, torch.tensor([teacher]))
    value.backward()
    assert -1e-5 <= value.item() < 200
    assert logit.grad == approximate(logit.sigmoid().item() - torch.tensor(teacher).sigmoid().item())


def compute_cross_entropy(probability, target):
    return -target * log(probability) - (1 - target) * log(1 - probability)


def compute_kl(student, teacher):
    return compute_cross_entropy(student, teacher) - compute_cross_entropy(teacher, teacher)


@pytest.mark.parametrize(
    ("face_class", "targets", "weights"),
    [
        (FaceClass.GENUINE, (0.01, 0.01, 0.01, 0.01), (1, 0.25, 0.25, 0.4)),
        (FaceClass.SWAP, (0.99, 0.99, 0.01, 0.01), (1, 0.25, 0, 0.08)),
        (FaceClass.REENACTMENT, (0.99, 0.01, 0.99, 0.01), (1, 0, 0.25, 0.08)),
        (FaceClass.GENERATED, (0.01, 0.01, 0.01, 0.99), (0, 0, 0, 1.2)),
        (FaceClass.NOISY_SWAP, (0.99, 0.99, 0.01, 0.01), (1, 0.25, 0, 0.08)),
    ],
)
def test_multi_head_loss_weights_each_head_by_face_class(face_class, targets, weights):
    probabilities = (0.8, 0.6, 0.3, 0.1)
    terms = zip(probabilities, targets, weights, strict=True)
    expected = sum(weight * compute_cross_entropy(probability, target) for probability, target, weight in terms)
    actual = compute_multi_head_loss(torch.tensor([probabilities]).logit(), torch.tensor([face_class]))
    assert actual == approximate(expected)


@pytest.mark.parametrize(("original_logit", "forged_logit", "weight"), [(-2, -1.8, 0.2), (-3, -2, 1), (-0.5, -0.5, 1)])
def test_noisy_swap_is_down_weighted_only_if_it_scores_low_and_like_its_original(original_logit, forged_logit, weight):
    def compute_gradient(face_class):
        logits = torch.tensor([[original_logit] * 4, [forged_logit] * 4], dtype=torch.float, requires_grad=True)
        compute_multi_head_loss(logits, torch.tensor([FaceClass.GENUINE, face_class])).backward()
        return logits.grad

    expected = compute_gradient(FaceClass.SWAP) * torch.tensor([[1], [weight]])
    torch.testing.assert_close(compute_gradient(FaceClass.NOISY_SWAP), expected)


@pytest.mark.parametrize(("face_class", "targets"), [(FaceClass.SWAP, (1, 0)), (FaceClass.NOISY_SWAP, (0.9, 0.2))])
def test_distillation_losses_for_student_heads(face_class, targets):
    student, teachers = torch.tensor([[0.8, 0.1]]).logit(), torch.tensor([[0.9, 0.7, 0.4, 0.2]]).logit()
    actual = compute_distillation_losses(
        student, [MANIPULATED, GENERATED], teachers, torch.tensor([face_class]), Distillation()
    )
    logit_distance = log(9 / 4)  # on both heads; below 1, so the smooth L1 loss is quadratic
    smoothed = [0.1 + 0.8 * target for target in targets]
    expected = {
        "hard": compute_cross_entropy(0.8, targets[0]) + 0.08 * compute_cross_entropy(0.1, targets[1]),
        "smoothing": compute_cross_entropy(0.8, smoothed[0]) + 0.08 * compute_cross_entropy(0.1, smoothed[1]),
        "teacher": 0.4 * compute_kl(0.8, 0.7),  # only the ID teacher's head, times its confidence
        "soft": compute_kl(0.8, 0.9) + 0.08 * compute_kl(0.1, 0.2) + 1.08 * 0.13 * logit_distance**2 / 2,
    }
    weights = {"hard": 0.85, "teacher": 0.15, "smoothing": 0.2, "soft": 3}
    expected["total"] = sum(weight * expected[name] for name, weight in weights.items())
    assert {name: loss.item() for name, loss in actual.items()} == approximate(expected)
