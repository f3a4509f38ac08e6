"""The two ends of a loop that `capture/loops` has recorded."""

from collections.abc import Sequence

import torch

from gate8.graph.loops import OpenLoop, Scanned, begin_loop
from gate8.torch.capture.aten.complex_values import Complex, from_pairs, from_parts, parts_of
from gate8.torch.capture.aten.table import translates
from gate8.torch.capture.builder import Builder, Size, Value

Scans = Sequence[tuple[Value, int, bool]]


def _name(g: Builder, value: Value) -> str:
    """A complex tensor passes through a loop as pairs."""
    if value.dtype.is_complex and not isinstance(value, Complex):
        value = from_parts(g, *parts_of(g, value))
    return g.use(value)


def _values(g: Builder, names: Sequence[str], like: Sequence[Value]) -> list[Value]:
    return [
        from_pairs(g, Value(g, name, torch.float32))
        if x.dtype.is_complex
        else Value(g, name, x.dtype)
        for name, x in zip(names, like, strict=True)
    ]


def _scanned(g: Builder, scans: Scans) -> list[Scanned]:
    return [Scanned(_name(g, value), axis, reverse) for value, axis, reverse in scans]


@translates("loop_begin")
def begin(
    g: Builder, count: Size | None, initial: Sequence[Value], sequences: Scans
) -> list[Value]:
    steps = "" if count is None else g.use(g.cast(count, torch.int64))
    loop = begin_loop(g, [_name(g, x) for x in initial], _scanned(g, sequences), count=steps)
    like = [*initial, *(sequence for sequence, _, _ in sequences)]
    return [Value(g, loop.step, torch.int64), *_values(g, [*loop.current, *loop.slices], like)]


@translates("loop_end")
def end(g: Builder, step: Value, following: Sequence[Value], items: Scans) -> list[Value]:
    first = next(node for node in reversed(g.graph.nodes) if step.name in node.outputs)
    loop = OpenLoop(g, first)
    names, scanned = [_name(g, x) for x in following], _scanned(g, items)
    loop.move_invariants_out()  # sizes are computed where they are first needed, and only once
    ended = loop.end(names, scanned)
    return _values(g, [*ended.final, *ended.stacks], [*following, *(item for item, _, _ in items)])
