"""Assemble a Hugging Face Space, and upload it: `python demo/space.py DIR [--upload OWNER/NAME]`."""

import argparse
import shutil
import tomllib
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from huggingface_hub import HfApi
from packaging.requirements import Requirement

from facewitness.bundle import Bundle
from facewitness.errors import FacewitnessError
from facewitness.references.store import FILE as REFERENCES
from facewitness.report.summary import describe_scope

ROOT = Path(__file__).parents[1]
ZERO_GPU_PYTHON = "3.12"  # the latest that ZeroGPU offers
PLATFORM_OVERRIDES = {
    "pydantic": "pydantic",  # Spaces install gradio[oauth,mcp], which caps it below the project's minimum version
    "torch": "torch==2.13.0",  # the latest that ZeroGPU supports
}
CARD = """---
title: Facewitness
sdk: gradio
sdk_version: {gradio}
python_version: "{python}"
app_file: app.py
short_description: Is this face forged?
---

# Facewitness

Tells whether a face in a photo or video was {forgery_kinds}, how sure it is, and why. A verdict is a lead, never
proof. Uploads reach this Space's server, and are deleted within an hour.

**The model's terms:** {terms}
"""


def list_requirements(*, cpu_only: bool) -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    gpu_requirements = [] if cpu_only else [*project["optional-dependencies"]["gpu"], "spaces"]
    return [PLATFORM_OVERRIDES.get(Requirement(line).name, line) for line in project["dependencies"] + gpu_requirements]


def assemble_space(directory: Path, *, cpu_only: bool) -> None:
    if directory.exists() and any(directory.iterdir()):
        raise FacewitnessError(f"{directory} is not empty, and all of it would be uploaded: name a new directory")
    manifest = Bundle.open().manifest
    card = CARD.format(
        forgery_kinds=describe_scope(manifest.calibration).participles,
        gradio=version("gradio"),
        python="3.14" if cpu_only else ZERO_GPU_PYTHON,
        terms=manifest.terms,
    )
    ignored = shutil.ignore_patterns("__pycache__", ".*", f"{REFERENCES}*")
    shutil.copytree(ROOT / "facewitness", directory / "facewitness", ignore=ignored)
    shutil.copyfile(ROOT / "demo" / "space_app.py", directory / "app.py")
    (directory / "requirements.txt").write_text("\n".join(list_requirements(cpu_only=cpu_only)) + "\n", "utf-8")
    (directory / "README.md").write_text(card, "utf-8")


def upload_space(directory: Path, repository: str, hub: HfApi, *, public: bool) -> str:
    """Upload `directory` to the Space `repository`, and return the Space's URL."""
    space_url = hub.create_repo(repository, repo_type="space", space_sdk="gradio", private=not public, exist_ok=True)
    if not (public or hub.space_info(space_url.repo_id).private):
        raise FacewitnessError(f"{space_url.repo_id} exists and is public: add --public to upload to it")
    hub.upload_folder(
        repo_id=space_url.repo_id, repo_type="space", folder_path=directory, delete_patterns="facewitness/*"
    )
    return str(space_url)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python demo/space.py", description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIR", help="a new directory")
    parser.add_argument("--upload", metavar="OWNER/NAME", help="the Space's repository id; run `hf auth login` first")
    parser.add_argument("--public", action="store_true", help="a new Space is otherwise private")
    parser.add_argument("--cpu-only", action="store_true", help="leave torch out: smaller, but never uses a GPU")
    options = parser.parse_args(arguments)
    try:
        assemble_space(options.directory, cpu_only=options.cpu_only)
        print(options.directory)
        if options.upload:
            print(upload_space(options.directory, options.upload, HfApi(), public=options.public))
    except (FacewitnessError, OSError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
