"""Graphs with loops, written node by node, each beside the same computation in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gate8.graph import Graph, Port
from gate8.graph.builder import GraphBuilder
from gate8.graph.loops import Scanned, begin_loop

WIDTH = 8
WEIGHT = (np.random.default_rng(0).standard_normal((WIDTH, WIDTH)) / 4).astype(np.float32)


class Builder(GraphBuilder):
    """The one input is "x": [batch, time, WIDTH]."""

    def __init__(self, width=WIDTH):
        super().__init__()
        shape = ("batch", "time", width)
        self.graph.inputs.append(Port(self.fresh("x"), "float32", shape, example=(2, 5, width)))

    def value(self, given):
        if isinstance(given, str):
            return given
        array = np.asarray(given)
        return self.add_constant("c", array.astype(np.float32) if array.dtype == float else array)

    def op(self, op, *inputs, outputs=1, name="", **attributes):
        values = list(map(self.value, inputs))
        made = self.add_node(op, values, [op] * outputs, attributes, name=name or self.fresh(op))
        return made[0] if outputs == 1 else made

    def zeros(self, width=WIDTH):
        shape = self.op("Concat", self.op("Shape", "x", end=1), [width], axis=0)
        return self.op("Expand", 0.0, shape)

    def finish(self, *floats, **others) -> Graph:
        """`others` are named by their dtypes."""
        results = [*(("float32", value) for value in floats), *others.items()]
        self.graph.outputs = [
            Port(f"y{index}", dtype, value=value) for index, (dtype, value) in enumerate(results)
        ]
        return self.graph


@dataclass(frozen=True)
class Example:
    graph: Callable[[], Graph]
    expected: Callable[[np.ndarray], list[np.ndarray]]


def leaky(reverse=False, axis=1, limit=None):
    def graph():
        b = Builder()
        most = "" if limit is None else b.value(limit)
        loop = begin_loop(b, [b.zeros()], [Scanned("x", 1, reverse)], limit=most)
        driven = b.op("Add", b.op("Linear", loop.current[0], WEIGHT), loop.slices[0])
        hidden = b.op("Add", b.op("Mul", loop.current[0], 0.5), b.op("Tanh", driven))
        end = loop.end([hidden], [Scanned(hidden, axis, reverse)])
        return b.finish(end.stacks[0], end.final[0])

    def expected(x):
        hidden, stack = np.zeros((len(x), WIDTH), np.float32), np.zeros_like(x)
        for t in range(x.shape[1])[:: -1 if reverse else 1][:limit]:
            stack[:, t] = hidden = 0.5 * hidden + np.tanh(hidden @ WEIGHT.T + x[:, t])
        return [np.moveaxis(stack, 1, axis), hidden]

    return Example(graph, expected)


def swapping():
    """Two carried values change places, and the body reads the step and an outer value."""

    def graph():
        b = Builder()
        outer = b.op("Sin", b.op("ReduceSum", "x", [1], keepdims=0))
        count = b.op("Shape", "x", start=1, end=2)
        loop = begin_loop(b, [b.op("Neg", outer), b.zeros(), b.zeros()], count=count)
        first, second, total = loop.current
        term = b.op("Mul", b.op("Gather", "x", loop.step, axis=1), b.op("Add", outer, first))
        total = b.op("Add", total, b.op("Mul", term, b.op("Cast", loop.step, to=1)))
        return b.finish(*loop.end([second, first, total]).final)

    def expected(x):
        outer = np.sin(x.sum(1))
        first, second, total = -outer, np.zeros_like(outer), np.zeros_like(outer)
        for t in range(x.shape[1]):
            first, second, total = second, first, total + x[:, t] * (outer + first) * t
        return [first, second, total]

    return Example(graph, expected)


def nested():
    def graph():
        b = Builder()
        frames = begin_loop(b, [b.zeros(1)], [Scanned("x", 1)])
        start = b.op("Squeeze", frames.current[0], [1])
        bins = begin_loop(b, [start], [Scanned(b.op("Cos", frames.slices[0]), -1)])
        mean = b.op("Mul", b.op("Add", bins.current[0], bins.slices[0]), 0.5)
        inner = bins.end([mean], [Scanned(mean, -1)])
        outer = frames.end([b.op("Unsqueeze", inner.final[0], [1])], [Scanned(inner.stacks[0], -2)])
        return b.finish(outer.stacks[0])

    def expected(x):
        mean, stack = np.zeros(len(x), np.float32), np.zeros_like(x)
        for t, k in np.ndindex(x.shape[1:]):
            stack[:, t, k] = mean = (mean + np.cos(x[:, t, k])) / 2
        return [stack]

    return Example(graph, expected)


def stopping(cut=False):
    """Stops once a running sum passes 40. With `cut`, the steps taken decide a shape."""

    def graph():
        b = Builder()
        loop = begin_loop(b, [b.value(0.0)], [Scanned("x", 1)])
        total = b.op("Add", loop.current[0], b.op("ReduceL1", loop.slices[0], keepdims=0))
        end = loop.end([total], [Scanned(total)], go_on=b.op("Less", total, 40.0))
        stack = end.stacks[0]
        if cut:
            stack = b.op("Slice", stack, [0], b.op("Unsqueeze", end.taken, [0]))
        return b.finish(stack, int64=end.taken)

    def expected(x):
        totals = abs(x).sum((0, 2)).cumsum()
        taken = min(int((totals < 40).sum()) + 1, len(totals))
        totals[taken:] = 0
        return [totals[:taken] if cut else totals, np.int64(taken)]

    return Example(graph, expected)


def halving():
    """Has no count."""

    def graph():
        b = Builder()
        loop = begin_loop(b, ["x"])
        half = b.op("Mul", loop.current[0], 0.5)
        end = loop.end([half], go_on=b.op("Greater", b.op("ReduceL1", half), 0.1))
        return b.finish(end.final[0])

    def expected(x):
        while abs(x := x / 2).sum() > 0.1:
            pass
        return [x]

    return Example(graph, expected)


EXAMPLES = {
    "forward": leaky(),
    "reverse": leaky(reverse=True, axis=-1),
    "limited": leaky(reverse=True, axis=0, limit=2),
    "no_step": leaky(limit=0),
    "swapping": swapping(),
    "nested": nested(),
    "stopping": stopping(),
    "cut": stopping(cut=True),
    "halving": halving(),
}
