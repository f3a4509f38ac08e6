"""Lowers ONNX's operators with weights to the layers of `src/ops/layers/layers.h`.

Weights are rearranged by ordinary nodes, which fold away. So it does not matter whether a weight is
an initializer, is cut from a larger one, or is an input.
"""

from dataclasses import dataclass

import numpy as np

from gate8.errors import Error
from gate8.graph import Slot
from gate8.onnx.reader.cells import lower_as_loops
from gate8.onnx.reader.node import OnnxNode, Results


@dataclass(frozen=True)
class Recurrence:
    """How one of ONNX's recurrent operators differs from the others."""

    gates: tuple[int, ...]  # where ONNX keeps each of gate8's gates
    activations: tuple[str, ...]  # of one direction


# Whether each direction of a recurrent layer runs backwards.
REVERSALS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

RECURRENCES = {
    "GRU": Recurrence((1, 0, 2), ("sigmoid", "tanh")),
    "LSTM": Recurrence((0, 2, 3, 1), ("sigmoid", "tanh", "tanh")),
    "RNN": Recurrence((0,), ("tanh",)),
}


def _product(weight: str = "", bias: str = "") -> list[str]:
    return [{Slot.WEIGHT: weight, Slot.BIAS: bias}.get(slot, "") for slot in Slot]


def _spatial_axes(node: OnnxNode) -> int:
    kernel = node.attributes.pop("kernel_shape", None)
    axes = len(kernel) if kernel else node.rank(1) - 2
    if axes not in (1, 2):
        raise Error(f"a convolution over {axes} axes is not supported, only over 1 or 2")
    return axes


def lower_conv(node: OnnxNode) -> Results:
    """The weight's input channels move from the second axis to the last."""
    kernel_axes = range(2, 2 + _spatial_axes(node))
    weight = node.emit("Transpose", node.inputs[1], perm=[0, *kernel_axes, 1])
    return [node.emit("Conv", node.inputs[0], *_product(weight, node.input(2)), **node.attributes)]


def lower_conv_transpose(node: OnnxNode) -> Results:
    """The weight goes from [C, O / group, K...] to [O, K..., C / group]."""
    axes = _spatial_axes(node)
    if "output_shape" in node.attributes:  # some exporters put the batch and channels in front
        node.attributes["output_shape"] = node.attributes["output_shape"][-axes:]
    unchanged = [0] * (axes + 1)
    weight = node.emit("Unsqueeze", node.inputs[1], [0])
    weight = node.emit("Reshape", weight, [node.attributes.get("group", 1), -1, *unchanged])
    weight = node.emit("Transpose", weight, perm=[0, *range(2, 3 + axes), 1])
    weight = node.emit("Squeeze", node.emit("Reshape", weight, [1, -1, *unchanged]), [0])
    product = _product(weight, node.input(2))
    return [node.emit("ConvTranspose", node.inputs[0], *product, **node.attributes)]


def lower_gemm(node: OnnxNode) -> Results:
    """A Linear layer if the second operand is a weight, else a product of activations."""

    def transposed(value: str, needed: bool) -> str:
        return node.emit("Transpose", value, perm=[1, 0]) if needed else value

    def scaled(value: str, attribute: str) -> str:
        factor = node.attributes.get(attribute, 1.0)
        return node.emit("Mul", value, np.float32(factor)) if value and factor != 1 else value

    x, flipped = node.inputs[0], bool(node.attributes.get("transB"))
    if node.attributes.get("transA"):
        axes = list(range(2 if node.opset < 29 else node.rank(0)))
        x = node.emit("Transpose", x, perm=axes[:-2] + axes[:-3:-1])
    addend = scaled(node.input(2), "beta") if node.attributes.get("beta", 1) else ""
    if node.is_foldable(1):
        weight, bias = scaled(transposed(node.inputs[1], not flipped), "alpha"), ""
        shape = node.shape(2) if addend and node.is_foldable(2) else None
        if shape is not None and all(size == 1 for size in shape[:-1]):
            outputs = node.emit("Slice", node.emit("Shape", weight), [0], [1])
            bias, addend = node.emit("Expand", node.emit("Reshape", addend, [-1]), outputs), ""
        y = node.emit("Linear", x, *_product(weight, bias))
    else:
        y = scaled(node.emit("MatMul", x, transposed(node.inputs[1], flipped)), "alpha")
    return [node.emit("Add", y, addend) if addend else y]


def lower_gather(node: OnnxNode) -> Results:
    """Rows of a float table, picked at run time, are an Embedding."""
    picks_rows = node.attributes.get("axis", 0) in (0, -2)
    if picks_rows and node.is_foldable(0) and not node.is_foldable(1):
        shape = node.shape(0)
        if shape is not None and len(shape) == 2 and node.dtype(0) == "float32":
            return [node.emit("Embedding", node.inputs[1], node.inputs[0], wrap=1)]
    return node.keep()


def lower_recurrent(node: OnnxNode) -> Results:
    """GRU, LSTM and RNN."""
    direction = node.attributes.get("direction", "forward")
    if direction not in REVERSALS:
        raise Error(f"direction={direction!r} is not supported")
    directions = len(REVERSALS[direction])
    if (attributes := _layer_attributes(node, directions)) is None:
        return lower_as_loops(node, REVERSALS[direction], RECURRENCES[node.op].activations)
    batch_first = bool(node.attributes.get("layout"))

    def swapped(state: str) -> str:
        return node.emit("Transpose", state, perm=[1, 0, 2]) if state and batch_first else state

    products = [name for index in range(directions) for name in _direction_products(node, index)]
    y, *finals = node.emit_many(
        node.op,
        1 + max([0, *(index for index in (1, 2) if node.wants(index))]),
        *(node.inputs[0], node.input(4), swapped(node.input(5)), swapped(node.input(6))),
        *products,
        batch_first=int(batch_first),
        direction=direction,
        **attributes,
    )
    if directions == 1:
        y = node.emit("Unsqueeze", y, [2 if batch_first else 1])
    else:
        y = node.emit("Reshape", y, [0, 0, 2, node.attributes.get("hidden_size", -1)])
        y = y if batch_first else node.emit("Transpose", y, perm=[0, 2, 1, 3])
    return [y, *map(swapped, finals)]


def _layer_attributes(node: OnnxNode, directions: int) -> dict[str, str] | None:
    """Those that pick among the C core's recurrent layers; None if none of them will do."""
    peepholes = node.contents(7)
    if "clip" in node.attributes or (node.input(7) and (peepholes is None or peepholes.any())):
        return None
    usual = RECURRENCES[node.op].activations * directions
    given = node.attributes.get("activations", usual)
    activations = tuple(name.lower() for name in given[: len(usual)])
    if node.op == "RNN" and activations == ("relu",) * directions:
        return {"nonlinearity": "relu"}
    return {} if activations == usual else None


def _direction_products(node: OnnxNode, direction: int) -> list[str]:
    """The input, hidden and third product of one direction."""
    order = RECURRENCES[node.op].gates

    def gates(tensor: str) -> list[str]:
        if not tensor:
            return []
        pieces = node.emit_many("Split", len(order), tensor, axis=0, num_outputs=len(order))
        pieces = [pieces[index] for index in order]
        if node.attributes.get("input_forget"):  # 1 - sigmoid(x) is sigmoid(-x)
            pieces[1] = node.emit("Neg", pieces[0])
        return pieces

    def product(weights: list[str], biases: list[str]) -> list[str]:
        return _product(*(node.emit("Concat", *part, axis=0) for part in (weights, biases) if part))

    weight, recurrence, bias = (
        node.input(index) and node.emit("Gather", node.input(index), np.int64(direction), axis=0)
        for index in (1, 2, 3)
    )
    biases = node.emit_many("Split", 2, bias, axis=0, num_outputs=2) if bias else ["", ""]
    hidden, hidden_bias = gates(recurrence), gates(biases[1])
    resets_first = node.op == "GRU" and not node.attributes.get("linear_before_reset")
    cut = 2 if resets_first else len(order)
    return [
        *product(gates(weight), gates(biases[0])),
        *product(hidden[:cut], hidden_bias[:cut]),
        *product(hidden[cut:], hidden_bias[cut:]),
    ]
