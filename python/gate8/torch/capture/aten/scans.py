"""Running results along an axis, each as a loop. So they stream and export like any other loop."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch

from gate8.graph.loops import Scanned, begin_loop
from gate8.torch.capture.aten.table import translates
from gate8.torch.capture.builder import Builder, Unsupported, Value

_LARGEST = torch.finfo(torch.float32).max


def _scan(
    g: Builder, x: Value, dim: int, start: Sequence[Value], step: Callable[..., Sequence[Value]]
) -> list[Value]:
    """`step` takes the step's number, a slice of `x` and the running results, and updates those."""
    if not x.rank:
        raise Unsupported("of a tensor with no axis")
    axis = x.axis(dim)
    sizes = g.op("Concat", *_other_sizes(g, x, axis), axis=0)
    initial = [g.use(g.op("Expand", first, sizes)) for first in start]
    loop = begin_loop(g, initial, [Scanned(g.use(x), axis)], name=g.label)
    current = [Value(g, name, first.dtype) for name, first in zip(loop.current, start, strict=True)]
    results = step(Value(g, loop.step, torch.int64), Value(g, loop.slices[0], x.dtype), *current)
    following = [result.name for result in results]
    stacks = loop.end(following, [Scanned(name, axis) for name in following]).stacks
    return [Value(g, name, first.dtype) for name, first in zip(stacks, start, strict=True)]


def _other_sizes(g: Builder, x: Value, axis: int) -> list[Value]:
    ranges = ({"end": axis}, {"start": axis + 1})
    return [g.node("Shape", [x], [torch.int64], {**part})[0] for part in ranges]


@translates("cumprod")
def cumulative_product(g: Builder, x: Value, dim: int) -> Value:
    return _scan(g, g.cast(x), dim, [g.cast(1)], lambda _, factor, total: [total * factor])[0]


@translates("logcumsumexp", "_logcumsumexp")
def log_cumulative_sum(g: Builder, x: Value, dim: int) -> Value:
    def step(_: Value, term: Value, total: Value) -> list[Value]:
        larger, smaller = g.op("Max", term, total), g.op("Min", term, total)
        # The bounds keep two equal infinities from making a NaN.
        gap = g.op("Min", smaller - g.op("Max", g.op("Min", larger, _LARGEST), -_LARGEST), 0.0)
        return [larger + g.op("Log1p", g.op("Exp", gap))]

    return _scan(g, x, dim, [g.cast(-math.inf)], step)[0]


def running_extreme(op: str, g: Builder, x: Value, dim: int) -> list[Value]:
    """As in PyTorch, the last of equal values wins, and NaN wins over all."""
    is_float = x.dtype.is_floating_point
    x = x if is_float else g.cast(x, torch.int64)
    low, high = (-math.inf, math.inf) if is_float else (-(2**63), 2**63 - 1)

    def step(number: Value, item: Value, best: Value, place: Value) -> list[Value]:
        best = g.op(op, best, item)
        wins = g.test("Equal", item, best)
        wins = g.test("Or", wins, g.test("IsNaN", item)) if is_float else wins
        return [best, g.op("Where", wins, number, place, dtype=torch.int64)]

    start = [g.cast(low if op == "Max" else high, x.dtype), g.cast(0, torch.int64)]
    return _scan(g, x, dim, start, step)


translates("cummax")(partial(running_extreme, "Max"))
translates("cummin")(partial(running_extreme, "Min"))
