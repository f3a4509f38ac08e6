"""Operators that make tensors, or move their elements without looking at them."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch

from gate8.torch.capture.aten.table import TRANSLATORS, translates
from gate8.torch.capture.builder import END, Builder, Operand, Size, Unsupported, Value

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def product(sizes: Sequence[Size]) -> Size:
    """The number of elements in a shape."""
    fixed = math.prod(size for size in sizes if isinstance(size, int))
    free = [size for size in sizes if isinstance(size, Value)]
    if not free:
        return fixed
    total = reduce(Value.__mul__, free)
    return total if fixed == 1 else total * fixed


@translates(
    *("_to_copy", "alias", "clone", "contiguous", "detach", "lift_fresh_copy"),
    *("resolve_conj", "resolve_neg", "to", "type_as"),
)
def same(_g: Builder, x: Value, *_how: Any, **_options: Any) -> Value:
    return x


@translates("dropout", "alpha_dropout", "feature_alpha_dropout", "feature_dropout")
def dropout(_g: Builder, x: Value, share: float, train: bool) -> Value:
    if train and share:
        raise Unsupported("that stays on in eval mode: pass it training=self.training")
    return x


@translates("full")
def full(g: Builder, sizes: Sequence[Size] | Value, value: Operand) -> Value:
    return g.op("Expand", g.cast(value), sizes)


def _enter_fills(kind: str, value: float) -> None:
    TRANSLATORS[kind] = lambda g, sizes: full(g, sizes, value)
    TRANSLATORS[f"new_{kind}"] = lambda g, _, sizes: full(g, sizes, value)
    TRANSLATORS[f"{kind}_like"] = lambda g, x: full(g, g.shape(x), value)


_enter_fills("empty", 0)
_enter_fills("ones", 1)
_enter_fills("zeros", 0)

TRANSLATORS.update(
    copy=lambda g, x, source, _wait=False: full(g, g.shape(x), source),
    expand_as=lambda g, x, other: g.op("Expand", x, g.shape(other)),
    fill=lambda g, x, value: full(g, g.shape(x), value),
    full_like=lambda g, x, value: full(g, g.shape(x), value),
    new_full=lambda g, _, sizes, value: full(g, sizes, value),
    scalar_tensor=lambda g, value: g.cast(value),
    unsqueeze=lambda g, x, dim: g.op("Unsqueeze", x, [dim]),
    zero=lambda g, x: full(g, g.shape(x), 0),
)


@translates("arange")
def arange(g: Builder, *bounds: Operand) -> Value:
    start, end, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    dtype = torch.float32 if g.dtype == torch.float32 else torch.int64
    return g.op("Range", g.cast(start, dtype), g.cast(end, dtype), g.cast(step, dtype))


@translates("view", "reshape", "_unsafe_view")
def reshape(g: Builder, x: Value, sizes: Sequence[Size] | torch.dtype) -> Value:
    if isinstance(sizes, torch.dtype):
        raise Unsupported("as another dtype")
    wanted = g.results[0]
    # Sizes that are known replace -1, which an empty batch would leave open.
    return g.reshape(x, [a if b is None else b for a, b in zip(sizes, wanted, strict=True)])


@translates("view_as", "reshape_as")
def reshape_as(g: Builder, x: Value, other: Value) -> Value:
    return g.reshape(x, g.sizes(other))


@translates("flatten")
def flatten(g: Builder, x: Value, first: int = 0, last: int = -1) -> Value:
    sizes, first, end = g.sizes(x), x.axis(first), x.axis(last) + 1
    return g.reshape(x, [*sizes[:first], product(sizes[first:end]), *sizes[end:]])


@translates("unflatten")
def unflatten(g: Builder, x: Value, dim: int, parts: Sequence[Size]) -> Value:
    sizes, dim = g.sizes(x), x.axis(dim)
    return reshape(g, x, [*sizes[:dim], *parts, *sizes[dim + 1 :]])


@translates("squeeze")
def squeeze(g: Builder, x: Value, dims: Sequence[int]) -> Value:
    return g.op("Squeeze", x, dims)


@translates("expand", "broadcast_to")
def expand(g: Builder, x: Value, sizes: Sequence[Size], implicit: bool = False) -> Value:
    return g.op("Expand", x, [1 if size == -1 else size for size in sizes])


@translates("repeat")
def repeat(g: Builder, x: Value, counts: Sequence[Size]) -> Value:
    added = list(range(len(counts) - x.rank))
    return g.op("Tile", g.op("Unsqueeze", x, added) if added else x, counts)


@translates("repeat_interleave.self_int")
def repeat_interleave(
    g: Builder, x: Value, count: Size, dim: int | None = None, output_size: Size | None = None
) -> Value:
    sizes, dim = ([product(g.sizes(x))], 0) if dim is None else (g.sizes(x), x.axis(dim))
    before, after = sizes[:dim], sizes[dim + 1 :]
    spread = g.op("Expand", g.reshape(x, [*before, sizes[dim], 1, *after]), [count, *after])
    return g.reshape(spread, [*before, product([sizes[dim], count]), *after])


@translates("permute")
def permute(g: Builder, x: Value, dims: Sequence[int]) -> Value:
    return g.transpose(x, [x.axis(dim) for dim in dims])


@translates("transpose", "swapaxes", "swapdims", "mT")
def transpose(g: Builder, x: Value, first: int = -2, second: int = -1) -> Value:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return g.transpose(x, order)


@translates("movedim.int", "moveaxis.int")
def move_axis(g: Builder, x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != x.axis(source)]
    order.insert(x.axis(target), x.axis(source))
    return g.transpose(x, order)


@translates("t", "numpy_T")
def reverse_axes(g: Builder, x: Value) -> Value:
    return g.transpose(x, range(x.rank)[::-1])


@translates("cat", "concat", "concatenate")
def concatenate(g: Builder, pieces: Sequence[Value], dim: int = 0) -> Value:
    # PyTorch passes over torch.empty(0), whatever the rank of the others.
    kept = [g.cast(piece) for piece in pieces if piece.shape != (0,)]
    return g.op("Concat", *kept, axis=dim % len(g.results[0]))


@translates("stack")
def stack(g: Builder, pieces: Sequence[Value], dim: int = 0) -> Value:
    dim %= len(g.results[0])
    return g.op("Concat", *(g.op("Unsqueeze", g.cast(x), [dim]) for x in pieces), axis=dim)


@translates("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(g: Builder, x: Value, sizes: Sequence[Size], dim: int = 0) -> list[Value]:
    return g.node("Split", [x, sizes], [x.dtype] * len(sizes), {"axis": dim})


@translates("split", "unsafe_split")
def split(g: Builder, x: Value, size: Size | Sequence[Size], dim: int = 0) -> list[Value]:
    if isinstance(size, Sequence):
        return split_with_sizes(g, x, size, dim)
    whole = len(g.results) - 1
    return split_with_sizes(g, x, [*[size] * whole, g.size(x, dim) - size * whole], dim)


@translates("chunk", "unsafe_chunk")
def chunk(g: Builder, x: Value, chunks: int, dim: int = 0) -> list[Value]:
    rounded = g.size(x, dim) + (chunks - 1)
    return split(g, x, rounded // chunks if isinstance(rounded, int) else rounded / chunks, dim)


@translates("unbind")
def unbind(g: Builder, x: Value, dim: int = 0) -> list[Value]:
    pieces = split_with_sizes(g, x, [1] * len(g.results), dim)
    return [g.op("Squeeze", piece, [dim]) for piece in pieces]


@translates("flip")
def flip(g: Builder, x: Value, dims: Sequence[int]) -> Value:
    return reduce(lambda y, dim: g.slice(y, dim, -1, -END, -1), dims, x)


@translates("roll")
def roll(g: Builder, x: Value, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Value:
    if not dims:
        return g.op("Reshape", roll(g, g.reshape(x, [-1]), shifts, [0]), g.shape(x))
    for shift, dim in zip(shifts, dims, strict=True):
        cut = g.op("Mod", -shift, g.size(x, dim))
        x = g.op("Concat", g.slice(x, dim, cut, END), g.slice(x, dim, 0, cut), axis=dim)
    return x


@translates("pad")
def pad(
    g: Builder, x: Value, pads: Sequence[Size], mode: str = "constant", value: float | None = None
) -> Value:
    # PyTorch lists pairs from the last axis back; ONNX lists all starts, then all ends.
    untouched = [0] * (x.rank - len(pads) // 2)
    starts, ends = pads[-2::-2], pads[-1::-2]
    return g.op("Pad", x, [*untouched, *starts, *untouched, *ends], value, mode=_PAD_MODES[mode])


@translates("constant_pad_nd")
def pad_with_constant(g: Builder, x: Value, pads: Sequence[Size], value: float = 0) -> Value:
    return pad(g, x, pads, "constant", value)


@translates("tril")
def lower_triangle(g: Builder, x: Value, diagonal: Size = 0) -> Value:
    return g.op("Trilu", x, g.cast(diagonal, torch.int64), upper=0)


@translates("triu")
def upper_triangle(g: Builder, x: Value, diagonal: Size = 0) -> Value:
    return g.op("Trilu", x, g.cast(diagonal, torch.int64), upper=1)


@translates("gate8.fit_length")
def fit_length(g: Builder, x: Value, axis: int, length: Size) -> Value:
    return g.op("Pad", x, [0, length - g.size(x, axis)], None, [axis])
