"""A Slice needs its bounds when a session plans, so one that moves with a loop becomes Gathers."""

from collections.abc import Sequence

import numpy as np

from gate8 import _core
from gate8.graph import Node
from gate8.onnx.reader.counting import Counting
from gate8.onnx.reader.node import OnnxNode


def as_gathers(
    loop: OnnxNode, node: Node, readers: Sequence[Node], counting: Counting, step: str
) -> str | None:
    """Appends what replaces a Slice whose bounds change; None if its width cannot be proved."""
    if node.guard != loop.guard:
        return None
    starts, ends = (counting.partly_known(name) for name in node.inputs[1:3])
    axes = counting.fixed(node.input(3))
    if not node.input(3) and starts is not None:
        axes = np.arange(starts.size)
    if axes is None or axes.ndim != 1:
        return None
    strides = counting.partly_known(node.input(4)) if node.input(4) else np.ones(axes.shape)
    bounds = np.full((3, axes.size), np.nan)
    for row, known in zip(bounds, (starts, ends, strides), strict=True):
        if known is not None and known.shape == axes.shape:
            row[:] = known

    x, fixed = node.inputs[0], []
    for entry, axis in enumerate(axes.tolist()):
        if not np.isnan(bounds[:, entry]).any():
            start, end, stride = bounds[:, entry]
            fixed.append([[int(number)] for number in (start, end, axis, stride)])
            continue
        places = _window(loop, node, entry, counting, step) if bounds[2, entry] == 1 else None
        if places is None and readers and all(_squeezes(one, axis, counting) for one in readers):
            places = loop.emit("Gather", node.inputs[1], [entry])
        if places is None:
            return None
        x = loop.emit("Gather", x, places, axis=axis)
    for settings in fixed:
        x = loop.emit("Slice", x, *settings)
    return x


def _window(loop: OnnxNode, node: Node, entry: int, counting: Counting, step: str) -> str | None:
    """The places that one axis takes, if they move forward with the step and keep their number."""
    starts, ends = (counting.affine(name) for name in node.inputs[1:3])
    if starts is None or ends is None or min(starts.slope.size, ends.slope.size) <= entry:
        return None
    slope, start, end_slope, end = (part.flat[entry] for part in (*starts, *ends))
    if not (0 < slope == end_slope and 0 <= start < end <= _core.MAX_STEPS):
        return None
    return loop.emit("Add", loop.emit("Mul", step, slope), np.arange(start, end, dtype=np.int64))


def _squeezes(node: Node, axis: int, counting: Counting) -> bool:
    """Whether the node drops this axis, which it can only do if the slice holds one element."""
    axes = counting.fixed(node.input(1)) if node.op == "Squeeze" else None
    return axes is not None and axis in axes
