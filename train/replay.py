"""A ring buffer on disk of augmented crops, with the teachers' logits and features for each."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from numpy.lib.format import open_memmap
from torch import Tensor
from torch.utils.data import Dataset

from facewitness.utils.atomic_write import write_atomically
from train.distributed import RANK, WORLD_SIZE


class ReplayBuffer:
    """One memory-mapped array for each named field. Rows keep their pairs: a genuine face, then a forgery."""

    def __init__(self, directory: Path, capacity: int) -> None:
        self._directory, self._capacity = directory, capacity
        self._arrays: dict[str, np.memmap] = {}
        self._writer = ThreadPoolExecutor(1)
        self._pending_write: Future[None] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return ReplayBuffer, (self._directory, self._capacity)  # a worker maps the files again

    def exists(self) -> bool:
        return (self._directory / "filled.npy").exists()

    def is_usable(self) -> bool:
        """False if it is missing or has a gap, as after a run that resumed without it."""
        if not self.exists():
            return False
        filled = np.load(self._directory / "filled.npy")
        return bool(filled[: filled.sum()].all())

    def clear(self) -> None:
        for path in self._directory.glob("*.npy"):
            path.unlink()

    def get_array(self, field: str) -> np.memmap:
        if field not in self._arrays:
            self._arrays[field] = open_memmap(self._directory / f"{field}.npy")
        return self._arrays[field]

    def write_batch(self, batch_index: int, fields: Mapping[str, Tensor]) -> None:
        """The rows depend only on `batch_index`, so a resumed run overwrites the rows written after its last save."""
        batch = {field: tensor.detach().cpu().numpy() for field, tensor in fields.items()}
        self.flush()
        self._pending_write = self._writer.submit(self._write_rows, batch_index, batch)

    def flush(self) -> None:
        """Wait for the last `write_batch`, which overlaps with the backward pass."""
        if self._pending_write:
            self._pending_write.result()

    def _write_rows(self, batch_index: int, batch: Mapping[str, np.ndarray]) -> None:
        row_count = len(next(iter(batch.values())))
        rows = (batch_index * row_count + np.arange(row_count)) % self._capacity
        for field, values in {**batch, "filled": np.ones(row_count, bool)}.items():
            if field not in self._arrays:
                self._create_array(field, values)
            self.get_array(field)[rows] = values

    def _create_array(self, field: str, values: np.ndarray) -> None:
        path, shape = self._directory / f"{field}.npy", (self._capacity, *values.shape[1:])
        with FileLock(self._directory / "create.lock"):  # every rank writes to the same files
            if not path.exists():
                write_atomically(path, lambda temporary_path: open_memmap(temporary_path, "w+", values.dtype, shape))

    @cached_property
    def row_count(self) -> int:
        """The number of filled rows. It is cached, so read it only after the last write."""
        return int(self.get_array("filled").sum())


@dataclass(frozen=True)
class ReplayBatches(Dataset[tuple[Tensor, ...]]):
    """Maps a step to a tensor for each of `fields`, with the rows of randomly sampled pairs."""

    buffer: ReplayBuffer
    fields: tuple[str, ...]
    batch_size: int
    seed: int

    def __getitem__(self, step: int) -> tuple[Tensor, ...]:
        pairs = np.random.default_rng([self.seed, step]).integers(self.buffer.row_count // 2, size=self.batch_size // 2)
        rows = (2 * pairs[RANK::WORLD_SIZE, None] + np.arange(2)).ravel()
        return tuple(torch.from_numpy(np.asarray(self.buffer.get_array(field)[rows])) for field in self.fields)
