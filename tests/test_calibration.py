"""The bounds on error rates, the mixture of both kinds of forgery, and the `manipulation` field."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from facewitness.datasets.sample import Sample
from facewitness.evaluation.cross_validation import fit_with_error_rates
from facewitness.evaluation.fit_calibration import DatasetRole, ScoredSet, fit_calibration
from facewitness.evaluation.held_out import list_calibration_datasets
from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.pipeline.decision import build_file_result
from facewitness.pipeline.observation import FaceObservation
from facewitness.scoring.calibration import Calibration, GeneratedModel, Term, compute_probability

CURRENT, GENERATED = DatasetRole(has_current_swaps=True), DatasetRole(is_generated=True)
MIXTURE = Calibration(
    terms={"cdc": Term(weight=1)},
    bias=0,
    generated=GeneratedModel(
        terms={"cdc_generated": Term(weight=0.25), "teachers_generated": Term(weight=0.75)}, bias=0, mixture_weight=0.25
    ),
    no_sign_below=0.3,
    likely_above=0.8,
    fitted_on=[],
)


def sample_set(name, genuine_count, forged_count, *, role=None, seed=0, **separations):
    """Each signal in `separations` is a unit normal, whose mean is higher by that separation for forgeries."""
    rng, forged = np.random.default_rng(seed), np.arange(genuine_count + forged_count) >= genuine_count
    signals = {signal: rng.normal(separation * forged) for signal, separation in separations.items()}
    return ScoredSet(name, signals, forged, role or DatasetRole())


def measure_rate(calibration, dataset, verdict):
    probabilities = compute_probability(dataset.compute_log_likelihood_ratios(calibration))
    return np.mean([calibration.get_verdict(probability) == verdict for probability in probabilities])


@pytest.mark.parametrize("separation", [-0.5, 0.5, 2])
def test_few_unseen_current_swaps_are_cleared(separation):
    easy, current = (
        sample_set("easy", 1000, 1000, cdc=3),
        sample_set("new", 300, 300, role=CURRENT, seed=1, cdc=separation),
    )
    calibration = fit_calibration([easy, current])
    assert measure_rate(calibration, sample_set("unseen", 0, 3000, seed=2, cdc=separation), "no_sign_of_forgery") <= 0.1
    assert measure_rate(calibration, sample_set("unseen", 3000, 0, seed=3, cdc=0), "likely_forged") <= 0.02


def test_set_weight_limits_its_influence_on_the_slope():
    hard, shortcut = sample_set("hard", 2000, 2000, cdc=1), sample_set("shortcut", 2000, 2000, seed=1, cdc=6)
    shortcut.signals["cdc"] -= 2.5  # both sets now have the midpoint 0.5
    slopes = [
        fit_calibration([hard, replace(shortcut, role=DatasetRole(weight=weight))]).get_weight("cdc")
        for weight in (1, 0.25)
    ]
    assert fit_calibration([hard]).get_weight("cdc") < slopes[1] < slopes[0]


def test_both_kinds_of_forgery_share_one_false_positive_bound():
    swaps = sample_set("swaps", 3000, 1000, cdc=4, cdc_generated=0)
    generated = sample_set("generated", 0, 300, role=GENERATED, seed=1, cdc=0, cdc_generated=4)
    calibration = fit_calibration([swaps, generated])
    assert [*calibration.generated.terms] == ["cdc_generated"]
    assert calibration.terms == fit_calibration([swaps]).terms
    assert measure_rate(calibration, swaps.select_rows(~swaps.forged), "likely_forged") <= 0.01
    assert measure_rate(calibration, swaps.select_rows(swaps.forged), "likely_forged") > 0.7
    assert measure_rate(calibration, generated, "likely_forged") > 0.7


def test_generated_faces_are_ignored_without_a_generated_head():
    swaps, generated = sample_set("swaps", 500, 500, cdc=2), sample_set("generated", 0, 300, role=GENERATED, cdc=-2)
    assert fit_calibration([swaps, generated]) == fit_calibration([swaps])


def test_generated_model_is_kept_without_generated_faces():
    swaps = sample_set("swaps", 500, 500, cdc=2, cdc_generated=0)
    assert fit_calibration([swaps], generated=MIXTURE.generated).generated == MIXTURE.generated


@pytest.mark.parametrize(
    ("swap_logit", "generated_logit", "verdict", "manipulation"),
    [
        (4, -4, "likely_forged", "swap_or_reenactment"),
        (-4, 4, "likely_forged", "generated"),
        (-4, 1, "inconclusive", None),
        (-4, -4, "no_sign_of_forgery", None),
    ],
)
def test_result_names_the_manipulation(swap_logit, generated_logit, verdict, manipulation):
    signals = {"cdc": swap_logit, "cdc_generated": generated_logit - 3, "teachers_generated": generated_logit + 1}
    result = build_file_result(None, [[FaceObservation(0, [0, 0, 99, 99], signals, [])]], MIXTURE, 0.5)
    ratio = 0.75 * np.exp(swap_logit) + 0.25 * np.exp(generated_logit)
    assert result.probability == pytest.approx(ratio / (1 + ratio), abs=1e-4)
    assert (result.verdict, result.manipulation, result.faces[0].manipulation) == (verdict, manipulation, manipulation)
    assert result.faces[0].signals["generated"] == generated_logit


def test_error_rates_count_files_and_come_from_other_folds():
    scores = np.where(np.arange(100) < 50, -3.0, 3.0) + np.arange(100) % 2 / 10
    scores[0] = 9  # a fit on this genuine file would put the threshold at its score
    samples = [Sample(Path(f"{index}.mp4"), "real" if index < 50 else "fake", str(index)) for index in range(100)]
    faces = [SimpleNamespace(sample=sample) for sample in samples for _ in range(2)]
    observations = [FaceObservation(0, [0, 0, 99, 99], {"cdc": score}, []) for score in scores.repeat(2)]
    dataset = DatasetPredictions("videos", faces, observations, np.empty((200, 2, 0)), CURRENT)
    rates = fit_with_error_rates([dataset]).error_rates
    false_positives, cleared = rates["likely_forged"].genuine, rates["no_sign_of_forgery"].current_swaps
    assert (false_positives.count, false_positives.total, cleared.count, cleared.total) == (1, 50, 0, 50)
    assert false_positives.low < false_positives.value == 0.02 < false_positives.high


def test_test_only_datasets_never_fit(tmp_path):
    for name in ("sd3", "stylegan2"):
        (tmp_path / "bench" / name).mkdir(parents=True)
    assert list_calibration_datasets(["ffpp/val", "ffpp/test", "bench/stylegan2"], tmp_path) == (
        "ffpp/val",
        "bench/sd3",
    )
