"""Train CDC: `python -m train.cdc RECIPE --data DIR --out DIR`. Repeat the command to resume."""

import logging
from argparse import ArgumentParser
from collections.abc import Sequence

from facewitness.errors import FacewitnessError
from train import adapted_teachers, distributed, separate_teachers
from train.autoencoder import write_decoded_packs
from train.cdc_recipe import CdcRecipe
from train.cli import report_errors
from train.run import parse_run

log = logging.getLogger("train")


def select_stages(recipe: CdcRecipe, requested_stage: str | None) -> list[str]:
    """Return the stages to run, in order. Each also trains the stages that it depends on."""
    if requested_stage is None:
        return ["teachers", "student"] if recipe.teachers else ["student"]
    if requested_stage in separate_teachers.TEACHER_STAGES:
        return ["teachers" if recipe.teachers else requested_stage]  # `teachers` has a head for each
    if getattr(recipe, requested_stage.replace("-", "_")) is None:
        raise FacewitnessError(f"the recipe has no stage {requested_stage!r}")
    return [requested_stage]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(prog="python -m train.cdc", description=__doc__)
    stage_names = [*separate_teachers.TEACHER_STAGES, *adapted_teachers.STAGES]
    parser.add_argument("--stage", choices=stage_names, help="train only this stage and those that it depends on")
    with report_errors(parser):
        run, recipe, options = parse_run(parser, CdcRecipe, arguments)
        if options.recipe == "default" and any(map(run.has_started, separate_teachers.TEACHER_STAGES)):
            log.info("%s holds separate teachers: resuming with the recipe two-teachers", run.output_directory)
            recipe = CdcRecipe.read("two-teachers")
        stages = select_stages(recipe, options.stage)
        train_stage = adapted_teachers.train_stage if recipe.teachers else separate_teachers.train_stage
        with distributed.join_process_group(run.device):
            write_decoded_packs(run, recipe.data)
            for stage in stages:
                train_stage(run, recipe, stage)
    print(run.get_checkpoint_path(stages[-1]))


if __name__ == "__main__":
    main()
