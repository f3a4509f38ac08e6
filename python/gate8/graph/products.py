"""The products of an engine: each matrix of weights, with its layer and its precision.

They are numbered as `[product for node in graph.nodes for product in node.products()]`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from gate8 import _core

_SEQUENCES = ("GRU", "LSTM", "RNN")
_CELLS = ("GRUCell", "LSTMCell", "RNNCell")
_RECURRENT_WEIGHTS = ("weight_ih", "weight_hh", "weight_hr")  # of one direction


@dataclass(frozen=True)
class Stored:
    """A constant in one of a product's slots."""

    id: int
    name: str
    bytes: int  # in a file
    elements: int
    density: float  # of an integer weight: the share of its blocks that are not all zeros


@dataclass(frozen=True)
class Product:
    """One matrix of weights in an engine. 32 bits means float."""

    node: int
    layer: str
    weight: str  # which of a recurrent layer's, as PyTorch names it; "" in other layers
    kind: str
    reason: str
    weights: int
    activations: int
    depth: int  # the inputs that each output sums; 0 for a table
    slots: tuple[Stored | None, ...]  # by `graph.Slot`; None unless it is a constant
    fixed_table: str  # why rounding would spoil it, if it is a table of sines or a filterbank

    @property
    def name(self) -> str:
        """What overrides and the report call it."""
        return f"{self.layer}.{self.weight}" if self.weight else self.layer


def products_of(engine: _core.Engine) -> list[Product]:
    """Every product of an engine, in order."""
    products = []
    stacks: dict[str, dict[object, int]] = {}  # the level of each first weight, by layer
    level = 0
    for entry in _core.quantizing.products(engine):
        node, op, index, layer, kind, reason, weights, activations, depth, slots, table = entry
        weight = ""
        if op in _CELLS:
            weight = _RECURRENT_WEIGHTS[index]
        elif op in _SEQUENCES:
            if index == 0:  # a layer that is called twice has its nodes twice
                stack = stacks.setdefault(layer, {})
                level = stack.setdefault(slots[0] or node, len(stack))
            direction, role = divmod(index, len(_RECURRENT_WEIGHTS))
            weight = f"{_RECURRENT_WEIGHTS[role]}_l{level}{'_reverse' if direction else ''}"
        stored = _stored(slots)
        products.append(
            Product(node, layer, weight, kind, reason, weights, activations, depth, stored, table)
        )
    return products


def _stored(slots: Sequence[tuple[int, str, int, int, float] | None]) -> tuple[Stored | None, ...]:
    return tuple(slot and Stored(*slot) for slot in slots)
