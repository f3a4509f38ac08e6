"""Converts the layers that look rows up. Both forms scale only the rows that are picked."""

import numpy as np

from gate8.graph import Array
from gate8.onnx.writer.expressions import OnnxBuilder, Value
from gate8.onnx.writer.node import Converter, GraphNode, Product

_OFFSETS, _SAMPLE_WEIGHTS = 6, 7  # inputs of EmbeddingBag


def integers(builder: OnnxBuilder, product: Product, weight: Array) -> Value:
    """A product's integer `weight`, in any layout. 4-bit ones are stored two to a byte, and come
    out as int8 through nodes that need no 4-bit type, and that a runtime folds."""
    if product.bits != 4:
        return builder.constant(weight, product.name)
    halves = np.append(weight + 8, np.zeros(weight.size % 2)).astype(np.uint8).reshape(2, -1)
    packed = builder.constant(halves[0] * 16 + halves[1], product.name).cast(np.int32)
    flat = builder.join([packed / 16, packed.op("Mod", 16)], 0).slice(0, 0, weight.size)
    return (flat - 8).cast(np.int8).reshape(*weight.shape)


def _rows(node: GraphNode, indices: Value) -> Value:
    builder, table = node.builder, node.product()
    rows = integers(builder, table, table.weight).op("Gather", indices, name=node.name)
    if table.scale is None:
        return rows
    return rows.cast(np.float32) * builder.op("Gather", table.scale[:, None], indices)


def _embedding(node: GraphNode) -> list[Value]:
    return [_rows(node, node.input(0))]


def _bags(node: GraphNode) -> tuple[Value, Value]:
    """How many bags there are, and the bag of each index. That is one past the last bag for an
    index that counts in none."""
    indices, offsets = node.input(0), node.optional(_OFFSETS)
    places = indices.op("Size").unsqueeze(0)
    if offsets is None:
        return indices.size(0), places.count_up() / indices.size(1).op("Max", 1)
    offsets, count = offsets.cast(np.int64), offsets.size(0)
    none = node.builder.op("Expand", np.int64(0), places + 1)
    starts = none.op("ScatterElements", offsets, offsets * 0 + 1, reduction="add")
    bags = starts.op("CumSum", np.int64(0)).slice(0, 0, -1) - 1
    return (count - 1 if node.attribute("include_last_offset") else count), bags


def _embedding_bag(node: GraphNode) -> list[Value]:
    builder, indices, mode = node.builder, node.input(0).reshape(-1), node.attribute("mode", "sum")
    count, bags = _bags(node)
    bags = indices.op("Equal", node.attribute("padding_idx", -1)).where(count, bags).unsqueeze(1)
    rows = _rows(node, indices)
    if weights := node.optional(_SAMPLE_WEIGHTS):
        rows = rows * weights.reshape(-1, 1)

    def reduced(values: Value, start: float, reduction: str) -> Value:
        totals = builder.zeros(count + 1, values.size(1)) + start
        targets = bags.op("Expand", values.op("Shape"))
        return totals.op("ScatterElements", targets, values, reduction=reduction).slice(0, 0, -1)

    members = reduced(builder.zeros(indices.size(0), 1) + 1, 0, "add")
    if mode == "max":
        return [(members > 0).where(reduced(rows, -np.inf, "max"), 0)]
    total = reduced(rows, 0, "add")
    return [total / members.op("Max", 1) if mode == "mean" else total]


CONVERTERS: dict[str, Converter] = {"Embedding": _embedding, "EmbeddingBag": _embedding_bag}
