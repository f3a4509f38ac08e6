"""Lowers what ONNX does in narrow integers, which gate8 holds in int32 or int64."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from gate8.errors import Error
from gate8.graph import Array
from gate8.onnx.reader.node import OnnxNode, Results
from gate8.onnx.reader.source import dtype_of, type_name

RANGES = {
    "INT4": (-8, 7),
    "UINT4": (0, 15),
    "INT8": (-128, 127),
    "UINT8": (0, 255),
    "INT16": (-32768, 32767),
    "UINT16": (0, 65535),
    "UINT32": (0, 2**32 - 1),
}

# Their result has the type of their first input, and may lie outside its range.
_OVERFLOWING = frozenset(
    {"Abs", "Add", "CumSum", "Div", "Mul", "Neg", "Pow", "ScatterElements", "ScatterND", "Sub"}
    | {"ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare"}
)
_EXACT_TERMS = 256  # so many products of two bytes always sum to less than 2^24


def wrap(node: OnnxNode, value: str, element_type: int) -> str:
    """`value`, reduced to the range of a narrow type and held in the type that stands for it."""
    low, high = RANGES[type_name(element_type)]
    shifted = node.emit("Sub", node.cast(value, "int64"), np.int64(low))
    wrapped = node.emit("Add", node.emit("Mod", shifted, np.int64(high - low + 1)), np.int64(low))
    return node.cast(wrapped, dtype_of(element_type))


def wrap_overflow(node: OnnxNode, results: Results) -> Results:
    """A node's results, wrapped if it computes in a narrow type."""
    if node.op not in _OVERFLOWING:
        return results
    alike = node.proto.input[: 2 if node.op in ("Add", "Div", "Mul", "Sub") else 1]
    for name in (node.proto.output[0], *alike):
        if type_name(element_type := node.builder.model.element_type(name)) in RANGES:
            return [wrap(node, results[0], element_type)]
    return results


@dataclass(frozen=True)
class _Grid:
    """The values (q - zero) * scale that a QuantizeLinear or DequantizeLinear works with."""

    scale: Array
    zero: Array
    axis: int

    @staticmethod
    def of(node: OnnxNode) -> "_Grid | None":
        """None unless the file states the scale and the zero point outright."""
        scale = node.contents(1)
        zero = node.contents(2) if node.input(2) else np.zeros((), np.int32)
        if scale is None or zero is None:
            return None
        return _Grid(scale, zero.astype(np.float32), node.attributes.get("axis", 1))

    def dequantize(self, integers: Array, block: int) -> Array:
        """By tensor, along the axis, or in blocks along it."""

        def spread(part: Array) -> Array:
            if part.size == 1:
                return part.reshape(())
            if block:
                return part.take(np.arange(integers.shape[self.axis]) // block, self.axis)
            return part.reshape(-1, *[1] * (integers.ndim - 1 - range(integers.ndim)[self.axis]))

        try:
            return np.asarray(
                (integers.astype(np.float32) - spread(self.zero)) * spread(self.scale)
            )
        except (ValueError, IndexError):
            raise Error("malformed: its scale does not fit its input") from None


def _along_axis(node: OnnxNode, index: int) -> str:
    """A scale or zero point, in float and shaped so that it broadcasts against the first input."""
    value = node.cast(node.inputs[index], "float32")
    if node.attributes.get("block_size"):
        raise Error("the attribute block_size is supported for stored weights only")
    if node.shape(index) in ((), (1,)):
        return node.emit("Reshape", value, [])
    axis, rank = node.attributes.get("axis", 1), node.rank(0)
    return node.emit("Reshape", value, [-1] + [1] * (rank - 1 - axis if axis >= 0 else -1 - axis))


def _range_of_output(node: OnnxNode) -> tuple[int, int]:
    """That of a QuantizeLinear's integers."""
    target = node.attributes.get("output_dtype") or TensorProto.UINT8
    if node.input(2):
        target = node.declared(2).type.tensor_type.elem_type
    if type_name(target) not in RANGES:
        raise Error(f"the element type {type_name(target)} is not supported")
    return RANGES[type_name(target)]


def lower_quantize(node: OnnxNode) -> Results:
    """In float, with the result in int32."""
    value = node.emit("Round", node.emit("Div", node.inputs[0], _along_axis(node, 1)))
    if node.input(2):
        value = node.emit("Add", value, _along_axis(node, 2))
    low, high = _range_of_output(node)
    result = node.cast(node.emit("Clip", value, np.float32(low), np.float32(high)), "int32")
    node.builder.quantizers[result] = node
    return [result]


def lower_dequantize(node: OnnxNode) -> Results:
    """Stored integers become a float weight. For quantizing, a pair round an activation goes."""
    builder, grid, stored = node.builder, _Grid.of(node), node.contents(0)
    if grid and stored is not None:
        weight = grid.dequantize(stored, node.attributes.get("block_size", 0))
        return [builder.add_constant(node.proto.output[0], weight)]
    quantizer = builder.quantizers.get(node.inputs[0])
    if quantizer and not quantizer.is_foldable(0):
        if builder.for_quantizing and (clipped := _only_clipped(quantizer, grid)):
            return [clipped]
        builder.rounded_activations += 1
    value = node.cast(node.inputs[0], "float32")
    if node.input(2):
        value = node.emit("Sub", value, _along_axis(node, 2))
    return [node.emit("Mul", value, _along_axis(node, 1))]


def _only_clipped(quantizer: OnnxNode, back: _Grid | None) -> str | None:
    """What a pair gives without its rounding. Its clipping stays, since tools drop a Relu or a Clip
    that the pair's range makes needless. None unless both halves have one and the same scale."""
    there = _Grid.of(quantizer)
    if there is None or back is None:
        return None
    parts = (there.scale, there.zero, back.scale, back.zero)
    if any(part.size != 1 for part in parts):
        return None
    scale, zero, *others = (part.item() for part in parts)
    if [scale, zero] != others or not scale > 0:
        return None
    low, high = (np.float32((end - zero) * scale) for end in _range_of_output(quantizer))
    return quantizer.emit("Clip", quantizer.inputs[0], low, high)


def lower_integer_matmul(node: OnnxNode) -> Results:
    """Float products of a few terms each, which are exact, summed in int32."""
    if node.builder.for_quantizing:
        raise Error("already quantized, so pass the float model")
    depth = (node.shape(1) or (None,))[-2:][0]
    if not isinstance(depth, int):
        raise Error("the shape of its second input is unknown")
    left, right = (node.cast(operand, "float32") for operand in node.inputs[:2])
    if node.input(2):
        zero = node.cast(node.input(2), "float32")
        left = node.emit(
            "Sub", left, node.emit("Unsqueeze", zero, [1]) if node.rank(2) == 1 else zero
        )
    if node.input(3):
        right = node.emit("Sub", right, node.cast(node.input(3), "float32"))
    parts = []
    for start in range(0, max(depth, 1), _EXACT_TERMS):
        span = [start], [start + _EXACT_TERMS]
        rows = node.emit("Slice", right, *span, [-min(node.rank(1), 2)])
        parts.append(
            node.cast(node.emit("MatMul", node.emit("Slice", left, *span, [-1]), rows), "int32")
        )
    return [node.emit("Sum", *parts) if parts[1:] else parts[0]]
