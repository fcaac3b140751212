"""Read and pack weights: the compact format of bundles, and training checkpoints."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import nn

from facewitness.bundle.manifest import Entry
from facewitness.bundle.registry import BUNDLE_NETWORKS, NETWORKS
from facewitness.errors import BundleError
from facewitness.nets.base import Network, create_network
from facewitness.nets.lora import AdaptedVit

SCALES_SUFFIX = ".scales"


def pack_weights(network: nn.Module, *, int8: bool) -> dict[str, NDArray[Any]]:
    """Return the state dict with filters in FP16, and matrices in FP16 or, if `int8`, in int8 with per-row scales.

    Vectors stay in FP32, because BatchNorm variances can underflow in FP16.
    """
    tensors = {}
    for name, tensor in network.state_dict().items():
        array = tensor.numpy()
        if array.ndim < 2 or not name.endswith(".weight"):
            tensors[name] = array
        elif int8 and array.ndim == 2:
            scales = np.abs(array).max(1, keepdims=True).clip(1e-12) / 127
            tensors[name], tensors[name + SCALES_SUFFIX] = (array / scales).round().astype(np.int8), scales
        else:
            tensors[name] = array.astype(np.float16)
    return tensors


def load_packed(network: nn.Module, path: Path, *extra_paths: Path) -> None:
    """Load the output of `pack_weights` into `network`, from one or more safetensors files."""
    tensors = {name: tensor for file in (path, *extra_paths) for name, tensor in load_file(file).items()}
    for name in [name for name in tensors if name.endswith(SCALES_SUFFIX)]:
        weight_name = name.removesuffix(SCALES_SUFFIX)
        tensors[weight_name] = tensors[weight_name] * tensors.pop(name)
    network.load_state_dict(tensors)


def load_entry(directory: Path, entry: Entry[Any]) -> Network:
    """Return the network of a manifest `entry`, in evaluation mode."""
    network = create_network(entry.architecture)
    load_packed(network, *(directory / name for name in entry.weight_files))
    return network.eval()


def load_named_checkpoint(name: str, path: Path) -> tuple[Network, dict[str, Any]]:
    """Return the registered network `name` from the checkpoint at `path`, in evaluation mode, and its origin.

    A checkpoint of an `AdaptedVit` omits the frozen backbone, which the caller must load.
    """
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        network = create_network(NETWORKS[name].architecture.model_validate_json(metadata["architecture"]))
        state = network.state_dict()
        frozen_keys: set[str] = network.backbone_keys if isinstance(network, AdaptedVit) else set()
        network.load_state_dict({key: state[key] for key in frozen_keys} | load_file(path))
        return network.eval(), json.loads(metadata["origin"])
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise BundleError(f"{path} is not a checkpoint of the network {name!r}: {error}") from error


def load_checkpoint[NetworkType: Network](
    network_class: type[NetworkType], path: Path
) -> tuple[NetworkType, dict[str, Any]]:
    """Like `load_named_checkpoint`, with the network given by its class."""
    implementation = f"{network_class.__module__}:{network_class.__name__}"
    name = next(name for name, spec in NETWORKS.items() if spec.implementation == implementation)
    network, origin = load_named_checkpoint(name, path)
    assert isinstance(network, network_class)
    return network, origin


def load_any_checkpoint(path: Path) -> Network:
    for name in BUNDLE_NETWORKS:
        with suppress(BundleError):
            network = load_named_checkpoint(name, path)[0]
            break
    else:
        raise BundleError(f"{path} is missing, or is not a checkpoint of any of {', '.join(BUNDLE_NETWORKS)}")
    if isinstance(network, AdaptedVit):
        raise BundleError(f"{path} has an adapter without its backbone: export a bundle, and pass that as --model")
    return network
