"""A graph as plain data: what front ends hand to the C core, and read back from it.

`src/graph/graph.h` says what a graph means, and `src/ops/layers/layers.h` what the layers take.
Values go by name here, and "" stands for one that is left out.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gate8 import _core
from gate8.errors import Error
from gate8.graph.names import Names

Array: TypeAlias = NDArray[Any]
Attribute: TypeAlias = int | float | str | Sequence[int] | Sequence[float]
Shape: TypeAlias = tuple[int | str | None, ...]  # a free size is a name, or None

# The key of the metadata under which a front end notes what its own exporter needs.
SOURCE_NOTE = "gate8.source"


@dataclass(frozen=True)
class Int4:
    """4-bit weights: `data` is flat uint8, two values to a byte, the low half first."""

    data: Array
    shape: tuple[int, ...]


Constant: TypeAlias = Array | Int4


class Slot(IntEnum):
    """The inputs of one product, in order: see `src/ops/layers/product.h`."""

    WEIGHT = 0
    SCALE = 1
    BIAS = 2
    QUANTIZER = 3
    BALANCE = 4


@dataclass(frozen=True)
class Operator:
    """An entry of the C core's table of operators."""

    name: str
    inputs: int
    optional_inputs: int
    outputs: int
    optional_outputs: int
    attributes: str
    first_product: int
    products: int


@cache
def operators() -> dict[str, Operator]:
    """Every operator that the C core has, by name."""
    return {entry[0]: Operator(*entry) for entry in _core.operators()}


@dataclass
class Node:
    """One operator applied to values. Read back from C, a list of one number is that number."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Attribute] = field(default_factory=dict)
    name: str = ""
    guard: str = ""

    def input(self, index: int) -> str:
        """The name of an input, or "" if it is left out."""
        return self.inputs[index] if index < len(self.inputs) else ""

    def ints(self, name: str, default: Sequence[int] = ()) -> list[int]:
        """An attribute that is a list of integers, whatever its length."""
        return [int(value) for value in np.atleast_1d(self.attributes.get(name, default))]

    def first_slot(self, product: int) -> int:
        """Where the slots of one of the layer's products begin, among the inputs."""
        return operators()[self.op].first_product + product * len(Slot)

    def products(self) -> Iterator[tuple[int, list[str]]]:
        """The index of each product that has a weight, and the values in its slots."""
        for index in range(operators()[self.op].products):
            first = self.first_slot(index)
            if self.input(first):
                yield index, [self.input(first + slot) for slot in Slot]


@dataclass
class Port:
    """An input, output or piece of state. A shape of None admits any rank."""

    name: str
    dtype: str
    shape: Shape | None = None
    value: str = ""  # the port's own name unless given
    optional: bool = False  # inputs only: None may be passed for it
    next: str = ""  # state only: the value that it takes after a run
    initial: str = ""  # state only: a constant, or "" for zeros
    example: tuple[int, ...] | None = None  # inputs only: the shape that it had at export

    def __post_init__(self) -> None:
        self.value = self.value or self.name


@dataclass
class Graph:
    """Ports, constants, and nodes in an order in which they can run."""

    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    states: list[Port] = field(default_factory=list)
    constants: dict[str, Constant] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)

    def build(self, *, simplify: bool = False, release: bool = False) -> _core.Engine:
        """Validate the graph and pack its weights. `simplify` is for a front end's fresh graph.

        `release` empties `constants`, so that they are freed as soon as C has copied them.
        """
        ids: dict[str, int] = {}

        def id_of(name: str) -> int:
            return ids.setdefault(name, len(ids)) if name else -1

        ports = [
            [
                (
                    port.name,
                    port.dtype,
                    port.shape,
                    port.optional,
                    port.example,
                    id_of(port.value),
                    id_of(port.next),
                    id_of(port.initial),
                )
                for port in kind
            ]
            for kind in (self.inputs, self.outputs, self.states)
        ]
        nodes = [
            (
                node.op,
                node.name,
                [id_of(name) for name in node.inputs],
                [id_of(name) for name in node.outputs],
                [(name, _encode_attribute(value)) for name, value in node.attributes.items()],
                id_of(node.guard),
            )
            for node in self.nodes
        ]
        values = [(name, _encode_constant(name, self.constants.get(name))) for name in ids]
        if self.metadata:
            text = np.frombuffer(json.dumps(self.metadata).encode(), np.uint8)
            values.append((_core.METADATA_NAME, _encode_constant("the metadata", text)))
        if release:
            self.constants.clear()
        return _core.build(values, nodes, tuple(ports), simplify)

    @staticmethod
    def of(engine: _core.Engine) -> "Graph":
        """A copy of the graph that an engine stores."""
        values, nodes, ports = engine.describe(True)
        names = _unique([name for name, _ in values])
        inputs, outputs, states = (_decode_ports(kind, names) for kind in ports)
        constants = {
            names[index]: Int4(constant[2], constant[1]) if constant[0] == "int4" else constant[2]
            for index, (name, constant) in enumerate(values)
            if constant and name != _core.METADATA_NAME
        }
        decoded = _decode_nodes(nodes, names)
        return Graph(inputs, outputs, states, constants, decoded, _decode_metadata(values))


def packed_only(engine: _core.Engine) -> _core.Engine:
    """The same engine in half the memory. Reading its weights then means unpacking them."""
    return _core.files.read(_core.files.write(engine))


def _decode_nodes(nodes: Sequence["_core._Node"], names: Sequence[str]) -> list[Node]:
    return [
        Node(
            op,
            [names[index] for index in inputs],
            [names[index] for index in outputs],
            {key: _decode_attribute(value) for key, value in attributes},
            name,
            names[guard],
        )
        for op, name, inputs, outputs, attributes, guard in nodes
    ]


def nodes_of(engine: _core.Engine) -> list[Node]:
    """An engine's nodes, without copying its constants."""
    values, nodes, _ = engine.describe(False)
    return _decode_nodes(nodes, _unique([name for name, _ in values]))


def ports_of(engine: _core.Engine) -> tuple[list[Port], list[Port], list[Port]]:
    """An engine's inputs, outputs and state, without copying its constants."""
    values, _, ports = engine.describe(False)
    names = _unique([name for name, _ in values])
    inputs, outputs, states = (_decode_ports(kind, names) for kind in ports)
    return inputs, outputs, states


def metadata_of(engine: _core.Engine) -> dict[str, str]:
    """An engine's metadata, without copying its constants."""
    return _decode_metadata(engine.describe(False)[0])


def _decode_metadata(values: Sequence[tuple[str, tuple[Any, ...] | None]]) -> dict[str, str]:
    constant = dict(values).get(_core.METADATA_NAME)
    try:
        metadata = json.loads(constant[2].tobytes()) if constant else {}
    except (ValueError, RecursionError):
        metadata = None
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise Error("the model's metadata is malformed: it must be a JSON object of strings")
    return metadata


def _unique(names: list[str]) -> list[str]:
    """Distinct names that are not empty, and then "", for the index -1."""
    taken = Names()
    return [*map(taken.fresh, names), ""]


def _decode_ports(ports: list[tuple[Any, ...]], names: list[str]) -> list[Port]:
    return [
        Port(name, dtype, shape, names[value], optional, names[after], names[initial], example)
        for name, dtype, shape, optional, example, value, after, initial in ports
    ]


def _encode_constant(name: str, constant: Constant | None) -> tuple[Any, ...] | None:
    if constant is None:
        return None
    if isinstance(constant, Int4):
        return "int4", tuple(constant.shape), np.ascontiguousarray(constant.data)
    array = np.asarray(constant)
    if not array.dtype.isnative:
        raise Error(f"{name}: a constant must be in this machine's byte order")
    return array.dtype.name, array.shape, np.ascontiguousarray(array)


def _encode_attribute(value: Attribute) -> str | Array:
    if isinstance(value, str):
        return value
    array = np.atleast_1d(value)
    return np.ascontiguousarray(
        array, np.float32 if array.dtype.kind == "f" and array.size else np.int64
    )


def _decode_attribute(value: str | Array) -> Attribute:
    if isinstance(value, str):
        return value
    decoded: Attribute = value.item() if value.size == 1 else value.tolist()
    return decoded
