"""Lowers ONNX's operators with weights to the layers of `src/ops/layers/layers.h`.

Weights are rearranged by ordinary nodes, which fold away. So it does not matter whether a weight is
an initializer, is cut from a larger one, or is an input.
"""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from gate8.errors import Error
from gate8.graph import Slot
from gate8.onnx.reader.builder import Call

Results = list[str]


@dataclass(frozen=True)
class Recurrence:
    """How one of ONNX's recurrent operators differs from the others."""

    gates: tuple[int, ...]  # where ONNX keeps each of gate8's gates
    activations: tuple[str, ...]  # of one direction


RECURRENCES = {
    "GRU": Recurrence((1, 0, 2), ("sigmoid", "tanh")),
    "LSTM": Recurrence((0, 2, 3, 1), ("sigmoid", "tanh", "tanh")),
    "RNN": Recurrence((0,), ("tanh",)),
}


def _product(weight: str = "", bias: str = "") -> list[str]:
    return [{Slot.WEIGHT: weight, Slot.BIAS: bias}.get(slot, "") for slot in Slot]


def _spatial_axes(call: Call) -> int:
    kernel = call.attributes.pop("kernel_shape", None)
    axes = len(kernel) if kernel else call.rank(1) - 2
    if axes not in (1, 2):
        raise Error(f"a convolution over {axes} axes is not supported, only over 1 or 2")
    return axes


def lower_conv(call: Call) -> Results:
    """The weight's input channels move from the second axis to the last."""
    kernel_axes = range(2, 2 + _spatial_axes(call))
    weight = call.emit("Transpose", call.inputs[1], perm=[0, *kernel_axes, 1])
    return [call.emit("Conv", call.inputs[0], *_product(weight, call.input(2)), **call.attributes)]


def lower_conv_transpose(call: Call) -> Results:
    """The weight goes from [C, O / group, K...] to [O, K..., C / group]."""
    axes = _spatial_axes(call)
    if "output_shape" in call.attributes:  # some exporters put the batch and channels in front
        call.attributes["output_shape"] = call.attributes["output_shape"][-axes:]
    unchanged = [0] * (axes + 1)
    weight = call.emit("Unsqueeze", call.inputs[1], [0])
    weight = call.emit("Reshape", weight, [call.attributes.get("group", 1), -1, *unchanged])
    weight = call.emit("Transpose", weight, perm=[0, *range(2, 3 + axes), 1])
    weight = call.emit("Squeeze", call.emit("Reshape", weight, [1, -1, *unchanged]), [0])
    product = _product(weight, call.input(2))
    return [call.emit("ConvTranspose", call.inputs[0], *product, **call.attributes)]


def lower_gemm(call: Call) -> Results:
    """A Linear layer if the second operand is a weight, else a product of activations."""

    def transposed(value: str, needed: bool) -> str:
        return call.emit("Transpose", value, perm=[1, 0]) if needed else value

    def scaled(value: str, attribute: str) -> str:
        factor = call.attributes.get(attribute, 1.0)
        return call.emit("Mul", value, np.float32(factor)) if value and factor != 1 else value

    x, flipped = call.inputs[0], bool(call.attributes.get("transB"))
    if call.attributes.get("transA"):
        axes = list(range(2 if call.opset < 29 else call.rank(0)))
        x = call.emit("Transpose", x, perm=axes[:-2] + axes[:-3:-1])
    addend = scaled(call.input(2), "beta") if call.attributes.get("beta", 1) else ""
    if call.is_settled(1):
        weight, bias = scaled(transposed(call.inputs[1], not flipped), "alpha"), ""
        shape = call.shape(2) if addend and call.is_settled(2) else None
        if shape is not None and all(size == 1 for size in shape[:-1]):
            outputs = call.emit("Slice", call.emit("Shape", weight), [0], [1])
            bias, addend = call.emit("Expand", call.emit("Reshape", addend, [-1]), outputs), ""
        y = call.emit("Linear", x, *_product(weight, bias))
    else:
        y = scaled(call.emit("MatMul", x, transposed(call.inputs[1], flipped)), "alpha")
    return [call.emit("Add", y, addend) if addend else y]


def lower_gather(call: Call) -> Results:
    """Rows of a float table, picked at run time, are an Embedding."""
    picks_rows = call.attributes.get("axis", 0) in (0, -2)
    if picks_rows and call.is_settled(0) and not call.is_settled(1):
        shape = call.shape(0)
        if shape is not None and len(shape) == 2 and call.dtype(0) == "float32":
            return [call.emit("Embedding", call.inputs[1], call.inputs[0], wrap=1)]
    return call.keep()


def lower_stft(call: Call) -> Results:
    """Frames times a table of windowed cosines and sines, which makes it a Linear layer."""
    emit, zero, one = call.emit, np.int64(0), np.int64(1)
    if (call.shape(0) or ())[2:] == (2,):
        raise Error("a complex signal is not supported")
    if not call.input(2) and not call.input(3):
        raise Error("it needs a window or a frame_length")

    def number(value: str) -> str:
        return emit("Cast", emit("Reshape", value, []), to=TensorProto.INT64)

    signal = emit("Reshape", call.inputs[0], [0, 0])
    size = emit("Size", call.input(2)) if call.input(2) else number(call.input(3))
    taps = emit("Unsqueeze", emit("Range", zero, size, one), [1])
    room = emit("Sub", number(emit("Shape", signal, start=1)), size)
    starts = emit("Range", zero, emit("Add", room, one), number(call.inputs[1]))
    frames = emit("Gather", signal, emit("Transpose", emit("Add", taps, starts)), axis=1)

    half = emit("Add", emit("Div", size, np.int64(2)), one)
    bins = emit("Range", zero, half if call.attributes.get("onesided", 1) else size, one)
    steps = emit("Cast", emit("Mod", emit("Mul", taps, bins), size), to=TensorProto.FLOAT)
    turns = emit("Div", steps, emit("Cast", size, to=TensorProto.FLOAT))
    turns = emit("Unsqueeze", turns, [2])
    angles = emit("Mul", turns, np.float32(-2 * np.pi))
    # Pi is rounded, and the last bin's imaginary part must be zero all the same.
    sines = emit("Where", emit("Equal", turns, np.float32(0.5)), np.float32(0), emit("Sin", angles))
    table = emit("Flatten", emit("Concat", emit("Cos", angles), sines, axis=2))
    if call.input(2):
        table = emit("Mul", table, emit("Unsqueeze", call.input(2), [1]))
    return [emit("Reshape", emit("MatMul", frames, table), [0, 0, -1, 2])]


def lower_recurrent(call: Call) -> Results:
    """GRU, LSTM and RNN."""
    direction = call.attributes.get("direction", "forward")
    if direction not in ("forward", "reverse", "bidirectional"):
        raise Error(f"direction={direction!r} is not supported")
    directions = 2 if direction == "bidirectional" else 1
    attributes = {"direction": direction, **_check_recurrent(call, directions)}
    batch_first = bool(call.attributes.get("layout"))

    def swapped(state: str) -> str:
        return call.emit("Transpose", state, perm=[1, 0, 2]) if state and batch_first else state

    products = [name for index in range(directions) for name in _direction_products(call, index)]
    y, *finals = call.emit_many(
        call.op,
        1 + max([0, *(index for index in (1, 2) if call.wants(index))]),
        *(call.inputs[0], call.input(4), swapped(call.input(5)), swapped(call.input(6))),
        *products,
        batch_first=int(batch_first),
        **attributes,
    )
    if directions == 1:
        y = call.emit("Unsqueeze", y, [2 if batch_first else 1])
    else:
        y = call.emit("Reshape", y, [0, 0, 2, call.attributes.get("hidden_size", -1)])
        y = y if batch_first else call.emit("Transpose", y, perm=[0, 2, 1, 3])
    return [y, *map(swapped, finals)]


def _check_recurrent(call: Call, directions: int) -> dict[str, str]:
    """Refuses what the fused kernels cannot do, and returns the attributes that pick among them."""
    if "clip" in call.attributes:
        raise Error("the attribute clip is not supported")
    peepholes = call.contents(7)
    if call.input(7) and (peepholes is None or peepholes.any()):
        raise Error("the input P (peepholes) is not supported")
    usual = RECURRENCES[call.op].activations * directions
    given = call.attributes.get("activations", usual)
    activations = tuple(name.lower() for name in given[: len(usual)])
    if call.op == "RNN" and activations == ("relu",) * directions:
        return {"nonlinearity": "relu"}
    if activations != usual:
        raise Error(f"the attribute activations={list(given)} is not supported")
    return {}


def _direction_products(call: Call, direction: int) -> list[str]:
    """The input, hidden and third product of one direction."""
    order = RECURRENCES[call.op].gates

    def gates(tensor: str) -> list[str]:
        if not tensor:
            return []
        pieces = call.emit_many("Split", len(order), tensor, axis=0, num_outputs=len(order))
        pieces = [pieces[index] for index in order]
        if call.attributes.get("input_forget"):  # 1 - sigmoid(x) is sigmoid(-x)
            pieces[1] = call.emit("Neg", pieces[0])
        return pieces

    def product(weights: list[str], biases: list[str]) -> list[str]:
        return _product(*(call.emit("Concat", *part, axis=0) for part in (weights, biases) if part))

    weight, recurrence, bias = (
        call.input(index) and call.emit("Gather", call.input(index), np.int64(direction), axis=0)
        for index in (1, 2, 3)
    )
    biases = call.emit_many("Split", 2, bias, axis=0, num_outputs=2) if bias else ["", ""]
    hidden, hidden_bias = gates(recurrence), gates(biases[1])
    resets_first = call.op == "GRU" and not call.attributes.get("linear_before_reset")
    cut = 2 if resets_first else len(order)
    return [
        *product(gates(weight), gates(biases[0])),
        *product(hidden[:cut], hidden_bias[:cut]),
        *product(hidden[cut:], hidden_bias[cut:]),
    ]
