"""The training loop: seeded, in mixed precision, logged to TensorBoard, and resumable."""

import logging
import math
import sys
import time
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any, Protocol

import torch
from timm.layers import Attention
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from facewitness.errors import FacewitnessError
from train.distributed import IS_MAIN_PROCESS, RANK, WORLD_SIZE, wrap_distributed
from train.int8_backbone import quantise_frozen_layers
from train.optimiser import compute_learning_rate, create_optimiser, set_learning_rate
from train.recipe import Schedule
from train.training_state import TrainingState

MAX_GRADIENT_NORM = 5.0

log = logging.getLogger(__name__)


class Task(Protocol):
    """The data, losses and validation metrics of one stage."""

    @property
    def batches(self) -> Dataset[Any]:
        """Maps a zero-based step to a tuple of tensors."""

    @property
    def step_count(self) -> int:
        """0 if the schedule has a time budget."""

    def compute_losses(self, network: nn.Module, *batch: Tensor) -> dict[str, Tensor]:
        """Return the values to log. `total` is minimised."""

    def compute_metrics(self, network: nn.Module) -> dict[str, float]: ...


def create_autocast(device: torch.device, enabled: bool) -> torch.autocast:
    """Select bf16 where the hardware supports it, FP16 on other GPUs, and FP32 on other CPUs."""
    if device.type == "cpu":
        return torch.autocast("cpu", torch.bfloat16, enabled and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16 if has_bf16 else torch.float16, enabled)


def fit_network(
    network: nn.Module,
    task: Task,
    schedule: Schedule,
    directory: Path,
    *,
    seed: int,
    device: torch.device,
    worker_count: int,
    compile_on_cpu: bool = False,
) -> None:
    """Train `network` in place, resuming from any state in `directory`. On return it holds the averaged weights."""
    if schedule.seconds and WORLD_SIZE > 1:
        raise FacewitnessError("a schedule with `seconds` requires a single process: set `steps` or `epochs`")
    network.to(device).to(memory_format=torch.channels_last)
    ema_model = deepcopy(network).eval()
    prepare_network(network, device, compile_on_cpu if device.type == "cpu" else schedule.compile_blocks)
    ema_tensors, network_tensors = _list_averaged_tensors(ema_model), _list_averaged_tensors(network)
    trainable_parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser, autocast = create_optimiser(network, schedule), create_autocast(device, schedule.mixed_precision)
    scaler = torch.GradScaler(device.type, enabled=schedule.mixed_precision and autocast.fast_dtype == torch.float16)
    state = TrainingState(directory, network=network, average=ema_model, optimiser=optimiser, scaler=scaler)
    first_step, step_count, budget_seconds = state.load(), task.step_count, schedule.seconds or 0

    distributed_network = wrap_distributed(network)
    steps = range(first_step, sys.maxsize if state.elapsed_seconds < budget_seconds else step_count)
    loader = DataLoader(task.batches, None, sampler=steps, num_workers=worker_count, pin_memory=device.type == "cuda")
    progress_bar = tqdm(
        iter(loader), directory.name, step_count or math.inf, initial=first_step, mininterval=10, disable=RANK > 0
    )
    previous_step_time = None  # the budget excludes the first step, which compiles the network and fills the loader
    with SummaryWriter(str(directory), purge_step=first_step + 1) if IS_MAIN_PROCESS else nullcontext() as writer:
        for step, batch in enumerate(progress_bar, first_step + 1):
            torch.manual_seed(seed * 2**32 + step * WORLD_SIZE + RANK)
            progress = step / step_count if step_count else min(1.0, state.elapsed_seconds / budget_seconds)
            learning_rate = compute_learning_rate(schedule, step, progress)
            set_learning_rate(optimiser, learning_rate)
            with autocast:
                tensors = (tensor.to(device, non_blocking=True) for tensor in batch)
                losses = task.compute_losses(distributed_network, *tensors)
            optimiser.zero_grad()
            scaler.scale(losses["total"]).backward()
            scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(
                trainable_parameters, MAX_GRADIENT_NORM, error_if_nonfinite=not scaler.is_enabled()
            )
            scaler.step(optimiser)
            scaler.update()
            get_ema_multi_avg_fn(min(schedule.averaging, step / (step + 9)))(ema_tensors, network_tensors, None)
            now = time.monotonic()
            state.elapsed_seconds += now - (previous_step_time or now)
            previous_step_time = now
            if writer is None:
                continue

            scalars = {f"loss/{name}": loss.item() for name, loss in losses.items()} | {"learning_rate": learning_rate}
            progress_bar.set_postfix(loss=scalars["loss/total"], refresh=False)
            is_validation_step = step % schedule.measure_every == 0 or progress == 1
            if is_validation_step:
                with torch.no_grad(), autocast:
                    metrics = task.compute_metrics(ema_model)
                log.info("step %d: %s", step, ", ".join(f"{name} {value:.1f}" for name, value in metrics.items()))
                scalars |= metrics
            for name, value in scalars.items():
                writer.add_scalar(name, value, step)
            if is_validation_step or state.is_save_due:
                writer.flush()
                state.save(step)
            if progress == 1:
                break
    network.load_state_dict(ema_model.state_dict())
    network.eval()


def prepare_network(network: nn.Module, device: torch.device, compile_blocks: bool) -> None:
    """Set training mode. On a CPU, `compile_blocks` also runs a frozen backbone in int8."""
    if compile_blocks and device.type == "cpu":
        quantise_frozen_layers(network)
    network.train()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
            module.eval()  # a frozen BatchNorm also keeps its running statistics
        elif isinstance(module, Attention) and device.type == "cpu":
            module.fused_attn = False  # type: ignore[misc]  # the fused backward pass is slower on a CPU
        elif isinstance(module, Block) and compile_blocks:
            module.compile(dynamic=False)


def _list_averaged_tensors(network: nn.Module) -> list[Tensor]:
    parameters = [parameter.detach() for parameter in network.parameters() if parameter.requires_grad]
    return parameters + [buffer for buffer in network.buffers() if buffer.is_floating_point()]
