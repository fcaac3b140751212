import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facewitness import Result
from facewitness.errors import DatasetError
from facewitness.evaluation import metrics
from facewitness.evaluation.fit_calibration import ScoredSet, compute_balanced_weights, fit_calibration
from facewitness.report.messages import format_percent
from facewitness.scoring.calibration import compute_probability
from facewitness.scoring.occlusion import compute_occlusion_map


def create_normal_set(genuine, forged, *, separation=2.0, shift=0.0, seed=0):
    """Unit normals whose log-likelihood ratio is separation * (score - shift) - separation**2 / 2."""
    labels = np.arange(genuine + forged) >= genuine
    return ScoredSet("set", {"cdc": np.random.default_rng(seed).normal(separation * labels + shift)}, labels)


def test_fit_recovers_likelihood_ratio_with_imbalanced_classes():
    fitted = fit_calibration([create_normal_set(20_000, 2_000)])
    scores = np.linspace(-2, 4, 13)
    assert compute_probability(fitted.compute_log_likelihood_ratio({"cdc": scores})) == pytest.approx(
        compute_probability(2 * scores - 2), abs=0.04
    )


def test_balanced_weights_equalize_datasets_and_classes():
    weights = compute_balanced_weights([create_normal_set(1, 2).forged, create_normal_set(4, 0).forged])
    assert weights == pytest.approx([1 / 4, 1 / 4, 1 / 4, 1 / 16, 1 / 16, 1 / 16, 1 / 16])


def test_thresholds_bound_false_positive_and_false_negative_rates():
    easy, hard = (
        [create_normal_set(2_000, 2_000, seed=seed) for seed in range(5)],
        create_normal_set(2_000, 0, shift=1.2),
    )
    fitted = fit_calibration([*easy, hard])
    assert np.mean(compute_probability(fitted.compute_log_likelihood_ratio(hard.signals)) > fitted.likely_above) <= 0.03
    forged = np.concatenate([dataset.signals["cdc"][dataset.forged] for dataset in easy])
    assert (
        0.05
        < np.mean(compute_probability(fitted.compute_log_likelihood_ratio({"cdc": forged})) < fitted.no_sign_below)
        <= 0.20
    )
    assert fitted.no_sign_below <= 0.35


@pytest.mark.parametrize("separation", [0, -2])
def test_uninformative_signal_is_always_inconclusive(separation):
    uninformative = create_normal_set(500, 500, separation=separation)
    fitted = fit_calibration([uninformative])
    assert {
        fitted.get_verdict(p) for p in compute_probability(fitted.compute_log_likelihood_ratio(uninformative.signals))
    } == {"inconclusive"}


@pytest.mark.parametrize(("separation", "weight"), [(1, 1), (0, 0), (-1, 0)])
def test_second_signal_is_weighted_by_separation_and_ignored_when_missing(separation, weight):
    first, second = (
        create_normal_set(9_000, 9_000),
        create_normal_set(9_000, 9_000, separation=separation, shift=5, seed=1),
    )
    both = ScoredSet("both", {"cdc": first.signals["cdc"], "ict": second.signals["cdc"]}, first.forged)
    fitted = fit_calibration([both, create_normal_set(9_000, 9_000, seed=2)])
    assert fitted.get_weight("ict") == pytest.approx(0.9 * weight, abs=0.1)  # the ridge takes a tenth
    assert (
        fitted.compute_log_likelihood_ratio({"cdc": 1})
        == fitted.compute_log_likelihood_ratio({"cdc": 1, "ict": np.nan})
        == pytest.approx(0, abs=0.1)
    )


@pytest.mark.parametrize(("genuine_shift", "has_weight"), [(0, True), (9, False)])
def test_reference_term_only_raises_probability_within_false_positive_bound(genuine_shift, has_weight):
    def create_matched_set(genuine, forged, shift):
        rest, scores = (
            create_normal_set(genuine, forged, seed=1),
            create_normal_set(genuine, forged, shift=shift, seed=2),
        )
        return ScoredSet("matched", rest.signals | {"ict_ref": scores.signals["cdc"]}, rest.forged)

    plain, same_clip, genuine = (
        [create_normal_set(5_000, 5_000)],
        create_matched_set(3_000, 3_000, 0),
        create_matched_set(3_000, 0, genuine_shift),
    )
    without, fitted = fit_calibration(plain), fit_calibration(plain, [same_clip, genuine])
    assert fitted.model_dump(exclude={"terms": {"ict_ref"}}) == without.model_dump(exclude={"terms": {"ict_ref"}})
    assert fitted.compute_log_likelihood_ratio({"cdc": 1, "ict_ref": -9}) == without.compute_log_likelihood_ratio(
        {"cdc": 1}
    )
    assert (fitted.get_weight("ict_ref") > 0.5) == has_weight
    assert (
        np.mean(compute_probability(fitted.compute_log_likelihood_ratio(genuine.signals)) > fitted.likely_above) <= 0.03
    )


def test_fit_rejects_single_class():
    with pytest.raises(DatasetError, match="both"):
        fit_calibration([create_normal_set(10, 0)])


def test_occlusion_map_groups_cells_into_patches():
    features = np.random.default_rng(0).normal(size=(3, 12, 12)).astype(np.float32)
    expected = features.reshape(3, 6, 2, 6, 2).sum((0, 2, 4))
    assert compute_occlusion_map(features, lambda batch: batch.sum((1, 2, 3))) == pytest.approx(expected, abs=1e-4)


def test_occlusion_map_equals_cell_contributions_for_linear_head():
    features = np.random.default_rng(0).normal(size=(5, 7, 7)).astype(np.float32)
    assert compute_occlusion_map(features, lambda batch: batch.sum((1, 2, 3)) + 3) == pytest.approx(
        features.sum(0), abs=1e-4
    )


def test_result_without_face_rejects_probability():
    with pytest.raises(ValueError, match="no_face"):
        Result("a.jpg", "image", "no_face", probability=0.1)


def test_format_percent_never_rounds_to_certainty():
    assert [format_percent(p) for p in (0, 0.004, 0.5, 0.996, 1)] == [
        "under 1%",
        "under 1%",
        "50%",
        "over 99%",
        "over 99%",
    ]


@given(st.lists(st.integers(0, 5), min_size=1), st.lists(st.integers(0, 5), min_size=1))
def test_auc_equals_fraction_of_correctly_ordered_pairs(genuine, forged):
    pairs = np.mean([(f > g) + (f == g) / 2 for f in forged for g in genuine])
    assert metrics.compute_auc(genuine + forged, [False] * len(genuine) + [True] * len(forged)) == pytest.approx(pairs)


def test_bootstrap_interval_is_unchanged_by_duplicate_files():
    dataset, people = create_normal_set(20, 20, separation=1), [str(number) for number in range(40)]
    estimate = metrics.compute_auc_interval(dataset.signals["cdc"], dataset.forged, people)
    assert estimate == metrics.compute_auc_interval(
        np.tile(dataset.signals["cdc"], 4), np.tile(dataset.forged, 4), people * 4
    )
    assert estimate.low < estimate.value < estimate.high


def test_verification_accuracy_selects_threshold_out_of_fold():
    assert metrics.compute_verification_accuracy([1, 1, 5, 5], [1, 1, 0, 0], folds=2) == 1
    assert (
        metrics.compute_verification_accuracy([1, 3, 2, 4], [1, 1, 0, 0], folds=2) == 0.5
    )  # one threshold would get 0.75


def test_wilson_interval_ece_and_brier_score_match_known_values():
    assert str(metrics.compute_wilson_interval(0.1, 100)) == "10.0 (5.5 to 17.4)"
    case = [0.1, 0.1, 0.9, 1.0], [0, 1, 1, 1], [1, 1, 1, 1]
    assert metrics.compute_calibration_error(*case) == pytest.approx(0.5 * 0.4 + 0.5 * 0.05)
    assert metrics.compute_brier_score(*case) == pytest.approx((0.01 + 0.81 + 0.01) / 4)


def test_equal_error_threshold_equalizes_the_rates_and_does_not_minimize_their_sum():
    """For these distributions, the rates are equal at 1.0, and their sum is smallest near 1.3."""
    rng = np.random.default_rng(0)
    mated, impostor = rng.normal(0.5, 0.5, 5_000), rng.normal(1.1, 0.1, 50_000)
    labels = np.arange(55_000) < len(mated)
    threshold = metrics.compute_equal_error_threshold(np.concatenate([mated, impostor]), labels)
    assert threshold == pytest.approx(1.0, abs=0.01)
    assert np.mean(mated > threshold) == pytest.approx(np.mean(impostor < threshold), abs=1e-3)


def test_equal_error_threshold_of_separable_classes_is_in_the_middle_of_the_margin():
    assert metrics.compute_equal_error_threshold([1, 2, 6, 7], [True, True, False, False]) == 4


def test_coarse_occlusion_map_has_scale_of_default_map():
    features, compute_total = np.ones((3, 12, 12), np.float32), lambda batch: batch.sum((1, 2, 3))
    default, coarse = compute_occlusion_map(features, compute_total), compute_occlusion_map(features, compute_total, 4)
    assert (default.shape, coarse.shape) == ((6, 6), (4, 4))
    assert [*default.flat, *coarse.flat] == pytest.approx([12] * 52)
