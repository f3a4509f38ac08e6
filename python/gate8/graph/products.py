"""The products of an engine: each matrix of weights, with its layer and its precision.

They are numbered as `[product for node in graph.nodes for product in node.products()]`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from gate8 import _core


@dataclass(frozen=True)
class Stored:
    """A constant in one of a product's slots."""

    id: int
    name: str
    bytes: int
    elements: int


@dataclass(frozen=True)
class Product:
    """One matrix of weights in an engine. 32 bits means float."""

    node: int
    layer: str
    kind: str
    reason: str
    weights: int
    activations: int
    depth: int  # the inputs that each output sums; 0 for a table
    slots: tuple[Stored | None, ...]  # by `graph.Slot`; None unless it is a constant


def products_of(engine: _core.Engine) -> list[Product]:
    """Every product of an engine, in order."""
    return [
        Product(node, layer, kind, reason, weights, activations, depth, _stored(slots))
        for node, layer, kind, reason, weights, activations, depth, slots in (
            _core.quantizing.products(engine)
        )
    ]


def _stored(slots: Sequence[tuple[int, str, int, int] | None]) -> tuple[Stored | None, ...]:
    return tuple(slot and Stored(*slot) for slot in slots)
