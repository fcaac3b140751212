"""The table of networks and their signals. It does not import torch. docs/architecture.md says how to extend it."""

from dataclasses import dataclass, field

from facewitness.bundle.architecture import (
    AdaptedVitArchitecture,
    CdcArchitecture,
    IctArchitecture,
    NetworkArchitecture,
    YunetArchitecture,
)
from facewitness.scoring.identity import compute_inner_outer_distance
from facewitness.scoring.signals import SignalSpec

EMBEDDINGS_OUTPUT = "identities"
"""The graph output that holds the identity embeddings, which references and tracking use."""
FEATURES_OUTPUT = "features"
"""The student's feature map, from which a heat map is computed."""
REFERENCE_SIGNAL = "ict_ref"


@dataclass(frozen=True)
class NetworkSpec:
    architecture: type[NetworkArchitecture]
    implementation: str
    """Its `nets.base.Network` subclass as `module:Class`. Only export, training and the GPU back ends import it."""
    signals: tuple[SignalSpec, ...]
    student_signals: dict[str, str] = field(default_factory=dict)
    """For a teacher network: by each of its signals, the student's signal that approximates it."""

    @property
    def is_teacher(self) -> bool:
        """A teacher is slow: it skips unjudged faces and most video frames, and the `fast` model omits it."""
        return bool(self.student_signals)


NETWORKS = {
    "cdc": NetworkSpec(
        CdcArchitecture,
        "facewitness.nets.cdc:Cdc",
        (SignalSpec("cdc", "logits"), SignalSpec("cdc_generated", "generated", detects="generated")),
    ),
    "ict": NetworkSpec(
        IctArchitecture,
        "facewitness.nets.ict:Ict",
        (
            SignalSpec("ict", EMBEDDINGS_OUTPUT, compute_inner_outer_distance, requires_head=True),
            SignalSpec(REFERENCE_SIGNAL, None, requires_head=True),
        ),
    ),
    "teachers": NetworkSpec(
        AdaptedVitArchitecture,
        "facewitness.nets.teachers:Teachers",
        (SignalSpec("teachers", "logits"), SignalSpec("teachers_generated", "generated", detects="generated")),
        student_signals={"teachers": "cdc", "teachers_generated": "cdc_generated"},
    ),
    "yunet": NetworkSpec(YunetArchitecture, "facewitness.nets.yunet:Yunet", ()),
}
"""By network name, which is also the stem of its files."""
BUNDLE_NETWORKS = tuple(name for name, network in NETWORKS.items() if network.signals)
"""Each is a field of the manifest. The face detector is part of the package instead, and serves every bundle."""
TEACHER_NETWORKS = tuple(name for name, network in NETWORKS.items() if network.is_teacher)


def get_signal_specs() -> dict[str, SignalSpec]:
    """Return the signals of all networks by name, in the order of `FaceResult.signals`."""
    return {signal.name: signal for network in NETWORKS.values() for signal in network.signals}


def get_network_name(architecture: NetworkArchitecture) -> str:
    return next(name for name, network in NETWORKS.items() if type(architecture) is network.architecture)
