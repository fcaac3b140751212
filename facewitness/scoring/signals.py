"""Signals: the raw scores of a face that a calibration combines, and the rule for when each is valid."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from facewitness.results import Manipulation


@dataclass(frozen=True)
class SignalSpec:
    """One scalar per face, higher for a forgery. `bundle.registry` lists the signals of each network."""

    name: str
    """The key in `FaceResult.signals` and in `Calibration.terms`."""
    output: str | None
    """The graph output that it is computed from, or None if it comes from a comparison with references.

    If a bundle's graph lacks this output, the signal is absent.
    """
    compute_scores: Callable[[NDArray[np.float32]], ArrayLike] = np.asarray
    """Reduce that output for N faces to N scores."""
    requires_head: bool = False
    """Valid only if the whole head is inside the image."""
    detects: Manipulation = "swap_or_reenactment"
    """The hypothesis whose likelihood ratio it contributes to."""

    @property
    def requires_match(self) -> bool:
        """Valid only if the face matches an enrolled person."""
        return self.output is None

    def is_valid(self, *, passes_quality_gate: bool, head_in_frame: bool, is_match: bool) -> bool:
        """Return whether this signal contributes to the probability of a face with these properties."""
        return (
            passes_quality_gate and (head_in_frame or not self.requires_head) and (is_match or not self.requires_match)
        )
