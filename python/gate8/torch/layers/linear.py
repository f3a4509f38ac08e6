"""`nn.Linear`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from gate8.graph import Graph, Node, Port
from gate8.torch.abstract_layer import Size
from gate8.torch.layers.base import Layer


class Linear(Layer, nn.Linear):
    TEMPLATE_SETTINGS = frozenset({"bias"})

    def graph_template(self) -> Graph:
        inputs = ["input", "weight", "", "" if self.bias is None else "bias"]
        return Graph(
            [Port("input", "float32")],
            [Port("output", "float32")],
            nodes=[Node("Linear", inputs, ["output"])],
        )

    def expected_shape(self, weight: str) -> tuple[int, ...]:
        return self.out_features, self.in_features

    def output_shapes(self, *inputs: Any) -> list[Sequence[Size]]:
        outputs, depth = self.weight_shapes["weight"]
        self.require_size(inputs[0], -1, depth)
        return [(*inputs[0].shape[:-1], outputs)]

    def forward(self, input: Tensor) -> Tensor:
        return self.run_graph(input)[0]
