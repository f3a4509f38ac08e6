"""Rewrites the Einsum nodes of a finished model so that no index has to broadcast.

gate8 lets an index have size 1 in one operand and more in another. ONNX does not, and its shape
inference then gives wrong sizes. Such an axis is squeezed out where inference proves it to be 1,
and expanded at run time where it can prove nothing.
"""

from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from gate8.graph import Shape
from gate8.graph.names import Names
from gate8.onnx.reader.source import all_graphs, infer_types, shape_of, without_shapes


def remove_broadcasts(model: onnx.ModelProto, names: Names) -> None:
    """`names` holds those that the model uses."""
    shapes: dict[str, Shape | None] | None = None
    for graph in all_graphs(model.graph):
        for node in [node for node in graph.node if node.op_type == "Einsum" and node.input[1:]]:
            if shapes is None:
                shapes = {k: shape_of(v) for k, v in infer_types(without_shapes(model)).items()}
            rewrite = _Rewrite(node, [shapes.get(name) for name in node.input], names)
            if rewrite.squeeze():
                shapes = None  # what was inferred behind this node may be wrong
            rewrite.expand()
            position = next(at for at, one in enumerate(graph.node) if one.output == node.output)
            for added in reversed(rewrite.added):
                graph.node.insert(position, added)


def _letters(term: str) -> list[tuple[str, int]]:
    """Each letter with its axis, which counts from the end behind an ellipsis."""
    front, _, back = term.partition("...")
    return [
        *zip(front, range(len(front)), strict=True),
        *zip(back, range(-len(back), 0), strict=True),
    ]


class _Rewrite:
    """One node, which is changed where it stands. `added` must go in front of it."""

    def __init__(self, node: NodeProto, shapes: list[Shape | None], names: Names) -> None:
        self._node, self._names = node, names
        operands, arrow, output = node.attribute[0].s.decode().replace(" ", "").partition("->")
        self._terms = operands.split(",")
        once = sorted(c for c in operands if c.isalpha() and operands.count(c) == 1)
        self._output = output if arrow else ("..." if "..." in operands else "") + "".join(once)
        self._sizes = [
            {letter: shape[axis] if shape else None for letter, axis in _letters(term)}
            for term, shape in zip(self._terms, shapes, strict=True)
        ]
        self.added: list[NodeProto] = []

    def squeeze(self) -> bool:
        """Drops each axis of size 1 whose letter may be larger elsewhere. True if there was one."""
        wide = {letter for sizes in self._sizes for letter, size in sizes.items() if size != 1}
        for index, sizes in enumerate(self._sizes):
            dropped = {letter for letter in wide if sizes.get(letter) == 1}
            if not dropped:
                continue
            axes = [axis for letter, axis in _letters(self._terms[index]) if letter in dropped]
            self._node.input[index] = self._add(
                "Squeeze", self._node.input[index], self._list(axes)
            )
            self._terms[index] = "".join(c for c in self._terms[index] if c not in dropped)
            self._sizes[index] = {k: size for k, size in sizes.items() if k not in dropped}
            self._node.attribute[0].s = f"{','.join(self._terms)}->{self._output}".encode()
        return bool(self.added)

    def expand(self) -> None:
        """Expands each operand against every other one, along the sizes that may differ."""
        for index, own in enumerate(self._sizes):
            for other, theirs in enumerate(self._sizes):
                unsure = {
                    letter
                    for letter, size in own.items()
                    if other != index and letter in theirs and not isinstance(size, int)
                    if size is None or size != theirs[letter]
                }
                if unsure:
                    self._expand(index, other, unsure)

    def _expand(self, index: int, other: int, letters: set[str]) -> None:
        operand, source = self._node.input[index], self._add("Shape", self._node.input[other])
        axes, term = dict(_letters(self._terms[other])), self._terms[index]
        parts = [
            self._add("Gather", source, self._list([axes[letter]]))
            if letter in letters
            else self._list([1])
            for letter, _ in _letters(term)
        ]
        front, ellipsis, back = term.partition("...")
        if ellipsis:
            middle = self._add("Shape", operand, start=len(front), end=-len(back) or None)
            parts.insert(len(front), middle)
        self._node.input[index] = self._add("Expand", operand, self._add("Concat", *parts, axis=0))

    def _list(self, values: list[int]) -> str:
        return self._add("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def _add(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = self._names.fresh("v")
        self.added.append(helper.make_node(op, inputs, [output], **attributes))
        return output
