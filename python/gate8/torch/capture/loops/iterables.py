"""Versions of `range`, `zip` and the like, and of `unbind`, that leave the number of items free.

Given nothing traced, each is the original.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from gate8.torch.capture.loops.lists import Items, Slices, TracedList, traced_list_in
from gate8.torch.capture.loops.loop_tracer import tracer_for
from gate8.torch.capture.recorder import TracedTensor
from gate8.torch.internals.size_node import expression_of


def _items_of(value: object) -> Items | None:
    if isinstance(value, TracedTensor) and value.ndim:
        value = unbind(value)
    whole = traced_list_in(value)
    return value if isinstance(value, Items) else None if whole is None else whole.items()


def _range(*bounds: Any) -> Any:
    bounds = tuple(x.item() if isinstance(x, TracedTensor) else x for x in bounds)
    if 1 <= len(bounds) <= 3 and all(isinstance(x, int | torch.SymInt) for x in bounds):
        start, stop, stride = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if isinstance(stride, int) and stride and isinstance(stop - start, torch.SymInt):
            span = stop - start if stride > 0 else start - stop
            count = torch.sym_max((span + abs(stride) - 1) // abs(stride), 0)
            if tracer := tracer_for(count):
                return Items(tracer, count, lambda i: start + i * stride, (), abs(stride) > 1)
    return range(*bounds)


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if (items := _items_of(iterable)) is None:
        return enumerate(iterable, start)
    return replace(items, at=lambda i: (start + i, items.at(i)))


def _zip(*iterables: Any, strict: bool = False) -> Any:
    columns = [items for items in map(_items_of, iterables) if items is not None]
    if not columns or len(columns) < len(iterables):
        return zip(*iterables, strict=strict)
    if strict and any(items.count != columns[0].count for items in columns):
        raise ValueError("zip() arguments differ in length")
    count = reduce(torch.sym_min, (items.count for items in columns))
    tensors = tuple(tensor for items in columns for tensor in items.tensors)
    host, is_strided = columns[0].host, any(items.is_strided for items in columns)
    return Items(host, count, lambda i: tuple(x.at(i) for x in columns), tensors, is_strided)


def _reversed(sequence: Any, /) -> Any:
    whole = traced_list_in(sequence)
    return reversed(sequence if whole is None else whole)


def _collect(kind: type) -> Callable[..., Any]:
    """`list` or `tuple`."""

    def collect(*arguments: Any) -> Any:
        source = arguments[0] if len(arguments) == 1 else None
        if isinstance(source, TracedTensor) and source.ndim:
            source = unbind(source)
        if (whole := traced_list_in(source)) is not None:
            return whole.copy()
        if isinstance(source, Items) and not source.tensors:
            return source  # as in reversed(list(range(length)))
        return kind(*arguments)

    return collect


def _sum(iterable: Any, /, start: Any = 0) -> Any:
    whole = traced_list_in(iterable)
    return sum(iterable, start) if whole is None else start + whole.stack().sum(0)


def length_of(value: object) -> Any:
    """`len` as a symbol; None for anything that is not of this package."""
    whole = traced_list_in(value)
    return value.count if isinstance(value, Items) else None if whole is None else whole.length


def unbind(input: Tensor, dim: int = 0) -> Any:
    if not input.ndim or not (tracer := tracer_for(input.shape[dim])):
        return NotImplemented
    return TracedList(tracer, [Slices(input, dim % input.ndim)])


def split(tensor: Tensor, split_size: Any = None, dim: int = 0, **named: Any) -> Any:
    size = named.get("split_size_or_sections", split_size)
    if not isinstance(size, int) or size < 1 or not tensor.ndim:
        return NotImplemented
    axis = dim % tensor.ndim
    count = (tensor.shape[axis] + size - 1) // size
    if not (tracer := tracer_for(count)):
        return NotImplemented
    if size == 1:
        return unbind(tensor.unsqueeze(axis + 1), axis)

    def piece(index: Any) -> Any:
        return torch.ops.aten.slice(tensor, axis, index * size, (index + 1) * size)

    return Items(tracer, count, piece, (tensor,), is_strided=True)


def chunk(input: Tensor, chunks: Any, dim: int = 0) -> Any:
    is_by_frame = input.ndim and expression_of(chunks - input.shape[dim]) == 0
    return split(input, 1, dim) if is_by_frame else NotImplemented


BUILTINS: dict[Any, Callable[..., Any]] = {
    enumerate: _enumerate,
    list: _collect(list),
    range: _range,
    reversed: _reversed,
    sum: _sum,
    tuple: _collect(tuple),
    zip: _zip,
}
# By the name of PyTorch's function. One that returns NotImplemented leaves the call to PyTorch.
TENSOR_FUNCTIONS: dict[str, Callable[..., Any]] = {"chunk": chunk, "split": split, "unbind": unbind}
