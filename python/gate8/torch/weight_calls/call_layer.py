"""The layer that stands for one weight in one kind of product call."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from gate8.graph import Graph, Node, Port, Slot
from gate8.torch import storage
from gate8.torch.abstract_layer import Size
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer
from gate8.torch.weight_calls.layout import Layout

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

    def to_tensor(self) -> Tensor:
        text = json.dumps(asdict(self)).encode()
        return torch.frombuffer(bytearray(text), dtype=torch.uint8).clone()

    @staticmethod
    def from_tensor(tensor: Tensor) -> "Description":
        fields = json.loads(tensor.numpy(force=True).tobytes())
        layout = Layout(**{**fields["layout"], "shape": tuple(fields["layout"]["shape"])})
        return Description(**{**fields, "sources": tuple(fields["sources"]), "layout": layout})


class Replayer(Protocol):
    """Computes a value from a model's weights: see `owners.Registry`."""

    def replay(self, recipe: str) -> Tensor: ...


class CallLayer(Layer):
    """A Linear layer, or a table that is looked up whole if the call sums nothing.

    Until it is quantized it holds no weight of its own, and computes one from its sources.
    """

    # What QAT reads from any table.
    max_norm = padding_idx = None
    sparse = scale_grad_by_freq = False

    def __init__(self, name: str, description: Description, registry: Replayer) -> None:
        super().__init__()
        self.description = description
        self.layout = description.layout
        self.registry = registry
        self.is_removed = False  # from the model; a weight may still remember it
        self.given: Tensor | None = None
        self.key = name.rpartition(".")[2]  # among the calls of its module
        self.become_layer(name)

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
            return torch.zeros(()).expand(self.layout.matrix_shape)  # only its size is reported
        with eager.plain_tensors():
            value = self.registry.replay(recipe) if self.given is None else self.given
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
        if self.layer_trainer is not None:
            return self.layer_trainer.precision.scheme != "float"
        return self.layer_runner is not None or storage.is_quantized(self, "weight")

    def run_with(self, rows: Tensor, weight: Tensor | None) -> Tensor:
        """Runs on `rows`. In QAT, a `weight` takes the place of what the recipe gives."""
        if weight is None:
            return self.run_graph(rows)[0]
        self.given = weight
        try:
            return self.run_graph(rows)[0]
        finally:
            self.given = None

    def forward(self, input: Tensor) -> Tensor:
        return self.run_graph(input)[0]

    def stored_matrix(self) -> Tensor:
        """The floats that the call multiplies with, once it is quantized."""
        return storage.stored_values(self, "weight")

    def extra_repr(self) -> str:
        return f"{self.description.kind} with {', '.join(self.description.sources)}"
