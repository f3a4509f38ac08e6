"""Quantizing a lookup table a block of rows at a time, so that C never copies all of its floats."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gate8 import _core
from gate8.graph import Array, Constant, Graph, Int4, Slot, operators

BLOCK_FLOATS = 1 << 20


def quantize_in_blocks(graph: Graph, quantize: Callable[[_core.Engine], _core.Engine]) -> Graph:
    """What `quantize` makes of a graph that is one lookup. Each row has a scale of its own."""
    (node,) = graph.nodes
    first = operators()[node.op].first_product
    name = node.input(first + Slot.WEIGHT)
    table = _elements(graph.constants[name])
    # An even number of rows, so that a block of 4-bit weights ends on a byte.
    rows = 2 * max(BLOCK_FLOATS // max(2 * table.shape[1], 1), 1)

    def quantized(part: Array) -> Graph:
        engine = replace(graph, constants={**graph.constants, name: part}).build()
        return Graph.of(quantize(engine))

    result = quantized(table[:rows])
    if len(table) <= rows:
        return result
    weight, scale = (result.nodes[0].input(first + slot) for slot in (Slot.WEIGHT, Slot.SCALE))
    if not scale:  # it stays float
        result.constants[weight] = table.copy()
        return result

    per_item = 2 if isinstance(result.constants[weight], Int4) else 1
    integers = np.empty(-(-table.size // per_item), _elements(result.constants[weight]).dtype)
    scales = np.empty(len(table), np.float32)
    for start in range(0, len(table), rows):
        block = (quantized(table[start : start + rows]) if start else result).constants
        at, items = start * table.shape[1] // per_item, _elements(block[weight]).reshape(-1)
        integers[at : at + len(items)] = items
        scales[start : start + rows] = _elements(block[scale])
    whole = Int4(integers, table.shape) if per_item == 2 else integers.reshape(table.shape)
    result.constants |= {weight: whole, scale: scales}
    return result


def _elements(constant: Constant) -> Array:
    return constant.data if isinstance(constant, Int4) else constant
