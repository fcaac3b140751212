"""Checkpoints: safetensors files whose metadata holds the architecture and the origin of the weights."""

import json
import subprocess
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file

from facewitness.nets.cdc import Cdc
from facewitness.nets.ict import Ict
from facewitness.nets.lora import get_trained_state
from facewitness.nets.teachers import Teachers
from facewitness.utils.atomic_write import write_atomically
from train.recipe import Recipe


def save_checkpoint(network: Cdc | Ict | Teachers, origin: dict[str, Any], path: Path) -> None:
    tensors = {name: tensor.contiguous() for name, tensor in get_trained_state(network).items()}
    metadata = {"architecture": network.architecture.model_dump_json(), "origin": json.dumps(origin)}
    write_atomically(path, lambda temporary_path: save_file(tensors, temporary_path, metadata))


def read_origin(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["origin"])


def build_origin(recipe: Recipe) -> dict[str, Any]:
    return {"recipe": recipe.model_dump(mode="json"), "commit": _describe_commit()}


def _describe_commit() -> str | None:
    command = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):  # not a git checkout
        return None
