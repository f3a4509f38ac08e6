"""Each of PyTorch's product functions as an einsum. Each takes that function's own arguments."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from string import ascii_letters
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gate8 import _core


class Contraction(NamedTuple):
    """`addend * beta + einsum(equation, operands) * alpha`."""

    kind: str  # for the report
    equation: str
    operands: Sequence[Tensor]
    addend: Tensor | None = None
    beta: float = 1
    alpha: float = 1

    def terms(self) -> tuple[tuple[str, ...], str]:
        """A letter for each axis of each operand, and of the output."""
        return _explicit_terms(self.equation, bytes([operand.dim() for operand in self.operands]))


@lru_cache(maxsize=1024)
def _explicit_terms(equation: str, ranks: bytes) -> tuple[tuple[str, ...], str]:
    operands, output = _core.contraction.explicit_form(equation, ranks).split("->")
    return tuple(operands.split(",")), output


def _einsum(equation: str, *operands: Any) -> Contraction:
    listed = len(operands) == 1 and isinstance(operands[0], list | tuple)
    return Contraction("Einsum", equation, operands[0] if listed else operands)


def _matmul(input: Tensor, other: Tensor) -> Contraction:
    left, right = "...ik" if input.dim() > 1 else "k", "...kj" if other.dim() > 1 else "k"
    return Contraction("MatMul", f"{left},{right}", (input, other))


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Contraction:
    return Contraction("Linear", "...k,jk" if weight.dim() > 1 else "...k,k", (input, weight), bias)


def _inner(input: Tensor, other: Tensor) -> Contraction:
    if not input.dim() or not other.dim():
        return Contraction("MatMul", "...,...", (input, other))
    return _tensordot(input, other, ([-1], [-1]))


def _tensordot(a: Tensor, b: Tensor, dims: Any = 2, out: None = None) -> Contraction:
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    pairs = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    left, right = ascii_letters[: a.dim()], list(ascii_letters[a.dim() : a.dim() + b.dim()])
    for of_left, of_right in zip(*pairs, strict=True):
        right[of_right] = left[of_left]
    return Contraction("MatMul", f"{left},{''.join(right)}", (a, b))


def _plain(equation: str) -> Callable[..., Contraction]:
    def read(*operands: Tensor, **named: Tensor) -> Contraction:
        return Contraction("MatMul", equation, (*operands, *_in_order(named)))

    return read


def _added(equation: str) -> Callable[..., Contraction]:
    def read(*operands: Tensor, beta: float = 1, alpha: float = 1, **named: Tensor) -> Contraction:
        addend, *factors = *operands, *_in_order(named)
        return Contraction("MatMul", equation, factors, addend if beta else None, beta, alpha)

    return read


def _in_order(named: dict[str, Tensor]) -> list[Tensor]:
    """Operands passed by keyword: "input", and then "mat1", "mat2", "mat", "vec" and so on."""
    return [named[key] for key in sorted(named, key=lambda key: (key != "input", key))]


_BOTH_FORMS: dict[str, Callable[..., Contraction]] = {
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

READERS: dict[Any, Callable[..., Contraction]] = {
    **{getattr(home, name): read for name, read in _BOTH_FORMS.items() for home in (torch, Tensor)},
    torch.einsum: _einsum,
    torch.tensordot: _tensordot,
    torch.linalg.matmul: _matmul,
    functional.linear: _linear,
    Tensor.__matmul__: _matmul,
    Tensor.__rmatmul__: lambda right, left: _matmul(left, right),
}
