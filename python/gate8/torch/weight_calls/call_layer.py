"""The layer that stands for one weight in one kind of product call."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, is_grad_enabled, nn

from gate8.graph import Graph, Node, Port, Slot
from gate8.torch import storage
from gate8.torch.abstract_layer import Size
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer
from gate8.torch.layers.convolution import Convolution
from gate8.torch.weight_calls.layout import Layout, Window

DESCRIPTION = "description"
NOTHING_SUMMED = "no index is summed, so only the weight is quantized"


@dataclass(frozen=True)
class Description:
    """All that a checkpoint must say to make the layer again. It is saved as JSON."""

    kind: str
    recipe: str | None
    sources: tuple[str, ...]  # the first belongs to the module that holds the layer
    layout: Layout
    rearranged: bool  # the matrix has each element of the source once, and no other
    same_matrix: bool  # and in the same place, so that the two can share their integers
    refusal: str = ""  # why the call stays float
    from_float: bool = False  # in QAT its weight comes from the float sources, as in calibration

    def to_tensor(self) -> Tensor:
        fields = asdict(self)
        if self.layout.window is None:
            del fields["layout"]["window"]
        if not self.from_float:
            del fields["from_float"]
        text = json.dumps(fields).encode()
        return torch.frombuffer(bytearray(text), dtype=torch.uint8).clone()

    @staticmethod
    def from_tensor(tensor: Tensor) -> "Description":
        fields = json.loads(tensor.numpy(force=True).tobytes(), object_hook=_with_tuples)
        if window := fields["layout"].get("window"):
            fields["layout"]["window"] = Window(**window)
        return Description(**{**fields, "layout": Layout(**fields["layout"])})


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}


class Replayer(Protocol):
    """Computes a value from a model's weights: see `weights.Registry`."""

    def replay(self, recipe: str, rounded: bool = True) -> Tensor: ...


class CallLayer(Layer):
    """A Linear layer, or a table that is looked up whole if the call sums nothing.

    Until it is quantized it holds no weight of its own, and computes one from its sources.
    """

    _table: tuple[object, Tensor] | None = None  # as `read_table` gave it, and for which executor

    # What QAT reads from any table.
    max_norm = padding_idx = None
    sparse = scale_grad_by_freq = False

    def __init__(self, name: str, description: Description, registry: Replayer) -> None:
        nn.Module.__init__(self)
        self.description = description
        self.layout = description.layout
        self.registry = registry
        self.is_removed = False  # from the model; a weight may still remember it
        self.given: Tensor | None = None
        self.key = name.rpartition(".")[2]  # among the calls of its module
        self.take_settings()
        self.become_layer(name)

    def take_settings(self) -> None:
        """Set the attributes that `graph_template` reads."""

    def graph_template(self) -> Graph:
        node = Node(
            "Linear" if self.layout.summed else "Embedding", ["input", "weight"], ["output"]
        )
        node.attributes["kind"] = self.description.kind
        if self.layout.groups:
            node.attributes["groups"] = self.layout.group_count
        if reason := self.description.refusal or (not self.layout.summed and NOTHING_SUMMED):
            node.attributes["reason"] = reason
        port = Port("input", "float32" if self.layout.summed else "int64")
        return Graph([port], [Port("output", "float32")], nodes=[node])

    def output_shapes(self, *inputs: Any) -> list[Sequence[Size]]:
        outputs, depth = self.layout.matrix_shape
        if not self.layout.summed:
            return [(*inputs[0].shape, depth)]
        return [(*inputs[0].shape[:-1], outputs // (self.layout.group_count or 1))]

    def own_tensor(self, name: str) -> Tensor:
        if name != "weight":
            return super().own_tensor(name)
        recipe = self.description.recipe
        if recipe is None or self.description.refusal:
            return self.layout.to_matrix(torch.zeros(()).expand(self.layout.shape))  # for its size
        with eager.plain_tensors():
            rounded = not self.description.from_float
            value = self.registry.replay(recipe, rounded) if self.given is None else self.given
            return self.layout.to_matrix(value.float())

    def adopt_graph(self, graph: Graph) -> None:
        """A float graph leaves the call to PyTorch, on the sources as they are."""
        weight = graph.constants[graph.nodes[0].input(1 + Slot.WEIGHT)]
        if storage.to_tensor(weight).is_floating_point():
            self.layer_reasons = [str(graph.nodes[0].attributes.get("reason", ""))]
        else:
            super().adopt_graph(graph)

    def takes_calls(self) -> bool:
        """Whether it does anything that PyTorch's own function would not."""
        if self.description.refusal or self.is_removed:
            return False
        if self.layer_executor is not None:
            return not self.layer_executor.is_float
        if self.layer_trainer is not None:
            return self.layer_trainer.precision.scheme != "float"
        return self.layer_runner is not None or storage.is_quantized(self, "weight")

    def run_with(self, rows: Tensor, weight: Tensor | None) -> Tensor:
        """Runs on `rows`. In QAT, a `weight` takes the place of what the recipe gives."""
        if weight is None:
            return self.forward(rows)
        self.given = weight
        try:
            return self.forward(rows)
        finally:
            self.given = None

    def read_table(self, weight: Tensor | None) -> Tensor:
        """The weight as the table has it, for a call that sums nothing. `weight` is as above."""
        trainer, executor = self.layer_trainer, self.layer_executor
        if (
            executor
            and self.layer_runner is None
            and not (is_grad_enabled() or eager.is_capturing() or executor.is_stale())
        ):
            if self._table is None or self._table[0] is not executor:
                with torch.inference_mode(False):
                    self._table = executor, self.stored_matrix().reshape(self.layout.shape)
            return self._table[1]
        if trainer is None or weight is not None or eager.is_capturing():
            device = "cpu" if weight is None else weight.device
            matrix = self.run_with(torch.arange(self.layout.matrix_shape[0], device=device), weight)
        else:
            matrix = trainer.fake_quantized(self, "weight")
        return matrix.reshape(self.layout.shape)

    def forward(self, input: Tensor) -> Tensor:
        return self.run_graph(input)[0]

    def stored_matrix(self) -> Tensor:
        """The floats that the call multiplies with, once it is quantized."""
        return storage.stored_values(self, "weight")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_table": None}

    def extra_repr(self) -> str:
        return f"{self.description.kind} with {', '.join(self.description.sources)}"


class ConvolutionCall(CallLayer, Convolution):
    """A call of `F.conv1d` or the like, less its bias."""

    def take_settings(self) -> None:
        window, (first, second, *kernel) = self.layout.window, self.layout.shape
        assert window is not None
        self.stride, self.padding, self.dilation = window.stride, window.padding, window.dilation
        self.groups, self.kernel_size = window.groups, tuple(kernel)
        self.transposed = window.output_padding is not None
        self.output_padding = window.output_padding or ()
        self.padding_mode, self.bias = "zeros", None
        if self.transposed:
            self.in_channels, self.out_channels = first, second * window.groups
        else:
            self.in_channels, self.out_channels = second * window.groups, first

    def graph_template(self) -> Graph:
        graph = Convolution.graph_template(self)
        if self.description.refusal:
            graph.nodes[0].attributes["reason"] = self.description.refusal
        return graph

    def output_shapes(self, *inputs: Any) -> list[Sequence[Size]]:
        return Convolution.output_shapes(self, *inputs)

    def forward(self, input: Tensor) -> Tensor:
        return self._run_batched_or_not(input)


def make_call_layer(name: str, description: Description, registry: Replayer) -> CallLayer:
    kind = CallLayer if description.layout.window is None else ConvolutionCall
    return kind(name, description, registry)
