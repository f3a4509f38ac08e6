"""Each of PyTorch's product functions as an einsum. Each takes that function's own arguments."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from string import ascii_letters
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gate8 import _core


class Product(NamedTuple):
    """`addend * beta + einsum(equation, operands) * alpha`."""

    kind: str  # for the report
    equation: str
    operands: Sequence[Tensor]
    addend: Tensor | None = None
    beta: float = 1
    alpha: float = 1

    def terms(self) -> tuple[tuple[str, ...], str]:
        """A letter for each axis of each operand, and of the output."""
        return _spell_out(self.equation, bytes([operand.dim() for operand in self.operands]))


@lru_cache(maxsize=1024)
def _spell_out(equation: str, ranks: bytes) -> tuple[tuple[str, ...], str]:
    operands, output = _core.contraction.spell_out(equation, ranks).split("->")
    return tuple(operands.split(",")), output


def _einsum(equation: str, *operands: Any) -> Product:
    listed = len(operands) == 1 and isinstance(operands[0], list | tuple)
    return Product("Einsum", equation, operands[0] if listed else operands)


def _matmul(input: Tensor, other: Tensor) -> Product:
    left, right = "...ik" if input.dim() > 1 else "k", "...kj" if other.dim() > 1 else "k"
    return Product("MatMul", f"{left},{right}", (input, other))


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Product:
    return Product("Linear", "...k,jk" if weight.dim() > 1 else "...k,k", (input, weight), bias)


def _inner(input: Tensor, other: Tensor) -> Product:
    if not input.dim() or not other.dim():
        return Product("MatMul", "...,...", (input, other))
    return _tensordot(input, other, ([-1], [-1]))


def _tensordot(a: Tensor, b: Tensor, dims: Any = 2, out: None = None) -> Product:
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    pairs = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    left, right = ascii_letters[: a.dim()], list(ascii_letters[a.dim() : a.dim() + b.dim()])
    for of_left, of_right in zip(*pairs, strict=True):
        right[of_right] = left[of_left]
    return Product("MatMul", f"{left},{''.join(right)}", (a, b))


def _plain(equation: str) -> Callable[..., Product]:
    def read(*operands: Tensor, **named: Tensor) -> Product:
        return Product("MatMul", equation, (*operands, *_in_order(named)))

    return read


def _added(equation: str) -> Callable[..., Product]:
    def read(*operands: Tensor, beta: float = 1, alpha: float = 1, **named: Tensor) -> Product:
        addend, *factors = *operands, *_in_order(named)
        return Product("MatMul", equation, factors, addend if beta else None, beta, alpha)

    return read


def _in_order(named: dict[str, Tensor]) -> list[Tensor]:
    """Operands passed by keyword: "input", and then "mat1", "mat2", "mat", "vec" and so on."""
    return [named[key] for key in sorted(named, key=lambda key: (key != "input", key))]


_BOTH_FORMS: dict[str, Callable[..., Product]] = {
    "matmul": _matmul,
    "inner": _inner,
    "mm": _plain("ik,kj->ij"),
    "bmm": _plain("bik,bkj->bij"),
    "mv": _plain("ik,k->i"),
    "dot": _plain("k,k->"),
    "addmm": _added("ik,kj->ij"),
    "addmv": _added("ik,k->i"),
    "addbmm": _added("bik,bkj->ij"),
    "baddbmm": _added("bik,bkj->bij"),
}

READERS: dict[Any, Callable[..., Product]] = {
    **{getattr(home, name): read for name, read in _BOTH_FORMS.items() for home in (torch, Tensor)},
    torch.einsum: _einsum,
    torch.tensordot: _tensordot,
    torch.linalg.matmul: _matmul,
    functional.linear: _linear,
    Tensor.__matmul__: _matmul,
    Tensor.__rmatmul__: lambda right, left: _matmul(left, right),
}
NAMES = frozenset({*_BOTH_FORMS, "einsum", "tensordot", "linear"})
