"""ONNX Runtime on a CPU, in FP32."""

from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from facewitness.runtime.interface import Outputs, Session


class OnnxRuntime:
    name = "onnxruntime (f32)"

    def load(self, graph: Path, weights_sha256: str | None = None, ranges: Path | None = None) -> Session:
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # leave idle cores to other threads
        return _Session(onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"]))


class _Session:
    backend = OnnxRuntime.name

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        (graph_input,) = session.get_inputs()
        self.shape = tuple(graph_input.shape[1:])
        self._session, self._input = session, graph_input.name
        self._outputs = [output.name for output in session.get_outputs()]

    def __call__(self, batch: NDArray[Any]) -> Outputs:
        return dict(zip(self._outputs, self._session.run(self._outputs, {self._input: batch}), strict=True))
