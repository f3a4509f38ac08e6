"""Writes nodes into a `Graph`, with the conveniences that keep translators short."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

from gate8.graph import Attribute
from gate8.graph.builder import GraphBuilder

END = 2**63 - 1  # as a slice's end: all that there is

# The number by which ONNX's Cast knows each type that a graph can hold.
_CAST_CODES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
}


class Unsupported(Exception):
    """A translator cannot do this form of its operator. The message completes "relu ..."."""


def stored_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type that stands for `dtype` in a graph: every float is float32."""
    if dtype.is_floating_point:
        return torch.float32
    if dtype not in _CAST_CODES:
        raise Unsupported(f"on {dtype_name(dtype)}")
    return dtype


def dtype_name(dtype: torch.dtype) -> str:
    """As NumPy and `Port` write it."""
    return str(dtype).removeprefix("torch.")


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph; a size that is free is an int64 one of rank 0.

    Arithmetic on it adds nodes. A translator's arguments have a `shape`, with None for each free
    size; what the translator makes from them has none.
    """

    builder: "Builder"
    name: str
    dtype: torch.dtype
    shape: tuple[int | None, ...] | None = None
    constant: Tensor | None = None
    origin: str = ""  # of a constant: the layer or parameter that it comes from

    @property
    def rank(self) -> int:
        assert self.shape is not None
        return len(self.shape)

    def axis(self, dim: int) -> int:
        """`dim`, counted from the front."""
        return dim % max(self.rank, 1)

    def __add__(self, other: "Operand") -> "Value":
        return self.builder.op("Add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.builder.op("Sub", self, other)

    def __mul__(self, other: "Operand") -> "Value":
        return self.builder.op("Mul", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.builder.op("Div", self, other)

    def __rsub__(self, other: "Operand") -> "Value":
        return self.builder.op("Sub", other, self)

    def __rtruediv__(self, other: "Operand") -> "Value":
        return self.builder.op("Div", other, self)

    def __neg__(self) -> "Value":
        return self.builder.op("Neg", self)

    __radd__ = __add__
    __rmul__ = __mul__


Size: TypeAlias = Value | int
Operand: TypeAlias = Value | float


class Builder(GraphBuilder):
    """A graph under construction, and what the call being translated should give."""

    def __init__(self) -> None:
        super().__init__()
        self.dtypes: dict[str, torch.dtype] = {}  # of what `node` has added
        self.label = "value"  # names new nodes and their outputs
        self.dtype = torch.float32  # of the call's (first) result
        self.results: list[tuple[int | None, ...]] = []  # the shape of each of its results

    def constant(self, tensor: Tensor, origin: str = "") -> Value:
        """A constant. It joins the graph when a node first uses it."""
        dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
        name = self.fresh(origin or "constant")
        return Value(self, name, dtype, tuple(tensor.shape), tensor.detach(), origin)

    def use(self, value: Value) -> str:
        """The name by which a node or a port refers to `value`."""
        if value.constant is not None and value.name not in self.graph.constants:
            stored = value.constant.to(stored_dtype(value.dtype))
            self.graph.constants[value.name] = stored.numpy()
        return value.name

    def op(
        self,
        op: str,
        *inputs: Operand | Sequence[Size] | None,
        dtype: torch.dtype | None = None,
        name: str = "",
        **attributes: Attribute,
    ) -> Value:
        """Add a node. A list stands for an int64 vector, and None for an input left out.

        Numbers take the type of the first `Value`, and so does the output unless `dtype` is given.
        """
        first = next((item.dtype for item in inputs if isinstance(item, Value)), torch.int64)
        return self.node(op, inputs, [dtype or first], attributes, name, first)[0]

    def node(
        self,
        op: str,
        inputs: Sequence[Operand | Sequence[Size] | None],
        outputs: Sequence[torch.dtype],
        attributes: dict[str, Attribute],
        name: str = "",
        numbers: torch.dtype = torch.int64,
    ) -> list[Value]:
        """Add a node with one output for each type in `outputs`."""
        names = [self._input_name(item, numbers) for item in inputs]
        wanted = [self.label] * len(outputs)
        produced = self.add_node(op, names, wanted, attributes, name=name or self.label)
        self.dtypes.update(zip(produced, outputs, strict=True))
        return [Value(self, value, self.dtypes[value]) for value in produced]

    def cast(self, operand: Operand, dtype: torch.dtype | None = None) -> Value:
        """`operand` as a value of `dtype`: by default, of the result's."""
        dtype = stored_dtype(dtype or self.dtype)
        if not isinstance(operand, Value):
            exact = torch.float64 if isinstance(operand, float) else None
            return self.constant(torch.tensor(operand, dtype=exact).to(dtype))
        if operand.dtype == dtype:
            return operand
        if operand.constant is not None:
            return self.constant(operand.constant.to(dtype), operand.origin)
        cast = self.op("Cast", operand, to=_CAST_CODES[dtype])
        return Value(self, cast.name, dtype, operand.shape)

    def vector(self, sizes: Sequence[Size]) -> Value:
        """Sizes, free or not, as one int64 vector."""
        if not any(isinstance(size, Value) for size in sizes):
            return self.constant(torch.tensor(sizes, dtype=torch.int64))
        pieces: list[Any] = [
            self.op("Reshape", self.cast(size, torch.int64), [1])
            if isinstance(size, Value)
            else [size]
            for size in sizes
        ]
        return self.op("Concat", *pieces, axis=0)

    def size(self, x: Value, dim: int) -> Size:
        """One size of `x`: a number unless it is free."""
        known = None if x.shape is None else x.shape[dim]
        if known is not None:
            return known
        return Value(self, self.op("Gather", self.shape(x), dim).name, torch.int64, ())

    def sizes(self, x: Value) -> list[Size]:
        return [self.size(x, dim) for dim in range(x.rank)]

    def shape(self, x: Value) -> Value:
        return self.op("Shape", x, dtype=torch.int64)

    def reshape(self, x: Value, sizes: Sequence[Size]) -> Value:
        return self.op("Reshape", x, sizes, allowzero=int(-1 not in sizes))

    def slice(self, x: Value, dim: int, start: Size, end: Size, step: Size = 1) -> Value:
        return self.op("Slice", x, [start], [end], [dim], [step])

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return x if list(order) == sorted(order) else self.op("Transpose", x, perm=list(order))

    def where(self, condition: Value, then: Operand, otherwise: Operand) -> Value:
        """A choice between operands, as the result's type."""
        condition = self.cast(condition, torch.bool)
        return self.op("Where", condition, self.cast(then), self.cast(otherwise), dtype=self.dtype)

    def test(self, op: str, *operands: Operand) -> Value:
        """A node whose output is bool."""
        return self.op(op, *operands, dtype=torch.bool)

    def _input_name(self, item: Operand | Sequence[Size] | None, numbers: torch.dtype) -> str:
        if item is None:
            return ""
        if isinstance(item, Sequence):
            return self.use(self.vector(item))
        return self.use(item if isinstance(item, Value) else self.cast(item, numbers))
