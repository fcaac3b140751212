"""Turn checkpoints into a calibrated model bundle: `python -m export.bundle CDC --data DIR --out DIR`."""

import argparse
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from export.network_source import BundleSource, open_network_source
from facewitness.bundle import MANIFEST, Manifest
from facewitness.bundle.registry import BUNDLE_NETWORKS, TEACHER_NETWORKS
from facewitness.datasets.face_cache import FaceCache
from facewitness.datasets.loaders import load_identity_samples
from facewitness.errors import BundleError, DatasetError
from facewitness.evaluation.cross_validation import fit_with_error_rates
from facewitness.evaluation.fit_calibration import copy_reference_term
from facewitness.evaluation.fit_identity import compute_centroids
from facewitness.evaluation.held_out import HeldOut, list_calibration_datasets
from facewitness.evaluation.output_cache import enable_output_cache
from facewitness.evaluation.predictions import DatasetPredictions
from facewitness.pipeline.face_scorer import FaceScorer
from facewitness.runtime.face_detection import open_face_detector
from facewitness.runtime.predictors import IctPredictor, open_predictors
from facewitness.scoring.identity import Embeddings
from facewitness.utils.hashing import hash_file
from train.cdc_recipe import CdcRecipe
from train.cli import add_data_options, report_errors
from train.ict_recipe import IctData, IctRecipe

MAX_CLUSTERED_IMAGES = 6000
FRAMES_PER_VIDEO = 8


def get_held_out_datasets(origins: Mapping[str, Mapping[str, Any]], data_directory: Path) -> HeldOut:
    """Return the validation sets of the recipes in `origins`, which is keyed by network name, and the bench sets.

    CDC's identity datasets are impostors for ICT, unless ICT was trained on them too.
    """
    cdc = CdcRecipe.model_validate(origins["cdc"]["recipe"]).data
    calibration = list_calibration_datasets((cdc.validation, *cdc.watch), data_directory)
    if "ict" not in origins:
        return HeldOut(calibration)
    ict = _get_ict_data_config(origins["ict"])
    impostors = (source.path for source in cdc.sources if source.layout == "people" and source.path not in ict.people)
    swaps = dict.fromkeys([*ict.watch, *(name for name in calibration if name == "bench/celebdf")])
    return HeldOut(calibration, ict.verification, tuple(swaps), tuple(impostors))


def export_bundle(
    paths: Mapping[str, Path],
    data_directory: Path,
    output_directory: Path,
    cache_directory: Path,
    *,
    refit_identity: bool = False,
) -> Manifest:
    """Export the checkpoint or bundle of each network in `paths`. Nothing is written until every check has passed.

    An ICT from a bundle keeps that bundle's identity thresholds and reference term, unless `refit_identity`.
    """
    is_occupied = output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir()))
    if is_occupied and not (output_directory / MANIFEST).exists():
        raise BundleError(f"{output_directory} contains something other than a model bundle: choose another --out")
    sources = {name: open_network_source(name, path, data_directory) for name, path in paths.items()}
    origins, ict_source = {name: source.origin for name, source in sources.items()}, sources.get("ict")
    previous = ict_source.manifest if isinstance(ict_source, BundleSource) and not refit_identity else None
    held_out, cache = get_held_out_datasets(origins, data_directory), FaceCache(cache_directory, open_face_detector())
    datasets = {
        name: cache.load_faces(held_out.load_samples(data_directory, name), FRAMES_PER_VIDEO, name)
        for name in dict.fromkeys([*held_out.calibration, *([] if previous else held_out.identity_names)])
    }
    if empty_names := [name for name, faces in datasets.items() if not faces]:
        raise DatasetError(f"no face was found in {', '.join(empty_names)}")
    calibration_faces = [face for name in held_out.calibration for face in datasets[name]]

    with TemporaryDirectory() as temporary_directory:
        staging = Path(temporary_directory)
        entries = {name: source.write_files(calibration_faces, staging) for name, source in sources.items()}
        scorer = FaceScorer(open_predictors(staging, entries))
        enable_output_cache(scorer.predictors, cache_directory)
        predictions = {
            name: DatasetPredictions.from_faces(
                name, faces, scorer, skipped_networks=TEACHER_NETWORKS if name in held_out.impostors else ()
            )
            for name, faces in datasets.items()
        }
        centroids = None
        if scorer.ict and not previous:
            impostors, config = [predictions[name] for name in held_out.impostors], _get_ict_data_config(origins["ict"])
            centroids = _fit_centroids(scorer.ict, config, impostors, data_directory, cache)
        fields = _fit_manifest_fields(held_out, predictions, centroids, previous)
        if not entries.keys().isdisjoint(TEACHER_NETWORKS):
            predictions = {name: dataset.drop_teacher_signals() for name, dataset in predictions.items()}
            fields["fast_calibration"] = _fit_manifest_fields(held_out, predictions, centroids, previous)["calibration"]
        fields["terms"] = CdcRecipe.model_validate(origins["cdc"]["recipe"]).data.terms
        fields["sha256"] = {file.name: hash_file(file) for file in sorted(staging.iterdir())}
        manifest = Manifest.model_validate(fields | {name: dict(entry) for name, entry in entries.items()})
        (staging / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n", "utf-8")
        output_directory.mkdir(parents=True, exist_ok=True)
        for name in (*manifest.sha256, MANIFEST):
            shutil.copyfile(staging / name, output_directory / name)
    return manifest


def _fit_manifest_fields(
    held_out: HeldOut,
    predictions: Mapping[str, DatasetPredictions],
    centroids: Embeddings | None,
    previous: Manifest | None,
) -> dict[str, Any]:
    """Return `calibration` and `identity_scale`. What concerns references is copied from `previous`, if given."""
    thresholds, matched_sets = (None, []) if centroids is None else held_out.fit_identity(predictions, centroids)
    calibration = fit_with_error_rates(held_out.select_calibration_sets(predictions), matched_sets=matched_sets)
    if previous:
        calibration, thresholds = copy_reference_term(previous.calibration, calibration), previous.identity_scale
    return {"calibration": calibration, "identity_scale": thresholds}


def _get_ict_data_config(origin: Mapping[str, Any]) -> IctData:
    """A converted ICT has no recipe, and uses the datasets of the default recipe."""
    return (IctRecipe.model_validate(origin["recipe"]) if "recipe" in origin else IctRecipe.read("default")).data


def _fit_centroids(
    ict: IctPredictor, config: IctData, impostors: Sequence[DatasetPredictions], data_directory: Path, cache: FaceCache
) -> Embeddings:
    """Cluster ICT's training identities, and the development split of `impostors`."""
    samples = [sample for name in config.people for sample in load_identity_samples(data_directory / name)]
    stride = -(-len(samples) // MAX_CLUSTERED_IMAGES)
    faces = cache.load_faces(samples[::stride], config.frames_per_video, "ICT's training identities")
    embedding_sets = [ict.compute_embeddings([face.align_face(ict.crop) for face in faces])]
    for dataset in impostors:
        embedding_sets.append(dataset.select_rows([not sample.is_test_split for sample in dataset.samples]).embeddings)
    return np.concatenate([compute_centroids(embeddings) for embeddings in embedding_sets if len(embeddings)])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m export.bundle", description=__doc__)
    parser.add_argument("cdc", type=Path, metavar="checkpoint", help="student.safetensors from train.cdc, or a bundle")
    for name in [name for name in BUNDLE_NETWORKS if name != "cdc"]:
        parser.add_argument(f"--{name}", type=Path, help=f"a checkpoint of the network {name}, or a bundle")
    parser.add_argument("--out", type=Path, required=True, help="the bundle directory to write")
    parser.add_argument("--refit-identity", action="store_true", help="refit the thresholds of an ICT from a bundle")
    add_data_options(parser)
    options = parser.parse_args(arguments)
    with report_errors(parser):
        paths = {name: path for name in BUNDLE_NETWORKS if (path := getattr(options, name))}
        export_bundle(paths, options.data, options.out, options.cache, refit_identity=options.refit_identity)
    print(options.out)


if __name__ == "__main__":
    main()
