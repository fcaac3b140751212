"""Eq. 5 to 10, the gallery search, claims, thresholds and enrolment, on constructed embeddings."""

from math import exp, sqrt
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facewitness.datasets.face_cache import CachedFace
from facewitness.datasets.naming import assign_people
from facewitness.datasets.sample import Sample
from facewitness.evaluation.fit_identity import FALSE_MATCH_RATE, Trials, compute_centroids, fit_impostor_tail
from facewitness.evaluation.fit_templates import compute_template_scores, fit_template_thresholds
from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.pipeline.observation import FaceObservation
from facewitness.pipeline.tracking import Tracker
from facewitness.references.enrolment import select_same_person
from facewitness.scoring.density import DensityModel
from facewitness.scoring.gallery import SHORTLIST_SIZE, Gallery
from facewitness.scoring.identity import (
    DistanceHistogram,
    IdentityThresholds,
    TemplateThresholds,
    compute_inner_outer_distance,
    compute_pairwise_distances,
)

OLDER_THRESHOLDS = IdentityThresholds(
    theta=0.5,
    tau=0.5,
    same_below=1.2,
    name_below=1.0,
    name_shrinkage=0.05,
    regions_differ_above=0.3,
    spread_reach=1,
    genuine=DistanceHistogram(files=1, shares=[1]),
    swapped=DistanceHistogram(files=1, shares=[1]),
)
THRESHOLDS = OLDER_THRESHOLDS.model_copy(
    update={"template": TemplateThresholds(match_above=0.5, match_growth=0.05, different_below=0.1)}
)
A, B, C = np.eye(3, dtype=np.float32)
GALLERY = Gallery([7, 8], ["Person A", "Person B"], np.array([[A, A], [B, B]]))
seeds = st.integers(0, 2**32)


def normalize(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def offset_vector(axis, distance):
    """Return the unit vector at `distance` from `axis`, towards C, which is not enrolled."""
    cosine = 1 - distance**2 / 2
    return cosine * axis + sqrt(1 - cosine**2) * C


def make_predictions(samples, embeddings):
    faces = [CachedFace(sample, sample.file, 0, np.zeros((5, 2)), 100) for sample in samples]
    return DatasetPredictions("set", faces, [FaceObservation(0, [0, 0, 9, 9], {}, [], True)] * len(faces), embeddings)


def test_reference_score_follows_eq_5_to_10():
    inner, outer = np.array([0.8, 0.6, 0]), np.array([0.28, 0.96, 0])
    probe, inner_outer_distance = np.array([inner, outer], np.float32), sqrt(0.52**2 + 0.36**2)
    alpha_in, d_out, alpha_out, d_in = sqrt(0.4), 1.2, sqrt(0.08), sqrt(0.8)
    w_in, w_out = (1 / (1 + exp((alpha - 0.5) / 0.5)) for alpha in (alpha_in, alpha_out))
    comparison = GALLERY.compare(probe, THRESHOLDS)
    assert compute_inner_outer_distance(probe) == pytest.approx(inner_outer_distance)
    assert comparison.score == pytest.approx((2.5 - w_in - w_out) * inner_outer_distance + w_in * d_out + w_out * d_in)
    assert [neighbour.photo_id for neighbour in comparison.neighbours] == [7, 8]


@pytest.mark.parametrize("thresholds", [THRESHOLDS, OLDER_THRESHOLDS], ids=["templates", "older"])
@pytest.mark.parametrize(
    ("inner", "outer", "match", "finding"),
    [
        ((A, 0.5), (A, 0.6), "Person A", "This face resembles Person A. A face swap can resemble them too"),
        ((A, 1.4), (A, 0.5), "Person A", "The outer face resembles Person A much more closely than the inner face"),
        ((B, 0.4), (A, 0.5), "Person B", "The inner face resembles Person B; the outer face resembles Person A."),
        ((A, 1.1), (B, 1.1), None, "not near enough to anyone enrolled"),
    ],
)
def test_finding_says_resembles_and_never_matches(thresholds, inner, outer, match, finding):
    comparison = GALLERY.compare(np.array([offset_vector(*inner), offset_vector(*outer)]), thresholds)
    assert (comparison.match, comparison.claim) == (match, None)
    assert finding in comparison.finding and "match" not in comparison.finding


@pytest.mark.parametrize(
    ("distances", "claim", "older_claim", "finding"),
    [
        (
            (0.5, 0.5),
            "consistent",
            "consistent",
            "Consistent with the claim. This face resembles Person B. A face swap",
        ),
        ((1.2, 1.2), "cannot_tell", "cannot_tell", "Cannot tell whether this is Person B. That is common"),
        ((1.4, 1.2), "cannot_tell", "cannot_tell", "Cannot tell whether this is Person B. That is common"),
        ((1.4, 0.5), "cannot_tell", "cannot_tell", "Cannot tell whether this is Person B. The outer face resembles"),
        ((1.4, 1.4), "different_person", "cannot_tell", "a different person from Person B"),
    ],
)
def test_claim_has_three_answers_and_an_older_bundle_never_rejects(distances, claim, older_claim, finding):
    gallery, probe = GALLERY.select_person("Person B"), np.array([offset_vector(B, value) for value in distances])
    comparison = gallery.compare(probe, THRESHOLDS)
    assert (comparison.claim, gallery.compare(probe, OLDER_THRESHOLDS).claim) == (claim, older_claim)
    assert finding in comparison.finding and [neighbour.photo_id for neighbour in comparison.neighbours] == [8, 8]


def test_probe_that_resembles_two_people_equally_gets_no_match():
    probes = [normalize(np.array([A + weight * B] * 2)) for weight in (0.9, 0.5)]
    assert [GALLERY.compare(probe, THRESHOLDS).match for probe in probes] == [None, "Person A"]


def test_match_must_exceed_the_similarity_between_enrolled_people():
    probe = np.array([offset_vector(A, 0.8)] * 2)
    galleries = [
        Gallery([7, 8], GALLERY.people, normalize(np.array([[A, A], [other] * 2]))) for other in (B, 4 * A + 3 * B - C)
    ]
    assert [gallery.compare(probe, THRESHOLDS).match for gallery in galleries] == ["Person A", None]


def test_template_matches_a_probe_that_no_single_reference_matches():
    rng = np.random.default_rng(0)
    probe, *references = normalize(rng.normal(size=512) + 1.2 * rng.normal(size=(9, 2, 512)))
    matches = [
        Gallery(range(count), ["Person A"] * count, np.array(references[:count])).compare(probe, THRESHOLDS).match
        for count in (1, 8)
    ]
    assert matches == [None, "Person A"]


def test_shortlist_search_equals_exact_search():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(80, 384))  # real embeddings span far fewer dimensions than they have
    enrolled, probes = (normalize(rng.normal(size=(count, 2, 80)) @ mixing) for count in (50 * SHORTLIST_SIZE, 50))
    gallery = Gallery(range(len(enrolled)), ["someone"] * len(enrolled), enrolled)
    expected = compute_pairwise_distances(probes, enrolled).argmin(2).T.tolist()
    assert [gallery.find_nearest(probe)[0] for probe in probes] == expected


def test_image_threshold_extrapolates_to_large_galleries():
    rng = np.random.default_rng(0)
    measured, enrolled, impostors = (normalize(rng.normal(size=(count, 2, 48))) for count in (500, 10_000, 1_000))
    below, shrinkage = fit_impostor_tail(compute_pairwise_distances(measured, measured).min(0)[np.triu_indices(500, 1)])
    thresholds = THRESHOLDS.model_copy(update={"name_below": below, "name_shrinkage": shrinkage})
    distances = compute_pairwise_distances(impostors, enrolled).min(0)
    assert np.mean(distances < thresholds.compute_match_threshold(1)) > FALSE_MATCH_RATE / 2
    for size in (1, 100, 10_000):
        assert np.mean(distances[:, :size].min(1) < thresholds.compute_match_threshold(size)) < 0.01


def test_template_thresholds_hold_their_error_rates_on_the_test_split_and_in_large_galleries():
    rng = np.random.default_rng(0)
    samples = [Sample(Path(f"{index}.jpg"), "real", str(index // 3)) for index in range(600)]
    dataset = make_predictions(
        samples, normalize(rng.normal(size=(200, 1, 48)).repeat(3, 0) + rng.normal(size=(600, 2, 48)))
    )
    fitted = fit_template_thresholds([dataset], THRESHOLDS)
    test_split = dataset.select_rows([sample.is_test_split for sample in samples])
    mated, impostor = compute_template_scores(test_split, THRESHOLDS, single_file=False)
    assert np.mean(mated > fitted.match_above) > 0.9 and np.mean(mated < fitted.different_below) <= 0.01
    assert 0.002 < np.mean(impostor > fitted.match_above) < 0.01
    probes, enrolled = (normalize(rng.normal(size=(count, 2, 48))) for count in (500, 3000))
    highest = THRESHOLDS.compute_similarities(probes, enrolled).max((0, 2))
    assert np.mean(highest > fitted.compute_match_threshold(3000)) < 0.01
    assert fit_template_thresholds([dataset.select_rows(np.arange(600) < 30)], THRESHOLDS) is None


def test_celeb_df_trials_take_references_from_other_videos_of_both_people():
    stems = ["id0_0001_f20", "id0_0001_f60", "id0_0002_f20", "id1_0001_f20", "id0_id1_0001_f20"]
    samples = assign_people([Sample(Path(f"{stem}.jpg"), "fake" if "_id" in stem else "real") for stem in stems])
    trials = Trials.from_predictions(make_predictions(samples, np.array([[A, A]] * 5)))
    assert [[*gallery.photo_ids] for gallery in trials.galleries] == [[2], [2], [0, 1], [2], [3]]
    assert trials.is_cross_video and trials.probes.forged.tolist() == [False, False, False, True, True]


def test_impostors_in_a_dense_region_are_neither_matched_nor_merged():
    rng = np.random.default_rng(0)
    centre = rng.normal(size=128)

    def sample_faces(count, density):
        return normalize((density * centre + rng.normal(size=(count, 128)))[:, None].repeat(2, 1))

    centroids = compute_centroids(np.concatenate([sample_faces(1000, 0), sample_faces(60, 2)]))
    crowding = DensityModel.from_embeddings(centroids, sample_faces(200, 0))
    (enrolled, impostor), (other,) = sample_faces(2, 2), sample_faces(1, 0)
    gallery = Gallery([1, 2], ["Person A", "Person B"], np.array([enrolled, other]))
    template = TemplateThresholds(match_above=0.15, match_growth=0, different_below=-1)
    for plain in (OLDER_THRESHOLDS, OLDER_THRESHOLDS.model_copy(update={"template": template})):
        thresholds = IdentityThresholds.model_validate_json(
            plain.model_copy(update={"crowding": crowding}).model_dump_json()
        )
        assert [gallery.compare(impostor, value).match for value in (plain, thresholds)] == ["Person A", None]
        assert gallery.compare(normalize(enrolled + 0.05 * sample_faces(1, 0)[0]), thresholds).match == "Person A"
        assert gallery.compare(normalize(other + 0.8 * sample_faces(1, 0)[0]), thresholds).match == "Person B"
    tracker = Tracker(thresholds)
    track_ids = [tracker.assign_tracks([[0, 0, 9, 9]], [face], is_scene_change=True) for face in (enrolled, impostor)]
    assert track_ids == [[0], [1]]


@given(seeds, st.lists(st.integers(0, 3), min_size=1, max_size=8))
def test_enrolment_accepts_the_enrolled_person_or_a_strict_majority(seed, people):
    rng, people = np.random.default_rng(seed), np.array(people)
    identities, indices = rng.normal(size=(4, 1, 256)), [*range(len(people))]
    photos = normalize(identities[people] + 0.6 * rng.normal(size=(len(people), 2, 256)))
    in_majority = 2 * np.bincount(people)[people] > len(people)
    assert select_same_person(photos, photos[:0], 1.1, indices) == np.flatnonzero(in_majority).tolist()
    enrolled = normalize(identities[:1].repeat(2, 1))
    assert select_same_person(photos, enrolled, 1.1, indices) == np.flatnonzero(people == 0).tolist()


def test_enrolment_gives_the_frames_of_a_video_one_vote():
    candidates = np.array([[A, A]] * 8 + [[B, B]] * 2)
    assert select_same_person(candidates, candidates[:0], 1.1, [0] * 8 + [1, 2]) == [8, 9]
