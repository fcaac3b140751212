"""Recipes, processes and logs for the training tests."""

import subprocess
import sys

from helpers import ROOT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from train.recipe import RECIPES_DIRECTORY

VIT_WITHOUT_TEACHERS = {
    '"test_efficientnet"': '"test_vit"\ndepth = 2',
    "drop_path = 0.1": "drop_path = 0",
    "start_from_teachers = true": "teacher_weight = 0",
}
"""Replacements for the `smoke` recipe."""


def write_recipe(directory, name, replacements):
    """Write CDC's built-in recipe `name` with text `replacements`, and return its path as a string."""
    text = (RECIPES_DIRECTORY / "cdc" / f"{name}.toml").read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    (path := directory / "recipe.toml").write_text(text)
    return str(path)


def run_torchrun(module, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    subprocess.run([*launcher, *rendezvous, "-m", module, *arguments], cwd=ROOT, check=True)


def read_scalars(stage_directory):
    """Return the TensorBoard scalars of a stage by tag, and then by step.

    Files are ordered by their first event: the names of two from the same second do not always sort by age.
    """
    files = [EventAccumulator(str(path)).Reload() for path in stage_directory.glob("events.out.tfevents.*")]
    scalars = {}
    for events in sorted(files, key=EventAccumulator.FirstEventTimestamp):
        for tag in events.Tags()["scalars"]:
            scalars.setdefault(tag, {}).update({event.step: event.value for event in events.Scalars(tag)})
    return scalars
