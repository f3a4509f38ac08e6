"""One node of a graph as its converter to ONNX sees it, weights included."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gate8 import _core
from gate8.errors import Error
from gate8.graph import Array, Constant, Int4, Node, Slot
from gate8.onnx.writer.expressions import OnnxBuilder, Value


@dataclass(frozen=True)
class Product:
    """The constants of one product: see `src/ops/layers/product.h`."""

    name: str
    weight: Array  # 4-bit weights are unpacked into int8
    bits: int  # 32 for float
    activations: int  # the bits that its rows are rounded to; 32 for float
    scale: Array | None
    bias: Array | None
    quantizer: Array | None
    balance: Array | None

    def channels(self, picked: Array) -> "Product":
        """The product with these output channels, in this order."""
        scale, bias = (None if part is None else part[picked] for part in (self.scale, self.bias))
        return replace(self, weight=self.weight[picked], scale=scale, bias=bias)


@dataclass(frozen=True)
class GraphNode:
    """One node, and the ONNX values of its inputs."""

    builder: OnnxBuilder
    stored: Node
    known: Mapping[str, Value]
    constants: Mapping[str, Constant]

    @property
    def op(self) -> str:
        """Its operator in gate8."""
        return self.stored.op

    @property
    def name(self) -> str:
        """Its layer's name."""
        return self.stored.name

    @property
    def outputs(self) -> list[str]:
        """The names of its outputs in gate8's graph."""
        return self.stored.outputs

    def ints(self, name: str, default: Sequence[int] = ()) -> list[int]:
        """An attribute that is a list of integers."""
        return self.stored.ints(name, default)

    def attribute(self, name: str, default: Any = None) -> Any:
        """One of the node's attributes."""
        return self.stored.attributes.get(name, default)

    def contents(self, index: int) -> Array | None:
        """An input's value, if it is a constant."""
        constant = self.constants.get(self.stored.input(index))
        if not isinstance(constant, Int4):
            return constant
        halves = np.stack([constant.data << 4, constant.data], -1).view(np.int8) >> 4
        return halves.reshape(-1)[: np.prod(constant.shape)].reshape(constant.shape)

    def optional(self, index: int) -> Value | None:
        """An input, or None if it is left out."""
        contents = self.contents(index)
        if contents is None:
            return self.known.get(self.stored.input(index))
        return self.builder.constant(contents)

    def input(self, index: int) -> Value:
        """An input that the operator cannot do without."""
        if (value := self.optional(index)) is None:
            raise Error(f"its input {index} is missing")
        return value

    def inputs(self) -> list[Value | None]:
        """All of them."""
        return [self.optional(index) for index in range(len(self.stored.inputs))]

    def has_product(self, index: int) -> bool:
        """Whether one of the layer's products has a weight."""
        return index in dict(self.stored.products())

    def product(self, index: int = 0) -> Product:
        """One of the layer's products."""
        first = self.stored.first_slot(index)
        weight, *rest = slots = [self.contents(first + slot) for slot in Slot]
        varies = any(self.stored.input(first + slot) and slots[slot] is None for slot in Slot)
        if weight is None or varies:
            raise Error("its weights are inputs. Make them constants, with fixed= in gate8.load")
        packed = isinstance(self.constants[self.stored.input(first)], Int4)
        bits = 4 if packed else 8 * weight.itemsize
        name = f"{self.name or self.op}.weight"
        activations = 32
        if bits < 32:
            group, asked = self.attribute("group", 1), self.attribute("activations", 8)
            activations = _core.product_activations(self.op, weight.shape, group, asked)
        return Product(name, weight, bits, activations, *rest)


Converter = Callable[[GraphNode], list[Value]]  # appends ONNX nodes, and returns the outputs
