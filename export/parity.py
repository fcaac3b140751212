"""Apply the runtime's parity check to exported graphs, on each CPU back end."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from facewitness.bundle.manifest import Entry
from facewitness.errors import BundleError
from facewitness.nets.base import Network
from facewitness.runtime import CpuBackend, Session, list_cpu_backends, open_cpu_backend
from facewitness.runtime.parity import Precision, compute_reference_outputs, measure_parity

EXPLANATION_FACE_COUNT = 8

log = logging.getLogger(__name__)


def check_exported_graphs(network: Network, crops: NDArray[np.uint8], directory: Path, entry: Entry[Any]) -> bool:
    """Return whether this CPU has a low precision that passes. Raises `BundleError` if any back end fails in FP32."""
    expected = compute_reference_outputs(network.wrap_for_inference(), crops)
    explanation, limits = network.wrap_for_explanation(), network.parity_limits
    explained_crops = crops[:EXPLANATION_FACE_COUNT]
    if explanation is not None:
        reference_inputs = ({"crops": crops} | expected)[explanation.input][:EXPLANATION_FACE_COUNT]
        expected_explanation = compute_reference_outputs(explanation, reference_inputs)

    def load_graph(backend: CpuBackend) -> Session:
        return backend.load(directory / entry.graph, None, directory / entry.ranges if entry.ranges else None)

    def passes_parity(backend: CpuBackend, session: Session, precision: Precision) -> bool:
        results = measure_parity(session, crops, expected, limits, precision)
        if explanation is not None and entry.picture_graph:
            inputs = ({"crops": explained_crops} | session(explained_crops))[explanation.input]
            explanation_session = backend.load(directory / entry.picture_graph)
            results += measure_parity(explanation_session, inputs, expected_explanation, limits, precision)
        for result in results:
            log.info("%s on %s: %s", network.name, session.backend, result)
        return all(result.passed for result in results)

    for name in list_cpu_backends():
        backend = open_cpu_backend(name, allow_low_precision=False)
        if not passes_parity(backend, load_graph(backend), "fp32"):
            raise BundleError(f"the exported graphs of {network.name} on {backend.name} differ from torch")
    session = load_graph(backend := open_cpu_backend(allow_low_precision=True))
    return "f32" not in session.backend and passes_parity(backend, session, "low_precision")
