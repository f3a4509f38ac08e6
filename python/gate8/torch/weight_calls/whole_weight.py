"""A quantized weight as a value of an exported graph, which computes it from the integers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gate8.graph import Graph, Node, Port, Slot
from gate8.torch import storage
from gate8.torch.abstract_layer import Size
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer


class WholeWeight(Layer):
    """A table on the integers of another layer's weight, all of whose rows are looked up."""

    def __init__(self, layer: Layer, weight: str) -> None:
        super().__init__()
        self.stored_shape = storage.stored_shape(layer, weight)
        matrix = self.stored_shape[0], math.prod(self.stored_shape[1:])
        with eager.untraced():
            vars(self)["weight"] = torch.empty(matrix, device="meta")
            self.become_layer(layer.layer_name)
            del vars(self)["weight"]
            for slot in (Slot.WEIGHT, Slot.SCALE):
                tensor = layer.own_tensor(storage.name_of(layer, weight, slot)).detach()
                shaped = tensor.view(matrix) if tensor.dim() > 1 else tensor
                self.register_buffer(storage.name_of(self, "weight", slot), shaped)
            self.rows = torch.arange(matrix[0], device="cpu")

    def graph_template(self) -> Graph:
        node = Node("Embedding", ["input", "weight"], ["output"])
        return Graph([Port("input", "int64")], [Port("output", "float32")], nodes=[node])

    def output_shapes(self, *inputs: Any) -> list[Sequence[Size]]:
        return [self.weight_shapes["weight"]]

    def forward(self) -> Tensor:
        """The integers times their scales, in the other layer's stored layout."""
        return self.run_graph(self.rows)[0].reshape(self.stored_shape)
