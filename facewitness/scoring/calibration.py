"""Map signals to log-likelihood ratios and probabilities, and probabilities to verdicts."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from facewitness.results import Manipulation, Verdict
from facewitness.utils.config import StrictModel

GENERATED_SIGNAL = "generated"
"""The key of `FaceResult.signals` that holds the log-likelihood ratio of a wholly generated face."""


class Term(StrictModel):
    """One signal's contribution to the log-likelihood ratio: `weight * (score - neutral)`."""

    weight: float
    neutral: float = 0.0
    raises_only: bool = False
    """Clip a negative contribution to zero."""


class LinearModel(StrictModel):
    """The log-likelihood ratio of one kind of forgery against a genuine face."""

    terms: dict[str, Term]
    """By signal name."""
    bias: float

    @model_validator(mode="after")
    def _check_terms(self) -> Self:
        if not self.terms:
            raise ValueError("terms is empty: a calibration requires a term for at least one signal")
        return self

    def sum_terms(self, signals: Mapping[str, ArrayLike]) -> NDArray[np.float64]:
        """A missing or NaN signal contributes zero."""
        total = np.asarray(self.bias)
        for name, term in self.terms.items():
            scores = np.asarray(signals.get(name, np.nan), np.float64)
            contribution = np.nan_to_num(term.weight * (scores - term.neutral))
            total = total + (np.maximum(contribution, 0) if term.raises_only else contribution)
        return np.asarray(total)


class GeneratedModel(LinearModel):
    mixture_weight: float = Field(gt=0, lt=1)
    """The prior probability that a forgery is wholly generated."""


class Rate(StrictModel):
    """`count` of `total` files, with the 95% Wilson interval of that fraction."""

    count: NonNegativeInt
    total: PositiveInt
    low: float
    high: float

    @property
    def value(self) -> float:
        return self.count / self.total


class VerdictRates(StrictModel):
    """How often the judged files of each class get one verdict, cross-validated by person."""

    genuine: Rate
    forged: Rate
    """Every forgery, including those of the next two classes."""
    current_swaps: Rate | None = None
    generated: Rate | None = None


class Calibration(LinearModel):
    """The model of swaps and reenactments, with the verdict thresholds. Field names are keys of the manifest."""

    no_sign_below: float = Field(ge=0, le=0.5)
    likely_above: float = Field(ge=0.5, le=1)
    tail: float = Field(default=1.0, gt=0, le=1)
    """Scale of the exponential upper tail of genuine faces' log-likelihood ratios."""
    fitted_on: list[str]
    generated: GeneratedModel | None = None
    """None if the bundle does not check for wholly generated faces."""
    error_rates: dict[str, VerdictRates] | None = None
    """By verdict: `likely_forged` and `no_sign_of_forgery`."""

    @property
    def all_terms(self) -> dict[str, Term]:
        return self.terms | (self.generated.terms if self.generated else {})

    def compute_log_likelihood_ratio(self, signals: Mapping[str, ArrayLike]) -> NDArray[np.float64]:
        """Return log(P(signals | forged) / P(signals | genuine)), where a forgery is a mixture of both kinds."""
        if self.generated is None:
            return self.sum_terms(signals)
        return np.asarray(np.logaddexp(*self._compute_mixture_components(signals, self.generated)))

    def classify_manipulation(self, signals: Mapping[str, float]) -> Manipulation:
        """Return the more probable kind of forgery for one face."""
        if self.generated is None:
            return "swap_or_reenactment"
        swap_component, generated_component = self._compute_mixture_components(signals, self.generated)
        return "generated" if generated_component > swap_component else "swap_or_reenactment"

    def compute_generated_signal(self, signals: Mapping[str, float | None]) -> float | None:
        """Return the value of `GENERATED_SIGNAL`, or None if `signals` has no score that contributes to it."""
        scores = {name: score for name, score in signals.items() if score is not None}
        if self.generated is None or scores.keys().isdisjoint(self.generated.terms):
            return None
        return float(self.generated.sum_terms(scores))

    def select_signal(self, signal: str) -> Self:
        """Return a copy in which only `signal` and the bias of its model contribute."""
        model = self.generated if self.generated and signal in self.generated.terms else self
        terms = {signal: model.terms.get(signal, Term(weight=0))}
        return self.model_copy(update={"terms": terms, "bias": model.bias, "generated": None})

    def get_weight(self, signal: str) -> float:
        if signal == GENERATED_SIGNAL:
            return float(self.generated is not None)
        return self.all_terms.get(signal, Term(weight=0)).weight

    def get_verdict(self, probability: float) -> Verdict:
        if probability > self.likely_above:
            return Verdict.LIKELY_FORGED
        return Verdict.NO_SIGN_OF_FORGERY if probability < self.no_sign_below else Verdict.INCONCLUSIVE

    def _compute_mixture_components(
        self, signals: Mapping[str, ArrayLike], generated: GeneratedModel
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return (
            self.sum_terms(signals) + np.log1p(-generated.mixture_weight),
            generated.sum_terms(signals) + np.log(generated.mixture_weight),
        )


def compute_probability(log_likelihood_ratio: ArrayLike, prior: float = 0.5) -> NDArray[np.float64]:
    """Return the posterior probability of forgery."""
    log_odds = np.asarray(log_likelihood_ratio, np.float64) + np.log(prior / (1 - prior))
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))
