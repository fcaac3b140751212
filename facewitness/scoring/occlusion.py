"""Occlusion sensitivity maps: attribute a score to regions of the face."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

BATCH_SIZE = 10
MAX_GRID_SIZE = 7  # patches per side; each patch costs one forward pass of the head


def compute_occlusion_map(
    features: NDArray[np.float32],
    head: Callable[[NDArray[np.float32]], NDArray[np.float32]],
    max_grid_size: int = MAX_GRID_SIZE,
) -> NDArray[np.float32]:
    """Return the decrease of the score when each patch of the C x H x W `features` is set to zero.

    `features` are relative to the mean genuine face, and `head` scores a batch of them. A smaller `max_grid_size` gives
    larger patches, whose values are scaled to the area of a default patch.
    """
    patch_size, default_size = (-(-max(features.shape[1:]) // size) for size in (max_grid_size, MAX_GRID_SIZE))
    rows, columns = np.indices(features.shape[1:]) // patch_size
    grid = rows.max() + 1, columns.max() + 1
    patch_ids = np.arange(grid[0] * grid[1] + 1).reshape(-1, 1, 1, 1)  # the last id masks nothing
    masks = patch_ids != rows * grid[1] + columns
    scores = np.concatenate(
        [head(features * masks[start : start + BATCH_SIZE]) for start in range(0, len(masks), BATCH_SIZE)]
    )
    return (scores[-1] - scores[:-1]).reshape(grid) * (default_size / patch_size) ** 2
