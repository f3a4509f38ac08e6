"""One ONNX node as its lowering sees it, and the graph that it is lowered into."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from gate8.errors import Error
from gate8.graph import Array, Attribute, Node, Shape, operators
from gate8.graph.builder import GraphBuilder
from gate8.graph.names import Names
from gate8.onnx.reader.source import OpenModel, dtype_of, shape_of

Operand: TypeAlias = str | Array | np.generic | list[int]  # a value's name, or a new constant
Results: TypeAlias = list[str]  # for each output of an ONNX node; "" for one that is not supported
Lowering: TypeAlias = Callable[["OnnxNode"], Results]
# Lowers a subgraph, given its inputs by name and a guard, and returns its outputs.
SubgraphReader: TypeAlias = Callable[[onnx.GraphProto, dict[str, str], str], Results]


class SequencePart(NamedTuple):
    """One tensor of a sequence, or with an `axis` several that are stacked along it.

    Inside a loop, what the sequence held before the step has no `value`; `axis` tells such apart.
    """

    value: str
    axis: int | None = None


class ImportedGraph(GraphBuilder):
    """The graph that an ONNX model is being read into.

    Equal work on constants is added once, so the steps of an unrolled loop share their weights.
    """

    def __init__(self, model: OpenModel, *, for_quantizing: bool) -> None:
        super().__init__()
        self.model = model
        self.for_quantizing = for_quantizing
        self.node_names = Names()
        self.quantizers: dict[str, OnnxNode] = {}  # each QuantizeLinear, by its result
        self.rounded_activations = 0  # by a QuantizeLinear and a DequantizeLinear that were kept
        self.sequences: dict[str, tuple[SequencePart, ...]] = {}
        self.producers: dict[str, Node] = {}
        self.onnx_names: dict[str, str] = {}  # of values
        self._changing: list[set[str]] = []  # for each open loop, the values that its steps change
        self._literals: dict[Hashable, str] = {}
        self._folded: dict[Hashable, list[str]] = {}

    def shape_of(self, value: str) -> Shape | None:
        """What shape inference knows of a value that stands for one of the file's."""
        declared = self.model.types.get(self.onnx_names.get(value, ""))
        return None if declared is None else shape_of(declared)

    @contextmanager
    def in_loop(self, changing: Iterable[str]) -> Iterator[set[str]]:
        """While a body is added. `changing` are the values that the loop hands it in each step.

        Gives a set of them, which gains those that are computed from their contents."""
        self._changing.append(set(changing))
        try:
            yield self._changing[-1]
        finally:
            self._changing.pop()

    def changes_by_step(self, value: str) -> bool:
        """Whether a value's contents may differ between the steps of an open loop."""
        return any(value in changing for changing in self._changing)

    def literal(self, name: str, contents: Array) -> str:
        """A constant that a lowering makes up."""
        key = contents.dtype.name, contents.shape, contents.tobytes()
        if key not in self._literals:
            self._literals[key] = self.add_constant(name, contents)
        return self._literals[key]

    def _append(self, node: Node) -> list[str]:
        key = node.op, tuple(node.inputs), len(node.outputs), repr(node.attributes), node.guard
        if key in self._folded:
            return list(self._folded[key])
        produced = super()._append(node)
        if any(map(self.is_foldable, produced)) and not operators()[node.op].products:
            self._folded[key] = list(produced)
        self.producers.update(dict.fromkeys(produced, node))
        for changing in self._changing:
            if node.op not in ("Shape", "Size") and not changing.isdisjoint(node.inputs):
                changing.update(produced)
        return produced


@dataclass
class OnnxNode:
    """One ONNX node, with its inputs renamed and its attributes decoded."""

    builder: ImportedGraph
    proto: onnx.NodeProto
    opset: int
    name: str
    guard: str
    inputs: list[str]
    attributes: dict[str, Any]
    read_subgraph: SubgraphReader

    @property
    def op(self) -> str:
        """The ONNX operator."""
        return str(self.proto.op_type)

    def input(self, index: int) -> str:
        """The name of an input, or "" if it is left out."""
        return self.inputs[index] if index < len(self.inputs) else ""

    def wants(self, output: int) -> bool:
        """Whether the node has this optional output."""
        return output < len(self.proto.output) and bool(self.proto.output[output])

    def is_foldable(self, index: int) -> bool:
        """Whether an input depends on constants alone, and so folds into one."""
        return self.builder.is_foldable(self.input(index))

    def contents(self, index: int) -> Array | None:
        """An input's value, if the file states it outright."""
        constant = self.builder.graph.constants.get(self.input(index))
        return constant if isinstance(constant, np.ndarray) else None

    def declared(self, index: int) -> onnx.ValueInfoProto:
        """An input's type as ONNX sees it; its fields are empty where that is unknown."""
        return self.builder.model.types.get(self.proto.input[index], onnx.ValueInfoProto())

    def shape(self, index: int) -> Shape | None:
        """An input's shape, if its rank is known before the model runs."""
        contents = self.contents(index)
        return shape_of(self.declared(index)) if contents is None else contents.shape

    def dtype(self, index: int) -> str | None:
        """An input's type in gate8, if it is known."""
        if (contents := self.contents(index)) is not None:
            return contents.dtype.name
        element_type = self.declared(index).type.tensor_type.elem_type
        return dtype_of(element_type) if element_type else None

    def rank(self, index: int) -> int:
        """A rank that the lowering cannot do without: as inferred, or else as declared."""
        name, shape = self.proto.input[index], self.shape(index)
        if shape is None:
            shape = shape_of(self.builder.model.declared_types.get(name, onnx.ValueInfoProto()))
        if shape is None:
            raise Error(f"the rank of {name!r} is unknown")
        return len(shape)

    def value(self, operand: Operand) -> str:
        """The name of an operand, which becomes a constant unless it is a name already."""
        if isinstance(operand, str):
            return operand
        contents = np.array(operand, np.int64) if isinstance(operand, list) else np.asarray(operand)
        return self.builder.literal(f"{self.name}/constant", contents)

    def emit_many(
        self, op: str, count: int, *inputs: Operand, **attributes: Attribute
    ) -> list[str]:
        """Appends a node with `count` outputs, and returns their names."""
        names = [self.value(operand) for operand in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = [f"{self.name}/{op}"] * count
        return self.builder.add_node(
            op, names, outputs, attributes, name=self.name, guard=self.guard
        )

    def emit(self, op: str, *inputs: Operand, **attributes: Attribute) -> str:
        """Appends a node with one output, and returns its name."""
        return self.emit_many(op, 1, *inputs, **attributes)[0]

    def cast(self, value: str, dtype: str) -> str:
        """Appends a Cast to one of gate8's types."""
        return self.emit("Cast", value, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def size(self, value: str, axis: int) -> str:
        """Appends what gives one of a value's sizes, as an int64 scalar."""
        return self.emit("Gather", self.emit("Shape", value), np.int64(axis))

    def keep(self) -> list[str]:
        """Appends the node as it now stands: gate8's operator has the same name and meaning."""
        operator = operators()[self.op]
        if unknown := sorted(set(self.attributes) - set(operator.attributes.split())):
            raise Error(f"the attribute {', '.join(unknown)} is not supported")
        count = 1 + max((at for at, name in enumerate(self.proto.output) if name), default=0)
        if count > operator.outputs + operator.optional_outputs:
            raise Error(f"output {count} ({self.proto.output[count - 1]}) is not supported")
        return self.emit_many(self.op, count, *self.inputs, **self.attributes)
