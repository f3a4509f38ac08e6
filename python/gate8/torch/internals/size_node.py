"""What stands behind a `torch.SymInt`, `SymFloat` or `SymBool` while gate8 traces.

PyTorch hands all arithmetic on these to an object with the methods of its private `SymNode`. Its
own rests on SymPy, which is slow and reorders float arithmetic. `SizeNode` uses an algebra of ours.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch.fx.experimental.sym_node import SymNode, wrap_node

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Algebra(Protocol):
    """Works on expressions of its own, and on plain numbers."""

    def apply(self, op: str, *operands: Any) -> Any: ...

    def resolve(self, expr: Any) -> Any:
        """Its simplest form by now, which may be a plain number."""

    def value_of(self, expr: Any) -> Any:
        """At the traced sizes."""

    def truth_of(self, condition: Any) -> bool | None:
        """None unless it is the same at every size."""

    def branch(self, condition: Any) -> bool:
        """Its value, which the code that asks then relies on."""

    def check(self, condition: Any) -> bool:
        """The same, for code that raises unless it holds."""

    def specialize(self, expr: Any) -> Any:
        """Its value, for code that needs a plain number."""


def symbolic(algebra: Algebra, expr: Any) -> Any:
    """A SymInt, SymFloat or SymBool; a plain number stays one."""
    return expr if isinstance(expr, bool | int | float) else wrap_node(SizeNode(algebra, expr))


def expression_of(value: Any) -> Any:
    """The inverse of `symbolic`. Anything else stays as it is."""
    return value.node.expr if isinstance(value, SYMBOLIC) else value


def derive(op: str, first: Any, *others: Any) -> Any:
    """An operation of the algebra for which PyTorch has no function. `first` is symbolic."""
    algebra = first.node.algebra
    return symbolic(algebra, algebra.apply(op, *map(expression_of, (first, *others))))


def _operation(compute: str | Callable[..., Any]) -> Callable[..., Any]:
    """A method that applies a named operation, or a function of `apply` and the operands."""

    def method(self: "SizeNode", *others: "SizeNode") -> "SizeNode":
        apply, operands = self.algebra.apply, [node.expr for node in (self, *others)]
        result = (
            apply(compute, *operands) if isinstance(compute, str) else compute(apply, *operands)
        )
        return SizeNode(self.algebra, result)

    return method


_Base: Any = SymNode


class SizeNode(_Base):  # type: ignore[misc]
    """The methods that PyTorch's Python and C++ call."""

    shape_env = fx_node = None

    def __init__(self, algebra: Algebra, expr: Any) -> None:
        self.algebra, self._expr = algebra, expr
        self.hint = self._hint = algebra.value_of(expr)
        self.pytype = type(self.hint)

    hint: Any = None  # hides the base's property

    @property
    def expr(self) -> Any:
        self._expr = self.algebra.resolve(self._expr)
        return self._expr

    @property
    def constant(self) -> Any:
        expr = self.expr
        return expr if isinstance(expr, bool | int | float) else None

    def _wrap(self, number: Any) -> "SizeNode":
        return SizeNode(self.algebra, number)

    def _constant(self) -> Any:
        return self.constant

    def _branch(self, *_where: Any) -> bool:
        condition = self.expr if self.pytype is bool else self.ne(self._wrap(0)).expr
        return self.algebra.branch(condition)

    def _specialize(self, *_where: Any) -> Any:
        return self.algebra.specialize(self.expr)

    def _text(self) -> Any:
        return repr(self.expr)

    wrap_bool = wrap_float = wrap_int = _wrap
    maybe_as_bool = maybe_as_float = maybe_as_int = _constant
    bool_ = guard_bool = guard_or_false = guard_or_true = guard_size_oblivious = _branch
    int_ = guard_float = guard_int = _specialize
    str = _graph_repr = __repr__ = __str__ = _text

    def expect_true(self, *_where: Any) -> bool:
        return self.algebra.check(self.expr)

    def statically_known_true(self, *_where: Any) -> bool:
        return bool(self.algebra.truth_of(self.expr))

    def clone(self) -> "SizeNode":
        return self

    def sym_sum(self, terms: Sequence["SizeNode"]) -> "SizeNode":
        return self._wrap(self.algebra.apply("add", *(term.expr for term in terms)))

    def round(self, digits: int | None = None) -> "SizeNode":
        if digits is not None:
            return self._wrap(round(self._specialize(), digits))
        return self._wrap(self.algebra.apply("round", self.expr))

    add, sub, mul, mod = map(_operation, ("add", "sub", "mul", "mod"))
    eq, le, lt = map(_operation, ("eq", "le", "lt"))
    ceil, floor, trunc = map(_operation, ("ceil", "floor", "trunc"))
    sym_and, sym_or, sym_not = map(_operation, ("and", "or", "not"))
    sym_min, sym_max, sym_ite, sym_float = map(_operation, ("min", "max", "where", "float"))
    sym_cos, sym_sin, sym_sqrt, sym_log2 = map(_operation, ("cos", "sin", "sqrt", "log2"))
    floordiv = int_floordiv = _operation("floordiv")
    truediv = int_truediv = float_truediv = _operation("truediv")
    pow = float_pow = pow_by_natural = _operation("pow")
    pos = clone
    neg = _operation(lambda apply, a: apply("mul", a, -1))
    abs = _operation(lambda apply, a: apply("max", a, apply("mul", a, -1)))
    ne = _operation(lambda apply, a, b: apply("not", apply("eq", a, b)))
    ge = _operation(lambda apply, a, b: apply("le", b, a))
    gt = _operation(lambda apply, a, b: apply("lt", b, a))
    lshift = _operation(lambda apply, a, b: apply("mul", a, apply("pow", 2, b)))
    rshift = _operation(lambda apply, a, b: apply("floordiv", a, apply("pow", 2, b)))
    is_integer = _operation(lambda apply, a: apply("eq", apply("floor", a), a))

    def bitwise_and(self, other: "SizeNode") -> "SizeNode":
        """With a mask of low bits it is a remainder. Any other needs plain numbers."""
        size, mask = (other, self) if other.constant is None else (self, other)
        if mask.constant is not None and (mask.constant + 1).bit_count() == 1:
            return self._wrap(self.algebra.apply("mod", size.expr, mask.constant + 1))
        return self._wrap(self._specialize() & other._specialize())

    def bitwise_or(self, other: "SizeNode") -> "SizeNode":
        return self._wrap(self._specialize() | other._specialize())

    def bitwise_xor(self, other: "SizeNode") -> "SizeNode":
        return self._wrap(self._specialize() ^ other._specialize())
