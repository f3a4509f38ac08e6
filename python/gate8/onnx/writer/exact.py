"""The exact form: each quantized layer as gate8 computes it, so that the bits are the same.

A recurrence is a Scan whose body multiplies in integers. Float layers are written as in `plain`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gate8.errors import warn
from gate8.onnx.writer import arithmetic, plain, recurrence, weightless, windows
from gate8.onnx.writer.arithmetic import add_in_order, clean, flush, multiplier
from gate8.onnx.writer.expressions import Value
from gate8.onnx.writer.node import Converter, GraphNode, Product
from gate8.onnx.writer.recurrence import Direction, Recurrence

State = list[Value]  # hidden and, for an LSTM, cell


def _linear(node: GraphNode) -> list[Value]:
    groups = node.attribute("groups") or 1
    multiply = multiplier(node.builder, node.product(), groups)
    rows = -2 if groups > 1 else 0  # a new axis: each group has one row, and so has a bare vector
    return [multiply(node.input(0).unsqueeze(rows)).squeeze(rows)]


def _matrix(product: Product, depth: int) -> Product:
    """A convolution's product with a flat weight."""
    return replace(product, weight=product.weight.reshape(-1, depth))


def _conv(node: GraphNode) -> list[Value]:
    """Gathers every window into a row."""
    product, groups = node.product(), node.attribute("group", 1)
    axes, depth = windows.axes_of(node, product), product.weight[0].size
    x = windows.padded(node, axes)
    batch, counts = x.size(0), list[Value]()
    for axis in reversed(axes):
        room = x.size(axis.index) - (axis.span - axis.stride)
        counts.insert(0, room / axis.stride)
        taps = np.arange(axis.taps, dtype=np.int64)[:, None] * axis.dilation
        x = x.op("Gather", counts[0].count_up() * axis.stride + taps, axis=axis.index)
    # From [N, groups, C, taps, places, taps, places] to [N, groups, places, taps and C].
    x = x.reshape(batch, groups, product.weight.shape[-1], x.op("Shape", start=2))
    x = x.transpose(0, 1, *range(4, 3 + 2 * len(axes), 2), *range(3, 3 + 2 * len(axes), 2), 2)
    rows = x.reshape(batch, groups, math.prod(counts[1:], start=counts[0]), depth)
    y = multiplier(node.builder, _matrix(product, depth), groups)(rows)
    return [y.transpose(0, 1, 3, 2).reshape(batch, len(product.weight), *counts)]


def _sources(axis: windows.Axis, x: Value) -> tuple[Value, int]:
    """For each output of a ConvTranspose, where its terms lie along an axis of input positions by
    taps, the earliest position first: [terms, outputs]. -1 marks a term that is not there."""
    before, kept = axis.placement(x)
    lags = np.unique(np.arange(axis.taps, dtype=np.int64) * axis.dilation // axis.stride)[::-1]
    place = kept.count_up() + before
    position = place / axis.stride - lags[:, None]
    offset = place - position * axis.stride
    tap = offset / axis.dilation
    is_tap = (tap * axis.dilation).op("Equal", offset) & (tap < axis.taps)
    is_there = is_tap & (position > -1) & (position < x.size(axis.index))
    return is_there.where(position * axis.taps + tap, -1), len(lags)


def _conv_transpose(node: GraphNode) -> list[Value]:
    """Multiplies each input position by every tap, and gathers each output's terms."""
    x, product, groups = node.input(0), node.product(), node.attribute("group", 1)
    axes = windows.axes_of(node, product)
    channels, *kernel, depth = product.weight.shape
    assert product.scale is not None
    by_tap = replace(product, scale=product.scale.repeat(math.prod(kernel)), bias=None)
    batch, sizes, count = x.size(0), [x.size(axis.index) for axis in axes], len(axes)

    rows = x.reshape(batch, groups, depth, math.prod(sizes[1:], start=sizes[0]))
    y = multiplier(node.builder, _matrix(by_tap, depth), groups)(rows.transpose(0, 1, 3, 2))
    # From [N, groups, positions, O and taps] to [N, channels, positions by taps, for each axis].
    y = y.reshape(batch, groups, *sizes, channels // groups, *kernel)
    pairs = [index for at in range(count) for index in (2 + at, 3 + count + at)]
    lengths = [size * taps for size, taps in zip(sizes, kernel, strict=True)]
    y = y.transpose(0, 1, 2 + count, *pairs).reshape(batch, channels, *lengths)

    y, terms = y.op("Pad", [0] * (count + 4) + [1] * count), 1
    for axis in reversed(axes):
        sources, more = _sources(axis, x)
        y, terms = y.op("Gather", sources, axis=axis.index), terms * more
    y = y.transpose(*range(2, 2 + 2 * count, 2), 0, 1, *range(3, 2 + 2 * count, 2))
    y = add_in_order(y.reshape(terms, y.op("Shape", start=count)), terms, 0)
    return [y if product.bias is None else y + product.bias.reshape(-1, *[1] * count)]


def _stepper(layer: Recurrence, direction: Direction) -> Callable[[Value, State], State]:
    """What takes one step's input sums and the state to the next state."""
    builder, width = layer.node.builder, layer.width
    multiply = multiplier(builder, direction.hidden)
    third = multiplier(builder, direction.third) if direction.third else None
    sigmoid, tanh = arithmetic.fast_sigmoid, arithmetic.fast_tanh
    if direction.hidden.bits == 32:
        sigmoid, tanh = arithmetic.sigmoid, arithmetic.tanh

    def gates(sums: Value, first: int, count: int = 1) -> Value:
        return sums.slice(-1, first * width, (first + count) * width)

    def gru(inputs: Value, state: State) -> State:
        (hidden,), sums = state, multiply(state[0])
        reset, update = sigmoid(gates(inputs, 0, 2) + gates(sums, 0, 2)).split(2)
        kept = third(reset * hidden) if third else reset * gates(sums, 2)
        return [flush((1 - update) * tanh(gates(inputs, 2) + kept) + update * hidden)]

    def lstm(inputs: Value, state: State) -> State:
        sums = inputs + multiply(state[0])
        admit, forget, _, output = sigmoid(sums).split(4)
        cell = flush(forget * state[1] + admit * tanh(gates(sums, 2)))
        hidden = flush(output * tanh(cell))
        return [clean(third(hidden)) if third else hidden, cell]

    def rnn(inputs: Value, state: State) -> State:
        sums = inputs + multiply(state[0])
        rectifies = layer.node.attribute("nonlinearity") == "relu"
        return [flush((sums < 0).where(0, sums) if rectifies else tanh(sums))]

    return {"GRU": gru, "LSTM": lstm, "RNN": rnn}[layer.kind]


def _scan(layer: Recurrence, index: int) -> list[Value]:
    """One direction's y [T, B, width], and its final state."""
    builder, direction, live = layer.node.builder, layer.directions[index], layer.live()
    step, inputs = _stepper(layer, direction), multiplier(builder, direction.input)(layer.x)
    start = [clean(layer.start(part, index)) for part in range(len(layer.initial))]
    if layer.is_cell:
        return [inputs, *step(inputs.squeeze(0), start)]

    def body(*values: Value) -> list[Value]:
        state, (sums, *is_live) = list(values[: len(start)]), values[len(start) :]
        following = step(sums, state)
        if not is_live:
            return [*following, following[0]]
        held = [is_live[0].where(new, old) for new, old in zip(following, state, strict=True)]
        return [*held, is_live[0].where(following[0], 0)]

    scanned = [inputs, live] if live else [inputs]
    *finals, y = builder.ops(
        "Scan",
        len(start) + 1,
        *start,
        *scanned,
        name=layer.node.name,
        body=builder.subgraph([value.dtype for value in (*start, *scanned)], body, rank=2),
        num_scan_inputs=len(scanned),
        scan_input_directions=[int(direction.reverse)] * len(scanned),
        scan_output_directions=[int(direction.reverse)],
    )
    return [y, *finals]


def _steps(layer: Recurrence) -> list[Value]:
    join = layer.node.builder.join
    ys, *finals = zip(*(_scan(layer, at) for at in range(len(layer.directions))), strict=True)
    return [join(ys, 2), *(join([part.unsqueeze(0) for part in parts], 0) for parts in finals)]


def _batch_normalization(node: GraphNode) -> list[Value]:
    """A multiply and an add. The factors are worked out here, since a runtime's square root may be
    an estimate."""
    scale, bias, mean, variance = (node.contents(index) for index in range(1, 5))
    if scale is None or bias is None or mean is None or variance is None:
        return weightless.as_it_stands(node)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + np.float32(node.attribute("epsilon", 1e-5)))
        shift = bias - mean * factor
    x = node.input(0)
    layout = (len(scale), x.op("Shape", start=2) * 0 + 1)
    factors, shifts = (node.builder.constant(part).reshape(*layout) for part in (factor, shift))
    return [x * factors + shifts]


def _integer_einsum(node: GraphNode) -> list[Value]:
    warn(f"{node.name}: gate8.einsum is written as a float Einsum, so its bits will differ")
    return weightless.float_einsum(node)


def _if_quantized(converter: Converter, node: GraphNode) -> list[Value]:
    is_float = all(node.product(index).bits == 32 for index, _ in node.stored.products())
    return (plain.CONVERTERS[node.op] if is_float else converter)(node)


_LAYERS: dict[str, Converter] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Linear": _linear,
    **dict.fromkeys(recurrence.OPERATORS, partial(recurrence.convert, steps=_steps)),
}

CONVERTERS: dict[str, Converter] = {
    **{op: partial(_if_quantized, converter) for op, converter in _LAYERS.items()},
    "BatchNormalization": _batch_normalization,
    "IntegerEinsum": _integer_einsum,
    "Sigmoid": lambda node: [arithmetic.sigmoid(node.input(0))],
    "Tanh": lambda node: [arithmetic.tanh(node.input(0))],
}
