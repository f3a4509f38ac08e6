"""Builds an ONNX graph from Python expressions: `a * b + 1` appends a Mul and an Add."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from gate8.errors import Error
from gate8.graph import Array
from gate8.graph.names import Names
from gate8.onnx.reader.source import subgraphs

# A Python number takes the type of the other operands, a list is int64, and None is left out.
Operand: TypeAlias = "Value | Array | np.generic | float | list[int] | None"

_LEAST_OPSET = 18
_MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes

# An operator's outputs have the type of its first input, except for these.
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual")
_RESULT_TYPES = {
    **dict.fromkeys(_COMPARISONS, "bool"),
    **dict.fromkeys(("ArgMax", "ArgMin", "Shape", "Size"), "int64"),
    "DequantizeLinear": "float32",
    "MatMulInteger": "int32",
}
_TYPED_LIKE_INPUT = {"OneHot": 2, "Where": 1}


def declare(
    name: str, dtype: np.dtype[Any], shape: Sequence[int | str | None] | None = None
) -> onnx.ValueInfoProto:
    """An input or output of a graph."""
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the graph that is being built. Each operator and method appends one node."""

    builder: "OnnxBuilder"
    name: str
    dtype: np.dtype[Any]

    def op(self, op: str, *others: Operand, **attributes: Any) -> "Value":
        """Applies an operator, with this as its first input."""
        return self.builder.op(op, self, *others, **attributes)

    def __add__(self, other: Operand) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.op("Sub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.builder.op("Sub", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        """Integers are truncated."""
        return self.op("Div", other)

    def __neg__(self) -> "Value":
        return self.op("Neg")

    def __lt__(self, other: Operand) -> "Value":
        return self.op("Less", other)

    def __gt__(self, other: Operand) -> "Value":
        return self.op("Greater", other)

    def __and__(self, other: "Value") -> "Value":
        return self.op("And", other)

    def is_negative(self) -> "Value":
        """Like `self < 0`, but true of -0 too."""
        return self + self.op("Reciprocal") < 0

    def where(self, yes: Operand, no: Operand) -> "Value":
        """`yes` where this is true, and `no` elsewhere."""
        return self.op("Where", yes, no)

    def cast(self, dtype: DTypeLike) -> "Value":
        """Appends nothing if the type is right already."""
        if self.dtype == dtype:
            return self
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.builder.node("Cast", [self], [np.dtype(dtype)], to=to)[0]

    def transpose(self, *order: int) -> "Value":
        """Axis `order[i]` becomes axis i."""
        return self.op("Transpose", perm=order)

    def reshape(self, *parts: "Value | int") -> "Value":
        """Each part is one size or a vector of sizes. A 0 is a size like any other."""
        return self.op("Reshape", self.builder.sizes(*parts), allowzero=1)

    def unsqueeze(self, *axes: int) -> "Value":
        """Adds axes of size 1."""
        return self.op("Unsqueeze", list(axes))

    def squeeze(self, *axes: int) -> "Value":
        """Drops axes of size 1."""
        return self.op("Squeeze", list(axes))

    def slice(self, axis: int, start: int, end: int) -> "Value":
        """Part of one axis."""
        return self.op("Slice", [start], [end], [axis])

    def split(self, count: int, axis: int = -1) -> list["Value"]:
        """Equal parts of one axis."""
        if count == 1:
            return [self]
        return self.builder.node(
            "Split", [self], [self.dtype] * count, axis=axis, num_outputs=count
        )

    def size(self, axis: int) -> "Value":
        """The size of one axis, as a vector of one."""
        return self.op("Shape", start=axis, end=axis + 1 or None)

    def count_up(self) -> "Value":
        """0, 1, ... up to this size, which is a vector of one."""
        return self.builder.op("Range", 0, self.squeeze(0), 1)


class OnnxBuilder:
    """The nodes and initializers of one model."""

    def __init__(self, names: Names) -> None:
        self._names, self._node_names = names, Names()
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: dict[tuple[Any, ...], onnx.TensorProto] = {}
        self._opset = _LEAST_OPSET

    def need_opset(self, opset: int) -> None:
        """The file gets the oldest opset that will do, so that more runtimes take it."""
        self._opset = max(self._opset, opset)

    def constant(self, contents: Array | np.generic, name: str = "c") -> Value:
        """An initializer. Equal ones are stored once."""
        array = np.asarray(contents)
        key = (array.dtype.name, array.shape, array.tobytes())
        if key not in self._initializers:
            self._initializers[key] = numpy_helper.from_array(array, self._names.fresh(name))
        return Value(self, self._initializers[key].name, array.dtype)

    def node(
        self, op: str, inputs: Sequence[Value | None], dtypes: Sequence[np.dtype[Any]], **rest: Any
    ) -> list[Value]:
        """Appends a node. `rest` holds its attributes and perhaps its `name`; None is left out."""
        outputs = [Value(self, self._names.fresh("v"), dtype) for dtype in dtypes]
        names = [value.name if value else "" for value in inputs]
        while names and not names[-1]:
            names.pop()
        rest["name"] = self._node_names.fresh(rest["name"]) if rest.get("name") else None
        self._nodes.append(helper.make_node(op, names, [value.name for value in outputs], **rest))
        return outputs

    def op(self, op: str, *operands: Operand, **attributes: Any) -> Value:
        """Appends a node with one output."""
        return self.ops(op, 1, *operands, **attributes)[0]

    def ops(self, op: str, count: int, *operands: Operand, **attributes: Any) -> list[Value]:
        """Appends a node with `count` outputs of one type."""
        typed = (o.dtype for o in operands if isinstance(o, Value) and o.dtype != bool)
        like = next(typed, np.dtype(np.float32))
        inputs = [self._value(operand, like) for operand in operands]
        source = inputs[_TYPED_LIKE_INPUT.get(op, 0)]
        dtype = np.dtype(_RESULT_TYPES.get(op, source.dtype if source else like))
        return self.node(op, inputs, [dtype] * count, **attributes)

    def _value(self, operand: Operand, like: np.dtype[Any]) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            return self.constant(operand)
        return self.constant(np.array(operand, np.int64 if isinstance(operand, list) else like))

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        """Concatenates one or more values."""
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def sizes(self, *parts: Value | int) -> Value:
        """A shape, from sizes and vectors of sizes."""
        if not any(isinstance(part, Value) for part in parts):
            return self.constant(np.array(parts, np.int64))
        return self.join([p if isinstance(p, Value) else self.sizes(p) for p in parts], 0)

    def zeros(self, *parts: Value | int) -> Value:
        """Floats, of the shape that `sizes` makes."""
        return self.op("Expand", np.float32(0), self.sizes(*parts))

    def name(self, value: Value, name: str) -> None:
        """Gives a value a second name, which was set aside for it."""
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))

    def subgraph(
        self,
        dtypes: Sequence[np.dtype[Any]],
        body: Callable[..., Sequence[Value]],
        rank: int | None = None,
    ) -> onnx.GraphProto:
        """The graph that `body` builds from inputs of these types. It may use outer values.
        `rank` is that of all its inputs and outputs, if they have one."""
        shape = None if rank is None else [None] * rank
        outer, self._nodes = self._nodes, []
        inputs = [Value(self, self._names.fresh("v"), dtype) for dtype in dtypes]
        outputs = [value.op("Identity") for value in body(*inputs)]
        nodes, self._nodes = self._nodes, outer
        taken, given = (
            [declare(v.name, v.dtype, shape) for v in values] for values in (inputs, outputs)
        )
        return helper.make_graph(nodes, self._names.fresh("body"), taken, given)

    def model(
        self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        """The finished model, without what no output depends on."""
        used = {value.name for value in outputs}
        nodes = _needed(self._nodes, used)
        initializers = [tensor for tensor in self._initializers.values() if tensor.name in used]
        if sum(len(tensor.raw_data) for tensor in initializers) > _MOST_BYTES:
            raise Error("the weights pass the 2 GiB that one ONNX file holds. Quantize them first.")
        graph = helper.make_graph(nodes, "gate8", inputs, outputs, initializers)
        return helper.make_model_gen_version(
            graph, opset_imports=[helper.make_opsetid("", self._opset)]
        )


def _needed(nodes: Sequence[onnx.NodeProto], used: set[str]) -> list[onnx.NodeProto]:
    """The nodes that lead to the values in `used`, which gains all that they read."""
    kept = []
    for node in reversed(nodes):
        if used.intersection(node.output):
            kept.append(node)
            used.update(node.input)
            for graph in subgraphs(node):
                used.update(value.name for value in graph.output)
                inner = _needed(graph.node, used)
                del graph.node[:]
                graph.node.extend(inner)
    return kept[::-1]
