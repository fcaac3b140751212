"""One training run: its options, and the checkpoints and stage records in its output directory."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import cv2
import torch
from filelock import FileLock

from facewitness.bundle import DEFAULT_BUNDLE, Bundle
from facewitness.datasets.face_cache import FaceCache
from facewitness.errors import FacewitnessError
from facewitness.nets.cdc import Cdc
from facewitness.nets.ict import Ict
from facewitness.nets.storage import load_entry
from facewitness.nets.teachers import Teachers
from facewitness.runtime.face_detection import open_face_detector
from facewitness.utils.atomic_write import write_atomically
from train import distributed
from train.checkpoint import build_origin, save_checkpoint
from train.cli import add_data_options
from train.face_store import FaceStore
from train.loop import Task, fit_network
from train.recipe import Recipe, Schedule
from train.training_state import STATE_FILE
from train.training_videos import TrainingVideos, merge_training_videos


@dataclass(frozen=True)
class Run:
    data_directory: Path
    output_directory: Path
    cache: FaceCache
    device: torch.device
    worker_count: int
    start: Bundle | None = None
    """The bundle that is being fine-tuned."""
    compile_on_cpu: bool = False

    def open_face_store(self, frames_per_video: int) -> FaceStore:
        return FaceStore(self.data_directory, self.cache, frames_per_video)

    def get_checkpoint_path(self, stage: str) -> Path:
        return self.output_directory / f"{stage}.safetensors"

    def has_started(self, stage: str) -> bool:
        return self.get_checkpoint_path(stage).exists() or (self.output_directory / stage / STATE_FILE).exists()

    @contextmanager
    def lock_stage(self, stage: str) -> Iterator[None]:
        """Exclude other commands from `stage`, and synchronise this command's processes on entry and exit."""
        with FileLock(self.output_directory / f"{stage}.lock") if distributed.IS_MAIN_PROCESS else nullcontext():
            distributed.wait_for_all()
            yield
            distributed.wait_for_all()

    @contextmanager
    def claim_stage(
        self, stage: str, recipe: Recipe, *, ignored_keys: Set[str] = frozenset(), suffix: str = ""
    ) -> Iterator[None]:
        """Lock `stage` and record its settings. Raise an error if it was started with other settings.

        `ignored_keys` are the top-level recipe keys that do not affect it. `suffix` holds settings outside the recipe.
        """
        suffix += f"\nfrom {self.start.version}" if self.start else ""
        path = self.output_directory / stage / "recipe.json"
        with self.lock_stage(stage):
            is_resumed = self.has_started(stage) and path.exists()
            if is_resumed and not _matches_record(path.read_text("utf-8"), recipe, ignored_keys, suffix):
                raise FacewitnessError(
                    f"stage {stage!r} was started with another recipe or --start, as {path} records: "
                    "restore those settings, or choose a new --out"
                )
            record = recipe.model_dump_json(indent=1, exclude=set(ignored_keys)) + suffix
            write_atomically(path, lambda temporary_path: temporary_path.write_text(record, "utf-8"))
            yield

    def load_start_weights(self, network: Cdc | Ict, *, backbone_only: bool = False) -> None:
        """Copy the weights of the `start` bundle. `backbone_only` omits CDC's feature transformer."""
        assert self.start
        entry = self.start.manifest.cdc if isinstance(network, Cdc) else self.start.manifest.ict
        if entry is None:
            raise FacewitnessError(f"the bundle in {self.start.directory} has no ICT to start from")
        ignored = {"generated_head", "transformer"} if backbone_only else {"generated_head"}
        if entry.architecture.model_dump(exclude=ignored) != network.architecture.model_dump(exclude=ignored):
            raise FacewitnessError(f"the recipe must have the architecture of --start: {entry.architecture}")
        state = load_entry(self.start.directory, entry).state_dict()
        if backbone_only:
            state = {name: tensor for name, tensor in state.items() if name.startswith(("stages.", "pooled."))}
        network.load_state_dict(state, strict=False)

    def fit_stage(self, stage: str, network: torch.nn.Module, task: Task, schedule: Schedule, seed: int) -> None:
        fit_network(
            network,
            task,
            schedule,
            self.output_directory / stage,
            seed=seed,
            device=self.device,
            worker_count=self.worker_count,
            compile_on_cpu=self.compile_on_cpu,
        )

    def save_stage(self, stage: str, network: Cdc | Ict | Teachers, recipe: Recipe, videos: TrainingVideos) -> None:
        """Write the stage's checkpoint. Its `trained_on` lists `videos` and those of the `start` bundle."""
        if distributed.IS_MAIN_PROCESS:
            origin = build_origin(recipe) | ({"start": self.start.version} if self.start else {})
            origin["trained_on"] = merge_training_videos(
                videos, self.start.manifest.get_training_videos() if self.start else {}
            )
            save_checkpoint(network, origin, self.get_checkpoint_path(stage))


def _matches_record(record: str, recipe: Recipe, ignored_keys: Set[str], suffix: str) -> bool:
    """Compare values and not text, because a record from an earlier release lacks the keys that were added since."""
    try:
        values, end = json.JSONDecoder().raw_decode(record)
        stored_recipe = recipe.model_validate(values | recipe.model_dump(include=set(ignored_keys)))
    except ValueError:
        return False
    return stored_recipe == recipe and record[end:] == suffix


def parse_run[RecipeType: Recipe](
    parser: ArgumentParser, recipe_class: type[RecipeType], arguments: Sequence[str] | None
) -> tuple[Run, RecipeType, Namespace]:
    network = recipe_class.network
    parser.add_argument("recipe", help=f"{', '.join(recipe_class.list_built_in())}, or a TOML file")
    add_data_options(parser)
    parser.add_argument("--out", type=Path, help=f"directory for checkpoints and logs (default: runs/{network}-RECIPE)")
    parser.add_argument(
        "--device", type=torch.device, default=f"cuda:{distributed.LOCAL_RANK}" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="CPU threads for the network")
    parser.add_argument("--workers", type=int, default=0, help="processes that prepare batches; use several on a GPU")
    parser.add_argument(
        "--start", nargs="?", const=DEFAULT_BUNDLE, metavar="MODEL", help="fine-tune this bundle, or the shipped one"
    )
    parser.add_argument(
        "--compile",
        action="store_true",
        help="on a CPU, compile the transformer blocks and run a frozen backbone in int8; needs a C++ compiler",
    )
    options = parser.parse_args(arguments)
    recipe = read_recipe_argument(parser, recipe_class, options.recipe)
    torch.set_num_threads(options.threads)
    cv2.setNumThreads(1)
    output_directory = options.out or Path("runs") / f"{network}-{Path(options.recipe).stem}"
    cache, start = FaceCache(options.cache, open_face_detector()), Bundle.open(options.start) if options.start else None
    run = Run(options.data, output_directory, cache, options.device, options.workers, start, options.compile)
    return run, recipe, options


def read_recipe_argument[RecipeType: Recipe](
    parser: ArgumentParser, recipe_class: type[RecipeType], name_or_path: str
) -> RecipeType:
    try:
        return recipe_class.read(name_or_path)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read the recipe {name_or_path!r}: {error}")
