"""Reading and writing parts of tensors. Writes are functional here: they yield a new tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import torch

from gate8.torch.capture.aten.table import TRANSLATORS, translates
from gate8.torch.capture.builder import END, Builder, Operand, Size, Unsupported, Value

_REDUCTIONS = {
    None: "none",
    "add": "add",
    "amax": "max",
    "amin": "min",
    "multiply": "mul",
    "prod": "mul",
    "sum": "add",
}


@translates("slice")
def take_slice(
    g: Builder,
    x: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Value:
    start, end = start or 0, END if end is None else end
    return x if (start, end, step) == (0, END, 1) else g.slice(x, dim, start, end, step)


@translates("narrow")
def narrow(g: Builder, x: Value, dim: int, start: Size, length: Size) -> Value:
    return g.slice(take_slice(g, x, dim, start), dim, 0, length)


@translates("select", "index_select")
def select(g: Builder, x: Value, dim: int, index: Size) -> Value:
    index = g.cast(index, torch.int64)
    if len(g.results[0]) == x.rank and index.shape == ():
        index = g.reshape(index, [1])
    return g.op("Gather", x, index, axis=x.axis(dim))


@translates("gather")
def gather(g: Builder, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    return g.op("GatherElements", x, index, axis=dim)


@translates("slice_scatter")
def put_slice(
    g: Builder,
    x: Value,
    source: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Value:
    start, end, source = start or 0, END if end is None else end, g.cast(source)
    if step != 1:
        places = g.slice(g.op("Range", 0, g.size(x, dim), 1), 0, start, end, step)
        return index_copy(g, x, dim, places, source)
    head = [] if start == 0 else [g.slice(x, dim, 0, start)]
    covered = sum((g.size(piece, dim) for piece in head), g.size(source, dim))
    tail = [] if end == END else [g.slice(x, dim, covered, END)]
    return g.op("Concat", *head, source, *tail, axis=x.axis(dim)) if head or tail else source


@translates("select_scatter")
def put_row(g: Builder, x: Value, source: Value, dim: int, index: Size) -> Value:
    row = g.op("Unsqueeze", source, [dim])
    return put_slice(g, x, row, dim, index, END if index == -1 else index + 1)


@translates("index_copy")
def index_copy(
    g: Builder, x: Value, dim: int, index: Value, source: Value, reduction: str = "none"
) -> Value:
    along = g.reshape(index, [-1, *[1] * (x.rank - 1 - x.axis(dim))])
    spread = g.op("Expand", along, g.shape(source))
    return g.op("ScatterElements", x, spread, source, axis=dim, reduction=reduction)


@translates("scatter")
def scatter(
    g: Builder, x: Value, dim: int, index: Value, source: Operand, reduce: str | None = None
) -> Value:
    source = g.cast(source)
    if source.rank:  # PyTorch lets it be larger than the index
        source = g.op("Slice", source, [0] * index.rank, g.shape(index))
    else:
        source = g.op("Expand", source, g.shape(index))
    return g.op("ScatterElements", x, index, source, axis=dim, reduction=_REDUCTIONS[reduce])


@translates("scatter_reduce")
def scatter_reduce(
    g: Builder, x: Value, dim: int, index: Value, source: Value, how: str, include_self: bool = True
) -> Value:
    if how not in _REDUCTIONS or not include_self:
        raise Unsupported('with "mean" or include_self=False')
    return scatter(g, x, dim, index, source, how)


TRANSLATORS.update(
    index_add=lambda g, x, dim, at, rows, alpha=1: index_copy(g, x, dim, at, rows * alpha, "add"),
    scatter_add=lambda g, x, dim, index, source: scatter(g, x, dim, index, source, "add"),
)


@translates("nonzero")
def nonzero(_g: Builder, _mask: Value) -> Value:
    raise Unsupported("(indexing by a mask), as its size depends on the data: use torch.where")


@translates("one_hot")
def one_hot(g: Builder, x: Value, classes: Size = -1) -> Value:
    if classes == -1:
        raise Unsupported("without num_classes")
    return g.test("Equal", g.op("Unsqueeze", x, [-1]), g.op("Range", 0, classes, 1))


@dataclass(frozen=True)
class _Selection:
    """Tensor indices, as GatherND and ScatterND want them."""

    indices: dict[int, Value]  # by axis
    rank: int  # of the tensor that they index

    @staticmethod
    def of(g: Builder, x: Value, indices: Sequence[Value | None]) -> "_Selection":
        plain: list[Value | None] = []
        for index in indices:
            if index is None or index.dtype not in (torch.bool, torch.uint8):
                plain.append(None if index is None else g.cast(index, torch.int64))
            elif index.constant is not None:
                plain += map(g.constant, index.constant.nonzero(as_tuple=True))
            else:
                raise Unsupported("by a mask, as its size depends on the data: use torch.where")
        return _Selection({axis: index for axis, index in enumerate(plain) if index}, x.rank)

    @property
    def source_order(self) -> list[int]:
        """Puts the indexed axes first."""
        return [*self.indices, *(axis for axis in range(self.rank) if axis not in self.indices)]

    @property
    def result_order(self) -> list[int]:
        """Turns GatherND's result into PyTorch's, where adjacent indices stay in their place."""
        first, count = min(self.indices), len(self.indices)
        added = max(index.rank for index in self.indices.values())
        before = first if max(self.indices) - first + 1 == count else 0
        rest = range(added + before, added + self.rank - count)
        return [*range(added, added + before), *range(added), *rest]

    def coordinates(self, g: Builder) -> Value:
        common = g.shape(reduce(Value.__add__, self.indices.values()))
        spread = [g.op("Expand", index, common) for index in self.indices.values()]
        return g.op("Concat", *(g.op("Unsqueeze", index, [-1]) for index in spread), axis=-1)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@translates("index", "_unsafe_index")
def take(g: Builder, x: Value, indices: Sequence[Value | None]) -> Value:
    selection = _Selection.of(g, x, indices)
    if len(selection.indices) == 1:
        [(axis, index)] = selection.indices.items()
        return g.op("Gather", x, index, axis=axis)
    taken = g.op("GatherND", g.transpose(x, selection.source_order), selection.coordinates(g))
    return g.transpose(taken, selection.result_order)


@translates("index_put", "_unsafe_index_put")
def put(
    g: Builder, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    *skipped, last = indices
    if last and last.dtype == torch.bool and not any(skipped):
        trailing = x.rank - len(skipped) - last.rank
        if values.rank <= trailing or values.shape == (1,):  # the same for every chosen place
            mask = g.reshape(last, [*g.sizes(last), *[1] * trailing])
            return g.where(mask, x + g.cast(values) if accumulate else values, x)
    selection = _Selection.of(g, x, indices)
    spread = g.op("Expand", g.cast(values), g.shape(take(g, x, indices)))
    written = g.op(
        "ScatterND",
        g.transpose(x, selection.source_order),
        selection.coordinates(g),
        g.transpose(spread, _inverse(selection.result_order)),
        reduction="add" if accumulate else "none",
    )
    return g.transpose(written, _inverse(selection.source_order))


@translates("diagonal")
def diagonal(g: Builder, x: Value, offset: int = 0, rows: int = 0, columns: int = 1) -> Value:
    rows, columns = x.axis(rows), x.axis(columns)
    others = [axis for axis in range(x.rank) if axis not in (rows, columns)]
    width, top, left = g.size(x, columns), max(-offset, 0), max(offset, 0)
    flat = g.reshape(
        g.transpose(x, [*others, rows, columns]), [*(g.size(x, a) for a in others), -1]
    )
    count = g.op("Min", g.size(x, rows) - top, width - left)
    places = g.op("Range", 0, count, 1) * (width + 1) + (width * top + left)
    return g.op("Gather", flat, places, axis=len(others))
