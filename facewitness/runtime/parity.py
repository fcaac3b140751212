"""Compare a session's outputs with FP32 torch. Export and the GPU back ends both use this check."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from facewitness.assets import EXAMPLES
from facewitness.errors import SetupError
from facewitness.faces import AlignmentSpec
from facewitness.media import read_image
from facewitness.nets.base import Network, ParityLimits
from facewitness.nets.export_wrappers import ExportWrapper
from facewitness.runtime.interface import MAX_BATCH_SIZE, Outputs, Session

REFERENCE_BATCH_SIZE = 8
SMALL_BATCHES = (slice(0, 1), slice(1, 4), slice(4, 13))
"""Run in addition to full batches, so that the CUDA graph of each batch size is checked."""

type Precision = Literal["fp32", "low_precision", "fp16"]


@dataclass(frozen=True)
class ParityResult:
    output: str
    input_count: int
    mean_error: float
    max_error: float
    limits: tuple[float, float]

    @property
    def passed(self) -> bool:
        """False if an error is NaN."""
        return self.mean_error <= self.limits[0] and self.max_error <= self.limits[1]

    def __str__(self) -> str:
        return (
            f"{self.output} differ from FP32 torch by {self.mean_error:.4f} on average and {self.max_error:.4f} at most"
            f" over {self.input_count} faces (limits: {self.limits[0]} and {self.limits[1]})"
        )


@torch.no_grad()
def compute_reference_outputs(wrapper: ExportWrapper, inputs: NDArray[Any]) -> Outputs:
    """Run `wrapper` on `inputs` with torch on the CPU."""
    batches = [wrapper(batch) for batch in torch.from_numpy(inputs).split(REFERENCE_BATCH_SIZE)]
    return {name: torch.cat([batch[index] for batch in batches]).numpy() for index, name in enumerate(wrapper.outputs)}


def measure_parity(
    session: Session, inputs: NDArray[Any], expected: Outputs, limits: Mapping[str, ParityLimits], precision: Precision
) -> list[ParityResult]:
    """Run `session` on `inputs` at several batch sizes, and compare each output in `limits` with `expected`."""
    indices = np.arange(len(inputs))
    batches = [indices[rows] for rows in SMALL_BATCHES if rows.start < len(inputs)]
    batches += np.split(indices, range(MAX_BATCH_SIZE, len(inputs), MAX_BATCH_SIZE))
    actual, results = [session(inputs[batch]) for batch in batches], []
    for name in [name for name in expected if name in limits]:
        differences = np.concatenate([outputs[name] for outputs in actual]) - expected[name][np.concatenate(batches)]
        vectors = differences.reshape(*(*differences.shape, 1)[:2], -1)
        errors = np.linalg.norm(vectors, limits[name].norm_order, axis=-1)
        allowed = getattr(limits[name], precision)
        results.append(ParityResult(name, len(inputs), float(errors.mean()), float(errors.max()), allowed))
    return results


def check_gpu_parity(session: Session, network: Network) -> str:
    """Return a summary of the FP16 `session`'s errors on the example faces. Raises `SetupError` above the limits."""
    crops = load_example_crops(network.architecture.crop)
    expected = compute_reference_outputs(network.wrap_for_inference(), crops)
    results = measure_parity(session, crops, expected, network.parity_limits, "fp16")
    summary = "; ".join(map(str, results))
    if not all(result.passed for result in results):
        raise SetupError(f"{session.backend} failed the parity check for {network.name}: {summary}")
    return summary


def load_example_crops(alignment: AlignmentSpec) -> NDArray[np.uint8]:
    """Return the packaged example faces at three scales, each also mirrored and darkened."""
    crops = []
    for example in EXAMPLES:
        image, landmarks = read_image(example.path), np.array(example.landmarks, np.float64)
        crops += [alignment.widen(factor, alignment.size).align_face(image, landmarks) for factor in (0.9, 1, 1.15)]
    return np.stack([variant for crop in crops for variant in (crop, crop[:, ::-1], crop // 3)])[:MAX_BATCH_SIZE]
