"""Converts StreamInput, StreamPad and StreamOutput: see `src/ops/stream/stream_ops.h`."""

import numpy as np

from gate8.onnx.writer.expressions import Value
from gate8.onnx.writer.node import Converter, GraphNode

_ENDLESS = 2**40  # the length of a signal that has not ended


def _pad(node: GraphNode) -> list[Value]:
    x, clock = node.input(0), node.optional(1)
    if clock is None:
        return [x]
    axis, chunk, mode = (
        node.attribute("axis", 0),
        node.attribute("chunk", 1),
        node.attribute("mode"),
    )
    rate = node.attribute("rate", chunk)
    shift, divisor, factor, offset = node.ints("length", [0, chunk, rate, 0])
    position, end = clock.slice(0, 0, 1), clock.slice(0, 1, 2)
    length = (end > 0).where((end + shift) / divisor * factor + offset, np.int64(_ENDLESS))
    first, count = position / chunk * rate - node.attribute("lag", 0), x.size(axis)
    places = count.count_up()
    frames = places + first
    if mode == "edge":
        sources = (frames.op("Min", length - 1).op("Max", 0) - first).op("Max", 0)
    elif mode == "reflect":
        period = (length * 2 - 2).op("Max", 1)
        folded = frames.op("Abs").op("Mod", period)
        sources = folded.op("Min", period - folded) - first
    else:  # the fill becomes one more frame, for those outside the signal to take
        fill = node.optional(2) or node.builder.constant(np.zeros((), x.dtype))
        before, after = x.op("Shape", end=axis), x.op("Shape", start=axis + 1)
        x = x.op("Concat", fill.op("Expand", node.builder.sizes(before, 1, after)), axis=axis)
        return [x.op("Gather", ((frames > -1) & (frames < length)).where(places, count), axis=axis)]
    return [x.op("Gather", ((sources > -1) & (sources < count)).where(sources, places), axis=axis)]


CONVERTERS: dict[str, Converter] = {
    "StreamInput": lambda node: [node.input(0)],
    "StreamOutput": _pad,
    "StreamPad": _pad,
}
