"""What each ONNX operator becomes. One that is not listed is kept as it is: gate8's operators have
ONNX's latest names, inputs and attributes, so most entries here bring an older opset up to date."""

import numpy as np

from gate8.errors import Error
from gate8.onnx.reader import attention, control, integers, layers, sequences, spectral
from gate8.onnx.reader.node import Lowering, OnnxNode, Results
from gate8.onnx.reader.source import dtype_of, type_name

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")

# Attributes of older opsets that are inputs today, from the second input on.
_NOW_INPUTS: dict[str, dict[str, type[np.generic]]] = {
    "Clip": {"min": np.float32, "max": np.float32},
    "Pad": {"pads": np.int64, "value": np.float32},
    "Slice": {"starts": np.int64, "ends": np.int64, "axes": np.int64},
    "Split": {"split": np.int64},
    "Squeeze": {"axes": np.int64},
    "TopK": {"k": np.int64},
    "Unsqueeze": {"axes": np.int64},
    **{f"Reduce{kind}": {"axes": np.int64} for kind in _REDUCTIONS},
}

# These bear only on training, or on types that gate8 refuses.
_IGNORED_ATTRIBUTES = ("momentum", "round_mode", "saturate", "stash_type")


def modernize(node: OnnxNode) -> None:
    """Rewrites the attributes that every opset but the latest may have."""
    for name in _IGNORED_ATTRIBUTES:
        node.attributes.pop(name, None)
    for index, (name, dtype) in enumerate(_NOW_INPUTS.get(node.op, {}).items(), start=1):
        if name in node.attributes:
            node.inputs += [""] * (index + 1 - len(node.inputs))
            value = np.array(node.attributes.pop(name), dtype, ndmin=int(dtype is np.int64))
            node.inputs[index] = node.value(value)


def _constant(node: OnnxNode) -> Results:
    if len(node.attributes) != 1:
        raise Error("it must have exactly one value")
    ((kind, value),) = node.attributes.items()
    if kind.startswith("value_string"):
        raise Error("the element type STRING is not supported")
    if kind.startswith("value_"):
        value = np.array(value, np.float32 if kind.startswith("value_float") else np.int64)
    return [node.builder.add_constant(node.proto.output[0], value)]


def _constant_of_shape(node: OnnxNode) -> Results:
    value = node.attributes.get("value", np.zeros(1, np.float32))
    if value.size != 1:
        raise Error("its value must be one number")
    return [node.emit("Expand", value.reshape(()), node.inputs[0])]


def _identity(node: OnnxNode) -> Results:
    return [node.inputs[0]]


def _dropout(node: OnnxNode) -> Results:
    training = node.contents(2)
    if node.input(2) and (training is None or training.any()):
        raise Error("training_mode is not supported")
    mask = node.emit("Expand", np.True_, node.emit("Shape", node.inputs[0]))
    return [node.inputs[0], mask]


def _cast(node: OnnxNode) -> Results:
    target = node.attributes.get("to") or node.declared(-1).type.tensor_type.elem_type
    if not target:
        raise Error("the type to convert to is unknown")
    dtype, contents = dtype_of(target), node.contents(0)
    if type_name(target) in integers.RANGES:
        return [integers.wrap(node, node.inputs[0], target)]
    if contents is not None and contents.dtype == dtype:
        return [node.inputs[0]]
    return [node.cast(node.inputs[0], dtype)]


def _split(node: OnnxNode) -> Results:
    if not node.input(1):
        node.attributes.setdefault("num_outputs", len(node.proto.output))
    return node.emit_many("Split", len(node.proto.output), *node.inputs, **node.attributes)


def _softmax(node: OnnxNode) -> Results:
    """Before opset 13, all the axes from `axis` on counted as one."""
    if node.opset >= 13:
        return node.keep()
    x, axis = node.inputs[0], node.attributes.get("axis", 1)
    if axis == -1 or axis == len(node.shape(0) or ()) - 1:
        return [node.emit(node.op, x, axis=-1)]
    flat = node.emit(node.op, node.emit("Flatten", x, axis=axis), axis=-1)
    return [node.emit("Reshape", flat, node.emit("Shape", x), allowzero=1)]


def _batch_normalization(node: OnnxNode) -> Results:
    if node.attributes.pop("training_mode", 0) or node.wants(1):
        raise Error("training_mode is not supported; export the model after eval()")
    if not node.attributes.pop("spatial", 1):
        raise Error("spatial=0 is not supported")
    return node.keep()


def _group_normalization(node: OnnxNode) -> Results:
    """Before opset 21, the scale and the bias were given for each group, not for each channel."""
    if node.opset < 21:
        channels = node.emit("Slice", node.emit("Shape", node.inputs[0]), [1], [2])
        shape = node.emit(
            "Concat", [1], node.emit("Div", channels, [node.attributes["num_groups"]]), axis=0
        )
        for index in (1, 2):
            spread = node.emit("Expand", node.emit("Reshape", node.inputs[index], [-1, 1]), shape)
            node.inputs[index] = node.emit("Reshape", spread, [-1])
    return node.keep()


def _resize(node: OnnxNode) -> Results:
    if node.op == "Upsample" or node.opset < 11:
        return [_old_resize(node)]
    if node.attributes.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        # It samples half an element further on than "half_pixel" does.
        rounding = node.attributes.get("nearest_mode", "round_prefer_floor")
        shifted = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}.get(rounding)
        if shifted is None or node.attributes.get("mode", "nearest") != "nearest":
            raise Error(
                "tf_half_pixel_for_nn is supported only for the nearest element, rounded down"
            )
        node.attributes.update(coordinate_transformation_mode="half_pixel", nearest_mode=shifted)
    return node.keep()


def _old_resize(node: OnnxNode) -> str:
    """Before opset 11, the nearest element is the next one on an axis that shrinks, and the one
    before on an axis that grows. The specification was silent, and ONNX Runtime does so."""

    def resize(x: str, scales: str, rounding: str) -> str:
        mode, placing = node.attributes.get("mode", "nearest"), "asymmetric"
        return node.emit(
            "Resize",
            x,
            "",
            scales,
            mode=mode,
            coordinate_transformation_mode=placing,
            nearest_mode=rounding,
        )

    x, known = node.inputs[0], node.contents(1)
    scales = node.input(1) or node.value(np.array(node.attributes["scales"], np.float32))
    only_grows = node.op == "Upsample" or (known is not None and (known >= 1).all())
    if only_grows or node.attributes.get("mode", "nearest") != "nearest":
        return resize(x, scales, "floor")
    shrunk = resize(x, node.emit("Min", scales, np.float32(1)), "ceil")
    return resize(shrunk, node.emit("Max", scales, np.float32(1)), "floor")


def _scatter(node: OnnxNode) -> Results:
    return [node.emit("ScatterElements", *node.inputs, **node.attributes)]


LOWERINGS: dict[str, Lowering] = {
    "Attention": attention.lower_attention,
    "BatchNormalization": _batch_normalization,
    "Cast": _cast,
    "CastLike": _cast,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Conv": layers.lower_conv,
    "ConvTranspose": layers.lower_conv_transpose,
    "DequantizeLinear": integers.lower_dequantize,
    "Dropout": _dropout,
    "GRU": layers.lower_recurrent,
    "Gather": layers.lower_gather,
    "Gemm": layers.lower_gemm,
    "GroupNormalization": _group_normalization,
    "Identity": _identity,
    "If": control.lower_if,
    "LSTM": layers.lower_recurrent,
    "LogSoftmax": _softmax,
    "Loop": control.lower_loop,
    "MatMulInteger": integers.lower_integer_matmul,
    "QuantizeLinear": integers.lower_quantize,
    "RNN": layers.lower_recurrent,
    "Resize": _resize,
    "Scan": control.lower_scan,
    "Scatter": _scatter,
    "Softmax": _softmax,
    "Split": _split,
    "Upsample": _resize,
    **sequences.LOWERINGS,
    **spectral.LOWERINGS,
}
