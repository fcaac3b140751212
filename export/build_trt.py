"""Build FP16 TensorRT engines for every network: `python export/build_trt.py [--out DIR]`."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from facewitness.bundle import Bundle
from facewitness.errors import FacewitnessError
from facewitness.faces.pyramid import INPUT_SIDES
from facewitness.runtime.face_detection import YUNET_DIRECTORY, create_yunet_entry
from facewitness.utils.cache import get_cache_directory


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python export/build_trt.py", description=__doc__)
    parser.add_argument("--out", type=Path, default=get_cache_directory("engines"), help="default: the engine cache")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", help="a bundle directory or Hugging Face repository id (default: the shipped one)")
    source.add_argument("--checkpoint", type=Path, nargs="+", metavar="FILE", help="training checkpoints")
    parser.add_argument("--via", choices=["onnx", "torch-tensorrt"], default="onnx")
    options = parser.parse_args(arguments)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        build_engines(options)
    except ModuleNotFoundError as error:
        parser.exit(2, f'{parser.prog}: {error}. Run `pip install ".[tensorrt]"`, or `".[tensorrt-rtx]"`\n')
    except (FacewitnessError, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


def build_engines(options: argparse.Namespace) -> None:
    from facewitness.nets.storage import load_any_checkpoint, load_entry
    from facewitness.runtime.tensorrt_build import get_engine_path
    from facewitness.runtime.tensorrt_gpu import build_engine

    if options.checkpoint:
        networks = [load_any_checkpoint(path) for path in options.checkpoint]
    else:
        bundle = Bundle.open(options.model)
        networks = [load_entry(bundle.directory, entry) for entry in bundle.manifest.entries.values()]
        networks += [load_entry(YUNET_DIRECTORY, create_yunet_entry(side)) for side in INPUT_SIDES]
    for network in networks:
        path = get_engine_path(network, options.out)
        parity_summary = build_engine(network, path, options.via)
        print(f"{path}: {parity_summary or 'built but not run, since there is no NVIDIA GPU here'}", flush=True)


if __name__ == "__main__":
    main()
