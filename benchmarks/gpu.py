"""Check parity on an NVIDIA GPU, and time its networks, the baselines and whole scans: `python -m benchmarks.gpu`."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from operator import call
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.inputs import make_portraits, repeat_video, write_loop
from benchmarks.networks import BASELINES, format_network_names, wrap_baseline
from benchmarks.table import RESULTS_DIRECTORY, write_table
from benchmarks.throughput import iter_throughput_rows
from benchmarks.timing import time_interleaved
from facewitness.bundle import Bundle
from facewitness.errors import SetupError
from facewitness.faces.pyramid import INPUT_SIDES
from facewitness.media import media_in
from facewitness.nets.storage import load_entry
from facewitness.runtime import Session, open_network
from facewitness.runtime.face_detection import YUNET_DIRECTORY, create_yunet_entry
from facewitness.runtime.interface import MAX_BATCH_SIZE
from facewitness.runtime.parity import check_gpu_parity, load_example_crops
from facewitness.runtime.torch_gpu import create_cuda_graph_session, create_eager_session
from facewitness.utils.concurrency import parallel_map

GPU = torch.device("cuda")
GPU_BACKENDS = ("torch", "tensorrt")
PROCESS_COUNTS = (1, 4)
VIDEO_COUNT, VIDEO_SECONDS, PORTRAIT_REPEATS = 8, 12, 5


def measure_gpu_speed(bundle: Bundle) -> Iterator[dict[str, object]]:
    """Each time includes the copies from and to host memory."""
    entries, network_names = bundle.manifest.entries.values(), format_network_names(bundle)
    networks = [load_entry(bundle.directory, entry) for entry in entries]
    wrappers = [network.convert_to_fp16().wrap_for_inference() for network in networks]
    backends: dict[str, Sequence[Session]] = {
        "eager torch": [create_eager_session(wrapper, GPU, "") for wrapper in wrappers]
    }
    for name in GPU_BACKENDS:
        try:
            backends[f"{name} back end"] = [open_network(name, bundle.directory, entry, None) for entry in entries]
        except SetupError as error:
            logging.warning("skipped the %s back end: %s", name, error)
    crop_sets = [load_example_crops(entry.architecture.crop) for entry in entries]
    workloads, parity = {}, {}
    for backend, sessions in backends.items():
        workloads[network_names, backend] = [*zip(sessions, crop_sets, strict=True)]
        parity[network_names, backend] = "; ".join(map(check_gpu_parity, sessions, networks, strict=True))
    for name, side in product([name for name in GPU_BACKENDS if f"{name} back end" in backends], INPUT_SIDES):
        entry, key = create_yunet_entry(side), (f"YuNet, {side} px", f"{name} back end")
        session = open_network(name, YUNET_DIRECTORY, entry, None)
        workloads[key] = [(session, load_example_crops(entry.architecture.crop))]
        parity[key] = check_gpu_parity(session, load_entry(YUNET_DIRECTORY, entry))
    for title in BASELINES:
        wrapper = wrap_baseline(title, torch.float16)
        workloads[title, "eager torch"] = [(create_eager_session(wrapper, GPU, title), wrapper.example.numpy())]
        workloads[title, "CUDA graphs"] = [(create_cuda_graph_session(wrapper, title), wrapper.example.numpy())]

    for size in (1, MAX_BATCH_SIZE):
        tasks = {}
        for key, workload in workloads.items():
            calls = [partial(session, crops[np.arange(size) % len(crops)]) for session, crops in workload]
            tasks[key] = partial(parallel_map, call, calls)
        for (model, backend), seconds in time_interleaved(tasks).items():
            timing = {"networks": model, "backend": backend, "batch": size, "ms": round(1000 * seconds / size, 3)}
            yield {"gpu": torch.cuda.get_device_name(), **timing, "parity": parity.get((model, backend), "")}


def measure_whole_scans(model: str | None, directory: Path) -> Iterator[dict[str, object]]:
    """If several processes are faster than one, the GIL or the thread count bounds a single process."""
    write_loop(directory / "loop.mp4")
    workloads: dict[str, Sequence[Path]] = {
        "512 px photos": [*media_in(make_portraits(directory / "portraits"))] * PORTRAIT_REPEATS,
        "sampled 1080p frames": [repeat_video(directory / "loop.mp4", VIDEO_SECONDS)] * VIDEO_COUNT,
    }
    for backend in GPU_BACKENDS:
        try:
            yield from iter_throughput_rows(model, backend, workloads, PROCESS_COUNTS)
        except SetupError as error:
            logging.warning("skipped whole scans on the %s back end: %s", backend, error)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--model", help="default: the shipped bundle")
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY / "gpu.csv")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no NVIDIA GPU")
    write_table(options.out, measure_gpu_speed(Bundle.open(options.model)))
    with TemporaryDirectory() as directory:
        write_table(
            options.out.with_stem(f"{options.out.stem}_scans"), measure_whole_scans(options.model, Path(directory))
        )


if __name__ == "__main__":
    main()
