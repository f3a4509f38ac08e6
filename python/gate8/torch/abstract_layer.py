"""What storage, execution and training know of a layer: its graph template and its tensors.

A graph template is the layer's float graph without its constants. Its nodes refer to the module's
parameters and buffers by name. `layers.base.Layer` builds on this class, and on those three.
"""

from collections.abc import Sequence
from typing import Any

from torch import SymInt, Tensor

from gate8.errors import Error
from gate8.graph import Graph
from gate8.torch.internals import eager

Size = int | SymInt  # symbolic while PyTorch traces


class AbstractLayer(eager.ModuleEvents):
    """A module whose work is a graph."""

    layer_name: str  # for messages and the report
    # The shape, as PyTorch has it, of each weight that can be quantized.
    weight_shapes: dict[str, tuple[int, ...]]
    layer_reasons: list[str]  # for each node, why it did not get the precision that was asked for
    tied_layers: list["AbstractLayer"]  # the others that share a parameter with this one
    stored_mark = ""  # in the names of its quantized tensors: see `storage`

    def graph_template(self) -> Graph:
        """The float graph less its constants, whose names are those of this module's tensors.

        The first input is required; a float32 one has the dtype "float32", and any other "int64".
        """
        raise NotImplementedError

    def output_shapes(self, *inputs: Any) -> list[Sequence[Size]]:
        """The shape of each output, from the graph's inputs: tensors, or None where optional."""
        raise NotImplementedError

    def to_graph(self) -> Graph:
        """What this layer computes now. The constants may share memory with its tensors."""
        raise NotImplementedError

    def run_untraced(self, inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
        """Runs the graph on real tensors."""
        raise NotImplementedError

    def to_stored_layout(self, weight: Tensor) -> Tensor:
        """A weight as the operator takes it."""
        return weight

    def from_stored_layout(self, weight: Tensor) -> Tensor:
        """The inverse of `to_stored_layout`."""
        return weight

    def own_tensor(self, name: str) -> Tensor:
        """A parameter, a buffer or a computed weight, as a plain module would give it."""
        for table in (eager.own_parameters(self), eager.own_buffers(self)):
            if (tensor := table.get(name)) is not None:
                return tensor
        computed: Tensor = object.__getattribute__(self, name)
        return computed

    def layer_error(self, message: str) -> Error:
        """An error that begins with the layer's name."""
        return Error(f"{self.layer_name}: {message}")

    def require_size(self, tensor: Tensor | None, axis: int, size: Size) -> None:
        """For `output_shapes`: checks a size, or tells the tracer what a symbolic one must be."""
        if tensor is not None and not eager.assume_equal(tensor.shape[axis], size):
            raise self.layer_error(
                f"an input has shape {tuple(tensor.shape)}. Pass one with {size} on axis {axis}."
            )

    def located(self, error: Error) -> Error:
        """`error`, with the layer's name in front if it is not there yet."""
        named = str(error).startswith(self.layer_name)
        return error if named else self.layer_error(str(error))
