"""Packaged data files."""

from dataclasses import dataclass
from pathlib import Path

EXAMPLES_DIRECTORY = Path(__file__).parent / "examples"


@dataclass(frozen=True)
class Example:
    path: Path
    is_forged: bool
    description: str
    landmarks: tuple[tuple[int, int], ...]
    """The parity check aligns the face with these, so that it does not depend on a face detector."""


_ASTRONAUT = ((204, 103), (245, 104), (224, 126), (206, 143), (244, 145))
_ADMIRAL = ((232, 190), (311, 189), (274, 234), (238, 271), (308, 270))
EXAMPLES = (
    Example(EXAMPLES_DIRECTORY / "genuine-astronaut.jpg", False, "An official NASA portrait", _ASTRONAUT),
    Example(EXAMPLES_DIRECTORY / "genuine-admiral.jpg", False, "An official US Navy portrait", _ADMIRAL),
    Example(
        EXAMPLES_DIRECTORY / "altered-astronaut.jpg",
        True,
        "The NASA portrait, its face altered for this demo",
        _ASTRONAUT,
    ),
)
