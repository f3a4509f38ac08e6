"""What can be proved of the integers in and round a loop: which follow the number of the step, and
which are the size of an axis. Exporters write both in many ways."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from gate8 import _core
from gate8.graph import Array, Node
from gate8.onnx.reader.node import ImportedGraph

_MOST_NUMBERS = 2 * _core.MAX_RANK  # an index or a shape has fewer
_FAR = 10**8  # what exporters write as the end of a slice is at least this
_KEEPING_NUMBERS = ("Identity", "Reshape", "Squeeze", "Unsqueeze")
# With these, tf2onnx adjusts the bounds of a slice.
_ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "And": np.logical_and,
    "Cast": np.asarray,
    "Equal": np.equal,
    "Less": np.less,
    "Max": lambda *parts: np.max(np.broadcast_arrays(*parts), axis=0),
    "Where": np.where,
}


class Affine(NamedTuple):
    """A tensor whose value is `slope * step + offset`. Both have its shape."""

    slope: Array
    offset: Array

    def is_just(self, slope: int, offset: int) -> bool:
        """Whether it is that one number."""
        return self.slope.size == 1 and (self.slope.item(), self.offset.item()) == (slope, offset)


class Comparison(NamedTuple):
    """`low < high`, or `low <= high`."""

    low: str
    high: str
    is_strict: bool


@dataclass
class Counting:
    """`known` starts with the loop's step and its other counters."""

    builder: ImportedGraph
    known: dict[str, Affine | None]
    _partly: dict[str, Array | None] = field(default_factory=dict)

    def constant(self, value: str) -> Array | None:
        """The contents of a small constant."""
        contents = self.builder.graph.constants.get(value)
        return (
            contents
            if isinstance(contents, np.ndarray) and contents.size <= _MOST_NUMBERS
            else None
        )

    def note_counter(self, current: str, initial: str, following: str) -> None:
        """Learns of a carried integer, if it starts as a constant and grows by one."""
        node, start = self.builder.producers.get(following), self.fixed(initial)
        if node is None or node.op != "Add" or current not in node.inputs or start is None:
            return
        stride = self.constant(node.inputs[1 - node.inputs.index(current)])
        if stride is not None and stride.dtype.kind == "i" and stride.shape in ((), start.shape):
            self.known[current] = Affine(
                np.broadcast_to(stride, start.shape).astype(np.int64), start
            )

    def fixed(self, value: str) -> Array | None:
        """Whole numbers that follow from constants."""
        found = self.affine(value)
        return None if found is None or found.slope.any() else found.offset

    def affine(self, value: str) -> Affine | None:
        """How a value follows the step; None if it cannot be told."""
        if value not in self.known:
            try:
                self.known[value] = self._derive(value)
            except (ValueError, TypeError, RecursionError):  # the C core will say what is wrong
                self.known[value] = None
        return self.known[value]

    def _derive(self, value: str) -> Affine | None:
        if (contents := self.constant(value)) is not None:
            with np.errstate(invalid="ignore"):
                whole = contents.astype(np.int64)
            return Affine(np.zeros_like(whole), whole) if (whole == contents).all() else None
        node = self.builder.producers.get(value)
        if node is None or node.op not in (
            *_KEEPING_NUMBERS,
            "Add",
            "Cast",
            "Concat",
            "Mul",
            "Sub",
        ):
            return None
        operands = []
        for name in node.inputs:
            if (operand := self.affine(name)) is None:
                return None
            operands.append(operand)
        return _apply(node, operands)

    def sizes(self, value: str) -> list[Hashable] | None:
        """The elements of a shape or a part of one. Two that compare equal are the same size."""
        if (numbers := self.fixed(value)) is not None:
            return list(numbers.reshape(-1).tolist())
        node = self.builder.producers.get(value)
        if node is None:
            return None
        if node.op == "Shape":
            [start], [end] = node.ints("start", [0]), node.ints("end", [_MOST_NUMBERS])
            return self.shape(node.inputs[0])[start:end]
        if node.op in _KEEPING_NUMBERS or (node.op == "Cast" and not _casts_to_bool(node)):
            return self.sizes(node.inputs[0])
        if node.op not in ("Gather", "Slice") or (whole := self.sizes(node.inputs[0])) is None:
            return None
        settings = [self.fixed(name) for name in node.inputs[1:] if name]
        numbers_given = [int(one.item()) for one in settings if one is not None and one.size == 1]
        if len(numbers_given) < len(settings) or numbers_given[3:] not in ([], [1]):
            return None
        first = numbers_given[0]
        return whole[first : numbers_given[1]] if node.op == "Slice" else whole[first:][:1]

    def size(self, value: str) -> Hashable:
        """`sizes` for one number. One that is unknown equals only itself."""
        found = self.sizes(value) or []
        return found[0] if len(found) == 1 else ("value", value)

    def shape(self, value: str) -> list[Hashable]:
        """A value's shape, in the terms of `sizes`. At an unknown rank it is twice as long as any
        shape can be, so that axes from the front and from the end all differ."""
        node, shape = self.builder.producers.get(value), self.builder.shape_of(value)
        if node and node.op == "Transpose" and (order := node.ints("perm")):
            source = self.shape(node.inputs[0])
            if all(0 <= axis < len(source) for axis in order):
                return [source[axis] for axis in order]
        if node and self._only_reverses(node):
            return self.shape(node.inputs[0])
        shape = (None,) * _MOST_NUMBERS if shape is None else shape
        return [(value, axis) if size is None else size for axis, size in enumerate(shape)]

    def _only_reverses(self, node: Node) -> bool:
        if node.op != "Slice":
            return node.op == "ReverseSequence"
        starts, ends, strides = (self.fixed(node.input(index)) for index in (1, 2, 4))
        if starts is None or ends is None or strides is None:
            return False
        return bool((starts == -1).all() and (strides == -1).all() and (ends <= -_FAR).all())

    def partly_known(self, value: str) -> Array | None:
        """A small tensor as doubles, with NaN for each element that constants do not settle."""
        if value not in self._partly:
            try:
                self._partly[value] = self._derive_partly(value)
            except (ValueError, TypeError, RecursionError):
                self._partly[value] = None
        return self._partly[value]

    def _derive_partly(self, value: str) -> Array | None:
        if (found := self.affine(value)) is not None:
            return np.where(found.slope, np.nan, found.offset.clip(-(2**62), 2**62))
        node = self.builder.producers.get(value)
        if node is None or node.op not in _ELEMENTWISE or _casts_to_bool(node):
            return None
        operands = [known for name in node.inputs if (known := self.partly_known(name)) is not None]
        if len(operands) < len(node.inputs):
            return None
        is_unknown = np.isnan(sum(operands))
        return np.where(is_unknown, np.nan, _ELEMENTWISE[node.op](*operands))

    def conditions(self, value: str) -> Iterator[Comparison | str]:
        """All that must hold for a bool to be true, but for what constants settle as true."""
        node = self.builder.producers.get(value)
        if (contents := self.constant(value)) is not None and contents.all():
            return
        if node and (node.op in ("And", *_KEEPING_NUMBERS) or _casts_to_bool(node)):
            for part in node.inputs if node.op == "And" else node.inputs[:1]:
                yield from self.conditions(part)
        elif node and node.op in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
            low, high = node.inputs if node.op.startswith("Less") else node.inputs[::-1]
            is_strict, first, second = "Equal" not in node.op, self.fixed(low), self.fixed(high)
            holds = np.less if is_strict else np.less_equal
            if first is None or second is None or not holds(first.max(), second.min()):
                yield Comparison(low, high, is_strict)
        else:
            yield value


def _casts_to_bool(node: Node) -> bool:
    return node.op == "Cast" and node.attributes["to"] == TensorProto.BOOL


def _apply(node: Node, operands: list[Affine]) -> Affine | None:
    first, last = operands[0], operands[-1]
    if node.op == "Mul":
        if first.slope.any() and last.slope.any():
            return None
        slope = first.slope * last.offset + first.offset * last.slope
        return Affine(np.asarray(slope), np.asarray(first.offset * last.offset))
    if node.op == "Cast":
        is_exact = node.attributes["to"] == TensorProto.INT64 or (abs(first.offset) < 2**31).all()
        return first if is_exact and not _casts_to_bool(node) else None

    def of(parts: tuple[Array, ...]) -> Array:
        """The other operators are linear, so they treat slopes and offsets alike."""
        setting = tuple(last.offset.reshape(-1).tolist()) if operands[1:] else None
        match node.op:
            case "Add" | "Sub":
                return np.asarray(parts[0] + parts[1] if node.op == "Add" else parts[0] - parts[1])
            case "Concat":
                return np.concatenate(parts, node.ints("axis")[0])
            case "Reshape":
                return parts[0].reshape(setting or ())
            case "Squeeze":
                return parts[0].squeeze(setting)
            case "Unsqueeze":
                return np.expand_dims(parts[0], setting or ())
        return parts[0]

    return Affine(*map(of, zip(*operands, strict=True)))
