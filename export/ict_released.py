"""Convert the ICT authors' released checkpoint: `python -m export.ict_released FILE --out FILE`."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from pickle import UnpicklingError

import torch

from facewitness.bundle.architecture import IctArchitecture
from facewitness.errors import BundleError
from facewitness.nets.ict import Ict
from facewitness.utils.hashing import hash_file
from train.checkpoint import save_checkpoint
from train.cli import report_errors


def convert_checkpoint(released_path: Path, output_path: Path) -> None:
    """Keys and shapes must match the paper's architecture. Only tensors are loaded, so the file cannot run code."""
    if output_path.exists():
        raise BundleError(f"{output_path} exists already: choose another --out")
    try:
        content = torch.load(released_path, "cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, UnpicklingError) as error:
        raise BundleError(f"{released_path} cannot be read as a torch file of tensors alone") from error
    if not isinstance(content, dict) or not isinstance(content.get("model"), dict):
        raise BundleError(f"{released_path} is not the released checkpoint, which holds `epoch` and `model`")
    network = Ict(IctArchitecture())
    try:
        network.load_state_dict(content["model"], strict=True)
    except RuntimeError as error:
        raise BundleError(f"{released_path} does not have the released checkpoint's layout. {error}") from error
    save_checkpoint(network, {"converted_from_sha256": hash_file(released_path)}, output_path)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(prog="python -m export.ict_released", description=__doc__)
    parser.add_argument("released", type=Path, help="the checkpoint, as downloaded")
    parser.add_argument("--out", type=Path, required=True, help="the safetensors file to write")
    options = parser.parse_args(arguments)
    with report_errors(parser):
        convert_checkpoint(options.released, options.out)
    print(options.out)


if __name__ == "__main__":
    main()
