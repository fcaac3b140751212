"""One network of a new bundle: exported from a checkpoint, or copied from another bundle."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from export.graphs import write_graphs, write_ranges
from export.parity import check_exported_graphs
from facewitness.bundle import Bundle
from facewitness.bundle.manifest import Entry, Manifest
from facewitness.datasets.face_cache import CachedFace
from facewitness.errors import BundleError
from facewitness.faces import AlignmentSpec
from facewitness.nets.base import Network
from facewitness.nets.lora import AdaptedVit, get_trained_state
from facewitness.nets.storage import load_named_checkpoint
from train.cdc_recipe import CdcRecipe
from train.pretrained import load_pretrained_backbone

PARITY_FACE_COUNT, RANGE_FACE_COUNT = 64, 200


@dataclass(frozen=True)
class CheckpointSource:
    network: Network
    origin: dict[str, Any]

    def write_files(self, faces: Sequence[CachedFace], directory: Path) -> Entry[Any]:
        """Export the network into `directory`, check it on `faces`, and return its manifest entry."""
        network, alignment = self.network, self.network.architecture.crop
        fields = write_graphs(network, directory)
        if network.supports_int8:
            range_crops = _sample_crops(faces[1:], alignment, RANGE_FACE_COUNT)
            fields["ranges"] = write_ranges(directory / fields["graph"], range_crops, network.list_float_channels())
        origin = dict(self.origin)
        trained_on = {name: " ".join(sorted({*video_ids})) for name, video_ids in origin.pop("trained_on", {}).items()}
        entry = Entry[Any](
            **fields, architecture=network.architecture, origin=origin, trained_on=trained_on, bf16=False
        )
        parity_crops = _sample_crops(faces, alignment, PARITY_FACE_COUNT)
        return entry.model_copy(update={"bf16": check_exported_graphs(network, parity_crops, directory, entry)})


@dataclass(frozen=True)
class BundleSource:
    directory: Path
    manifest: Manifest
    entry: Entry[Any]

    @property
    def origin(self) -> dict[str, Any]:
        return self.entry.origin

    def write_files(self, faces: Sequence[CachedFace], directory: Path) -> Entry[Any]:
        for name in self.entry.files:
            shutil.copyfile(self.directory / name, directory / name)
        return self.entry


def load_checkpoint_source(name: str, path: Path, data_directory: Path) -> CheckpointSource:
    """Load the network `name`. A checkpoint of an adapted ViT lacks its backbone, which is in `data_directory`."""
    network, origin = load_named_checkpoint(name, path)
    if isinstance(network, AdaptedVit):
        recipe = CdcRecipe.model_validate(origin["recipe"])
        roles = filter(None, (recipe.teachers, recipe.large_teachers))
        role = next(
            role for role in roles if role.build_architecture(network.architecture.crop) == network.architecture
        )
        if role.weights:
            state = {key: tensor.clone() for key, tensor in get_trained_state(network).items()}
            load_pretrained_backbone(network, role, data_directory)  # it also resets the trained norms
            network.load_state_dict(state, strict=False)
    return CheckpointSource(network, origin)


def open_network_source(name: str, path: Path, data_directory: Path) -> CheckpointSource | BundleSource:
    """Open the registered network `name` in the checkpoint or the bundle at `path`."""
    if not path.is_dir():
        return load_checkpoint_source(name, path, data_directory)
    bundle = Bundle.open(path)
    if name not in bundle.manifest.entries:
        raise BundleError(f"the model in {path} has no network {name!r}")
    return BundleSource(bundle.directory, bundle.manifest, bundle.manifest.entries[name])


def _sample_crops(faces: Sequence[CachedFace], alignment: AlignmentSpec, count: int) -> NDArray[np.uint8]:
    return np.stack([face.align_face(alignment) for face in faces[:: max(1, len(faces) // count)]])
