"""Wrap a network's method as a module with named inputs and outputs, for ONNX export and the GPU back ends."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    import onnx_ir as ir


class ExportWrapper(nn.Module):
    """One graph of `network`. Weights have the same names in all of its wrappers, so graphs can share a weights file.

    `example` is an input batch of size 2. `names` are the input's name, then the name of each output of `function`.
    """

    def __init__(
        self, network: nn.Module, function: Callable[[Tensor], tuple[Tensor, ...]], example: Tensor, *names: str
    ) -> None:
        super().__init__()
        self.network, self._function, self.example = network, function, example
        self.input, *self.outputs = names
        self.dynamic_axes = {0: torch.export.Dim("batch")}
        self.eval()

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        return self._function(batch)

    def export_onnx(self) -> "ir.Model":
        """Trace the graph with `dynamic_axes`."""
        import onnxscript.optimizer

        program = torch.onnx.export(
            self,
            (self.example,),
            input_names=[self.input],
            output_names=self.outputs,
            dynamic_shapes=(self.dynamic_axes,),
            optimize=False,  # it would fold BatchNorm into the filters, and torch could no longer load those weights
            verbose=False,
        )
        assert program is not None
        model: ir.Model = program.model
        weights = set(model.graph.initializers.values())
        onnxscript.optimizer.inline(model)
        onnxscript.optimizer.fold_constants(model, should_fold=lambda op: False if weights & set(op.inputs) else None)
        onnxscript.optimizer.remove_unused_nodes(model)
        values = [*weights, *model.graph.inputs, *(value for node in model.graph for value in node.outputs)]
        for metadata in [element.metadata_props for element in (model.graph, *model.graph, *values)]:
            metadata.clear()  # holds stack traces, with paths of the exporting machine
        return model
