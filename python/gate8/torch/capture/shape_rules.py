"""The shape of each operator's results, as formulas that hold at every size.

A rule takes the `RuleContext` and then all the arguments of its ATen operator, defaults included,
with a `TensorType` for each tensor and a formula for each free size. It returns one shape, which
all the results have, or a tuple with a shape for each. None is a size that the data decides.
An operator with no rule still exports: see `shape_guessing.py`.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from gate8.torch.capture import formulas
from gate8.torch.capture.formulas import Formula, Size, apply, maximum, minimum, product, value_of
from gate8.torch.capture.free_sizes import Cause, FreeSizes
from gate8.torch.capture.loops.steps import steps_in
from gate8.torch.capture.program import TensorType, flatten

Shape: TypeAlias = list[Size]
Dims: TypeAlias = int | Sequence[int] | None
Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}

_ENDLESS = 2**62  # a slice's end that no size reaches


@dataclass(frozen=True)
class RuleContext:
    sizes: FreeSizes
    results: Sequence[tuple[int, ...]]  # their shapes at the traced sizes
    keywords: dict[str, Any]  # all the arguments, by name


def shape_rule(names: str) -> Callable[[Rule], Rule]:
    """Enter a function under operators ("max") or single overloads, which win ("max.other")."""

    def enter(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return enter


def with_size(shape: Sequence[Size], dim: int, size: Size) -> Shape:
    changed = list(shape)
    changed[dim] = size
    return changed


def _axes(x: TensorType, dims: Dims) -> list[int]:
    rank = len(x.shape)
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    return [dim % rank for dim in listed] if rank else []


def _common_size(c: RuleContext, a: Size, b: Size) -> Size:
    if a is b or b == 1:
        return a
    if a == 1:
        return b
    if value_of(a) != value_of(b):
        one, other = (a, b) if value_of(a) == 1 else (b, a)
        c.sizes.require(apply("eq", one, 1))
        return other
    c.sizes.check_equal(a, b)
    # The older formula tends to be the simpler one, and a number is the simplest.
    first, second = sorted(map(formulas.resolve, (a, b)), key=lambda x: getattr(x, "serial", -1))
    if isinstance(first, Formula):
        c.sizes.require(apply("or", apply("eq", first, second), apply("eq", second, 1)))
    size: Size = first
    return size


def broadcast(c: RuleContext, *shapes: Sequence[Size]) -> Shape:
    result: Shape = []
    for shape in shapes:
        pairs = itertools.zip_longest(result[::-1], shape[::-1], fillvalue=1)
        result = [_common_size(c, a, b) for a, b in pairs][::-1]
    return result


@shape_rule("""
    __and__ __or__ __xor__ arctan2 complex divide floor_divide float_power greater greater_equal
    less less_equal masked_fill max.other min.other multiply not_equal polar rsub subtract
    true_divide where clamp clip clamp_min clamp_max
""")
def elementwise(c: RuleContext, *arguments: Any) -> Shape:
    """It also serves each operator that PyTorch tags as pointwise."""
    return broadcast(c, *(x.shape for x in flatten(arguments) if isinstance(x, TensorType)))


@shape_rule("""
    _conj _conj_physical _log_softmax _neg_view _softmax _to_copy _unsafe_index_put absolute alias
    alpha_dropout angle arccos arcsin arctan bucketize celu clone conj conj_physical contiguous
    cummax cummin cumprod cumsum detach dropout elu empty_like feature_alpha_dropout feature_dropout
    fill fix flip full_like gelu hardshrink hardsigmoid hardswish hardtanh imag index_add index_copy
    index_put isfinite isinf isnan leaky_relu lift_fresh_copy log_sigmoid log_softmax logcumsumexp
    mish negative ones_like prelu rand_like randn_like real relu6 resolve_conj resolve_neg roll
    rrelu scatter scatter_add scatter_reduce select_scatter selu slice_scatter softmax softplus
    softshrink sort special_expit square threshold to tril triu type_as zero zeros_like
""")
def unchanged(_c: RuleContext, x: TensorType, *_rest: Any) -> Shape:
    return list(x.shape)


@shape_rule("copy")
def copy(c: RuleContext, x: TensorType, source: TensorType, *_rest: Any) -> Shape:
    return expand(
        c, TensorType(source.shape[max(len(source.shape) - len(x.shape), 0) :], x.dtype), x
    )


@shape_rule("layer_norm rms_norm")
def last_axes_norm(c: RuleContext, x: TensorType, sizes: Shape, *_rest: Any) -> Shape:
    for size, wanted in zip(x.shape[-len(sizes) :], sizes, strict=True):
        c.sizes.check_equal(size, wanted)
    return list(x.shape)


@shape_rule("batch_norm group_norm instance_norm")
def channel_norm(c: RuleContext, x: TensorType, *rest: Any) -> Shape:
    for vector in rest:
        if isinstance(vector, TensorType):
            c.sizes.check_equal(x.shape[1], vector.shape[0])
    return list(x.shape)


# Reductions.


@shape_rule("""
    all amax amin any argmax argmin kthvalue linalg_vector_norm logsumexp max mean median min norm
    prod std std_mean sum var var_mean
""")
def reduction(c: RuleContext, x: TensorType, *_rest: Any) -> Shape:
    axes = _axes(x, c.keywords.get("dim"))
    if c.keywords.get("keepdim"):
        return [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return [size for axis, size in enumerate(x.shape) if axis not in axes]


@shape_rule("topk")
def top(_c: RuleContext, x: TensorType, count: Size, dim: int, *_rest: Any) -> Shape:
    return with_size(x.shape, dim, count)


@shape_rule("glu")
def halved(_c: RuleContext, x: TensorType, dim: int) -> Shape:
    return with_size(x.shape, dim, x.shape[dim] // 2)


# New tensors.


@shape_rule("empty full ones rand randn zeros new_empty new_full new_ones new_zeros")
def of_given_size(c: RuleContext, *_arguments: Any) -> Shape:
    for size in c.keywords["size"]:
        formulas.assume_at_least(size, 0)
    return list(c.keywords["size"])


@shape_rule("scalar_tensor dot")
def scalar(_c: RuleContext, *_arguments: Any) -> Shape:
    return []


@shape_rule("arange")
def arange(c: RuleContext, *_arguments: Any) -> Shape:
    return [range_length(c.keywords.get("start", 0), c.keywords["end"], c.keywords.get("step", 1))]


def range_length(start: formulas.Expr, end: formulas.Expr, step: formulas.Expr) -> Size:
    span = apply("sub", end, start)
    if isinstance(value_of(step), int) and value_of(step) < 0 and not isinstance(step, Formula):
        span, step = apply("mul", span, -1), -step
    length: Any = apply("ceil", apply("truediv", span, step))
    formulas.assume_at_least(length, 0)
    return maximum(length, 0)


# Layout.


@shape_rule("_unsafe_view reshape view")
def reshape(c: RuleContext, x: TensorType, sizes: Shape) -> Shape:
    count, known = product(x.shape), product(size for size in sizes if value_of(size) != -1)
    if all(value_of(size) != -1 for size in sizes):
        _check_same_count(c, count, known)
        return list(sizes)
    return [count // known if value_of(size) == -1 else size for size in sizes]


def _check_same_count(c: RuleContext, a: Size, b: Size) -> None:
    """Cancels the factors that both have, which may leave an equation for one size."""
    if isinstance(a, Formula) and isinstance(b, Formula):
        for symbol in a.symbols & b.symbols:
            if apply("mod", a, symbol) == 0 == apply("mod", b, symbol):
                a, b = a // symbol, b // symbol
    c.sizes.check_equal(a, b)


@shape_rule("reshape_as view_as")
def reshape_as(c: RuleContext, x: TensorType, other: TensorType) -> Shape:
    return reshape(c, x, list(other.shape))


@shape_rule("flatten")
def flattened(_c: RuleContext, x: TensorType, first: int, last: int) -> Shape:
    shape = x.shape or (1,)
    first, end = first % len(shape), last % len(shape) + 1
    return [*shape[:first], product(shape[first:end]), *shape[end:]]


@shape_rule("unflatten")
def unflattened(c: RuleContext, x: TensorType, dim: int, parts: Shape) -> Shape:
    dim %= len(x.shape)
    parts = reshape(c, TensorType((x.shape[dim],), x.dtype), parts)
    return [*x.shape[:dim], *parts, *x.shape[dim + 1 :]]


@shape_rule("unsqueeze")
def unsqueezed(_c: RuleContext, x: TensorType, dim: int) -> Shape:
    dim %= len(x.shape) + 1
    return [*x.shape[:dim], 1, *x.shape[dim:]]


@shape_rule("squeeze")
def squeezed(_c: RuleContext, x: TensorType, dims: Dims = None) -> Shape:
    """`rewrites.squeeze` has settled which axes go."""
    axes = _axes(x, dims)
    return [size for axis, size in enumerate(x.shape) if axis not in axes or value_of(size) != 1]


@shape_rule("permute")
def permuted(_c: RuleContext, x: TensorType, dims: Sequence[int]) -> Shape:
    return [x.shape[dim] for dim in dims]


@shape_rule("mT swapaxes swapdims transpose")
def transposed(_c: RuleContext, x: TensorType, first: int = -2, second: int = -1) -> Shape:
    return with_size(with_size(x.shape, first, x.shape[second]), second, x.shape[first])


@shape_rule("numpy_T t")
def reversed_axes(_c: RuleContext, x: TensorType) -> Shape:
    return list(x.shape[::-1])


@shape_rule("moveaxis.int movedim.int")
def moved(_c: RuleContext, x: TensorType, source: int, target: int) -> Shape:
    shape = list(x.shape)
    shape.insert(target % len(x.shape), shape.pop(source))
    return shape


@shape_rule("broadcast_to expand expand_as")
def expand(c: RuleContext, x: TensorType, sizes: Shape | TensorType, *_rest: Any) -> Shape:
    wanted = list(sizes.shape if isinstance(sizes, TensorType) else sizes)
    for axis, size in enumerate(x.shape, len(wanted) - len(x.shape)):
        if value_of(wanted[axis]) == -1:
            wanted[axis] = size
        elif value_of(size) != 1:
            c.sizes.check_equal(size, wanted[axis])
    return wanted


@shape_rule("repeat")
def repeated(_c: RuleContext, x: TensorType, counts: Shape) -> Shape:
    shape = [*[1] * (len(counts) - len(x.shape)), *x.shape]
    return [size * count for size, count in zip(shape, counts, strict=True)]


@shape_rule("repeat_interleave.self_int")
def interleaved(_c: RuleContext, x: TensorType, count: Size, dim: int | None, *_rest: Any) -> Shape:
    return (
        [product(x.shape) * count] if dim is None else with_size(x.shape, dim, x.shape[dim] * count)
    )


def _agreed(c: RuleContext, pieces: Sequence[TensorType], but: int | None = None) -> Shape:
    """The shape that all pieces have, except along one axis."""
    shape = list(pieces[0].shape)
    for piece in pieces[1:]:
        for axis, size in enumerate(piece.shape):
            if axis != but and size is not shape[axis]:
                c.sizes.check_equal(shape[axis], size)
                shape[axis] = min(shape[axis], size, key=lambda x: getattr(x, "serial", -1))
    return shape


@shape_rule("cat concat concatenate")
def concatenated(c: RuleContext, pieces: Sequence[TensorType], dim: int) -> Shape:
    pieces = [piece for piece in pieces if len(piece.shape) == len(c.results[0])]
    dim %= len(c.results[0])
    return with_size(_agreed(c, pieces, dim), dim, sum(piece.shape[dim] for piece in pieces))


@shape_rule("stack")
def stacked(c: RuleContext, pieces: Sequence[TensorType], dim: int) -> Shape:
    shape, dim = _agreed(c, pieces), dim % len(c.results[0])
    return [*shape[:dim], len(pieces), *shape[dim:]]


@shape_rule("split_with_sizes unsafe_split_with_sizes split.sizes")
def pieces_of(c: RuleContext, x: TensorType, sizes: Shape, dim: int) -> tuple[Shape, ...]:
    c.sizes.check_equal(x.shape[dim], sum(sizes))
    return tuple(with_size(x.shape, dim, size) for size in sizes)


@shape_rule("split unsafe_split")
def split(
    c: RuleContext, x: TensorType, size: Size, dim: int, most: int | None = None
) -> tuple[Shape, ...]:
    whole = len(c.results) - 1
    last = x.shape[dim] - whole * size
    with c.sizes.asked_by(Cause.PYTHON):  # which gets one object for each piece
        if isinstance(size, int):
            c.sizes.specialize((x.shape[dim] + size - 1) // size)
        else:
            for pieces in range(1, whole + 1 if len(c.results) == most else whole + 2):
                c.sizes.branch(apply("lt", pieces * size, x.shape[dim]))
    return pieces_of(c, x, [*[size] * whole, last], dim)


@shape_rule("chunk unsafe_chunk")
def chunks(c: RuleContext, x: TensorType, count: int, dim: int) -> tuple[Shape, ...]:
    return split(c, x, (x.shape[dim] + count - 1) // count, dim, count)


@shape_rule("unbind")
def unbound(c: RuleContext, x: TensorType, dim: int) -> Shape:
    with c.sizes.asked_by(Cause.PYTHON):
        c.sizes.specialize(x.shape[dim])
    return selected(c, x, dim)


@shape_rule("constant_pad_nd pad")
def padded(_c: RuleContext, x: TensorType, pads: Shape, *_rest: Any) -> Shape:
    shape = list(x.shape)
    for index in range(len(pads) // 2):
        shape[-1 - index] += pads[2 * index] + pads[2 * index + 1]
        formulas.assume_at_least(shape[-1 - index], 0)
    return shape


def window_count(size: Size, span: Size, step: Size) -> Size:
    count = (size - span) // step + 1
    formulas.assume_at_least(count, 1)
    return count


@shape_rule("unfold")
def unfolded(_c: RuleContext, x: TensorType, dim: int, size: Size, step: Size) -> Shape:
    return [*with_size(x.shape, dim, window_count(x.shape[dim], size, step)), size]


# Indexing.


def _clamped(index: Size, size: Size) -> Size:
    return formulas.if_negative(index, maximum(size + index, 0), minimum(index, size))


@shape_rule("slice")
def sliced(
    c: RuleContext, x: TensorType, dim: int, start: Size | None, end: Size | None, step: Size
) -> Shape:
    size = x.shape[dim]
    if start is not None and end is not None and steps_in(start) and not steps_in(end - start):
        # A window that moves with a loop's steps keeps its width as long as it stays inside.
        for smaller, larger in ((0, start), (start, end), (end, size)):
            c.sizes.require(apply("le", smaller, larger))
        return with_size(x.shape, dim, (end - start + step - 1) // step)
    first = _clamped(start or 0, size)
    last = size if end is None or value_of(end) >= _ENDLESS else _clamped(end, size)
    if last is size and isinstance(start, int) and start < 0:
        span = minimum(size, -start)
    else:
        span = last if first == 0 else maximum(last - first, 0)
    formulas.assume_at_least(span, 0)
    return with_size(x.shape, dim, (span + step - 1) // step)


@shape_rule("narrow")
def narrowed(c: RuleContext, x: TensorType, dim: int, start: Size, length: Size) -> Shape:
    room = formulas.if_negative(start, -start, x.shape[dim] - start)
    c.sizes.require(apply("le", length, room))  # a graph's slice would be cut short
    return with_size(x.shape, dim, length)


@shape_rule("select")
def selected(_c: RuleContext, x: TensorType, dim: int, _index: Size = 0) -> Shape:
    return [size for axis, size in enumerate(x.shape) if axis != dim % len(x.shape)]


@shape_rule("index_select")
def rows(_c: RuleContext, x: TensorType, dim: int, index: TensorType) -> Shape:
    return with_size(x.shape, dim, product(index.shape))


@shape_rule("gather")
def gathered(_c: RuleContext, _x: TensorType, _dim: int, index: TensorType, *_rest: Any) -> Shape:
    return list(index.shape)


@shape_rule("_unsafe_index index")
def indexed(c: RuleContext, x: TensorType, indices: Sequence[TensorType | None]) -> Shape:
    """`rewrites.index` has turned masks into positions."""
    given = {axis: index.shape for axis, index in enumerate(indices) if index}
    kept = [size for axis, size in enumerate(x.shape) if axis not in given]
    before = min(given) if max(given) - min(given) + 1 == len(given) else 0
    return [*kept[:before], *broadcast(c, *given.values()), *kept[before:]]


@shape_rule("embedding")
def looked_up(_c: RuleContext, table: TensorType, indices: TensorType, *_rest: Any) -> Shape:
    return [*indices.shape, table.shape[1]]


@shape_rule("embedding_bag")
def bags(
    c: RuleContext, table: TensorType, _indices: Any, offsets: TensorType, *_: Any
) -> tuple[Any, ...]:
    """Its other results serve training, and cannot be exported."""
    count = offsets.shape[0] - int(c.keywords["include_last_offset"])
    return [count, table.shape[1]], *([None] * len(shape) for shape in c.results[1:])


@shape_rule("diagonal")
def diagonal(_c: RuleContext, x: TensorType, offset: int, first: int, second: int) -> Shape:
    length = minimum(x.shape[first] + min(offset, 0), x.shape[second] - max(offset, 0))
    kept = (size for axis, size in enumerate(x.shape) if axis not in _axes(x, [first, second]))
    return [*kept, maximum(length, 0)]


@shape_rule("one_hot")
def one_hot(_c: RuleContext, x: TensorType, classes: Size) -> list[Size | None]:
    return [*x.shape, None if classes == -1 else classes]


@shape_rule("nonzero")
def positions(_c: RuleContext, x: TensorType) -> list[Size | None]:
    return [None, len(x.shape)]
