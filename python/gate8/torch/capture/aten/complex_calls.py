"""Translates a call that takes or gives complex tensors.

An operator that is linear in its data, as every view and sum is, needs no translator of its own:
the real one runs on each part. A product runs on each combination of parts.
The rest are written out.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import torch

from gate8.torch.capture.aten import complex_values as values
from gate8.torch.capture.aten.complex_values import Number, from_parts, is_complex, parts_of
from gate8.torch.capture.aten.table import TRANSLATORS
from gate8.torch.capture.builder import Builder, Operand, Unsupported, Value, stored_dtype

Translator = TypeVar("Translator", bound=Callable[..., Any])

_COMPLEX: dict[str, Callable[..., Any]] = {}

# The linear operators, by the positions of the arguments that hold their data.
_LINEAR_IN = {
    (0,): """
        _to_copy _unsafe_index _unsafe_view alias broadcast_to cat chunk clone concat concatenate
        contiguous cumsum detach diagonal empty_like expand expand_as flatten flip gather index
        index_select lift_fresh_copy mT mean moveaxis movedim narrow neg negative new_empty
        new_zeros numpy_T permute repeat repeat_interleave reshape resolve_conj resolve_neg roll
        scalar_tensor select slice split split_with_sizes squeeze stack sum swapaxes swapdims
        t to transpose tril triu type_as unbind unflatten unfold unsafe_chunk
        unsafe_split unsafe_split_with_sizes unsqueeze view zero zeros_like
    """,
    (0, 1): """
        add copy fill full_like reshape_as rsub select_scatter slice_scatter sub subtract view_as
    """,
    (0, 2): "_unsafe_index_put constant_pad_nd index_put masked_fill",
    (0, 3): "index_add index_copy pad scatter_add",
    (1,): "full",
    (1, 2): "where",
    (2,): "new_full",
}
_LINEAR = {name: places for places, names in _LINEAR_IN.items() for name in names.split()}
_PRODUCTS = {"bmm", "dot", "einsum", "matmul", "mm", "mv"}
_REAL_RESULTS = {"empty", "new_ones", "ones", "ones_like", "zeros"}


def translates_complex(*names: str) -> Callable[[Translator], Translator]:
    """Enter a function for these operators' complex calls; and for all, if they have no other."""

    def enter(translator: Translator) -> Translator:
        for name in names:
            _COMPLEX[name] = translator
            TRANSLATORS.setdefault(name, translator)  # a real one that comes later replaces it
        return translator

    return enter


def _has_complex(given: Any) -> bool:
    return any(map(_has_complex, given)) if isinstance(given, list | tuple) else is_complex(given)


def is_complex_call(arguments: Sequence[Any], dtype: torch.dtype) -> bool:
    """`dtype` is that of the call's first result."""
    return dtype.is_complex or _has_complex(arguments)


def translate_complex(
    name: str,
    real: Callable[..., Any],
    g: Builder,
    dtype: torch.dtype,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
) -> Any:
    """The results of the operator `name`, whose translator for real tensors is `real`."""
    g.dtype = torch.float32 if dtype.is_complex else stored_dtype(dtype)
    if _has_complex(list(options.values())):
        raise Unsupported("with a complex number as a keyword")
    if name in _COMPLEX:
        return _COMPLEX[name](g, *arguments, **options)
    translate = partial(real, g, **options)
    if name in _PRODUCTS:
        return _product(g, translate, arguments)
    if name in _REAL_RESULTS:
        result = g.cast(translate(*_with_part(g, values.real_part, arguments, ())))
        return from_parts(g, *parts_of(g, result)) if dtype.is_complex else result
    if name not in _LINEAR or dtype == torch.bool:
        raise Unsupported("on complex numbers")
    first = translate(*_with_part(g, values.real_part, arguments, _LINEAR[name]))
    if not dtype.is_complex:  # a size, or a cast that drops the imaginary part
        return g.cast(first)
    second = translate(*_with_part(g, values.imaginary_part, arguments, _LINEAR[name]))
    if isinstance(first, Value):
        return from_parts(g, g.cast(first), g.cast(second))
    return [from_parts(g, *pair) for pair in zip(first, second, strict=True)]


def _with_part(
    g: Builder, part: Callable[..., Value], arguments: Sequence[Any], data: Sequence[int]
) -> list[Any]:
    """The arguments, with one part of those that hold data. Any other lends only its shape."""

    def convert(argument: Any, holds_data: bool) -> Any:
        if isinstance(argument, list | tuple):
            return [convert(item, holds_data) for item in argument]
        if holds_data and argument is not None:
            return part(g, argument)
        if isinstance(argument, complex):
            raise Unsupported("with a complex factor")
        return values.real_part(g, argument) if is_complex(argument) else argument

    return [convert(argument, place in data) for place, argument in enumerate(arguments)]


def _product(g: Builder, translate: Callable[..., Value], arguments: Sequence[Any]) -> Value:
    """Each choice of parts adds to the result with a power of i: one for each imaginary part."""
    is_einsum = isinstance(arguments[0], str)
    operands = arguments[1] if is_einsum else arguments
    choices = [[*enumerate(parts_of(g, x) if is_complex(x) else [x])] for x in operands]
    sums: dict[int, Value] = {}
    for choice in itertools.product(*choices):
        powers, factors = zip(*choice, strict=True)
        term = translate(arguments[0], factors) if is_einsum else translate(*factors)
        negative, part = divmod(sum(powers) % 4, 2)
        if part in sums:
            sums[part] = sums[part] - term if negative else sums[part] + term
        else:
            sums[part] = term  # the first terms have the powers 0 and 1
    return from_parts(g, sums[0], sums[1])


@translates_complex("linear")
def _linear(g: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    y = _product(g, partial(TRANSLATORS["linear"], g), [x, weight])
    if bias is None:
        return y
    return from_parts(g, *(a + b for a, b in zip(parts_of(g, y), parts_of(g, bias), strict=True)))


def _broadcast(g: Builder, real: Value, imaginary: Value) -> Value:
    if real.shape != imaginary.shape or None in (real.shape or ()):
        real = g.op("Expand", real, g.shape(imaginary))
        imaginary = g.op("Expand", imaginary, g.shape(real))
    return from_parts(g, real, imaginary)


def _size(g: Builder, x: Number) -> Value:
    return g.op("Sqrt", values.squared_size(g, x))


def _angle(g: Builder, x: Number) -> Value:
    if not is_complex(x):  # adding zero makes -0 positive
        return g.op("Atan2", g.cast(0.0), values.real_part(g, x) + 0.0)
    return g.op("Atan2", values.imaginary_part(g, x), values.real_part(g, x))


def _polar(g: Builder, size: Value, angle: Value) -> Value:
    return from_parts(g, size * g.op("Cos", angle), size * g.op("Sin", angle))


def _exp(g: Builder, x: Number) -> Value:
    return _polar(g, g.op("Exp", values.real_part(g, x)), values.imaginary_part(g, x))


def _log(g: Builder, x: Number) -> Value:
    x = from_parts(g, *parts_of(g, x))
    return from_parts(g, g.op("Log", _size(g, x)), _angle(g, x))


def _power(g: Builder, base: Number, exponent: Number) -> Value:
    if exponent == 2:
        return values.multiply(g, base, base)
    if is_complex(exponent):
        return _exp(g, values.multiply(g, _log(g, base), exponent))
    exponent = values.real_part(g, exponent)
    return _polar(g, g.op("Pow", _size(g, base), exponent), _angle(g, base) * exponent)


def _sign(g: Builder, x: Number) -> Value:
    size = _size(g, x)
    return values.divide(g, x, g.where(g.test("Equal", size, 0), 1, size))


def _equal(g: Builder, a: Number, b: Number) -> Value:
    return g.test("And", *map(partial(g.test, "Equal"), parts_of(g, a), parts_of(g, b)))


def _either_part(op: str, g: Builder, x: Number) -> Value:
    return g.test("Or", *(g.test(op, part) for part in parts_of(g, x)))


def _norm(g: Builder, x: Value, *arguments: Any, **options: Any) -> Any:
    sizes = Value(g, _size(g, x).name, torch.float32, x.shape)
    return TRANSLATORS["linalg_vector_norm"](g, sizes, *arguments, **options)


def _scaled(factor: Operand, translator: Callable[..., Value], g: Builder, x: Number) -> Value:
    return values.multiply(g, translator(g, x), factor)


_WRITTEN_OUT: dict[str, Callable[..., Any]] = {
    "_conj _conj_physical conj conj_physical": lambda g, x: (
        values.conjugate(g, x) if is_complex(x) else x
    ),
    "_neg_view": lambda g, x: values.multiply(g, x, -1),
    "abs absolute": _size,
    "angle": _angle,
    "complex": _broadcast,
    "div divide true_divide": values.divide,
    "eq": _equal,
    "exp": _exp,
    "imag": values.imaginary_part,
    "isinf": partial(_either_part, "IsInf"),
    "isnan": partial(_either_part, "IsNaN"),
    "linalg_vector_norm norm": _norm,
    "log": _log,
    "log10": partial(_scaled, 1 / math.log(10), _log),
    "mul multiply": values.multiply,
    "ne not_equal": lambda g, a, b: g.test("Not", _equal(g, a, b)),
    "polar": _polar,
    "pow": _power,
    "real": lambda g, x: values.real_part(g, x) if is_complex(x) else x,
    "reciprocal": lambda g, x: values.divide(g, 1, x),
    "rsqrt": lambda g, x: _power(g, x, -0.5),
    "sgn": _sign,
    "sqrt": lambda g, x: _power(g, x, 0.5),
    "square": lambda g, x: values.multiply(g, x, x),
    "view_as_complex view_as_complex_copy": values.from_pairs,
    "view_as_real view_as_real_copy": values.pairs_of,
}
for _names, _translator in _WRITTEN_OUT.items():
    translates_complex(*_names.split())(_translator)
