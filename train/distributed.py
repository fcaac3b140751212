"""Data-parallel training under `torchrun`. The processes split each batch, and rank 0 writes the outputs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import numpy as np
import torch
from numpy.random import Generator
from torch import distributed, nn

from facewitness.errors import FacewitnessError

RANK, WORLD_SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
LOCAL_RANK = int(os.environ.get("LOCAL_RANK", 0))
IS_MAIN_PROCESS = RANK == 0
PROCESS_GROUP_TIMEOUT = timedelta(hours=12)  # face detection on a large set takes hours


@contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    if WORLD_SIZE == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PROCESS_GROUP_TIMEOUT)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def wait_for_all() -> None:
    if WORLD_SIZE > 1:
        distributed.barrier()


def wrap_distributed(network: nn.Module) -> nn.Module:
    """Return the network, with its gradients averaged over the processes."""
    return nn.parallel.DistributedDataParallel(network) if WORLD_SIZE > 1 else network


def create_pair_generators(seed: int, step: int, batch_size: int) -> list[Generator]:
    """Return a generator for each pair of this rank. The union over ranks is independent of `WORLD_SIZE`."""
    if batch_size % (2 * WORLD_SIZE):
        raise FacewitnessError(
            f"{WORLD_SIZE} processes need a batch_size that {2 * WORLD_SIZE} divides, not {batch_size}"
        )
    return np.random.default_rng([seed, step]).spawn(batch_size // 2)[RANK::WORLD_SIZE]
