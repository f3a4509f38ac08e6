"""Versions of `len`, `int`, `max`, `math.sqrt` and the like that leave a traced size free.

`call_hooks` sends the model's calls here. Given nothing traced, each is the original.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gate8.torch.capture.loops import iterables
from gate8.torch.capture.packed_sequences import TracedLengths
from gate8.torch.capture.recorder import TracedTensor
from gate8.torch.capture.traceable_functions import tensor_of
from gate8.torch.internals import size_node
from gate8.torch.internals.size_node import SYMBOLIC

_PLAIN_TYPES: dict[Any, type] = {
    torch.SymBool: bool,
    torch.SymFloat: float,
    torch.SymInt: int,
    TracedTensor: Tensor,
}


def _of_one_number(
    original: Callable[..., Any], symbolic: Callable[[Any], Any], *arguments: Any, **named: Any
) -> Any:
    if len(arguments) != 1 or named or not _is_traced(arguments[0]):
        return original(*arguments, **named)
    [value] = arguments
    value = value.item() if isinstance(value, Tensor) else value
    return symbolic(value) if isinstance(value, SYMBOLIC) else original(value)


def _is_traced(value: object) -> bool:
    """Whether it is one number that a trace follows."""
    if isinstance(value, TracedTensor):
        return all(isinstance(size, int) and size == 1 for size in value.shape)
    return isinstance(value, SYMBOLIC)


def _integer(value: Any) -> Any:
    return torch.sym_ite(value, 1, 0) if isinstance(value, torch.SymBool) else torch.sym_int(value)


def _length(value: Any, /) -> Any:
    if (length := iterables.length_of(value)) is not None:
        return length
    value = value.tensor if isinstance(value, TracedLengths) else value
    return value.shape[0] if isinstance(value, TracedTensor) and value.ndim else len(value)


def _extreme(original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    if named or not arguments:
        return original(*arguments, **named)
    name = original.__name__
    if len(arguments) > 1:
        values = arguments
    elif isinstance(arguments[0], TracedLengths):
        return getattr(arguments[0].tensor, name)().item()
    elif isinstance(arguments[0], TracedTensor) and arguments[0].ndim == 1:
        return getattr(arguments[0], name)()
    else:
        values = tuple(arguments[0])
    are_numbers = all(type(x) in (int, float) or _is_traced(x) for x in values)
    if not are_numbers or not any(isinstance(x, SYMBOLIC) for x in values):
        return original(values)
    if any(isinstance(x, Tensor) for x in values) or len({_type(x) for x in values}) > 1:
        return original(values)  # which of them wins decides the result's type
    return reduce(getattr(torch, f"sym_{name}"), values)


def _type(*arguments: Any, **named: Any) -> Any:
    kind = type(*arguments, **named)
    return _PLAIN_TYPES.get(kind, kind) if len(arguments) == 1 else kind


def _is_instance(value: object, kinds: Any, /) -> bool:
    return (
        issubclass(_type(value), kinds) if type(value) in _PLAIN_TYPES else isinstance(value, kinds)
    )


def _divide_with_remainder(a: Any, b: Any, /) -> Any:
    return (a // b, a % b) if isinstance(a, SYMBOLIC) or isinstance(b, SYMBOLIC) else divmod(a, b)


def _power(a: Any, b: Any, /) -> Any:
    is_traced = isinstance(a, SYMBOLIC) or isinstance(b, SYMBOLIC)
    return torch.sym_float(a) ** torch.sym_float(b) if is_traced else math.pow(a, b)


def _typed_tensor(kind: Any, *arguments: Any, **named: Any) -> Any:
    """`torch.LongTensor([size])` and its kin, which pass no function mode."""
    if len(arguments) == 1 and type(arguments[0]) in (list, tuple):
        dtype = torch.get_default_dtype() if kind is Tensor else kind.dtype
        if any(map(_is_traced, arguments[0])):
            return tensor_of(arguments[0], dtype)
    return kind(*arguments, **named)


def _element_count(owner: Any, /, *arguments: Any, **named: Any) -> Any:
    if type(owner) is torch.Size and not arguments and not named:
        return math.prod(owner)
    return owner.numel(*arguments, **named)


def _numpy_rounding(name: str, value: Any) -> Any:
    rounded = round(value) if name == "round" else getattr(math, name)(value)
    return torch.sym_float(rounded) if isinstance(value, torch.SymFloat) else rounded


_OF_ONE_NUMBER: dict[Callable[..., Any], Callable[[Any], Any]] = {
    int: _integer,
    float: lambda x: torch.sym_float(x if isinstance(x, torch.SymFloat) else _integer(x)),
    **{getattr(math, name): getattr(math, name) for name in ("ceil", "floor", "trunc")},
    **{getattr(np, name): partial(_numpy_rounding, name) for name in ("ceil", "floor", "round")},
    **{
        getattr(library, name): partial(size_node.derive, name)
        for library in (math, np)
        for name in ("cos", "exp", "log", "log2", "sin", "sqrt")
    },
}
_REPLACED: dict[Any, Callable[..., Any]] = {
    **{one: partial(_of_one_number, one, symbolic) for one, symbolic in _OF_ONE_NUMBER.items()},
    **{
        kind: partial(_typed_tensor, kind) for kind in (Tensor, torch.FloatTensor, torch.LongTensor)
    },
    **iterables.BUILTINS,
    divmod: _divide_with_remainder,
    isinstance: _is_instance,
    math.pow: _power,
    len: _length,
    max: partial(_extreme, max),
    min: partial(_extreme, min),
    type: _type,
}
REPLACEMENTS = {id(original): replacement for original, replacement in _REPLACED.items()}
# Each gets the object whose method of this name is called, whatever its class.
METHODS = {"numel": _element_count}
