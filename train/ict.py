"""Train ICT: `python -m train.ict RECIPE --data DIR --out DIR`. Repeat the command to resume."""

from argparse import ArgumentParser
from collections.abc import Sequence

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from facewitness.datasets.face_cache import CachedFace
from facewitness.nets.ict import Ict
from facewitness.utils.atomic_write import write_atomically
from train import distributed
from train.cli import report_errors
from train.face_store import LoadedSources
from train.ict_batches import SwapBatches, group_by_person
from train.ict_init import ArcFaceClassifier, init_class_means, init_from_vit
from train.ict_recipe import IctRecipe, Stage
from train.ict_task import IctTask
from train.pair_batches import SWAPS, PairBatches
from train.recogniser import RECOGNISER_STAGE, align_embeddings, compute_class_centres, train_recogniser
from train.run import Run, parse_run
from train.training_videos import list_training_videos
from train.verification import VerificationSet

STAGE = "ict"


def train_ict(run: Run, recipe: IctRecipe, last_stage: str = STAGE) -> None:
    with run.claim_stage(STAGE, recipe):
        if run.get_checkpoint_path(STAGE).exists():
            return
        data, store = recipe.data, run.open_face_store(recipe.data.frames_per_video)
        verification = VerificationSet.load(store, data.verification)
        sources: LoadedSources = [(source, store.load_source(source)) for source in data.list_sources()]
        faces = [face for _, source_faces in sources for face in source_faces]
        people, validation_sets = group_by_person(faces), store.load_validation_sets(data.watch)
        embeddings = train_recogniser(run, recipe, faces, people, verification) if recipe.recogniser else None
        if last_stage == RECOGNISER_STAGE:
            return

        network, targets = _build_classifier(run, recipe, faces, people), None
        if embeddings is not None:
            targets = _load_targets(run, embeddings, network.ict, faces)
            network.centres.data = compute_class_centres(targets, people)
        network.freeze_layers(recipe.start.frozen_layers)
        crop = recipe.architecture.crop
        stages: dict[str, Stage | None] = {STAGE: recipe, "refining": recipe.refining, "finishing": recipe.finishing}
        for seed, (name, stage) in enumerate(stages.items(), recipe.seed):
            if stage is None:
                continue
            contrast_batches = None
            if mix := stage.contrast:
                contrast_batches = PairBatches(
                    store.load_mix(mix), mix, SWAPS, [crop], mix.batch_size, seed + len(stages)
                )
                sources += contrast_batches.sources
            batches = SwapBatches(faces, crop, stage, seed, network.centres, contrast_batches)
            task = IctTask(batches, network.centres, stage, crop, verification, validation_sets, run.device, targets)
            run.fit_stage(name, network, task, stage.schedule, seed)
        run.save_stage(STAGE, network.ict, recipe, list_training_videos(sources))


def _build_classifier(
    run: Run, recipe: IctRecipe, faces: Sequence[CachedFace], people: Sequence[Sequence[int]]
) -> ArcFaceClassifier:
    """A resumed run skips the initialisation, because its saved state replaces every weight."""
    torch.manual_seed(recipe.seed)
    network = ArcFaceClassifier(Ict(recipe.architecture), len(people)).to(run.device)
    if not run.has_started(STAGE):
        if run.start:
            run.load_start_weights(network.ict)
        elif recipe.start.pretrained:
            init_from_vit(network.ict, recipe.start.pretrained)
        if count := recipe.start.class_means:
            faces_by_person = [[faces[index] for index in indices[:count]] for indices in people]
            init_class_means(network, faces_by_person, recipe.schedule)
    return network


def _load_targets(run: Run, embeddings: Tensor, ict: Ict, faces: Sequence[CachedFace]) -> Tensor:
    """The rotation depends on ICT's initial weights, so the targets are stored for a resumed run."""
    if not (path := run.output_directory / STAGE / "targets.safetensors").exists():
        tensors = {"targets": align_embeddings(embeddings, ict, faces, run.device)}
        write_atomically(path, lambda temporary_path: save_file(tensors, temporary_path))
    return load_file(path)["targets"].to(run.device)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(prog="python -m train.ict", description=__doc__)
    parser.add_argument("--stage", choices=[RECOGNISER_STAGE, STAGE], default=STAGE, help="stop after this stage")
    with report_errors(parser):
        run, recipe, options = parse_run(parser, IctRecipe, arguments)
        if options.stage == RECOGNISER_STAGE and not recipe.recogniser:
            parser.error(f"the recipe has no stage {RECOGNISER_STAGE!r}")
        with distributed.join_process_group(run.device):
            train_ict(run, recipe, options.stage)
    print(run.get_checkpoint_path(options.stage))


if __name__ == "__main__":
    main()
