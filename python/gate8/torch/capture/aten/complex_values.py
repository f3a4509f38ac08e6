"""Complex tensors, which a graph holds as floats: as a last axis of 2, or as two tensors.

A transform wants the first form and arithmetic the second. Each complex value gets the nodes for
both, and simplifying drops those that nothing reads.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import torch

from gate8.torch.capture.builder import Builder, Value

Number: TypeAlias = Value | complex  # a tensor, real or complex, or a Python number


@dataclass(frozen=True, eq=False)
class Complex(Value):
    """`name` is that of the pairs, and `shape` leaves their last axis out."""

    parts: tuple[Value, ...] = ()


def is_complex(x: object) -> bool:
    return x.dtype.is_complex if isinstance(x, Value) else isinstance(x, complex)


def from_pairs(g: Builder, pairs: Value) -> Complex:
    halves = g.node("Split", [pairs], [torch.float32] * 2, {"axis": -1, "num_outputs": 2})
    split = tuple(g.op("Squeeze", half, [-1]) for half in halves)
    return Complex(g, g.use(pairs), torch.complex64, parts=split)


def from_parts(g: Builder, real: Value, imaginary: Value) -> Complex:
    """The parts must have the same shape."""
    pairs = g.op("Concat", *(g.op("Unsqueeze", part, [-1]) for part in (real, imaginary)), axis=-1)
    return Complex(g, pairs.name, torch.complex64, parts=(real, imaginary))


def _part(g: Builder, x: Number, index: int) -> Value:
    """Of a complex tensor, or of any Python number."""
    if isinstance(x, Complex):
        return replace(x.parts[index], shape=x.shape)
    if not isinstance(x, Value):
        return g.cast(x.imag if index else x.real, torch.float32)
    assert x.constant is not None
    pairs = torch.view_as_real(x.constant.resolve_conj().resolve_neg())
    return g.constant(pairs[..., index].contiguous(), x.origin)


def real_part(g: Builder, x: Number) -> Value:
    if isinstance(x, Value) and not is_complex(x):
        return g.cast(x, torch.float32)
    return _part(g, x, 0)


def imaginary_part(g: Builder, x: Number) -> Value:
    if isinstance(x, Value) and not is_complex(x):
        return replace(g.op("Expand", g.cast(0, torch.float32), g.shape(x)), shape=x.shape)
    return _part(g, x, 1)


def parts_of(g: Builder, x: Number) -> tuple[Value, Value]:
    return real_part(g, x), imaginary_part(g, x)


def pairs_of(g: Builder, x: Value) -> Value:
    """A real tensor is taken as a complex one."""
    name = x.name if isinstance(x, Complex) else from_parts(g, *parts_of(g, x)).name
    return Value(g, name, torch.float32, None if x.shape is None else (*x.shape, 2))


def transposed(g: Builder, x: Value, order: Sequence[int]) -> Value:
    """Of a real or a complex tensor. Neither of its forms goes through the other."""
    if not is_complex(x) or list(order) == sorted(order):
        return g.transpose(x, order)
    pairs = g.transpose(pairs_of(g, x), [*order, len(order)])
    split = tuple(g.transpose(part, order) for part in parts_of(g, x))
    return Complex(g, pairs.name, torch.complex64, parts=split)


def multiply(g: Builder, a: Number, b: Number) -> Value:
    """Of any two numbers. The result is real if both are."""
    if not is_complex(a) and not is_complex(b):
        return real_part(g, a) * real_part(g, b)
    if not is_complex(a):
        a, b = b, a
    (a_real, a_imaginary), b_real = parts_of(g, a), real_part(g, b)
    if not is_complex(b):
        return from_parts(g, a_real * b_real, a_imaginary * b_real)
    b_imaginary = imaginary_part(g, b)
    return from_parts(
        g, a_real * b_real - a_imaginary * b_imaginary, a_real * b_imaginary + a_imaginary * b_real
    )


def conjugate(g: Builder, x: Number) -> Value:
    return from_parts(g, real_part(g, x), -imaginary_part(g, x))


def squared_size(g: Builder, x: Number) -> Value:
    real, imaginary = parts_of(g, x)
    return real * real + imaginary * imaginary


def divide(g: Builder, a: Number, b: Number) -> Value:
    """Of any two numbers. The result is real if both are."""
    if is_complex(b):
        return divide(g, multiply(g, a, conjugate(g, b)), squared_size(g, b))
    if not is_complex(a):
        return real_part(g, a) / real_part(g, b)
    return from_parts(g, real_part(g, a) / real_part(g, b), imaginary_part(g, a) / real_part(g, b))
