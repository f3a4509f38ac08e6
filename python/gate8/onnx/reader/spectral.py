"""Lowers ONNX's signal operators to those of `src/ops/spectral/spectral.c`.

Sizes are computed by ordinary nodes, which fold away. So they may also be inputs of the model.
"""

from functools import partial

import numpy as np
from onnx import TensorProto

from gate8.errors import Error
from gate8.onnx.reader.node import Lowering, OnnxNode, Operand, Results

_END = 2**63 - 1


def _integer(node: OnnxNode, index: int) -> str:
    """An input that is one integer, as an int64 vector of one."""
    return node.emit("Cast", node.emit("Reshape", node.inputs[index], [1]), to=TensorProto.INT64)


def _float(node: OnnxNode, value: Operand) -> str:
    return node.emit("Cast", value, to=TensorProto.FLOAT)


def _count_up(node: OnnxNode, count: Operand) -> str:
    """0.0, 1.0, ... up to a count."""
    end = node.emit("Reshape", _float(node, count), [])
    return node.emit("Range", np.float32(0), end, np.float32(1))


def _size(node: OnnxNode, value: str, axis: int) -> str:
    return node.emit("Gather", node.emit("Shape", value), [axis])


def _resize(node: OnnxNode, value: str, axis: int, size: Operand) -> str:
    """Cuts the end of an axis off, or pads it with zeros."""
    pads = node.emit("Concat", [0], node.emit("Sub", size, _size(node, value, axis)), axis=0)
    return node.emit("Pad", value, pads, "", [axis])


def _count_bins(node: OnnxNode, length: Operand) -> str:
    return node.emit("Add", node.emit("Div", length, [2]), [1])


def _transform(
    node: OnnxNode,
    x: str,
    length: Operand,
    parts: object,
    *,
    onesided: bool,
    **attributes: int | str,
) -> str:
    """The DFT of [..., length, parts], where a real signal has one part, and a complex one two."""
    if onesided and parts == 1:
        return node.emit("DFT", node.emit("Squeeze", x, [-1]), length, onesided=1, **attributes)
    y = node.emit("DFT", x if parts == 2 else _resize(node, x, -1, [2]), length, **attributes)
    return node.emit("Slice", y, [0], _count_bins(node, length), [-2]) if onesided else y


def _dft_of_rows(node: OnnxNode, x: str, size: object, parts: object) -> str:
    """Along the last axis but one. `size` and `parts` are the last two sizes, if they are fixed."""
    inverse, onesided = (bool(node.attributes.get(name)) for name in ("inverse", "onesided"))
    given: Operand = [size] if isinstance(size, int) else _size(node, x, -2)
    if inverse and onesided:
        usual = node.emit("Mul", node.emit("Sub", given, [1]), [2])
        samples = _integer(node, 1) if node.input(1) else usual
        x = _resize(node, x, -2, _count_bins(node, samples)) if node.input(1) else x
        return node.emit("Unsqueeze", node.emit("DFT", x, samples, onesided=1, inverse=1), [-1])
    length = _integer(node, 1) if node.input(1) else given
    stated = node.contents(1)
    if node.input(1) and (stated is None or stated.item() != size):
        x = _resize(node, x, -2, length)
    return _transform(node, x, length, parts, onesided=onesided, inverse=int(inverse))


def _dft_along_computed_axis(node: OnnxNode, parts: object) -> str:
    emit, shape = node.emit, node.emit("Shape", node.inputs[0])
    axis = _integer(node, 2)
    before, after = (
        emit("Slice", shape, [0], axis),
        emit("Slice", shape, emit("Add", axis, [1]), [-1]),
    )
    sizes = emit("ReduceProd", before), emit("Gather", shape, axis), emit("ReduceProd", after)
    x = emit("Reshape", node.inputs[0], emit("Concat", *sizes, [-1], axis=0))
    y = _dft_of_rows(node, emit("Transpose", x, perm=[0, 2, 1, 3]), None, parts)
    result = emit("Concat", before, _size(node, y, -2), after, [-1], axis=0)
    return emit("Reshape", emit("Transpose", y, perm=[0, 2, 1, 3]), result)


def _dft(node: OnnxNode) -> Results:
    shape = node.shape(0)
    if node.input(2) and node.contents(2) is None:
        return [_dft_along_computed_axis(node, shape[-1] if shape else None)]
    stated = node.contents(2)
    axis = node.attributes.get("axis", 1 if node.opset < 20 else -2)
    axis = axis if stated is None else int(stated.item())
    if shape is None and axis == -2:
        return [_dft_of_rows(node, node.inputs[0], None, None)]
    order = list(range(node.rank(0)))
    if shape is None or not (-len(order) <= axis <= -2 or 0 <= axis <= len(order) - 2):
        raise Error(f"malformed: axis {axis} is no axis of the signal")
    order[axis], order[-2] = order[-2], order[axis]

    def swapped(value: str) -> str:
        return value if order == sorted(order) else node.emit("Transpose", value, perm=order)

    return [swapped(_dft_of_rows(node, swapped(node.inputs[0]), shape[axis], shape[-1]))]


def _stft(node: OnnxNode) -> Results:
    """The signal is [batch, samples, parts], or without the last axis as PyTorch writes it."""
    if not node.input(2) and not node.input(3):
        raise Error("it needs a window or a frame_length")
    emit, x, shape = node.emit, node.inputs[0], node.shape(0)
    size = _size(node, node.input(2), 0) if node.input(2) else _integer(node, 3)
    if shape is None:
        x, parts = emit("Reshape", x, [0, 0, -1]), None
    else:
        parts = 1 if len(shape) == 2 else shape[-1]
        x = emit("Squeeze", x, [2]) if parts == 1 and len(shape) == 3 else x
    frames = emit("Frames", x, size, node.inputs[1], axis=-1 if parts == 1 else 1)
    frames = emit("Mul", frames, node.input(2)) if node.input(2) else frames
    if parts == 1:
        frames = emit("Unsqueeze", frames, [-1])
    else:
        frames = emit("Transpose", frames, perm=[0, 1, 3, 2])
    onesided = bool(node.attributes.get("onesided", 1))
    note = {"kind": "STFT", "reason": "a Fourier transform, computed as an FFT"}
    return [_transform(node, frames, size, parts, onesided=onesided, **note)]


def _with_output_type(node: OnnxNode, value: str) -> Results:
    floats = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16
    if node.attributes.get("output_datatype", TensorProto.FLOAT) not in floats:
        raise Error("an output_datatype that is no float is not supported")
    return [value]


def _window(coefficients: tuple[float, ...], node: OnnxNode) -> Results:
    """A sum of cosines, whose first is the constant one."""
    emit, size = node.emit, _float(node, node.inputs[0])
    period = size if node.attributes.get("periodic", 1) else emit("Sub", size, np.float32(1))
    turns = emit("Div", _count_up(node, size), period)
    terms = [
        emit("Mul", emit("Cos", emit("Mul", turns, np.float32(2 * np.pi * k))), np.float32(factor))
        for k, factor in enumerate(coefficients)
    ]
    return _with_output_type(node, emit("Sum", *terms))


def _hamming_window(node: OnnxNode) -> Results:
    alpha, beta = (25 / 46, 21 / 46) if node.opset < 29 else (0.54, 0.46)
    return _window((node.attributes.get("alpha", alpha), -node.attributes.get("beta", beta)), node)


def _mel_edges(node: OnnxNode) -> Operand:
    """The bins at which the bands start, peak and end. They are evenly spaced in mels."""
    stated = [node.contents(index) for index in range(5)]
    known = [float(one.item()) for one in stated if one is not None]
    if len(known) == len(stated):  # in double precision, since the result is rounded down
        bands, length, rate, low, high = known
        steps = np.arange(bands + 2) / (bands + 2)
        hertz = low + (700 + low) * (((700 + high) / (700 + low)) ** steps - 1)
        return np.floor((length + 1) * hertz / rate).astype(np.float32)
    emit, one, corner = node.emit, np.float32(1), np.float32(700)
    count, size, frequency, lowest, highest = (_float(node, name) for name in node.inputs)
    count, base = emit("Add", count, np.float32(2)), emit("Add", lowest, corner)
    ratio = emit("Div", emit("Add", highest, corner), base)
    growth = emit("Sub", emit("Pow", ratio, emit("Div", _count_up(node, count), count)), one)
    edges = emit("Add", lowest, emit("Mul", base, growth))
    return emit("Floor", emit("Div", emit("Mul", emit("Add", size, one), edges), frequency))


def _mel_weight_matrix(node: OnnxNode) -> Results:
    """Each band is a triangle, with 1 at its peak even if a side has no width."""
    emit, edges, one = node.emit, node.value(_mel_edges(node)), np.float32(1)
    start, peak, end = (emit("Slice", edges, [a], [b]) for a, b in ((0, -2), (1, -1), (2, _END)))
    bins = emit("Unsqueeze", _count_up(node, _count_bins(node, _integer(node, 1))), [1])
    rising = emit("Div", emit("Sub", bins, start), emit("Max", emit("Sub", peak, start), one))
    falling = emit("Div", emit("Sub", end, bins), emit("Max", emit("Sub", end, peak), one))
    sides = emit("Relu", emit("Where", emit("Less", bins, peak), rising, falling))
    return _with_output_type(node, emit("Where", emit("Equal", bins, peak), one, sides))


def _dilate(node: OnnxNode, frames: str, rank: int, dilation: int) -> str:
    """Puts zeros between the samples of the last axis."""
    spread = node.emit("Pad", node.emit("Unsqueeze", frames, [-1]), [0, dilation - 1], "", [-1])
    flat = node.emit("Reshape", spread, [0] * (rank - 1) + [-1])
    return node.emit("Slice", flat, [0], [1 - dilation], [-1])


def _col2im(node: OnnxNode) -> Results:
    """An overlap-add along each axis of the image in turn."""
    emit, (x, image, block) = node.emit, node.inputs
    listed = [shape[0] for shape in (node.shape(1), node.shape(2)) if shape]
    listed += [
        len(node.attributes[key]) for key in ("strides", "dilations") if key in node.attributes
    ]
    axes = next((count for count in listed if isinstance(count, int)), None)
    if axes is None:
        raise Error("the count of the image's axes is unknown")
    strides, dilations = (node.attributes.get(key, [1] * axes) for key in ("strides", "dilations"))
    pads = node.attributes.get("pads", [0] * 2 * axes)
    if len(strides) != axes or len(dilations) != axes or len(pads) != 2 * axes:
        raise Error(f"malformed: its attributes do not fit an image of {axes} axes")
    padded = emit("Add", image, [a + b for a, b in zip(pads[:axes], pads[axes:], strict=True)])
    spans = emit("Add", emit("Mul", emit("Sub", block, [1]), dilations), [1])
    counts = emit("Add", emit("Div", emit("Sub", padded, spans), strides), [1])
    # The batch and the channels share an axis, and each finished axis moves to the end.
    y = emit("Reshape", x, emit("Concat", [-1], block, counts, axis=0))
    for axis in range(axes):
        rank, count_at = 1 + 2 * axes - axis, 1 + axes - axis
        others = [other for other in range(rank) if other not in (1, count_at)]
        y = emit("Transpose", y, perm=[*others, count_at, 1])
        y = _dilate(node, y, rank, dilations[axis]) if dilations[axis] > 1 else y
        y = emit("OverlapAdd", y, [strides[axis]])
        y = _resize(node, y, -1, emit("Gather", padded, [axis]))
        y = emit("Slice", y, [pads[axis]], [-pads[axes + axis] or _END], [-1])
    return [emit("Reshape", y, emit("Concat", _size(node, x, 0), [-1], image, axis=0))]


LOWERINGS: dict[str, Lowering] = {
    "BlackmanWindow": partial(_window, (0.42, -0.5, 0.08)),
    "Col2Im": _col2im,
    "DFT": _dft,
    "HammingWindow": _hamming_window,
    "HannWindow": partial(_window, (0.5, -0.5)),
    "MelWeightMatrix": _mel_weight_matrix,
    "STFT": _stft,
}
