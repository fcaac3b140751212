"""A bundle's networks on a back end: aligned crops in, NumPy arrays out."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from facewitness.bundle.manifest import Entry
from facewitness.bundle.registry import EMBEDDINGS_OUTPUT, FEATURES_OUTPUT, NETWORKS, get_network_name
from facewitness.errors import BundleError
from facewitness.faces import AlignmentSpec
from facewitness.media import RgbImage
from facewitness.runtime.backends import CPU_BACKENDS, list_cpu_backends, open_cpu_backend, open_network
from facewitness.runtime.interface import MAX_BATCH_SIZE, Outputs, Session
from facewitness.scoring.identity import Embeddings
from facewitness.scoring.occlusion import MAX_GRID_SIZE, compute_occlusion_map
from facewitness.utils.concurrency import parallel_map
from facewitness.utils.hashing import hash_file, hash_json


class Predictor:
    """Runs any registered network. Subclasses add what is specific to one: explanations, or embeddings.

    `backend` defaults to the fastest CPU back end. With `weights_sha256`, the compiled graph is cached on disk.
    """

    def __init__(
        self, directory: Path, entry: Entry[Any], backend: str | None = None, weights_sha256: str | None = None
    ) -> None:
        self._directory, self._entry, self._weights_sha256 = directory, entry, weights_sha256
        self._backend_name = backend or list_cpu_backends()[0]
        self.crop: AlignmentSpec = entry.architecture.crop
        self.signals = NETWORKS[get_network_name(entry.architecture)].signals
        self.signal_outputs = {signal.output for signal in self.signals if signal.output}
        self._session = open_network(self._backend_name, directory, entry, weights_sha256)
        self.backend = self._session.backend
        if self._session.shape[0] != self.crop.size:
            raise BundleError(
                f"the manifest has crop.size={self.crop.size}, but {entry.graph} takes {self._session.shape[0]} px"
            )

    def predict(self, crops: Sequence[RgbImage]) -> Outputs:
        """Return the graph outputs that this network's signals use, for one or more `crops`."""
        return self._run(crops, self.signal_outputs)

    def compute_signals(self, outputs: Outputs) -> dict[str, NDArray[np.float64]]:
        """Reduce the result of `predict` to one score for each crop, by signal name."""
        return {
            signal.name: np.asarray(signal.compute_scores(outputs[signal.output]), np.float64)
            for signal in self.signals
            if signal.output in outputs
        }

    def hash_files(self) -> str:
        """Return a hash of the contents of this network's files."""
        return hash_json([hash_file(self._directory / name) for name in self._entry.files])

    def _run(self, crops: Sequence[RgbImage], output_names: Collection[str]) -> Outputs:
        batches = []
        for start in range(0, len(crops), MAX_BATCH_SIZE):
            batch = self._session(np.stack(crops[start : start + MAX_BATCH_SIZE]))
            batches.append({name: values for name, values in batch.items() if name in output_names})
        outputs = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        for name, values in outputs.items():
            if not np.isfinite(values).all():
                raise BundleError(
                    f"output {name!r} contains NaN or infinity (bundle={self._directory}, backend={self.backend})"
                )
        return outputs

    def _load_explanation_graph(self, *, allow_low_precision: bool) -> Session:
        """Load it on the CPU, whichever back end runs the scan: it runs on few faces, in milliseconds."""
        if self._entry.picture_graph is None:
            raise BundleError(f"the manifest in {self._directory} has no picture_graph for {self._entry.graph}")
        backend = open_cpu_backend(self._backend_name, allow_low_precision=allow_low_precision)
        return backend.load(self._directory / self._entry.picture_graph, self._weights_sha256)


class CdcPredictor(Predictor):
    def predict(self, crops: Sequence[RgbImage]) -> Outputs:
        """Also return the feature maps, so that a heat map needs no second pass through the backbone."""
        return self._run(crops, {FEATURES_OUTPUT, *self.signal_outputs})

    def compute_logits(self, crops: Sequence[RgbImage]) -> NDArray[np.float32]:
        return self._run(crops, ["logits"])["logits"]

    def compute_heat_map(
        self, features: NDArray[np.float32], max_grid_size: int = MAX_GRID_SIZE
    ) -> NDArray[np.float32]:
        """Return a coarse grid over one crop: each cell's contribution to the logit, relative to a genuine face."""
        return compute_occlusion_map(features, lambda batch: self._head_session(batch)["logits"], max_grid_size)

    @cached_property
    def _head_session(self) -> Session:
        """In FP32, because a heat map consists of small differences."""
        return self._load_explanation_graph(allow_low_precision=False)


class IctPredictor(Predictor):
    @property
    def width(self) -> int:
        """The dimension of one embedding."""
        return self._entry.architecture.width

    @cached_property
    def version(self) -> str:
        """A hash of the weights and the architecture. A reference set stores it with each embedding."""
        weights_sha256 = self._weights_sha256 or self._entry.get_weights_sha256(
            {name: hash_file(self._directory / name) for name in self._entry.weight_files}
        )
        return hash_json([weights_sha256, self._entry.architecture.model_dump()])

    def predict(self, crops: Sequence[RgbImage]) -> Outputs:
        outputs = super().predict(crops)
        embeddings = outputs[EMBEDDINGS_OUTPUT]  # in bf16, their norms are up to 1% off
        return outputs | {EMBEDDINGS_OUTPUT: embeddings / np.linalg.norm(embeddings, axis=-1, keepdims=True)}

    def compute_embeddings(self, crops: Sequence[RgbImage]) -> Embeddings:
        return self.predict(crops)[EMBEDDINGS_OUTPUT] if crops else np.empty((0, 2, self.width), np.float32)

    def compute_attention(self, crop: RgbImage) -> NDArray[np.float32]:
        """Return two grids over `crop`: the attention of the inner token, and of the outer token."""
        return np.asarray(self._attention_session(crop[None])["attention"][0])

    @cached_property
    def _attention_session(self) -> Session:
        return self._load_explanation_graph(allow_low_precision=self._entry.bf16)


_SPECIALIZED_PREDICTORS: dict[str, type[Predictor]] = {"cdc": CdcPredictor, "ict": IctPredictor}


def open_predictors(
    directory: Path,
    entries: Mapping[str, Entry[Any]],
    backend: str | None = None,
    checksums: Mapping[str, str] | None = None,
) -> dict[str, Predictor]:
    """Load each of `entries`, by network name. With the files' `checksums`, compiled graphs are cached on disk."""

    def open_predictor(name: str) -> Predictor:
        weights_sha256 = entries[name].get_weights_sha256(checksums) if checksums else None
        return _SPECIALIZED_PREDICTORS.get(name, Predictor)(directory, entries[name], backend, weights_sha256)

    # The GPU back ends export graphs and capture CUDA graphs while they load, and neither is thread-safe.
    map_names = parallel_map if backend in CPU_BACKENDS else map
    return dict(zip(entries, map_names(open_predictor, entries), strict=True))
