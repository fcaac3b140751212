"""Verdicts for faces and files, from constructed signals."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from facewitness import Verdict
from facewitness.evaluation.fit_calibration import ScoredSet, fit_calibration
from facewitness.media import MediaInfo
from facewitness.pipeline.decision import FRAMES_DISAGREE, HEAVY_COMPRESSION, NOT_COMPARED, build_file_result
from facewitness.pipeline.observation import FaceObservation
from facewitness.pipeline.tracking import FRAGMENT, merge_fragments
from facewitness.results import Provenance
from facewitness.scoring.calibration import Calibration
from facewitness.scoring.gallery import Comparison
from facewitness.scoring.verdicts import compute_verdict_thresholds

TERMS = {"cdc": {"weight": 1}, "ict_ref": {"weight": 1}}
CALIBRATION = Calibration(terms=TERMS, bias=0, no_sign_below=0.3, likely_above=0.8, tail=0.5, fitted_on=[])
CLEARED, INCONCLUSIVE, FLAGGED = Verdict.NO_SIGN_OF_FORGERY, Verdict.INCONCLUSIVE, Verdict.LIKELY_FORGED
CLEAR_SCORE, FLAG_SCORE = np.log(0.3 / 0.7), np.log(0.8 / 0.2)
FILE_BLOCKERS = {
    "decode_errors": ["it breaks off"],
    "provenance": Provenance(declares_ai=True),
    "info": MediaInfo(800, 600, "jpeg", jpeg_quality=20),
}

priors = st.floats(1e-6, 1 - 1e-6)
frame_scores = st.lists(st.sampled_from([-6, -4, -4, -3, -3, -1, 0.5, 3, None]), min_size=1, max_size=6)
track_lists = st.lists(st.tuples(frame_scores, st.sampled_from([40, 100, 400])), min_size=1, max_size=3)


def make_track(scores, side=100, start_time=0, left=0):
    """A score of None is a frame that fails the quality gate."""
    return [
        FaceObservation(start_time + index / 2, [left, 0, side, side], {"cdc": score or 0}, ["Dark."] * (score is None))
        for index, score in enumerate(scores)
    ]


def judge_image(scores, prior=0.5, calibration=CALIBRATION, sides=None):
    tracks = [make_track([score], side) for score, side in zip(scores, sides or [100] * len(scores), strict=True)]
    return build_file_result(None, tracks, calibration, prior)


def judge_video(*tracks, prior=0.5, calibration=CALIBRATION, **options):
    return build_file_result(None, tracks, calibration, prior, 60, **options)


def judge_merged_video(*tracks):
    return judge_video(*merge_fragments(dict(enumerate(tracks)), CALIBRATION).values())


def list_verdicts(result):
    return [result.verdict, *(face.verdict for face in result.faces)]


@settings(max_examples=200)
@given(track_lists, priors, st.booleans())
def test_cleared_file_has_no_suspect_frame_and_no_prominent_unjudged_face(specs, prior, smooth):
    result = judge_video(*(make_track(*spec) for spec in specs), prior=prior, smooth=smooth)
    for face, (scores, side) in zip(result.faces, specs, strict=True):
        judged = [score for score in scores if score is not None]
        if face.verdict is CLEARED:
            assert 2 * len(judged) >= len(scores) and max(judged) <= FLAG_SCORE and min(judged) < CLEAR_SCORE
        elif result.verdict is CLEARED:
            assert not judged and side < max(side for _, side in specs)


@given(track_lists, priors, st.sets(st.sampled_from(list(FILE_BLOCKERS)), min_size=1))
def test_file_blocker_turns_only_cleared_verdicts_inconclusive(specs, prior, names):
    tracks = [make_track(*spec) for spec in specs]
    plain = judge_video(*tracks, prior=prior)
    blocked = judge_video(*tracks, prior=prior, **{name: FILE_BLOCKERS[name] for name in names})
    assert list_verdicts(blocked) == [
        FLAGGED if verdict is FLAGGED else INCONCLUSIVE for verdict in list_verdicts(plain)
    ]
    assert (blocked.probability, blocked.fully_decoded) == (plain.probability, "decode_errors" not in names)
    assert (HEAVY_COMPRESSION in blocked.cautions) == ("info" in names)
    assert not any("video" in caution for caution in blocked.cautions)


def test_unjudged_faces_block_clearing_only_if_prominent():
    subject = make_track([-3] * 10)
    assert judge_video(subject, make_track([None] * 10, side=30)).verdict is CLEARED
    assert judge_video(subject, *[make_track([None] * 10, side=30)] * 6).verdict is INCONCLUSIVE
    assert judge_video(subject, make_track([None])).verdict is INCONCLUSIVE
    assert judge_video(make_track([-3] + [None] * 9)).verdict is INCONCLUSIVE


@settings(max_examples=100)
@given(track_lists, priors)
def test_prior_can_only_withhold_likely_forged(specs, prior):
    tracks = [make_track(*spec) for spec in specs]
    neutral, shifted = (list_verdicts(judge_video(*tracks, prior=value)) for value in (0.5, prior))
    for before, after in zip(neutral, shifted, strict=True):
        assert after is before or (prior < 0.5 and (before, after) == (FLAGGED, INCONCLUSIVE))


@pytest.mark.parametrize(
    ("score", "prior", "probability", "verdict"),
    [
        (np.log(9), 0.5, 0.9, FLAGGED),
        (np.log(9), 0.1, 0.5, INCONCLUSIVE),
        (np.log(0.94 / 0.06), 0.01, 0.1366, INCONCLUSIVE),
        (np.log(891), 0.01, 0.9, FLAGGED),
        (0, 0.99, 0.99, INCONCLUSIVE),
        (None, 0.99, 0.99, INCONCLUSIVE),
        (None, 0.01, 0.01, INCONCLUSIVE),
    ],
)
def test_probability_follows_bayes_rule_and_verdict_follows_evidence(score, prior, probability, verdict):
    result = judge_image([score], prior)
    assert (result.probability, list_verdicts(result)) == (probability, [verdict, verdict])


@pytest.mark.parametrize("prior", [0.05, 0.5, 0.9])
def test_verdict_thresholds_bound_reported_probabilities(prior):
    no_sign_below, likely_above = compute_verdict_thresholds(CALIBRATION, prior)
    for result in (judge_image([score], prior) for score in np.arange(-3, 6, 0.25)):
        assert (result.verdict is CLEARED) == (result.probability < no_sign_below)
        assert (result.verdict is FLAGGED) == (result.probability > likely_above)


@given(st.lists(st.tuples(st.floats(-300, 300), st.integers(40, 900)), min_size=1, max_size=30))
def test_image_never_outscores_its_highest_face_and_is_cleared_only_with_it(faces):
    scores, sides = zip(*faces, strict=True)
    whole, highest = judge_image(scores, sides=sides), judge_image([max(scores)])
    assert 0 <= whole.probability <= highest.probability + 1e-4
    assert (whole.verdict is CLEARED) == (highest.verdict is CLEARED)


def test_avatars_do_not_dilute_forged_subject():
    calibration = CALIBRATION.model_copy(update={"likely_above": 0.93, "tail": 0.84})
    result = judge_image([np.log(19), -2, -2, -2, -2], calibration=calibration, sides=[590, 45, 45, 45, 45])
    assert (result.verdict, result.probability) == (FLAGGED, pytest.approx(0.95, abs=0.002))


def test_small_forged_face_blocks_clearing():
    assert list_verdicts(judge_image([-4, 1.5], sides=[900, 45])) == [INCONCLUSIVE, CLEARED, FLAGGED]


@given(st.floats(-6, 6), st.integers(1, 200))
def test_static_video_scores_like_its_image(score, frame_count):
    expected = judge_image([score]).probability
    assert judge_video(make_track([score] * frame_count)).probability == pytest.approx(expected, abs=1e-4)


def test_crowds_and_long_videos_have_at_most_the_false_positive_rate_of_portraits():
    rng, forged = np.random.default_rng(0), np.arange(20_000) % 2 == 1
    fitted = fit_calibration([ScoredSet("set", {"cdc": rng.normal(2.0 * forged)}, forged)])
    portraits = [judge_image([score], calibration=fitted) for score in rng.normal(size=2000)]
    crowds = [
        judge_image(scores, calibration=fitted, sides=rng.integers(40, 400, 30).tolist())
        for scores in rng.normal(size=(100, 30))
    ]
    shots = 0.9 * rng.normal(size=(100, 20)).repeat(6, 1) + 0.43 * rng.normal(size=(100, 120))
    videos = [judge_video(make_track(scores), calibration=fitted) for scores in shots]
    portrait_rate, *rates = (
        np.mean([result.verdict is FLAGGED for result in results]) for results in (portraits, crowds, videos)
    )
    assert max(rates) <= portrait_rate


def test_three_forged_seconds_in_a_minute_are_flagged_and_located():
    result = judge_video(make_track([-2] * 120), make_track([-2] * 60 + [4] * 6 + [-2] * 54))
    assert list_verdicts(result) == [FLAGGED, CLEARED, FLAGGED]
    assert result.faces[1].suspect_spans == [[30, 32.5]] and 30 <= result.faces[1].time <= 32.5


@pytest.mark.parametrize("smooth", [True, False])
def test_one_forged_frame_blocks_clearing(smooth):
    assert judge_video(make_track([-4] * 60 + [2] + [-4] * 60), prior=0.01, smooth=smooth).verdict is INCONCLUSIVE


@pytest.mark.parametrize("start_time", [0, 8.5], ids=["entering", "leaving"])
def test_fragment_is_merged_and_does_not_raise_file_probability(start_time):
    speaker = make_track([0.08] * 16, start_time=0.5)
    result = judge_merged_video(speaker, make_track([1.05], start_time=start_time, left=120))
    (face,) = result.faces
    assert (result.probability, face.cautions) == (0.52, [f"In 1 of 17 frames: {FRAGMENT}"])
    assert [point.time for point in face.timeline if point.probability is None] == [start_time]


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (-3, [CLEARED, CLEARED]),
        (None, [CLEARED, CLEARED]),
        (0.5, [INCONCLUSIVE, INCONCLUSIVE]),
        (2, [INCONCLUSIVE, CLEARED, FLAGGED]),
    ],
)
def test_briefly_shown_suspect_face_blocks_clearing(score, expected):
    assert list_verdicts(judge_merged_video(make_track([-3] * 16), make_track([score], start_time=8))) == expected


@pytest.mark.parametrize(
    "other",
    [
        make_track([0], start_time=8, left=400),
        make_track([0], start_time=12),
        make_track([0], start_time=4, left=110),
        make_track([0, 0], start_time=8),
    ],
    ids=["elsewhere", "later", "simultaneous", "longer"],
)
def test_short_track_of_another_person_is_not_merged(other):
    assert len(judge_merged_video(make_track([-3] * 16), other).faces) == 2


@pytest.mark.parametrize(("matched_count", "match"), [(1, None), (5, None), (6, "Person A")])
def test_reference_signal_counts_only_if_most_frames_match(matched_count, match):
    comparisons = [Comparison(3, (), "Person A" if index < matched_count else None, "Text.") for index in range(10)]
    track = [
        replace(observation, head_in_frame=True).with_comparison(comparison)
        for observation, comparison in zip(make_track([-1] * 10), comparisons, strict=True)
    ]
    (face,) = judge_video(track).faces
    assert (face.match, face.probability == judge_image([-1]).probability) == (match, match is None)


@pytest.mark.parametrize(
    ("frame_claims", "claim", "finding"),
    [
        (["consistent"] * 3 + ["different_person"] * 2, "consistent", "consistent"),
        (["different_person"] * 3 + ["cannot_tell"], "different_person", "different_person"),
        (["different_person", "cannot_tell", "consistent"], "cannot_tell", "cannot_tell"),
        (["different_person", "consistent"], "cannot_tell", FRAMES_DISAGREE),
        ([None], "cannot_tell", NOT_COMPARED),
    ],
)
def test_claim_of_a_track_is_that_of_most_frames(frame_claims, claim, finding):
    track = [
        replace(observation, head_in_frame=value is not None).with_comparison(
            Comparison(0, (), "Person A" if value == "consistent" else None, value, value)
        )
        for observation, value in zip(make_track([-1] * len(frame_claims)), frame_claims, strict=True)
    ]
    (face,) = judge_video(track, has_claim=True).faces
    assert (face.claim, face.comparison, face.probability) == (claim, finding, judge_image([-1]).probability)
