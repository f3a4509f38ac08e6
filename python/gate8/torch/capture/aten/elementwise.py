"""Arithmetic, comparisons and activations."""

import math
from collections.abc import Callable
from functools import partial

import torch

from gate8.torch.capture.aten.table import TRANSLATORS, translates
from gate8.torch.capture.builder import Builder, Operand, Unsupported, Value

# Operators whose operands all take the result's type.
_DIRECT = {
    "Abs": "abs absolute",
    "Acos": "acos arccos",
    "Acosh": "acosh",
    "Asin": "asin arcsin",
    "Asinh": "asinh",
    "Atan": "atan arctan",
    "Atan2": "atan2 arctan2",
    "Atanh": "atanh",
    "Cos": "cos",
    "Cosh": "cosh",
    "Div": "true_divide",
    "Erf": "erf",
    "Exp": "exp",
    "Expm1": "expm1",
    "HardSwish": "hardswish",
    "Log": "log",
    "Log1p": "log1p",
    "Max": "maximum max.other clamp_min",
    "Min": "minimum min.other clamp_max",
    "Mish": "mish",
    "Mod": "remainder",
    "Mul": "mul multiply",
    "Neg": "neg negative",
    "Reciprocal": "reciprocal",
    "Relu": "relu",
    "Selu": "selu",
    "Sigmoid": "sigmoid special_expit",
    "Sign": "sign sgn",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Tan": "tan",
    "Tanh": "tanh",
}
_ROUNDINGS = {"Ceil": "ceil", "Floor": "floor", "Round": "round.default"}
_COMPARISONS = {
    "Equal": "eq",
    "Greater": "gt greater",
    "GreaterOrEqual": "ge greater_equal",
    "Less": "lt less",
    "LessOrEqual": "le less_equal",
}
_LOGIC = {
    "And": "logical_and bitwise_and __and__",
    "Not": "logical_not bitwise_not",
    "Or": "logical_or bitwise_or __or__",
    "Xor": "logical_xor bitwise_xor __xor__",
}


def number(g: Builder, operand: Operand) -> Value:
    """`operand` in the type that the result is computed in: bools and short integers widen."""
    wide = g.dtype in (torch.float32, torch.int64)
    return g.cast(operand, g.dtype if wide else torch.int32)


def _is_float(operand: Operand) -> bool:
    return (
        operand.dtype == torch.float32 if isinstance(operand, Value) else isinstance(operand, float)
    )


def _direct(op: str, g: Builder, *operands: Operand) -> Value:
    return g.op(op, *(number(g, operand) for operand in operands))


def _rounding(op: str, g: Builder, x: Value) -> Value:
    return g.op(op, x) if _is_float(x) else x


def _comparison(op: str, g: Builder, a: Operand, b: Operand) -> Value:
    common = torch.float32 if _is_float(a) or _is_float(b) else torch.int64
    return g.test(op, g.cast(a, common), g.cast(b, common))


def _logic(op: str, g: Builder, *operands: Operand) -> Value:
    if g.dtype != torch.bool:
        raise Unsupported("on integers")
    return g.op(op, *map(g.cast, operands))


def _enter(translator: Callable[..., Value], table: dict[str, str]) -> None:
    for op, names in table.items():
        translates(*names.split())(partial(translator, op))


_enter(_direct, _DIRECT)
_enter(_rounding, _ROUNDINGS)
_enter(_comparison, _COMPARISONS)
_enter(_logic, _LOGIC)

TRANSLATORS.update(
    exp2=lambda g, x: g.op("Exp", g.cast(x) * math.log(2)),
    fmod=lambda g, a, b: g.op("Mod", number(g, a), number(g, b), fmod=1),
    hardshrink=lambda g, x, limit=0.5: g.where(g.test("LessOrEqual", g.op("Abs", x), limit), 0, x),
    hardsigmoid=lambda g, x: g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    hypot=lambda g, a, b: g.op("Sqrt", a * a + b * b),
    isfinite=lambda g, x: g.test("Less", g.op("Abs", g.cast(x, torch.float32)), math.inf),
    isinf=lambda g, x: g.test("IsInf", g.cast(x, torch.float32)),
    isnan=lambda g, x: g.test("IsNaN", g.cast(x, torch.float32)),
    log10=lambda g, x: g.op("Log", g.cast(x)) / math.log(10),
    log2=lambda g, x: g.op("Log", g.cast(x)) / math.log(2),
    log_sigmoid=lambda g, x: -g.op("Softplus", -x),
    masked_fill=lambda g, x, mask, value: g.where(mask, value, x),
    relu6=lambda g, x: g.op("Clip", x, 0, 6),
    rsqrt=lambda g, x: g.op("Reciprocal", g.op("Sqrt", g.cast(x))),
    silu=lambda g, x: x * g.op("Sigmoid", x),
    softshrink=lambda g, x, limit=0.5: x - g.op("Clip", x, -limit, limit),
    square=lambda g, x: number(g, x) * number(g, x),
    threshold=lambda g, x, threshold, value: g.where(g.test("LessOrEqual", x, threshold), value, x),
)


# log(erfc(z) / t) + z * z as a polynomial in t - 1/2, where t = 1 / (1 + z / 2), from the highest
# power down. It is a least-squares fit at Chebyshev points, within 6e-8 for z up to 10.5.
_ERFC = (
    0.148791155,
    -0.0322870692,
    -0.26209914,
    0.108985434,
    0.279242271,
    -0.157664428,
    -0.375057498,
    0.189366302,
    1.34528539,
    -0.671794062,
)


@translates("erfc")
def complementary_erf(g: Builder, x: Value) -> Value:
    """1 - erf(x) would lose the tail, which is what this function is for."""
    x = g.cast(x)
    t = g.op("Reciprocal", g.op("Abs", x) * 0.5 + 1)
    centred, total = t - 0.5, g.cast(_ERFC[0])
    for coefficient in _ERFC[1:]:
        total = total * centred + coefficient
    tail = t * g.op("Exp", total - x * x)
    return g.where(g.test("Less", x, 0), 2 - tail, tail)


@translates("add")
def add(g: Builder, a: Operand, b: Operand, alpha: float = 1) -> Value:
    return number(g, a) + (number(g, b) if alpha == 1 else number(g, b) * alpha)


@translates("sub", "subtract")
def subtract(g: Builder, a: Operand, b: Operand, alpha: float = 1) -> Value:
    return number(g, a) - (number(g, b) if alpha == 1 else number(g, b) * alpha)


@translates("rsub")
def subtract_from(g: Builder, a: Operand, b: Operand, alpha: float = 1) -> Value:
    return subtract(g, b, a, alpha)


@translates("div", "divide")
def divide(g: Builder, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    a, b = number(g, a), number(g, b)
    if rounding_mode is None:
        return a / b
    if rounding_mode == "trunc":
        return truncate(g, a / b)
    return _rounding("Round", g, (a - g.op("Mod", a, b)) / b)


@translates("floor_divide")
def floor_divide(g: Builder, a: Operand, b: Operand) -> Value:
    return divide(g, a, b, "floor")


@translates("trunc", "fix")
def truncate(g: Builder, x: Value) -> Value:
    return g.op("Sign", x) * g.op("Floor", g.op("Abs", x)) if _is_float(x) else x


@translates("round.decimals")
def round_to_decimals(g: Builder, x: Value, decimals: int) -> Value:
    return g.op("Round", x * 10.0**decimals) / 10.0**decimals


@translates("bucketize")
def bucketize(
    g: Builder, x: Value, edges: Value, out_int32: bool = False, right: bool = False
) -> Value:
    op = "GreaterOrEqual" if right else "Greater"
    passed = _comparison(op, g, g.op("Unsqueeze", x, [-1]), edges)
    return g.op("ReduceSum", g.cast(passed), [-1], keepdims=0)


@translates("pow", "float_power")
def power(g: Builder, base: Operand, exponent: Operand) -> Value:
    base = number(g, base)
    if exponent == 2:
        return base * base
    if exponent == 0.5:
        return g.op("Sqrt", base)
    return g.op("Pow", base, number(g, exponent))


@translates("ne", "not_equal")
def not_equal(g: Builder, a: Operand, b: Operand) -> Value:
    return g.op("Not", _comparison("Equal", g, a, b))


@translates("where.self", "where.Scalar", "where.ScalarOther", "where.ScalarSelf")
def where(g: Builder, condition: Value, *choices: Operand) -> Value:
    return g.where(condition, *choices)


@translates("clamp", "clip")
def clamp(g: Builder, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    x = number(g, x)
    if not isinstance(low, Value) and not isinstance(high, Value):
        return g.op("Clip", x, low, high)
    x = x if low is None else g.op("Max", x, number(g, low))
    return x if high is None else g.op("Min", x, number(g, high))


@translates("hardtanh")
def hardtanh(g: Builder, x: Value, low: float = -1, high: float = 1) -> Value:
    return clamp(g, x, low, high)


@translates("leaky_relu")
def leaky_relu(g: Builder, x: Value, slope: float = 0.01) -> Value:
    return g.op("LeakyRelu", x, alpha=float(slope))


@translates("rrelu")
def randomized_relu(
    g: Builder, x: Value, low: float = 1 / 8, high: float = 1 / 3, training: bool = False
) -> Value:
    if training:
        raise Unsupported("that stays random in eval mode")
    return leaky_relu(g, x, (low + high) / 2)


@translates("prelu")
def prelu(g: Builder, x: Value, slope: Value) -> Value:
    return g.op("PRelu", x, g.reshape(slope, [-1, *[1] * (x.rank - 2)]))


@translates("elu")
def elu(g: Builder, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if scale == input_scale == 1:
        return g.op("Elu", x, alpha=float(alpha))
    return g.where(g.test("Greater", x, 0), x, g.op("Expm1", x * input_scale) * alpha) * scale


@translates("celu")
def celu(g: Builder, x: Value, alpha: float = 1) -> Value:
    return g.op("Celu", x, alpha=float(alpha))


@translates("gelu")
def gelu(g: Builder, x: Value, approximate: str = "none") -> Value:
    return g.op("Gelu", x, approximate=approximate)


@translates("softplus")
def softplus(g: Builder, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = x if beta == 1 else x * beta
    smooth = g.op("Softplus", scaled) if beta == 1 else g.op("Softplus", scaled) / beta
    # From 20 on, the smooth function already rounds to the straight line.
    return smooth if threshold >= 20 else g.where(g.test("Greater", scaled, threshold), x, smooth)


@translates("glu")
def glu(g: Builder, x: Value, dim: int = -1) -> Value:
    values, gates = g.node("Split", [x], [x.dtype] * 2, {"axis": dim, "num_outputs": 2})
    return values * g.op("Sigmoid", gates)
