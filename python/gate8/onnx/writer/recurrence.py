"""What both forms share of the recurrent layers: their layouts, directions and initial state."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gate8.onnx.reader.layers import REVERSALS
from gate8.onnx.writer.expressions import Value
from gate8.onnx.writer.node import GraphNode, Product

OPERATORS = ("GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell")

_LENGTHS, _HIDDEN, _CELL = 1, 2, 3  # inputs
_PRODUCTS_PER_DIRECTION = 3


@dataclass(frozen=True)
class Direction:
    """The products of one direction: see `src/ops/layers/layers.h`."""

    reverse: bool
    input: Product
    hidden: Product
    third: Product | None


@dataclass(frozen=True)
class Recurrence:
    """A layer or a cell, as a layer whose first axis is time."""

    node: GraphNode
    kind: str  # "GRU", "LSTM" or "RNN"
    directions: list[Direction]
    x: Value  # [T, B, I]
    lengths: Value | None  # int64 [B]
    initial: list[Value | None]  # hidden and, for an LSTM, cell: [directions, B, width]

    @property
    def is_cell(self) -> bool:
        """Whether it always takes one step."""
        return self.node.op != self.kind

    @property
    def width(self) -> int:
        """Of each gate."""
        return len(self.directions[0].input.weight) // {"GRU": 3, "LSTM": 4, "RNN": 1}[self.kind]

    def start(self, part: int, direction: int) -> Value:
        """The hidden state (part 0) or the cell (1) that one direction starts from: [B, width]."""
        if given := self.initial[part]:
            return given.op("Gather", np.int64(direction))
        width = self.width if part else self.directions[0].hidden.weight.shape[1]
        return self.node.builder.zeros(self.x.size(1), width)

    def live(self) -> Value | None:
        """Whether each step lies within its sequence, as [T, B, 1]; None if all do."""
        if self.lengths is None:
            return None
        return self.x.size(0).count_up().unsqueeze(1, 2) < self.lengths.unsqueeze(1)


def convert(node: GraphNode, steps: Callable[[Recurrence], list[Value]]) -> list[Value]:
    """`steps` gives y [T, B, directions * width], and the final state in the shape of `initial`."""
    kind, is_cell = node.op.removesuffix("Cell"), node.op.endswith("Cell")
    directions = []
    for index, reverse in enumerate(REVERSALS[node.attribute("direction", "forward")]):
        first = index * _PRODUCTS_PER_DIRECTION
        third = node.product(first + 2) if node.has_product(first + 2) else None
        directions.append(Direction(reverse, node.product(first), node.product(first + 1), third))

    def time_first(value: Value) -> Value:
        return value.transpose(1, 0, 2) if node.attribute("batch_first") else value

    x, lengths = node.input(0), node.optional(_LENGTHS)
    initial = [node.optional(part) for part in ((_HIDDEN, _CELL) if kind == "LSTM" else (_HIDDEN,))]
    if is_cell:
        initial = [part and part.unsqueeze(0) for part in initial]
        _, *finals = steps(Recurrence(node, kind, directions, x.unsqueeze(0), None, initial))
        return [final.squeeze(0) for final in finals]
    lengths = lengths and lengths.cast(np.int64)
    y, *finals = steps(Recurrence(node, kind, directions, time_first(x), lengths, initial))
    return [time_first(y), *finals]
