"""Search enrolled embeddings, and decide whom a face resembles."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from facewitness.results import Claim
from facewitness.scoring.identity import (
    INNER,
    OUTER,
    REGIONS,
    Embeddings,
    IdentityThresholds,
    compute_distance,
    compute_inner_outer_distance,
    compute_template,
)

SHORTLIST_SIZE = 400
CANDIDATE_COUNT = 24  # nearest images by each region, whose people are scored against the probe
MAX_COHORT_SIZE, IMPOSTOR_LEVEL_QUANTILE = 300, 0.99

# No sentence says that a face "matches": both regions of most real face swaps are close to the original person.
_RESEMBLES = "This face resembles {match}. A face swap can resemble them too, so this does not show that it is genuine."
_ONE_REGION = "The {primary} face resembles {match} much more closely than the {secondary} face does."
_TWO_PEOPLE = "The {primary} face resembles {match}; the {secondary} face resembles {second_match}."
_NO_MATCH = "This face is not near enough to anyone enrolled to be named. That is common for genuine photos too."
_CLAIM_FINDINGS: dict[Claim, str] = {
    "consistent": "Consistent with the claim. " + _RESEMBLES,
    "cannot_tell": "Cannot tell whether this is {claimed}. That is common for genuine photos too.",
    "different_person": "This appears to be a different person from {claimed}. Genuine photos are seldom this unlike.",
}


@dataclass(frozen=True)
class Neighbour:
    """The enrolled image that is nearest by one region of the face."""

    photo_id: int
    distance: float
    person: str | None
    """None unless that region passes the match threshold for the image's person."""


@dataclass(frozen=True)
class Comparison:
    score: float
    """Eq. 10."""
    neighbours: tuple[Neighbour, Neighbour]
    """By the inner face, then by the outer."""
    match: str | None
    """The most similar person, if either region passes the match threshold."""
    finding: str
    claim: Claim | None = None
    """None unless the gallery is that of a claimed person."""


class Gallery:
    """Enrolled images: each row has a photo id, a person and embeddings."""

    def __init__(
        self, photo_ids: Sequence[int], people: Sequence[str], embeddings: Embeddings, claimed: str | None = None
    ) -> None:
        self.photo_ids, self.people, self.embeddings, self.claimed = photo_ids, people, embeddings, claimed
        self._sign_bits = _pack_sign_bits(embeddings)
        self._templates: dict[str, Embeddings] = {}
        self._impostor_level: tuple[IdentityThresholds, float] | None = None
        self._rows: dict[str, list[int]] = defaultdict(list)
        for row, person in enumerate(people):
            self._rows[person].append(row)

    def __len__(self) -> int:
        return len(self.photo_ids)

    def select_person(self, person: str) -> "Gallery":
        """Return the gallery for the claim that a probe shows `person`."""
        rows = self._rows.get(person, [])
        return Gallery([self.photo_ids[row] for row in rows], [person] * len(rows), self.embeddings[rows], person)

    @property
    def max_images_per_person(self) -> int:
        return max(map(len, self._rows.values()))

    def subsample(self, max_images: int) -> "Gallery":
        """Return a gallery with at most `max_images` of each person, drawn with a fixed seed."""
        rng = np.random.default_rng(0)
        rows = [row for person_rows in self._rows.values() for row in rng.permutation(person_rows)[:max_images]]
        return Gallery([self.photo_ids[row] for row in rows], [self.people[row] for row in rows], self.embeddings[rows])

    def find_nearest(self, probe: Embeddings) -> tuple[list[int], NDArray[np.float64]]:
        """Eq. 6 to 9: return the nearest row by each region, and both regions' distances to each of those rows."""
        rows = self._search_rows(probe)[:, 0].tolist()
        return rows, compute_distance(self.embeddings[rows], probe)

    def compare(self, probe: Embeddings, thresholds: IdentityThresholds) -> Comparison:
        candidate_rows = self._search_rows(probe)
        rows = candidate_rows[:, 0].tolist()
        distances = compute_distance(self.embeddings[rows], probe)
        people = [*dict.fromkeys(self.people[row] for row in candidate_rows.ravel().tolist())]
        margins = self._compute_margins(probe, people, thresholds)
        inner, outer = (
            Neighbour(
                self.photo_ids[row],
                float(distances[region, region]),
                self.people[row] if margins[region, people.index(self.people[row])] > 0 else None,
            )
            for region, row in enumerate(rows)
        )
        matches = [people[values.argmax()] if values.max() > 0 else None for values in margins]
        primary, secondary = (INNER, OUTER) if margins[INNER].max() >= margins[OUTER].max() else (OUTER, INNER)
        match, second_match = matches[primary], matches[secondary]
        regions_differ = False
        if match is not None:
            nearest = self.select_person(match).find_nearest(probe)[1].diagonal()
            regions_differ = bool(nearest[secondary] - nearest[primary] > thresholds.regions_differ_above)

        claim = None if self.claimed is None else self._decide_claim(match, regions_differ, margins.max(), thresholds)
        if regions_differ:
            sentence = _ONE_REGION if second_match in (None, match) else _TWO_PEOPLE
            sentence = f"Cannot tell whether this is {{claimed}}. {sentence}" if claim else sentence
        else:
            sentence = _CLAIM_FINDINGS[claim] if claim else _NO_MATCH if match is None else _RESEMBLES
        finding = sentence.format(
            primary=REGIONS[primary],
            secondary=REGIONS[secondary],
            match=match,
            second_match=second_match,
            claimed=self.claimed,
        )
        score = float(thresholds.compute_reference_score(compute_inner_outer_distance(probe), distances))
        return Comparison(score, (inner, outer), match, finding, claim)

    def _search_rows(self, probe: Embeddings) -> NDArray[np.intp]:
        """Return each region's nearest rows, nearest first. A large gallery is shortlisted by Hamming distance."""
        rows = []
        for region, sign_bits in enumerate(_pack_sign_bits(probe[None])):
            shortlist = np.arange(len(self))
            if len(self) > SHORTLIST_SIZE:
                hamming_distances = np.bitwise_count(self._sign_bits[region] ^ sign_bits).sum(0, dtype=np.uint16)
                shortlist = np.argpartition(hamming_distances, SHORTLIST_SIZE)[:SHORTLIST_SIZE]
            distances = compute_distance(self.embeddings[shortlist, region], probe[region])
            rows.append(shortlist[distances.argsort(stable=True)[:CANDIDATE_COUNT]])
        return np.array(rows)

    def _compute_margins(self, probe: Embeddings, people: list[str], thresholds: IdentityThresholds) -> np.ndarray:
        """Return 2 x people: by how much each region passes the match threshold."""
        if thresholds.template is None:  # an older bundle, which has a threshold only for the nearest image
            galleries = (self.embeddings[self._rows[person]] for person in people)
            nearest = [thresholds.compute_normalized_distances(probe[None], rows).min((1, 2)) for rows in galleries]
            return thresholds.compute_match_threshold(len(self)) - np.transpose(nearest)
        similarities = thresholds.compute_similarities(probe[None], self._get_templates(people))[:, 0]
        bounds = np.full(2, thresholds.template.compute_match_threshold(len(self._rows)))
        if len(people) > 1:
            bounds = np.maximum(bounds, np.sort(similarities)[:, -2] + thresholds.template.min_lead)
        if len(self._rows) > 1:
            bounds = np.maximum(bounds, self._get_impostor_level(thresholds))
        return np.asarray(similarities - bounds[:, None])

    def _get_templates(self, people: Sequence[str]) -> Embeddings:
        for person in people:
            if person not in self._templates:
                self._templates[person] = compute_template(self.embeddings[self._rows[person]])
        return np.array([self._templates[person] for person in people])

    def _get_impostor_level(self, thresholds: IdentityThresholds) -> float:
        """Return an upper quantile of each enrolled person's highest similarity to another.

        Impostors from the gallery's own population, such as one studio's portraits, score as high as that.
        """
        if self._impostor_level is None or self._impostor_level[0] is not thresholds:
            templates = self._get_templates([*self._rows][:MAX_COHORT_SIZE])
            similarities = thresholds.compute_similarities(templates, templates).max(0)
            np.fill_diagonal(similarities, -np.inf)
            self._impostor_level = thresholds, float(np.quantile(similarities.max(1), IMPOSTOR_LEVEL_QUANTILE))
        return self._impostor_level[1]

    @staticmethod
    def _decide_claim(match: str | None, regions_differ: bool, margin: float, thresholds: IdentityThresholds) -> Claim:
        if match is not None:
            return "cannot_tell" if regions_differ else "consistent"
        template = thresholds.template
        is_different = template is not None and margin + template.match_above < template.different_below
        return "different_person" if is_different else "cannot_tell"


def _pack_sign_bits(embeddings: Embeddings) -> NDArray[np.uint64]:
    """Return 2 x words x N, with the signs of 64 coordinates in each word."""
    packed = np.packbits(np.signbit(embeddings), axis=-1)
    words = np.pad(packed, [(0, 0), (0, 0), (0, -packed.shape[-1] % 8)]).view(np.uint64)
    return np.ascontiguousarray(words.transpose(1, 2, 0))
