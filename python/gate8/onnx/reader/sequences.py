"""ONNX's sequences, which TorchScript writes for Python's lists of tensors.

They exist only while the file is read, as lists of parts. Each use becomes operators on tensors.
"""

from typing import TypeAlias

import numpy as np

from gate8.errors import Error
from gate8.onnx.reader.node import Lowering, OnnxNode, Results, SequencePart
from gate8.onnx.reader.source import all_graphs

Parts: TypeAlias = tuple[SequencePart, ...]


def hold(node: OnnxNode, *parts: SequencePart) -> str:
    """A name for the sequence of these parts. No value of the graph has it."""
    name = node.builder.fresh(f"{node.name}/sequence")
    node.builder.sequences[name] = parts
    return name


def stack_axis_for(node: OnnxNode, sequence: str) -> int:
    """The axis along which a loop should stack the items of a sequence, given by its ONNX name."""
    for graph in all_graphs(node.builder.model.proto.graph):
        for user in graph.node:
            if user.op_type == "ConcatFromSequence" and user.input[:1] == [sequence]:
                settings = {entry.name: entry.i for entry in user.attribute}
                return stack_axis(settings.get("axis", 0), is_new=bool(settings.get("new_axis")))
    return 0


def stack_axis(axis: int, *, is_new: bool) -> int:
    """Items that are joined along an axis of their own are first stacked in front of it."""
    return axis if is_new or axis >= 0 else axis - 1


def _parts(node: OnnxNode) -> Parts:
    if node.inputs[0] not in node.builder.sequences:
        raise Error("its first input is no sequence that the model itself has made")
    return node.builder.sequences[node.inputs[0]]


def _readable_parts(node: OnnxNode) -> Parts:
    if any(not part.value for part in _parts(node)):
        raise Error("a loop may append to a sequence, but not read what earlier steps appended")
    return _parts(node)


def _position(node: OnnxNode, index: int) -> int | None:
    """An input as an index into the parts, if it is a constant that needs no stack's length."""
    position = node.contents(index)
    if position is None or position.size != 1:
        return None
    is_flat = all(part.axis is None for part in _parts(node))
    return (
        int(position.item()) if is_flat or (node.op == "SequenceInsert" and position == 0) else None
    )


def _construct(node: OnnxNode) -> Results:
    return [hold(node, *map(SequencePart, node.inputs))]


def _insert(node: OnnxNode) -> Results:
    parts = _parts(node)
    position = _position(node, 2) if node.input(2) else len(parts)
    if position is None:
        raise Error("a position must be 0, or a constant in a sequence of fixed length")
    return [hold(node, *parts[:position], SequencePart(node.inputs[1]), *parts[position:])]


def _split(node: OnnxNode) -> Results:
    x, axis, sizes = node.inputs[0], node.attributes.get("axis", 0), node.contents(1)
    if sizes is not None and sizes.ndim:
        pieces = node.emit_many("Split", sizes.size, x, node.inputs[1], axis=axis)
        return [hold(node, *map(SequencePart, pieces))]
    if node.input(1) and (sizes is None or sizes != 1):
        raise Error("split is supported only as the constant 1, or a constant list of sizes")
    if node.attributes.get("keepdims", 1):
        x = node.emit("Unsqueeze", x, [axis + 1 if axis >= 0 else axis])
        axis = axis if axis >= 0 else axis - 1
    return [hold(node, SequencePart(x, axis))]


def _length(node: OnnxNode) -> Results:
    total = node.value(np.int64(sum(part.axis is None for part in _readable_parts(node))))
    sizes = [node.size(part.value, part.axis) for part in _parts(node) if part.axis is not None]
    if len(sizes) == len(_parts(node)) == 1:
        return sizes
    return [node.emit("Sum", total, *sizes) if sizes else total]


def _stacked(node: OnnxNode, axis: int) -> str:
    """All the items, along a new axis."""
    pieces = []
    for part in _readable_parts(node):
        if part.axis not in (None, axis):
            raise Error("its sequence is also split or joined along another axis")
        is_item = part.axis is None
        pieces.append(node.emit("Unsqueeze", part.value, [axis]) if is_item else part.value)
    if not pieces:
        raise Error("its sequence is empty")
    return node.emit("Concat", *pieces, axis=axis) if pieces[1:] else pieces[0]


def _at(node: OnnxNode) -> Results:
    parts, position = _readable_parts(node), _position(node, 1)
    if position is not None and -len(parts) <= position < len(parts):
        return [parts[position].value]
    axis = next((part.axis for part in parts if part.axis is not None), 0)
    return [
        node.emit(
            "Gather", _stacked(node, axis), node.emit("Reshape", node.inputs[1], []), axis=axis
        )
    ]


def _concat(node: OnnxNode) -> Results:
    axis = node.attributes["axis"]
    if node.attributes.get("new_axis"):
        return [_stacked(node, axis)]
    return [joined(node, _readable_parts(node), axis)]


def joined(node: OnnxNode, parts: Parts, axis: int) -> str:
    """The items, one behind the other along an axis that they have."""
    along, pieces = stack_axis(axis, is_new=False), []
    for part in parts:
        if part.axis is None:
            pieces.append(part.value)
            continue
        if part.axis != along:
            raise Error("its sequence is also split or joined along another axis")
        sizes = [node.emit("Shape", part.value, end=along), node.value([-1])]
        if axis != -1:
            sizes.append(node.emit("Shape", part.value, start=along + 2))
        pieces.append(node.emit("Reshape", part.value, node.emit("Concat", *sizes, axis=0)))
    return node.emit("Concat", *pieces, axis=axis)


LOWERINGS: dict[str, Lowering] = {
    "ConcatFromSequence": _concat,
    "SequenceAt": _at,
    "SequenceConstruct": _construct,
    "SequenceEmpty": _construct,
    "SequenceInsert": _insert,
    "SequenceLength": _length,
    "SplitToSequence": _split,
}
