"""Fit a bundle's calibration and identity thresholds on datasets that its weights were not trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from facewitness.datasets.loaders import load_identity_samples, load_labelled_samples
from facewitness.datasets.sample import Sample
from facewitness.evaluation.fit_calibration import DatasetRole, ScoredSet
from facewitness.evaluation.fit_identity import fit_identity_thresholds
from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.scoring.identity import Embeddings, IdentityThresholds

MAX_IMPOSTOR_IMAGES = 2000  # per dataset, because all pairs are compared
SEEN_SOURCE_WEIGHT = 0.25  # other files of the same source are in the training data, so its scores are optimistic
BENCH_ROLES = {
    "bench/rwfs": DatasetRole(has_current_swaps=True, weight=SEEN_SOURCE_WEIGHT),
    "bench/sdfvd": DatasetRole(has_current_swaps=True),
    "bench/hidf": DatasetRole(has_current_swaps=True),
    "bench/hidf-photos": DatasetRole(has_current_swaps=True),
    "bench/celebdf": DatasetRole(),
    "bench/fakeavceleb": DatasetRole(),
    "bench/dfdc-crops": DatasetRole(weight=SEEN_SOURCE_WEIGHT),
    "bench/openforensics": DatasetRole(),
    "bench/lfw": DatasetRole(),
    "bench/sd3": DatasetRole(is_generated=True),
}
"""Each of these that is in the data directory fits the calibration, whether or not a recipe names it."""
TEST_ONLY_DATASETS = ("ffpp/test", "bench/stylegan2")


@dataclass(frozen=True)
class HeldOut:
    """Dataset names, by purpose."""

    calibration: tuple[str, ...]
    verification: str | None = None
    """Several genuine images of each person. None without ICT."""
    swaps: tuple[str, ...] = ()
    impostors: tuple[str, ...] = ()
    """Directories with one subdirectory per person, on which the false match rate is also bounded."""

    @property
    def identity_names(self) -> list[str]:
        return [*dict.fromkeys(filter(None, [self.verification, *self.swaps, *self.impostors]))]

    def load_samples(self, data_directory: Path, name: str) -> list[Sample]:
        if name in self.impostors:
            return load_identity_samples(data_directory / name)[:MAX_IMPOSTOR_IMAGES]
        return load_labelled_samples(data_directory / name, "val")

    def select_calibration_sets(self, predictions: Mapping[str, DatasetPredictions]) -> list[DatasetPredictions]:
        return [replace(predictions[name], role=BENCH_ROLES.get(name, DatasetRole())) for name in self.calibration]

    def fit_identity(
        self, predictions: Mapping[str, DatasetPredictions], centroids: Embeddings
    ) -> tuple[IdentityThresholds, list[ScoredSet]]:
        """Return the identity thresholds, and the faces that match a reference under them."""
        assert self.verification is not None
        swaps, impostors = ([predictions[name] for name in names] for names in (self.swaps, self.impostors))
        thresholds, trial_sets = fit_identity_thresholds(predictions[self.verification], impostors, swaps, centroids)
        matched_sets = [trials.get_matched_set(thresholds) for trials in trial_sets]
        return thresholds, [dataset for dataset in matched_sets if len(dataset.forged)]


def list_calibration_datasets(recipe_names: Sequence[str], data_directory: Path) -> tuple[str, ...]:
    """Return `recipe_names` and the bench sets in `data_directory`, without `TEST_ONLY_DATASETS`."""
    names = [*recipe_names, *(name for name in BENCH_ROLES if (data_directory / name).is_dir())]
    return tuple(name for name in dict.fromkeys(names) if name not in TEST_ONLY_DATASETS)
