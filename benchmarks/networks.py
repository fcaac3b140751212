"""Time the bundle's networks alone on the CPU back ends, and published detectors as baselines."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import call
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
from torch import Tensor

from benchmarks.timing import Timing, time_interleaved
from facewitness.bundle import Bundle
from facewitness.nets.export_wrappers import ExportWrapper
from facewitness.nets.storage import load_entry
from facewitness.runtime import list_cpu_backends, open_network
from facewitness.runtime.interface import MAX_BATCH_SIZE
from facewitness.runtime.parity import load_example_crops
from facewitness.runtime.torch_gpu import create_eager_session
from facewitness.utils.concurrency import parallel_map

BASELINES = {
    "SBI (EfficientNet-B4, 380 px)": ("efficientnet_b4", 380),
    "GenD (CLIP ViT-L/14, 224 px)": ("vit_large_patch14_clip_224", 224),
}
CPU = torch.device("cpu")

type Runner = Callable[[np.ndarray], object]


def format_network_names(bundle: Bundle) -> str:
    return " and ".join(name.upper() for name in bundle.manifest.entries)


def time_networks(bundle: Bundle) -> Iterator[Timing]:
    """Yield the time per face for all networks together."""
    entries = bundle.manifest.entries.values()
    backends: dict[str, Sequence[Runner]] = {}
    for name in list_cpu_backends():
        sessions = [open_network(name, bundle.directory, entry, None) for entry in entries]
        backends[sessions[0].backend] = sessions
    wrappers = [load_entry(bundle.directory, entry).wrap_for_inference() for entry in entries]
    baselines: dict[str, Sequence[Runner]] = {
        "plain ONNX Runtime (f32)": [_load_default_onnxruntime(bundle.directory / entry.graph) for entry in entries],
        "eager torch (f32, cpu)": [create_eager_session(wrapper, CPU, "") for wrapper in wrappers],
    }
    crop_sets = [load_example_crops(entry.architecture.crop) for entry in entries]
    for size in (1, MAX_BATCH_SIZE):
        batches = [crops[np.arange(size) % len(crops)] for crops in crop_sets]
        calls = {
            name: [*map(partial, runners, batches, strict=True)] for name, runners in (backends | baselines).items()
        }
        tasks = {(name, 0): partial(parallel_map, call, calls[name]) for name in backends}
        # A baseline's threads occupy all cores and spin after a run, so its networks are timed separately and summed.
        baseline_tasks = {(name, index): task for name in baselines for index, task in enumerate(calls[name])}
        durations = time_interleaved(tasks | baseline_tasks)
        for name in calls:
            total = sum(seconds for (task_name, _), seconds in durations.items() if task_name == name)
            yield f"{name}, batch {size}", format_network_names(bundle), total / size


def create_baseline_task(title: str) -> Callable[[], object]:
    wrapper = wrap_baseline(title, torch.float32)
    return partial(create_eager_session(wrapper, CPU, title), wrapper.example.numpy())


def wrap_baseline(title: str, dtype: torch.dtype) -> ExportWrapper:
    """The weights are random, because only the run time is measured."""
    name, size = BASELINES[title]
    network = timm.create_model(name, num_classes=2).to(dtype)

    def compute_logits(crops: Tensor) -> tuple[Tensor]:
        return (network(crops.permute(0, 3, 1, 2).contiguous().to(dtype) / 255),)

    example = torch.randint(256, (1, size, size, 3), dtype=torch.uint8)
    return ExportWrapper(network, compute_logits, example, "crops", "logits")


def _load_default_onnxruntime(graph: Path) -> Runner:
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    return lambda crops: session.run(None, {"crops": crops})
