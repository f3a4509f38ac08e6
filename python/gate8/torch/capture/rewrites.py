"""Our own decompositions, written in PyTorch and traced like the model's code.

Each takes the arguments of its ATen operator, and returns NotImplemented to leave the call alone.
They serve where PyTorch's own would branch on a size, or where gate8's operator of the same name
would round differently.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gate8.errors import Error
from gate8.torch.capture.formulas import resolve
from gate8.torch.capture.shape_rules import range_length
from gate8.torch.capture.traceable_functions import POOLS
from gate8.torch.internals.size_node import SYMBOLIC, expression_of, symbolic


def _is_same(a: Any, b: Any) -> bool:
    """Whether two sizes are equal for certain. Asking this sets no condition."""
    return bool(resolve(expression_of(a)) == resolve(expression_of(b)))


def copy(x: Tensor, source: Any, _non_blocking: bool = False) -> Any:
    if not isinstance(source, Tensor) or source.ndim != x.ndim:
        return NotImplemented
    return (
        source.to(x.dtype).clone() if all(map(_is_same, x.shape, source.shape)) else NotImplemented
    )


def index(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    """Turns masks into positions."""
    masks = [one is not None and one.dtype in (torch.bool, torch.uint8) for one in indices]
    if not any(masks):
        return NotImplemented
    positions: list[Tensor | None] = []
    for one, is_mask in zip(indices, masks, strict=True):
        positions += one.nonzero().unbind(1) if one is not None and is_mask else [one]
    return torch.ops.aten.index(x, positions)


def arange(*bounds: Any, dtype: torch.dtype | None = None, **_options: Any) -> Any:
    """With floats, the number of elements must come from doubles."""
    if not any(isinstance(bound, float | torch.SymFloat) for bound in bounds):
        return NotImplemented
    start, end, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    algebra = next(bound for bound in bounds if isinstance(bound, SYMBOLIC)).node.algebra
    count = symbolic(algebra, range_length(*map(expression_of, (start, end, step))))
    return (torch.arange(count).float() * step + start).to(dtype or torch.float32)


def eye(
    rows: Any, columns: Any = None, dtype: torch.dtype | None = None, **_options: Any
) -> Tensor:
    ones = torch.arange(rows)[:, None] == torch.arange(rows if columns is None else columns)
    return ones.to(dtype or torch.float32)


def equal_sections(x: Tensor, count: int, dim: int = 0) -> list[Tensor]:
    """`tensor_split`: the first few sections have one element more."""
    size, rest = x.shape[dim] // count, x.shape[dim] % count
    starts = [section * size + torch.sym_min(section, rest) for section in range(count + 1)]
    return [torch.ops.aten.slice(x, dim, a, b) for a, b in zip(starts, starts[1:], strict=False)]


def is_among(x: Tensor, members: Tensor, assume_unique: bool = False, invert: bool = False) -> Any:
    found = (x[..., None] == members.flatten()).any(-1)
    return ~found if invert else found


def search_sorted(edges: Tensor, x: Tensor, right: bool = False, **options: Any) -> Any:
    if edges.ndim != 1 or options.get("sorter") is not None:
        return NotImplemented
    right = right or options.get("side") == "right"
    return torch.bucketize(x, edges, right=right, out_int32=options.get("out_int32", False))


def fill_diagonal(x: Tensor, value: Any, wrap: bool = False) -> Tensor:
    if wrap or x.ndim != 2:
        raise Error("fill_diagonal_ can be exported for a matrix only, and without wrap")
    x.diagonal().fill_(value)
    return x


def quantile(
    x: Tensor, share: float, dim: int | None = None, keepdim: bool = False, **how: str
) -> Any:
    if how.get("interpolation", "linear") != "linear" or (dim is None and keepdim):
        return NotImplemented
    values, axis = (x.flatten(), 0) if dim is None else (x, dim)
    rank = torch.full((1,), values.shape[axis] - 1) * share
    ordered = values.sort(axis).values
    below, above = (ordered.index_select(axis, at.long()) for at in (rank.floor(), rank.ceil()))
    result = below + (above - below) * (rank - rank.floor())
    result = result.masked_fill(values.isnan().any(axis, keepdim=True), math.nan)
    return result if keepdim else result.select(axis, 0)


def as_strided(x: Tensor, sizes: Sequence[Any], strides: Sequence[Any], offset: Any = None) -> Any:
    """A traced tensor reports the strides of a contiguous one."""
    positions = torch.full((), 0 if offset is None else offset, dtype=torch.int64)
    for size, stride in zip(sizes, strides, strict=True):
        positions = positions[..., None] + torch.arange(size) * stride
    return x.reshape(-1)[positions]


def _divides_exactly(factor: float) -> bool:
    """Whether `floor(i * float32(1 / factor))`, which PyTorch computes, is `i // factor`."""
    if factor < 1 or factor % 1:
        return False
    return 1 - Fraction(float(np.float32(1 / factor))) * int(factor) < Fraction(1, 2**25)


def resample(mode: str, x: Tensor, sizes: Sequence[Any] | None, *settings: Any) -> Any:
    """`interpolate`, with PyTorch's sizes and positions. `Resize` serves where it has the same."""
    factors, align_corners = settings[-1], mode == "linear" and settings[0]
    had = x.shape[2:]
    if mode == "linear":
        # Positions that are rounded in another way drift apart along an axis of any length.
        is_fixed = not any(isinstance(size, SYMBOLIC) for size in (*had, *(sizes or ())))
        doubles = factors and not align_corners and all(f in (1, 2, 4, 8, 16) for f in factors)
        if doubles or (is_fixed and not any(factor % 1 for factor in factors or ())):
            return NotImplemented
    if mode == "nearest":
        whole = factors or [new // old for new, old in zip(sizes or (), had, strict=True)]
        is_whole = all(not isinstance(f, SYMBOLIC) and _divides_exactly(f) for f in whole)
        if is_whole and all(map(_is_same, sizes or (), map(lambda a, b: a * b, had, whole))):
            return NotImplemented
    for axis, old in enumerate(had):
        new = sizes[axis] if sizes else math.floor(old * factors[axis])
        x = _resample_axis(mode, x, axis + 2, new, factors and factors[axis], align_corners)
    return x


def _ratio(a: Any, b: Any) -> Tensor:
    return torch.full((), a, dtype=torch.float32) / torch.full((), b, dtype=torch.float32)


def _resample_axis(
    mode: str, x: Tensor, axis: int, new: Any, factor: float | None, align_corners: bool
) -> Tensor:
    old, places = x.shape[axis], torch.arange(new).float()
    step = torch.full((), 1 / factor) if factor else _ratio(old, new)
    if mode != "linear":
        source = (places + 0.5 if mode == "nearest-exact" else places) * step
        return x.index_select(axis, source.floor().long().clamp(max=old - 1))
    if align_corners:
        source = places * _ratio(old - 1, torch.sym_max(new - 1, 1))
    else:
        source = ((places + 0.5) * step - 0.5).clamp(min=0)
    source = torch.where(torch.full((), old == new), places, source)  # PyTorch then copies
    left = source.floor().long().clamp(max=old - 1)
    share = (source - left).clamp(0, 1).reshape(-1, *[1] * (x.ndim - 1 - axis))
    before, after = (x.index_select(axis, at) for at in (left, (left + 1).clamp(max=old - 1)))
    return before * (1 - share) + after * share


# By an operator's name, or by one overload's.
REWRITES: dict[str, Callable[..., Any]] = {
    "arange": arange,
    "as_strided": as_strided,
    "copy": copy,
    "eye": eye,
    "fill_diagonal_": fill_diagonal,
    "index": index,
    "quantile.scalar": quantile,
    "isin.Tensor_Tensor": is_among,
    "median.default": lambda x: x.flatten().median(0).values,
    "searchsorted.Tensor": search_sorted,
    # PyTorch's own Python, such as `interpolate`, reaches these with no function mode.
    **{name: pool for name, pool in POOLS.items() if not name.startswith("adaptive_max")},
    "tensor_split.sections": equal_sections,
    "upsample_bilinear2d.vec": partial(resample, "linear"),
    "upsample_linear1d.vec": partial(resample, "linear"),
    **{f"upsample_nearest{n}d.vec": partial(resample, "nearest") for n in (1, 2)},
    **{f"_upsample_nearest_exact{n}d.vec": partial(resample, "nearest-exact") for n in (1, 2, 3)},
}
