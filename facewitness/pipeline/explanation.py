"""Compute heat maps and attention maps for a scan's highest-scoring faces. `report` only draws them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from facewitness.media import RgbImage
from facewitness.pipeline.face_scorer import FaceScorer
from facewitness.pipeline.observation import FaceEvidence
from facewitness.pipeline.scan_details import ScanDetails
from facewitness.references.store import ReferenceSet
from facewitness.scoring.identity import REGIONS
from facewitness.scoring.occlusion import MAX_GRID_SIZE
from facewitness.utils.concurrency import parallel_map

MAX_EXPLAINED_FACES = 24
MAX_DETAILED_FACES = 4  # lower-ranked faces are explained in one frame only, with a coarser heat map
COARSE_GRID_SIZE = 4


@dataclass(frozen=True, eq=False)
class FaceExplanation:
    """One face in one image or frame."""

    evidence: FaceEvidence
    heat_map: NDArray[np.float32] | None
    """Over `evidence.crops["cdc"]`. None if the face fails the quality gate."""
    attention_maps: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    """Over `evidence.crops["ict"]`, by region. Only for a face's highest-scoring frame, with the head in frame."""
    nearest_references: dict[str, RgbImage] = field(default_factory=dict)
    """The nearest enrolled crop, by region, under the same conditions."""


def sort_faces_by_probability(details: ScanDetails) -> list[int]:
    """Return indices into `result.faces` by descending probability, with unjudged faces last."""
    faces = details.result.faces
    return sorted(range(len(faces)), key=lambda index: (not faces[index].judged, -faces[index].probability))


def explain_faces(details: ScanDetails, scorer: FaceScorer) -> dict[int, list[FaceExplanation]]:
    """Return explanations by index into `result.faces`, the highest-scoring frame first."""

    def explain_face(rank: int) -> list[FaceExplanation]:
        is_detailed = rank < MAX_DETAILED_FACES
        grid_size = MAX_GRID_SIZE if is_detailed else COARSE_GRID_SIZE
        return [
            _explain_frame(evidence, scorer, details.references, grid_size, include_identity=frame_index == 0)
            for frame_index, evidence in enumerate(details.evidence[face_indices[rank]][: None if is_detailed else 1])
        ]

    face_indices = sort_faces_by_probability(details)[:MAX_EXPLAINED_FACES]
    # The first face runs alone, so that only one thread loads the explanation graphs.
    explanations = [*map(explain_face, range(len(face_indices))[:1])]
    explanations += parallel_map(explain_face, range(1, len(face_indices)))
    return dict(zip(face_indices, explanations, strict=True))


def _explain_frame(
    evidence: FaceEvidence,
    scorer: FaceScorer,
    references: ReferenceSet | None,
    grid_size: int,
    *,
    include_identity: bool,
) -> FaceExplanation:
    observation = evidence.observation
    heat_map = None if evidence.features is None else scorer.cdc.compute_heat_map(evidence.features, grid_size)
    if not (include_identity and observation.head_in_frame and scorer.ict):
        return FaceExplanation(evidence, heat_map)
    attention_maps = dict(zip(REGIONS, scorer.ict.compute_attention(evidence.crops["ict"]), strict=True))
    nearest_references = {}
    if references and observation.comparison:
        for region, neighbour in zip(REGIONS, observation.comparison.neighbours, strict=True):
            if reference_crop := references.get_crop(neighbour.photo_id):
                nearest_references[region] = reference_crop.to_image()
    return FaceExplanation(evidence, heat_map, attention_maps, nearest_references)
