"""Writes a loop as ONNX's Loop, whose body gathers its slices by the step's number."""

from collections.abc import Callable, Sequence

import numpy as np

from gate8.graph.loops import LoopBegin, LoopEnd, Scanned
from gate8.onnx.writer.expressions import OnnxBuilder, Value

# Converts what leads to some values of a body, given those that its LoopBegin hands out.
Body = Callable[[Sequence[str], dict[str, Value]], list[Value]]

_BEFORE_THE_START = -(2**63)


def convert(
    builder: OnnxBuilder, begin: LoopBegin, end: LoopEnd, outer: dict[str, Value], body: Body
) -> list[Value]:
    """The outputs of the LoopEnd. `outer` holds the inputs of the LoopBegin."""
    count = _count(begin, outer)
    allowed, turns = count, count
    if begin.limit:
        allowed = _scalar(outer[begin.limit]).op("Max", 0).op("Min", *filter(None, [count]))
        # After no turn at all, a runtime would not know the shapes of the stacks.
        turns = allowed.op("Max", 1).op("Min", *filter(None, [count]))
    initial = [outer[name] for name in begin.initial]
    dtypes: list[np.dtype[np.generic]] = []

    def step(index: Value, going: Value, _taken: Value, *current: Value) -> list[Value]:
        given = {begin.step: index, **dict(zip(begin.current, current, strict=True))}
        for name, sequence in zip(begin.slices, begin.sequences, strict=True):
            place = -1 - index if sequence.reverse else index
            given[name] = outer[sequence.value].op("Gather", place, axis=sequence.axis)
        wanted = [*end.following, *(item.value for item in end.items), *filter(None, [end.go_on])]
        results = body(wanted, given)
        going = results.pop().reshape() if end.go_on else going
        dtypes[:] = [value.dtype for value in (index, *results)]
        return [going, index + 1, *results]

    start = [builder.constant(np.True_), builder.constant(np.int64(0)), *initial]
    graph = builder.subgraph([np.dtype(np.int64), *(value.dtype for value in start)], step)
    for scalar in graph.input[:3]:
        scalar.type.tensor_type.shape.SetInParent()
    taken, *results = builder.node("Loop", [turns, *start], dtypes, body=graph)
    final, stacks = results[: len(initial)], results[len(initial) :]
    if begin.limit and allowed:
        taken = taken.op("Min", allowed)
        final = [_either(taken > 0, *pair) for pair in zip(final, initial, strict=True)]
    if count and (begin.limit or end.go_on):
        stacks = [_padded(stack, taken, count) for stack in stacks]
    return [taken, *final, *(_laid_out(*pair) for pair in zip(stacks, end.items, strict=True))]


def _scalar(value: Value) -> Value:
    return value.cast(np.int64).reshape()


def _count(begin: LoopBegin, outer: dict[str, Value]) -> Value | None:
    if begin.sequences:
        return _scalar(outer[begin.sequences[0].value].size(begin.sequences[0].axis))
    return _scalar(outer[begin.count]) if begin.count else None


def _either(condition: Value, yes: Value, no: Value) -> Value:
    if yes.dtype == bool:  # ONNX Runtime has Where for numbers only
        return _either(condition, yes.cast(np.int32), no.cast(np.int32)) > 0
    return condition.where(yes, no)


def _padded(stack: Value, taken: Value, count: Value) -> Value:
    """The first `taken` items, and then zeros up to `count`."""
    builder, kept = stack.builder, stack.op("Slice", [0], taken.unsqueeze(0), [0])
    shape = builder.sizes((count - taken).unsqueeze(0), stack.op("Shape", start=1))
    return builder.join([kept, builder.op("Expand", np.zeros((), stack.dtype), shape)], 0)


def _laid_out(stack: Value, item: Scanned) -> Value:
    """Moves the steps from the first axis to the item's, at any rank."""
    if item.reverse:
        stack = stack.op("Slice", [-1], [_BEFORE_THE_START], [0], [-1])
    if item.axis == 0:
        return stack
    steps, sizes = stack.size(0), stack.op("Shape", start=1)
    split = item.axis if item.axis > 0 else (item.axis + 1 or 2**63 - 1)
    front, back = sizes.slice(0, 0, split), sizes.slice(0, split, 2**63 - 1)
    rows = stack.reshape(steps, front.op("ReduceProd"), back.op("ReduceProd"))
    return rows.transpose(1, 0, 2).reshape(front, steps, back)
