"""The file from which an interrupted stage resumes."""

import logging
import time
from pathlib import Path
from typing import Any

import torch

from facewitness.nets.lora import get_trained_state
from facewitness.utils.atomic_write import write_atomically

STATE_FILE = "state.pt"
SAVE_INTERVAL_SECONDS = 60

log = logging.getLogger(__name__)


class TrainingState:
    """Each of `components` has a `state_dict`, which is stored under its keyword without any frozen backbone."""

    def __init__(self, directory: Path, **components: Any) -> None:
        self._path, self._components = directory / STATE_FILE, components
        self._saved_at = time.monotonic()
        self.elapsed_seconds = 0.0

    @property
    def is_save_due(self) -> bool:
        return time.monotonic() > self._saved_at + SAVE_INTERVAL_SECONDS

    def load(self) -> int:
        """Restore the components if the file exists, and return the number of completed steps."""
        if not self._path.exists():
            return 0
        state = torch.load(self._path, "cpu", weights_only=True)
        for name, component in self._components.items():
            component.load_state_dict(component.state_dict() | state[name])
        self.elapsed_seconds = state.get("seconds", 0.0)
        log.info("resuming %s after step %d", self._path.parent.name, state["step"])
        return int(state["step"])

    def save(self, step: int) -> None:
        state: dict[str, Any] = {name: get_trained_state(component) for name, component in self._components.items()}
        state |= {"step": step, "seconds": self.elapsed_seconds}
        write_atomically(self._path, lambda temporary_path: torch.save(state, temporary_path))
        self._saved_at = time.monotonic()
