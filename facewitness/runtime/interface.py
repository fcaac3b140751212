"""The protocols that every back end implements."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

type Outputs = dict[str, NDArray[np.float32]]

MAX_BATCH_SIZE = 32
"""The maximum number of inputs in one `Session` call."""


class Session(Protocol):
    @property
    def backend(self) -> str:
        """The back end and precision, for display."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input, without the batch axis."""

    def __call__(self, batch: NDArray[Any], /) -> Outputs:
        """Run the network on one or more inputs. Safe to call from several threads."""


class CpuBackend(Protocol):
    """Runs any of a bundle's ONNX graphs."""

    @property
    def name(self) -> str: ...

    def load(self, graph: Path, weights_sha256: str | None = None, ranges: Path | None = None) -> Session:
        """Compile `graph`. `weights_sha256` enables the compile cache, and `ranges` enables int8."""
