"""What each ONNX operator becomes. One that is not listed is kept as it is: gate8's operators have
ONNX's latest names, inputs and attributes, so most entries here bring an older opset up to date."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper

from gate8.errors import Error
from gate8.onnx.reader import layers
from gate8.onnx.reader.builder import Call
from gate8.onnx.reader.layers import Results
from gate8.onnx.reader.source import dtype_of, type_name

Lowering = Callable[[Call], Results]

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

_INTEGER_RANGES = {
    "INT4": (-8, 7),
    "UINT4": (0, 15),
    "INT8": (-128, 127),
    "UINT8": (0, 255),
    "INT16": (-32768, 32767),
    "UINT16": (0, 65535),
    "UINT32": (0, 2**32 - 1),
}


def modernize(call: Call) -> None:
    """Rewrites the attributes that every opset but the latest may have."""
    for name in _IGNORED_ATTRIBUTES:
        call.attributes.pop(name, None)
    for index, (name, dtype) in enumerate(_NOW_INPUTS.get(call.op, {}).items(), start=1):
        if name in call.attributes:
            call.inputs += [""] * (index + 1 - len(call.inputs))
            value = np.array(call.attributes.pop(name), dtype, ndmin=int(dtype is np.int64))
            call.inputs[index] = call.value(value)


def _constant(call: Call) -> Results:
    if len(call.attributes) != 1:
        raise Error("it must have exactly one value")
    ((kind, value),) = call.attributes.items()
    if kind.startswith("value_string"):
        raise Error("the element type STRING is not supported")
    if kind.startswith("value_"):
        value = np.array(value, np.float32 if kind.startswith("value_float") else np.int64)
    return [call.builder.constant(call.proto.output[0], value)]


def _constant_of_shape(call: Call) -> Results:
    value = call.attributes.get("value", np.zeros(1, np.float32))
    if value.size != 1:
        raise Error("its value must be one number")
    return [call.emit("Expand", value.reshape(()), call.inputs[0])]


def _identity(call: Call) -> Results:
    return [call.inputs[0]]


def _dropout(call: Call) -> Results:
    training = call.contents(2)
    if call.input(2) and (training is None or training.any()):
        raise Error("training_mode is not supported")
    mask = call.emit("Expand", np.True_, call.emit("Shape", call.inputs[0]))
    return [call.inputs[0], mask]


def _cast_to(call: Call, value: str, dtype: str) -> str:
    return call.emit("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _cast(call: Call) -> Results:
    target = call.attributes.get("to") or call.declared(-1).type.tensor_type.elem_type
    if not target:
        raise Error("the type to convert to is unknown")
    dtype, contents = dtype_of(target), call.contents(0)
    if type_name(target) in _INTEGER_RANGES:  # held in a wider type, so it must wrap here
        low, high = _INTEGER_RANGES[type_name(target)]
        shifted = call.emit("Sub", _cast_to(call, call.inputs[0], "int64"), np.int64(low))
        wrapped = call.emit("Mod", shifted, np.int64(high - low + 1))
        return [_cast_to(call, call.emit("Add", wrapped, np.int64(low)), dtype)]
    if contents is not None and contents.dtype == dtype:
        return [call.inputs[0]]
    return [_cast_to(call, call.inputs[0], dtype)]


def _split(call: Call) -> Results:
    if not call.input(1):
        call.attributes.setdefault("num_outputs", len(call.proto.output))
    return call.emit_many("Split", len(call.proto.output), *call.inputs, **call.attributes)


def _softmax(call: Call) -> Results:
    """Before opset 13, all the axes from `axis` on counted as one."""
    if call.opset >= 13:
        return call.keep()
    x, axis = call.inputs[0], call.attributes.get("axis", 1)
    if axis == -1 or axis == len(call.shape(0) or ()) - 1:
        return [call.emit(call.op, x, axis=-1)]
    flat = call.emit(call.op, call.emit("Flatten", x, axis=axis), axis=-1)
    return [call.emit("Reshape", flat, call.emit("Shape", x), allowzero=1)]


def _batch_normalization(call: Call) -> Results:
    if call.attributes.pop("training_mode", 0) or call.wants(1):
        raise Error("training_mode is not supported; export the model after eval()")
    if not call.attributes.pop("spatial", 1):
        raise Error("spatial=0 is not supported")
    return call.keep()


def _group_normalization(call: Call) -> Results:
    """Before opset 21, the scale and the bias were given for each group, not for each channel."""
    if call.opset < 21:
        channels = call.emit("Slice", call.emit("Shape", call.inputs[0]), [1], [2])
        shape = call.emit(
            "Concat", [1], call.emit("Div", channels, [call.attributes["num_groups"]]), axis=0
        )
        for index in (1, 2):
            spread = call.emit("Expand", call.emit("Reshape", call.inputs[index], [-1, 1]), shape)
            call.inputs[index] = call.emit("Reshape", spread, [-1])
    return call.keep()


def _resize(call: Call) -> Results:
    """Upsample, and Resize before opset 11, knew one way to place their samples."""
    if call.op == "Resize" and call.opset >= 11:
        return call.keep()
    scales = call.input(1) or np.array(call.attributes["scales"], np.float32)
    return [
        call.emit(
            "Resize",
            *(call.inputs[0], "", scales),
            mode=call.attributes.get("mode", "nearest"),
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )
    ]


def _scatter(call: Call) -> Results:
    return [call.emit("ScatterElements", *call.inputs, **call.attributes)]


def _along_axis(call: Call, index: int) -> str:
    """A scale or zero point, in float and shaped so that it broadcasts against the first input."""
    value = _cast_to(call, call.inputs[index], "float32")
    if call.attributes.get("block_size"):
        raise Error("the attribute block_size is not supported")
    if call.shape(index) in ((), (1,)):
        return call.emit("Reshape", value, [])
    axis, rank = call.attributes.get("axis", 1), call.rank(0)
    return call.emit("Reshape", value, [-1] + [1] * (rank - 1 - axis if axis >= 0 else -1 - axis))


def _dequantize(call: Call) -> Results:
    value = _cast_to(call, call.inputs[0], "float32")
    if call.input(2):
        value = call.emit("Sub", value, _along_axis(call, 2))
    return [call.emit("Mul", value, _along_axis(call, 1))]


def _quantize(call: Call) -> Results:
    target = call.attributes.get("output_dtype") or TensorProto.UINT8
    if call.input(2):
        target = call.declared(2).type.tensor_type.elem_type
    if type_name(target) not in _INTEGER_RANGES:
        raise Error(f"the element type {type_name(target)} is not supported")
    low, high = _INTEGER_RANGES[type_name(target)]
    value = call.emit("Round", call.emit("Div", call.inputs[0], _along_axis(call, 1)))
    if call.input(2):
        value = call.emit("Add", value, _along_axis(call, 2))
    return [_cast_to(call, call.emit("Clip", value, np.float32(low), np.float32(high)), "int32")]


LOWERINGS: dict[str, Lowering] = {
    "BatchNormalization": _batch_normalization,
    "Cast": _cast,
    "CastLike": _cast,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Conv": layers.lower_conv,
    "ConvTranspose": layers.lower_conv_transpose,
    "DequantizeLinear": _dequantize,
    "Dropout": _dropout,
    "GRU": layers.lower_recurrent,
    "Gather": layers.lower_gather,
    "Gemm": layers.lower_gemm,
    "GroupNormalization": _group_normalization,
    "Identity": _identity,
    "LSTM": layers.lower_recurrent,
    "LogSoftmax": _softmax,
    "QuantizeLinear": _quantize,
    "RNN": layers.lower_recurrent,
    "Resize": _resize,
    "STFT": layers.lower_stft,
    "Scatter": _scatter,
    "Softmax": _softmax,
    "Split": _split,
    "Upsample": _resize,
}
