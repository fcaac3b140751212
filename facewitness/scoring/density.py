"""A model of the local density of ICT's embedding space.

Faces that were rare in training, such as dark-skinned ones, are embedded densely: there, impostor distances are as
small as mated distances are elsewhere. So distances are normalized by the local density.
"""

from base64 import b64decode, b64encode
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from facewitness.utils.config import StrictModel

Vectors = NDArray[np.floating[Any]]


class DensityModel(StrictModel):
    groups: str = Field(pattern=r"^[A-Za-z0-9+/]+=*$", repr=False)
    """The centroids of clusters of training embeddings: little-endian FP16, in base64."""
    typical: PositiveFloat
    """The median over faces of the distance to the members of their nearest cluster."""
    power: PositiveFloat = 3

    @classmethod
    def from_embeddings(cls, centroids: Vectors, embeddings: Vectors) -> Self:
        typical = float(np.median(_compute_cluster_distance(embeddings, centroids)))
        return cls(groups=b64encode(centroids.astype("<f2").tobytes()).decode(), typical=typical)

    def get_centroids(self, width: int) -> Vectors:
        return self._decoded_centroids.reshape(-1, width)

    def compute_density_scale(self, embeddings: Vectors) -> NDArray[np.float64]:
        """Return a scale for each vector: 1 at or below the typical density, and smaller in denser regions."""
        return (
            np.minimum(
                1, _compute_cluster_distance(embeddings, self.get_centroids(embeddings.shape[-1])) / self.typical
            )
            ** self.power
        )

    def compute_cohort_similarity(self, embeddings: Vectors) -> NDArray[np.float32]:
        """Return each vector's mean cosine similarity to the members of its nearest cluster."""
        return np.asarray((embeddings.astype(np.float32) @ self.get_centroids(embeddings.shape[-1]).T).max(-1))

    @cached_property
    def _decoded_centroids(self) -> Vectors:
        return np.frombuffer(b64decode(self.groups), "<f2").astype(np.float32)


def _compute_cluster_distance(embeddings: Vectors, centroids: Vectors) -> NDArray[np.float64]:
    """Return the RMS distance to the nearest cluster's members. For unit vectors, the centroid determines it."""
    nearest = (embeddings.astype(np.float32) @ centroids.T).max(-1).astype(np.float64)
    return np.sqrt((2 - 2 * nearest).clip(1e-4))
