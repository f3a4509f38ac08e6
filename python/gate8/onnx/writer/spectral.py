"""Converts Frames, OverlapAdd, DFT and Filterbank: see `src/ops/spectral/spectral.c`."""

from functools import partial

import numpy as np

from gate8.errors import Error
from gate8.onnx.writer import exact_fft
from gate8.onnx.writer.expressions import Value
from gate8.onnx.writer.node import Converter, GraphNode


def _size(node: GraphNode, index: int) -> Value:
    """An input that is one integer, as a vector of one."""
    if (contents := node.contents(index)) is not None:
        return node.builder.sizes(int(contents.item()))
    return node.input(index).cast(np.int64).reshape(1)


def _frames(node: GraphNode) -> list[Value]:
    x, axis = node.input(0), node.attribute("axis", -1)
    size, step = _size(node, 1), _size(node, 2)
    count = (x.size(axis) - size) / step + 1
    places = (count.count_up() * step).unsqueeze(1) + size.count_up()
    if axis == -1:
        return [x.op("Gather", places, axis=-1)]
    before, after = x.op("Shape", end=axis), x.op("Shape", start=axis + 1)
    blocks = x.reshape(before.op("ReduceProd"), x.size(axis), after.op("ReduceProd"))
    frames = blocks.op("Gather", places, axis=1).transpose(0, 1, 3, 2)
    return [frames.reshape(before, count, after, size)]


def _backward(x: Value, *axes: int) -> Value:
    count = len(axes)
    return x.op("Slice", [-1] * count, [-(2**62)] * count, list(axes), [-1] * count)


def _overlap_add(node: GraphNode, *, is_exact: bool) -> list[Value]:
    x, sizes = node.input(0), node.builder.sizes
    if (given := node.contents(1)) is None:
        raise Error("its step is computed at run time")
    step, count, size = int(given.item()), x.size(-2), x.size(-1)
    length = (count - 1) * step + size
    columns = x.reshape(-1, count, size).transpose(0, 2, 1)
    if is_exact:  # Col2Im adds the latest frame first, so time must run backward
        columns = _backward(columns, 1, 2)
    y = columns.op("Col2Im", sizes(1, length), sizes(1, size), strides=[1, step])
    return [(_backward(y, 3) if is_exact else y).reshape(x.op("Shape", end=-2), length)]


def _standard_dft(x: Value, length: Value, *, is_real: bool, inverse: bool) -> Value:
    """On three axes, where the default axis of ONNX's DFT is the same in every opset."""
    if not is_real:
        return x.reshape(-1, length, 2).op("DFT", inverse=int(inverse))
    if not inverse:
        return x.reshape(-1, length, 1).op("DFT", onesided=1)
    # Few runtimes have a one-sided inverse, so the upper bins are written out.
    bins = length.count_up()
    mirrored = bins.op("Min", length - bins)
    signs = (mirrored < bins).unsqueeze(1).where(np.array([1, -1], np.float32), np.float32(1))
    whole = x.reshape(-1, length / 2 + 1, 2).op("Gather", mirrored, axis=1) * signs
    return whole.op("DFT", inverse=1).slice(2, 0, 1)


def _dft(node: GraphNode, *, is_exact: bool) -> list[Value]:
    x, length = node.input(0), _size(node, 1)
    is_real, inverse = bool(node.attribute("onesided")), bool(node.attribute("inverse"))
    if is_exact and (fixed := node.contents(1)) is not None:
        y = exact_fft.dft(x, int(fixed.item()), is_real=is_real, inverse=inverse)
    else:
        y = _standard_dft(x, length, is_real=is_real, inverse=inverse)
    if not is_real:
        return [y.reshape(x.op("Shape"))]
    if inverse:
        return [y.reshape(x.op("Shape", end=-2), length)]
    return [y.reshape(x.op("Shape", end=-1), length / 2 + 1, 2)]


def _filterbank(node: GraphNode, *, is_exact: bool) -> list[Value]:
    x, weights = node.input(0), node.contents(1)
    if weights is None or not node.attribute("bins"):
        raise Error("its weights or its count of bins are computed at run time")
    starts, widths = np.reshape(node.ints("bands"), (-1, 2)).T
    taps = np.arange(max(widths.max(), 1))
    inside = taps < widths[:, None]
    places = np.where(inside, starts[:, None] + taps, 0)
    if not is_exact:
        matrix = np.zeros((node.attribute("bins"), len(starts)), np.float32)
        matrix[places[inside], inside.nonzero()[0]] = weights.ravel()
        return [x.op("MatMul", matrix, name=node.name)]
    padded = np.zeros(inside.shape, np.float32)
    padded[inside] = weights.ravel()
    products = x.op("Gather", places.T.astype(np.int32), axis=-1) * padded.T.copy()
    terms = node.builder.op("Where", inside.T.copy(), products, 0).split(len(taps), -2)
    return [sum(terms, node.builder.zeros(terms[0].op("Shape"))).squeeze(-2)]


def converters(is_exact: bool) -> dict[str, Converter]:
    """In the exact form, each adds in gate8's order."""
    return {
        "DFT": partial(_dft, is_exact=is_exact),
        "Filterbank": partial(_filterbank, is_exact=is_exact),
        "Frames": _frames,
        "OverlapAdd": partial(_overlap_add, is_exact=is_exact),
    }
