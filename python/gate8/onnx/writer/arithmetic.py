"""The arithmetic of docs/reference/numerics.md in ONNX's operators, one rounding to a node.

Each function mirrors one in `src/kernels/body`, and the tests hold the two to equal bits.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from gate8._core import ACTIVATION16_MAX, SCALE_FLOOR, TINY
from gate8.onnx.writer.embeddings import integers
from gate8.onnx.writer.expressions import OnnxBuilder, Value
from gate8.onnx.writer.node import Product

_FAST_TANH_LIMIT = 6.9556637
_MOST_TERMS = 256  # of a float sum that is written term by term

Multiply = Callable[[Value], Value]


def flush(x: Value) -> Value:
    """Tiny values become zero."""
    return (x.op("Abs") < TINY).where(0, x)


def clean(x: Value) -> Value:
    """Tiny values become zero, and infinities NaN."""
    x = flush(x)
    return x + (x - x)


def add_in_order(terms: Value, count: int, axis: int) -> Value:
    """The sum along an axis, first term first. ReduceSum promises no order."""
    return reduce(operator.add, terms.split(count, axis)).squeeze(axis)


def _polynomial(x: Value, total: Value, coefficients: Sequence[float]) -> Value:
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def _reduce_exp(x: Value) -> tuple[Value, Value]:
    """Splits e^x into (1 + the first result) * the second, a power of two."""
    whole = (x * 1.44269504).op("Round")
    r = (x - whole * 0.693359375) + whole * 2.12194440e-4
    series = _polynomial(r, r * (1 / 5040) + 1 / 720, [1 / 120, 1 / 24, 1 / 6, 1 / 2])
    exponents = np.arange(-30, 127)
    index = (whole.op("IsNaN").where(0, whole) - float(exponents[0])).cast(np.int32)
    return series * r * r + r, x.builder.op("Gather", np.ldexp(np.float32(1), exponents), index)


def sigmoid(x: Value) -> Value:
    """The precise form: that of the Sigmoid operator and of float layers."""
    rest, power = _reduce_exp((0 - x).op("Clip", -20, 87))
    return (x < -87).where(0, x.builder.op("Div", 1, (rest + 1) * power + 1))


def tanh(x: Value) -> Value:
    """The precise form."""
    rest, power = _reduce_exp(x.op("Abs").op("Clip", None, 10) * -2)
    less_one = rest * power + (power - 1)
    size = (less_one / (less_one + 2)).op("Abs")
    return size * x.is_negative().where(-1, 1)


def _fast_fraction(x: Value, k: int) -> Value:
    x = x.op("Clip", -k * _FAST_TANH_LIMIT, k * _FAST_TANH_LIMIT)
    s = x * x
    top = _polynomial(s, s + 606.0784 * k**2, [33469.92 * k**4, 273664.22 * k**6]) * x
    bottom = s * (37.155 * k**2) + 5685.652 * k**4
    return top / _polynomial(s, bottom, [124685.086 * k**6, 273666.34 * k**8])


def fast_tanh(x: Value) -> Value:
    """The form that a quantized layer's gates use."""
    return _fast_fraction(x, 1)


def fast_sigmoid(x: Value) -> Value:
    """The form that a quantized layer's gates use."""
    return _fast_fraction(x, 2) + 0.5


def _quantize(x: Value, product: Product, bits: int) -> tuple[Value, Value, Value]:
    """Each row as whole numbers, its scale and its zero point. 8-bit rows lie in [0, 255]."""
    builder, x = x.builder, flush(x)
    if product.quantizer is None:
        high = x.op("ReduceMax", [-1]).op("Max", 0)
        low = (-x.op("ReduceMin", [-1])).op("Max", 0)
        if bits == 8:
            scale = high * (1 / 255) + low * (1 / 255)
        else:
            scale = high.op("Max", low) * (1 / ACTIVATION16_MAX)
        scale = scale.op("Max", SCALE_FLOOR)
    else:
        scale = builder.constant(product.quantizer[0])
    # The same bits as 1 / scale. ONNX Runtime would turn x * (1 / scale) into x / scale.
    inverse = builder.op("Div", 2, scale + scale)
    steps = (x * inverse).op("Round")
    scale = scale + (x - x).op("ReduceSum", [-1])  # NaN for a row that is not finite
    if bits == 16:
        limit = ACTIVATION16_MAX
        return steps.op("Clip", -limit, limit), scale, builder.constant(np.float32(0))
    if product.quantizer is None:
        zero_point = (low * inverse).op("Round")
    else:
        zero_point = builder.constant(product.quantizer[1]) + 128
    return (steps + zero_point).op("Clip", 0, 255), scale, zero_point


def _integer_sums(weight: Value, *, narrow: bool) -> Callable[[Value, Value], Value]:
    """What takes quantized rows and their zero points to exact sums, rounded once to float."""
    if not narrow:  # no integer product of ONNX has 16 bits, and doubles hold these sums exactly
        wide = weight.cast(np.float64)
        return lambda rows, zero: (rows - zero).cast(np.float64).op("MatMul", wide).cast(np.float32)

    # Both sides are unsigned, since with signed weights ONNX Runtime saturates on some CPUs. It
    # takes no zero point for each row, so their share is subtracted afterwards.
    weight = weight.cast(np.int32)
    unsigned, totals = (weight + 128).cast(np.uint8), weight.op("ReduceSum", [-2])

    def sums(rows: Value, zero_point: Value) -> Value:
        raw = rows.cast(np.uint8).op("MatMulInteger", unsigned, None, np.uint8(128))
        return (raw - zero_point.cast(np.int32) * totals).cast(np.float32)

    return sums


def multiplier(builder: OnnxBuilder, product: Product, groups: int = 1) -> Multiply:
    """What takes rows [..., R, depth] to [..., R, outputs], for a weight [outputs, depth].

    With several groups, it takes [..., groups, R, depth] to [..., groups, R, outputs / groups].
    The weights are prepared at once, so that a loop's body holds only what changes."""
    outputs, depth = product.weight.shape
    layout = (groups, 1, -1) if groups > 1 else (-1,)
    stored = product.weight.reshape(*layout[:-2], -1, depth).swapaxes(-1, -2)
    weight, bits = integers(builder, product, stored), product.activations
    scale = None if product.scale is None else product.scale.reshape(layout)
    bias = None if product.bias is None else product.bias.reshape(layout)

    if bits < 32:
        sums = _integer_sums(weight, narrow=bits == 8 and product.bits <= 8)
    elif scale is not None:
        weight = weight.cast(np.float32) * scale
        bias = np.zeros(outputs, np.float32).reshape(layout) if bias is None else bias

    def multiply(x: Value) -> Value:
        x = clean(x) if bits == 32 or product.balance is not None else x
        x = x if product.balance is None else x * product.balance
        if bits < 32:
            rows, row_scale, zero_point = _quantize(x, product, bits)
            y = sums(rows, zero_point) * row_scale * scale
        elif depth <= _MOST_TERMS:
            y = add_in_order(x.unsqueeze(-1) * weight.unsqueeze(-3), depth, -2)
        else:
            y = x.op("MatMul", weight)
        return y if bias is None else y + bias

    return multiply
