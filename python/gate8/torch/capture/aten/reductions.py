"""Sums, extremes, sorting and softmax."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import torch

from gate8.torch.capture.aten.elementwise import number, power
from gate8.torch.capture.aten.shapes import product
from gate8.torch.capture.aten.table import TRANSLATORS, translates
from gate8.torch.capture.builder import Builder, Size, Value

Dims: TypeAlias = int | Sequence[int] | None  # None and [] stand for all


def _axes(x: Value, dims: Dims) -> list[int]:
    if not x.rank:
        return []
    return [x.axis(dim) for dim in ([dims] if isinstance(dims, int) else dims or range(x.rank))]


def _fold(op: str, g: Builder, x: Value, axes: list[int], keepdim: bool) -> Value:
    return g.op(op, x, axes, keepdims=int(keepdim)) if axes else x


def _reduce(op: str, g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return _fold(op, g, number(g, x), _axes(x, dims), keepdim)


def _truth(op: str, g: Builder, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return _reduce(op, g, g.cast(x, torch.bool), dims, keepdim)


def _position(op: str, g: Builder, x: Value, dim: int | None = None, keep: bool = False) -> Value:
    values = x if x.dtype == torch.float32 else g.cast(x, torch.int64)
    if dim is not None and x.rank:
        return g.op(op, values, dtype=torch.int64, axis=dim, keepdims=int(keep))
    position = g.op(op, g.reshape(values, [-1]), dtype=torch.int64, axis=0)
    return g.reshape(position, [1] * len(g.results[0]))


def _extreme(kind: str, g: Builder, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
    return [
        _reduce(f"Reduce{kind}", g, x, dim, keepdim),
        _position(f"Arg{kind}", g, x, dim, keepdim),
    ]


TRANSLATORS.update(
    {
        "all": partial(_truth, "ReduceMin"),
        "amax": partial(_reduce, "ReduceMax"),
        "amin": partial(_reduce, "ReduceMin"),
        "any": partial(_truth, "ReduceMax"),
        "argmax": partial(_position, "ArgMax"),
        "argmin": partial(_position, "ArgMin"),
        "logsumexp": partial(_reduce, "ReduceLogSumExp"),
        "max.default": partial(_reduce, "ReduceMax"),
        "max.dim": partial(_extreme, "Max"),
        "mean": partial(_reduce, "ReduceMean"),
        "min.default": partial(_reduce, "ReduceMin"),
        "min.dim": partial(_extreme, "Min"),
        "prod": partial(_reduce, "ReduceProd"),
        "sum": partial(_reduce, "ReduceSum"),
    }
)


def _spread(
    name: str,
    g: Builder,
    x: Value,
    dims: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Value | list[Value]:
    """`var`, `std`, `var_mean` or `std_mean`."""
    if isinstance(dims, bool):
        unbiased = dims
    axes = _axes(x, None if isinstance(dims, bool) else dims)
    centred = x - _fold("ReduceMean", g, x, axes, True)
    count = g.cast(product([g.size(x, axis) for axis in axes]))
    freedom = count - (unbiased if correction is None else correction)
    variance = _fold("ReduceSum", g, centred * centred, axes, keepdim) / freedom
    spread = g.op("Sqrt", variance) if name.startswith("std") else variance
    return [spread, _fold("ReduceMean", g, x, axes, keepdim)] if name.endswith("mean") else spread


TRANSLATORS.update({name: partial(_spread, name) for name in ("std", "var")})
TRANSLATORS.update({f"{x}.correction": partial(_spread, x) for x in ("std_mean", "var_mean")})


@translates("linalg_vector_norm", "norm")
def norm(
    g: Builder, x: Value, order: float | None = 2, dims: Dims = None, keepdim: bool = False
) -> Value:
    axes, order = _axes(x, dims), 2 if order is None else order
    if axes and order in (1, 2):
        return _fold(f"ReduceL{int(order)}", g, x, axes, keepdim)
    sizes = g.op("Abs", x)
    if math.isinf(order):
        return _fold("ReduceMax" if order > 0 else "ReduceMin", g, sizes, axes, keepdim)
    if order == 0:
        return _fold("ReduceSum", g, g.op("Sign", sizes), axes, keepdim)
    return power(g, _fold("ReduceSum", g, power(g, sizes, order), axes, keepdim), 1 / order)


@translates("cumsum")
def cumulative_sum(g: Builder, x: Value, dim: int) -> Value:
    return g.op("CumSum", number(g, x), g.cast(dim, torch.int64), wide=1)


@translates("softmax", "_softmax")
def softmax(g: Builder, x: Value, dim: int, _dtype: object = None) -> Value:
    return g.op("Softmax", g.cast(x), axis=dim)


@translates("log_softmax", "_log_softmax")
def log_softmax(g: Builder, x: Value, dim: int, _dtype: object = None) -> Value:
    return g.op("LogSoftmax", g.cast(x), axis=dim)


@translates("topk")
def top(
    g: Builder, x: Value, count: Size, dim: int = -1, largest: bool = True, _sorted: bool = True
) -> list[Value]:
    attributes = {"axis": dim, "largest": int(largest)}
    return g.node("TopK", [x, [count]], [x.dtype, torch.int64], {**attributes})


@translates("sort")
def sort(
    g: Builder, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> list[Value]:
    return top(g, x, g.size(x, dim), dim, descending)


@translates("kthvalue")
def kth_smallest(g: Builder, x: Value, k: Size, dim: int = -1, keep: bool = False) -> list[Value]:
    last = [-1] if keep else g.cast(-1, torch.int64)
    return [g.op("Gather", part, last, axis=dim) for part in top(g, x, k, dim, largest=False)]


@translates("median.dim")
def median(g: Builder, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
    return kth_smallest(g, x, g.op("Div", g.size(x, dim) + 1, 2), dim, keepdim)


@translates("cdist")
def distances(g: Builder, a: Value, b: Value, order: float = 2, _mode: object = None) -> Value:
    gaps = g.op("Unsqueeze", a, [-2]) - g.op("Unsqueeze", b, [-3])
    return norm(g, replace(gaps, shape=(*g.results[0], None)), order, -1)
