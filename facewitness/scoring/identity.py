"""Distances between ICT's embeddings, and their thresholds (Eq. 5 to 10)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from facewitness.scoring.density import DensityModel
from facewitness.utils.config import StrictModel

type Embeddings = NDArray[np.floating[Any]]
"""... x 2 x width unit vectors, the inner face's first."""

INNER, OUTER = 0, 1
REGIONS = ("inner", "outer")
IMPOSTOR_LEAD_RATE = 0.05


class DistanceHistogram(StrictModel):
    """The distribution of the inner-to-outer distance for one class."""

    files: PositiveInt
    shares: list[NonNegativeFloat] = Field(min_length=1)
    """Fractions in equal-width bins from 0 to `IdentityThresholds.spread_reach`."""


class TemplateThresholds(StrictModel):
    """Thresholds on `IdentityThresholds.compute_similarities`. Field names are keys of the manifest."""

    match_above: float
    """The match threshold for a gallery of one person."""
    match_growth: NonNegativeFloat
    """Its increase per unit of the logarithm of the number of people."""
    different_below: float
    """A claim is rejected if both regions are below this."""

    @property
    def min_lead(self) -> float:
        """The lead over the second most similar person that a match requires.

        In an exponential tail, the gap between the two highest impostor scores has the scale `match_growth` wherever
        the tail starts. So this holds in a gallery from one studio too, where all scores are higher.
        """
        return float(-self.match_growth * np.log(IMPOSTOR_LEAD_RATE))

    def compute_match_threshold(self, person_count: int) -> float:
        return float(self.match_above + self.match_growth * np.log(person_count))


class IdentityThresholds(StrictModel):
    """Fitted at export, because they depend on the embedding space. Field names are keys of the manifest."""

    theta: float
    tau: PositiveFloat
    total_weight: float = Field(default=2.5, ge=2)
    same_below: NonNegativeFloat
    """The verification threshold, at the equal error rate."""
    name_below: NonNegativeFloat
    """The match threshold for a gallery of one image."""
    name_shrinkage: NonNegativeFloat
    """The exponent by which the match threshold decreases with the gallery size."""
    crowding: DensityModel | None = None
    regions_differ_above: NonNegativeFloat
    """An upper quantile of the difference between the two regions' distances, for genuine matches."""
    spread_reach: PositiveFloat
    genuine: DistanceHistogram
    swapped: DistanceHistogram
    template: TemplateThresholds | None = None
    """Without it, a gallery matches by its nearest image, and never rejects a claim."""

    def compute_similarities(self, first: Embeddings, second: Embeddings) -> NDArray[np.float64]:
        """Return 2 x N x M: each region's cosine similarity, less the pair's mean similarity to its nearest cohorts.

        This is cross-domain similarity local scaling, which removes the advantage of faces in dense regions.
        """
        similarities = 1 - compute_pairwise_distances(first, second) ** 2 / 2
        if self.crowding is None:
            return similarities
        first_offsets, second_offsets = (self.crowding.compute_cohort_similarity(rows).T for rows in (first, second))
        return np.asarray(similarities - (first_offsets[:, :, None] + second_offsets[:, None]) / 2)

    def compute_match_threshold(self, gallery_size: int) -> float:
        return float(self.name_below * gallery_size**-self.name_shrinkage)

    def compute_density_scale(self, embeddings: Embeddings) -> NDArray[np.float64]:
        return self.crowding.compute_density_scale(embeddings) if self.crowding else np.ones(embeddings.shape[:-1])

    def compute_normalized_distances(self, first: Embeddings, second: Embeddings) -> NDArray[np.float64]:
        """Pairwise distances divided by the smaller density scale. `compute_match_threshold` applies to these."""
        scales = np.minimum(
            self.compute_density_scale(first).T[:, :, None], self.compute_density_scale(second).T[:, None]
        )
        return np.asarray(compute_pairwise_distances(first, second) / scales)

    def compute_reference_score(self, inner_outer_distance: ArrayLike, distances: ArrayLike) -> NDArray[np.float64]:
        """Eq. 10. `distances` is ... x 2 x 2: (neighbour found by each region) x (region compared)."""
        matrix = np.asarray(distances, np.float64)
        nearest, opposite = matrix[..., [INNER, OUTER], [INNER, OUTER]], matrix[..., [INNER, OUTER], [OUTER, INNER]]
        weights = np.exp(-np.logaddexp(0, (nearest - self.theta) / self.tau))
        return np.asarray(
            (self.total_weight - weights.sum(-1)) * np.asarray(inner_outer_distance) + (weights * opposite).sum(-1)
        )


def compute_template(embeddings: Embeddings) -> Embeddings:
    """Return the normalized mean of each region over the N x 2 x width `embeddings` of one person."""
    total = embeddings.sum(0, dtype=np.float32)
    return np.asarray(total / np.linalg.norm(total, axis=-1, keepdims=True).clip(1e-6))


def compute_distance(first: Embeddings, second: Embeddings) -> NDArray[np.float64]:
    return np.asarray(np.linalg.norm(np.subtract(first, second, dtype=np.float32), axis=-1), np.float64)


def compute_inner_outer_distance(embeddings: Embeddings) -> NDArray[np.float64]:
    """Eq. 5: the distance between the inner and the outer embedding."""
    return compute_distance(embeddings[..., INNER, :], embeddings[..., OUTER, :])


def compute_pairwise_distances(first: Embeddings, second: Embeddings) -> NDArray[np.float64]:
    """Return a 2 x N x M array: each region's distance for every pair."""
    cosines = first.astype(np.float32).transpose(1, 0, 2) @ second.astype(np.float32).transpose(1, 2, 0)
    return np.asarray(np.sqrt((2 - 2 * cosines).clip(0)), np.float64)
