"""`nn.Embedding` and `nn.EmbeddingBag`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from gate8.graph import Graph, Node, Port, Slot
from gate8.torch.abstract_layer import Size
from gate8.torch.layers.base import Layer


class Table(Layer):
    """What the two share."""

    max_norm: float | None
    norm_type: float
    num_embeddings: int
    embedding_dim: int

    def expected_shape(self, weight: str) -> tuple[int, ...]:
        return self.num_embeddings, self.embedding_dim

    def to_stored_layout(self, weight: Tensor) -> Tensor:
        """PyTorch shortens a row to `max_norm` when it is looked up; we shorten all beforehand."""
        return weight if self.max_norm is None else weight.renorm(self.norm_type, 0, self.max_norm)


class Embedding(Table, nn.Embedding):
    def graph_template(self) -> Graph:
        return Graph(
            [Port("input", "int64")],
            [Port("output", "float32")],
            nodes=[Node("Embedding", ["input", "weight"], ["output"])],
        )

    def output_shapes(self, *inputs: Any) -> list[Sequence[Size]]:
        return [(*inputs[0].shape, self.embedding_dim)]

    def forward(self, input: Tensor) -> Tensor:
        return self.run_graph(input)[0]


class EmbeddingBag(Table, nn.EmbeddingBag):
    TEMPLATE_SETTINGS = frozenset({"mode", "padding_idx", "include_last_offset"})

    def graph_template(self) -> Graph:
        inputs = ["input", "weight", *[""] * (len(Slot) - 1), "offsets", "per_sample_weights"]
        node = Node("EmbeddingBag", inputs, ["output"])
        node.attributes = {
            "mode": self.mode,
            "padding_idx": -1 if self.padding_idx is None else self.padding_idx,
            "include_last_offset": int(self.include_last_offset),
        }
        ports = [
            Port("input", "int64"),
            Port("offsets", "int64", optional=True),
            Port("per_sample_weights", "float32", optional=True),
        ]
        return Graph(ports, [Port("output", "float32")], nodes=[node])

    def output_shapes(self, *inputs: Any) -> list[Sequence[Size]]:
        indices, offsets, _ = inputs
        bags = indices.shape[0] if offsets is None else offsets.shape[0] - self.include_last_offset
        return [(bags, self.embedding_dim)]

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return self.run_graph(input, offsets, per_sample_weights)[0]
