"""Converts the operators without weights. Most are ONNX's own, and are written as they stand."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.defs import OpSchema

from gate8.errors import Error
from gate8.graph import operators
from gate8.onnx.writer.expressions import Value
from gate8.onnx.writer.node import Converter, GraphNode

_NEWEST_OPSET = 22  # later operators are written with older ones

# The opset that brought an operator, one of its attributes, or a value of that. Before 22, shape
# inference counted a pool's window that starts in the padding.
_LEAST_OPSETS: dict[tuple[str, ...], int] = {
    ("AveragePool", "dilations"): 19,
    ("Gelu",): 20,
    ("GroupNormalization",): 21,
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    **{(pool, "ceil_mode", "1"): 22 for pool in ("AveragePool", "LpPool", "MaxPool")},
}

# ONNX, or ONNX Runtime, has these only for numbers. Booleans go through them as int32.
_NO_BOOLEANS = ("Max", "Min", "OneHot", "Pad", "ReduceMax", "ReduceMin", "Trilu", "Where")

_ATTRIBUTE_TYPES: dict[Any, Callable[[Any], Any]] = {
    OpSchema.AttrType.INT: int,
    OpSchema.AttrType.FLOAT: float,
    OpSchema.AttrType.STRING: str,
    OpSchema.AttrType.INTS: lambda value: np.array(value, np.int64, ndmin=1).tolist() or None,
    OpSchema.AttrType.FLOATS: lambda value: np.array(value, float, ndmin=1).tolist() or None,
}


@cache
def standard() -> dict[str, Converter]:
    """The operators that ONNX has too."""
    shared = (name for name in operators() if onnx.defs.has(name, _NEWEST_OPSET))
    return {name: as_it_stands for name in shared if not operators()[name].products}


def as_it_stands(node: GraphNode) -> list[Value]:
    """The same operator, with the stricter types of ONNX's definition."""
    builder = node.builder
    schema = onnx.defs.get_schema(node.op, _NEWEST_OPSET)
    builder.need_opset(_LEAST_OPSETS.get((node.op,), 0))
    attributes = {}
    for name, value in node.stored.attributes.items():
        if name not in schema.attributes:
            raise Error(f"opset {_NEWEST_OPSET} lacks its attribute {name}")
        attributes[name] = _ATTRIBUTE_TYPES[schema.attributes[name].type](value)
        for feature in ((node.op, name), (node.op, name, str(value))):
            builder.need_opset(_LEAST_OPSETS.get(feature, 0))

    inputs, widened = node.inputs(), False
    for index, operand in enumerate(inputs):
        formal = schema.inputs[min(index, len(schema.inputs) - 1)]
        if operand and formal.type_str == "tensor(int64)":
            inputs[index] = operand.cast(np.int64)
        elif operand and operand.dtype == bool and formal.name != "condition":
            widened = node.op in _NO_BOOLEANS
            inputs[index] = operand.cast(np.int32 if widened else bool)
    if node.op in ("MaxPool", "TopK"):  # values, and then their indices
        count = 2 if node.op == "TopK" else len(node.outputs)  # ONNX's TopK must give both
        dtypes = [node.input(0).dtype, np.dtype(np.int64)][:count]
        return builder.node(node.op, inputs, dtypes, name=node.name, **attributes)
    results = builder.ops(node.op, len(node.outputs), *inputs, name=node.name, **attributes)
    return [result > 0 if widened else result for result in results]


def _cast(node: GraphNode) -> list[Value]:
    return [node.input(0).cast(helper.tensor_dtype_to_np_dtype(node.attribute("to")))]


def _cast_like(node: GraphNode) -> list[Value]:
    return [node.input(0).cast(node.input(1).dtype)]


def _constant_of_shape(node: GraphNode) -> list[Value]:
    value = np.array(node.attribute("value", 0), node.attribute("dtype", "float32"))
    return [node.builder.op("Expand", value, node.input(0).cast(np.int64))]


def _split(node: GraphNode) -> list[Value]:
    count, axis = len(node.outputs), node.attribute("axis", 0)
    if (sizes := node.optional(1)) is None:
        return node.input(0).split(count, axis)
    return node.builder.ops("Split", count, node.input(0), sizes.cast(np.int64), axis=axis)


def _scatter(node: GraphNode) -> list[Value]:
    """Older opsets have no mean. It is a sum over a count, and for integers it rounds down."""
    if node.attribute("reduction") != "mean":
        return as_it_stands(node)
    data, indices, updates = node.input(0), node.input(1).cast(np.int64), node.input(2)
    ones = [node.builder.op("Expand", np.ones((), x.dtype), x.op("Shape")) for x in (data, updates)]
    adding = {**node.stored.attributes, "reduction": "add"}
    total = data.op(node.op, indices, updates, **adding)
    count = ones[0].op(node.op, indices, ones[1], **adding)
    return [(total if data.dtype.kind == "f" else total - total.op("Mod", count)) / count]


def _space_to_depth(node: GraphNode) -> list[Value]:
    """Older opsets order the new channels by offset first; "CRD" puts the old channel first."""
    x, block = node.input(0), node.attribute("blocksize")
    y = x.op("SpaceToDepth", blocksize=block)
    if node.attribute("mode") != "CRD":
        return [y]
    by_offset = y.reshape(x.size(0), block * block, x.size(1), y.op("Shape", start=2))
    return [by_offset.transpose(0, 2, 1, 3, 4).reshape(y.op("Shape"))]


def float_einsum(node: GraphNode) -> list[Value]:
    """IntegerEinsum without its rounding."""
    equation = node.attribute("equation")
    return [node.builder.op("Einsum", *node.inputs(), equation=equation, name=node.name)]


def _mod(node: GraphNode) -> list[Value]:
    """For floats, ONNX has only the remainder with the sign of the dividend."""
    dividend, divisor = node.input(0), node.input(1)
    if dividend.dtype.kind != "f" or node.attribute("fmod"):
        return as_it_stands(node)
    rest = dividend.op("Mod", divisor, fmod=1)
    return [(rest.op("Sign") * divisor < 0).where(rest + divisor, rest)]


def _log1p(node: GraphNode) -> list[Value]:
    """Near zero, the factor takes back the rounding of 1 + x."""
    x = node.input(0)
    total = x + 1
    logarithm = total.op("Log")
    corrected = total.op("Equal", 1).where(x, logarithm * (x / (total - 1)))
    return [(x < 1).where(corrected, logarithm)]


def _expm1(node: GraphNode) -> list[Value]:
    """Near zero, the factor takes back the rounding of exp(x)."""
    x = node.input(0)
    power = x.op("Exp")
    corrected = power.op("Equal", 1).where(x, (power - 1) * (x / power.op("Log")))
    return [(x.op("Abs") < 1).where(corrected, power - 1)]


def _atan2(node: GraphNode) -> list[Value]:
    y, x = node.input(0), node.input(1)
    angle = y.op("Equal", 0).where(0, y / x).op("Atan")
    return [angle + x.is_negative().where(y.is_negative().where(-math.pi, math.pi), 0)]


def _swish(node: GraphNode) -> list[Value]:
    x = node.input(0)
    return [x * (x * float(node.attribute("alpha", 1))).op("Sigmoid")]


def _rms_normalization(node: GraphNode) -> list[Value]:
    x, axis = node.input(0), node.attribute("axis", -1)
    rows = x.op("Flatten", axis=axis)
    power = (rows * rows).op("ReduceMean", [1]) + float(node.attribute("epsilon", 1e-5))
    return [(rows / power.op("Sqrt")).reshape(x.op("Shape")) * node.input(1)]


def _adaptive_pool(node: GraphNode, *, takes_largest: bool) -> list[Value]:
    """One axis at a time: gathers windows as wide as the widest, and reduces each."""
    x, sizes = node.input(0), node.ints("output_shape")
    for axis, size in enumerate(sizes, start=2):
        behind = range(2, 2 + len(sizes) + 1 - axis)  # the axes after a window's
        length, cells = x.size(axis), np.arange(size, dtype=np.int64)[:, None]
        start, end = length * cells / size, (length * (cells + 1) + (size - 1)) / size
        places = start + (end - start).op("ReduceMax", keepdims=0).unsqueeze(0).count_up()
        windows = x.op("Gather", places.op("Min", end - 1), axis=axis)
        if takes_largest:
            x = windows.op("ReduceMax", [axis + 1], keepdims=0)
            continue
        inside, count = places < end, (end - start).cast(np.float32)
        if behind:
            inside, count = inside.unsqueeze(*behind), count.unsqueeze(*behind)
        x = (inside.where(windows, 0).op("ReduceSum", [axis + 1]) / count).squeeze(axis + 1)
    return [x]


CONVERTERS: dict[str, Converter] = {
    "AdaptiveAveragePool": partial(_adaptive_pool, takes_largest=False),
    "AdaptiveMaxPool": partial(_adaptive_pool, takes_largest=True),
    "Atan2": _atan2,
    "Cast": _cast,
    "CastLike": _cast_like,
    "ConstantOfShape": _constant_of_shape,
    "Expm1": _expm1,
    "IntegerEinsum": float_einsum,
    "Log1p": _log1p,
    "Mod": _mod,
    "RMSNormalization": _rms_normalization,
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Swish": _swish,
}
