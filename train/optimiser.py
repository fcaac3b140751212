"""The optimiser and the learning rate that a `Schedule` specifies."""

import math
from collections import defaultdict

import torch
from torch import nn

from facewitness.errors import FacewitnessError
from train.recipe import Schedule


def create_optimiser(network: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    """Group parameters by their learning rate `factor`, matrices first. Vectors have no weight decay."""
    known_names = {component for name, _ in network.named_parameters() for component in name.split(".")}
    if unknown_names := schedule.faster.keys() - known_names:
        raise FacewitnessError(f"`faster` names modules that the network lacks: {', '.join(sorted(unknown_names))}")
    parameters_by_key = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            factor = math.prod(schedule.faster.get(component, 1) for component in name.split("."))
            parameters_by_key[factor, parameter.ndim <= 1].append(parameter)
    groups = [
        {"params": parameters, "factor": factor, "weight_decay": 0.0 if is_vector else schedule.weight_decay}
        for (factor, is_vector), parameters in sorted(parameters_by_key.items())
    ]
    optimiser_class = torch.optim.AdamW if schedule.optimiser == "adamw" else torch.optim.Adam
    return optimiser_class(groups, schedule.learning_rate, fused=True)


def compute_learning_rate(schedule: Schedule, step: int, progress: float) -> float:
    """`progress` is the completed fraction of the stage's steps, or of its time budget."""
    warmup_factor = min(1.0, step / max(1, schedule.warmup_steps))
    decay = 0.02 + 0.49 * (1 + math.cos(math.pi * progress)) if schedule.cosine else 1.0
    return schedule.learning_rate * warmup_factor * decay * 0.1 ** sum(progress > drop for drop in schedule.drops)


def set_learning_rate(optimiser: torch.optim.Optimizer, learning_rate: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = learning_rate * group.get("factor", 1)
