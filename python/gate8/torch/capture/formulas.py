"""Arithmetic on free sizes, kept as formulas that have Python's value at every size.

A formula that depends on no symbol is a plain number. Integer sums and products are polynomials in
a normal form, and equal formulas are one object, so `is` proves two sizes equal. Float arithmetic
is kept step by step, since reordering it would change its rounding.
"""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any, TypeAlias

Number: TypeAlias = bool | int | float

# What each operation does to numbers. Integer "add" and "mul" take any number of operands.
_PYTHON: dict[str, Callable[..., Any]] = {
    "add": lambda first, *rest: sum(rest, first),
    "mul": lambda *factors: math.prod(factors),
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "bit_length": int.bit_length,
    "where": lambda condition, a, b: a if condition else b,
    **{function.__name__: function for function in (float, max, min, pow, round)},
    **{
        name: getattr(operator, name)
        for name in ["eq", "floordiv", "le", "lt", "mod", "sub", "truediv"]
    },
    **{
        name: getattr(math, name)
        for name in ["ceil", "cos", "exp", "floor", "log", "log2", "sin", "sqrt", "trunc"]
    },
}
_SIGNS = {"add": "+", "and": "and", "eq": "==", "floordiv": "//", "le": "<=", "lt": "<", "mod": "%"}
_SIGNS |= {"mul": "*", "or": "or", "pow": "**", "sub": "-", "truediv": "/"}
_FLOAT_FUNCTIONS = ("cos", "exp", "log", "log2", "sin", "sqrt")
COMPARISONS = ("eq", "le", "lt")

_SERIALS = itertools.count()
_INTERNED: weakref.WeakValueDictionary[object, Formula] = weakref.WeakValueDictionary()


class Formula:
    """An operation on formulas and numbers. Make one with `apply`, or with Python's operators."""

    def __init__(self, op: str, args: tuple[Any, ...], value: Number) -> None:
        self.op, self.args = op, args
        self.value = value  # at the sizes that are being traced
        self.low: float = -math.inf  # bounds of an integer formula
        self.high: float = math.inf
        self.serial = next(_SERIALS)
        self.symbols: frozenset[Symbol] = symbols_in(args)
        self.terms: Polynomial = {(self,): 1}
        self.unshifted = self  # less its constant term
        self.rewritten: Expr | None = None  # what `resolve` last made of it

    def __add__(self, other: Size) -> Size:
        return _size(apply("add", self, other))

    def __sub__(self, other: Size) -> Size:
        return _size(apply("sub", self, other))

    def __rsub__(self, other: Size) -> Size:
        return _size(apply("sub", other, self))

    def __mul__(self, other: Size) -> Size:
        return _size(apply("mul", self, other))

    def __floordiv__(self, other: Size) -> Size:
        return _size(apply("floordiv", self, other))

    def __rfloordiv__(self, other: Size) -> Size:
        return _size(apply("floordiv", other, self))

    def __mod__(self, other: Size) -> Size:
        return _size(apply("mod", self, other))

    def __neg__(self) -> Size:
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return describe(self)


class Symbol(Formula):
    """A size of an input, or a number that is read from a tensor."""

    def __init__(self, name: str, value: Number, source: Any, low: float = -math.inf) -> None:
        """`source` is an input's name or a node, and then an axis, or None for the one element."""
        super().__init__("symbol", (), value)
        self.name, self.source, self.low = name, source, low
        self.symbols = frozenset([self])
        self.inputs = frozenset([self])  # the sizes of inputs that its value depends on
        self.depends_on_data = False
        self.bound_to: Size | None = None  # once it is known to equal a number or another symbol


Expr: TypeAlias = Formula | Number
Size: TypeAlias = Formula | int
Monomial: TypeAlias = tuple[Formula, ...]  # its factors, oldest first; () stands for 1
Polynomial: TypeAlias = dict[Monomial, int]


def _size(expr: Any) -> Size:
    size: Size = expr
    return size


def symbols_in(exprs: Iterable[object]) -> frozenset[Symbol]:
    return frozenset().union(*(x.symbols for x in exprs if isinstance(x, Formula)))


def value_of(expr: Expr) -> Any:
    """At the sizes that are being traced."""
    return expr.value if isinstance(expr, Formula) else expr


def bounds(expr: Expr) -> tuple[float, float]:
    return (expr.low, expr.high) if isinstance(expr, Formula) else (expr, expr)


def assume_at_least(size: Size, least: int) -> None:
    """Notes what an operator needs in order to run at all, which may simplify later sizes."""
    if isinstance(size, Formula):
        size.low = max(size.low, least)
        size.unshifted.low = max(size.unshifted.low, least - size.terms.get((), 0))


def minimum(a: Size, b: Size) -> Size:
    return _size(apply("min", a, b))


def maximum(a: Size, b: Size) -> Size:
    return _size(apply("max", a, b))


def product(sizes: Iterable[Size]) -> Size:
    return _size(apply("mul", 1, *sizes))


def if_negative(size: Size, then: Size, otherwise: Size) -> Size:
    return _size(apply("where", apply("lt", size, 0), then, otherwise))


def apply(op: str, *args: Expr) -> Expr:
    """One of the operations of `_PYTHON`, simplified as far as that is exact."""
    if not any(isinstance(arg, Formula) for arg in args):
        result: Number = _PYTHON[op](*args)
        return result
    if op == "where":
        known = truth_of(args[0])
        if known is not None or args[1] is args[2]:
            return args[1] if known else args[2]
    elif op in ("and", "or", "not"):
        return _logic(op, *args)
    elif op in _FLOAT_FUNCTIONS or any(isinstance(value_of(arg), float) for arg in args):
        return _float_operation(op, args)
    elif op in _INTEGER_RULES:
        as_integers = [apply("where", x, 1, 0) if type(value_of(x)) is bool else x for x in args]
        return _INTEGER_RULES[op](*as_integers)
    return _atom(op, *args)


def truth_of(condition: Expr) -> bool | None:
    """Whether it holds at every size, or at none. None if the bounds do not tell."""
    if not isinstance(condition, Formula):
        return bool(condition)
    if condition.op == "not":
        inner = truth_of(condition.args[0])
        return None if inner is None else not inner
    if condition.op not in COMPARISONS or isinstance(value_of(condition.args[0]), float):
        return None
    low, high = _bounds_of_difference(*condition.args)
    if condition.op == "eq":
        return False if low > 0 or high < 0 else True if low == high else None
    limit = 0 if condition.op == "le" else -1
    return True if high <= limit else False if low > limit else None


def substitute(expr: Expr, values: Mapping[Symbol, Expr]) -> Expr:
    """The formula with numbers or other formulas in place of some symbols."""
    done: dict[Any, Expr] = dict(values)

    def visit(part: Expr) -> Expr:
        if not isinstance(part, Formula) or part.symbols.isdisjoint(values):
            return part
        if part not in done:
            done[part] = apply(part.op, *map(visit, part.args))
        return done[part]

    return visit(expr)


def resolve(expr: Any) -> Any:
    """The formula with no symbol that has been bound since it was made. Anything else stays."""
    if not isinstance(expr, Formula) or all(x.bound_to is None for x in expr.symbols):
        return expr
    if isinstance(expr, Symbol):
        return resolve(expr.bound_to)
    if expr.rewritten is None:
        expr.rewritten = apply(expr.op, *map(resolve, expr.args))
    return resolve(expr.rewritten)


def describe(expr: Expr, depth: int = 4) -> str:
    """As Python would write it, with "..." for what lies deeper than `depth`."""
    if not isinstance(expr, Formula):
        return repr(expr)
    if isinstance(expr, Symbol):
        return expr.name
    if expr.op == "float":
        return describe(expr.args[0], depth)
    if not depth:
        return "..."
    if expr.op == "not" and expr.args[0].op in COMPARISONS:
        sign = {"eq": "!=", "le": ">", "lt": ">="}[expr.args[0].op]
        return f" {sign} ".join(describe(arg, depth - 1) for arg in expr.args[0].args)
    parts = [describe(arg, depth - 1) for arg in expr.args]
    if expr.op not in _SIGNS:
        return f"{expr.op}({', '.join(parts)})"
    if expr.op not in COMPARISONS:
        nested = [getattr(arg, "op", "") in _SIGNS for arg in expr.args]
        parts = [f"({part})" if inner else part for part, inner in zip(parts, nested, strict=True)]
    return f" {_SIGNS[expr.op]} ".join(parts).replace("+ -", "- ")


def _atom(op: str, *args: Expr, low: float = -math.inf, high: float = math.inf) -> Formula:
    """The one object for this operation on these operands."""
    key = (op, *(arg.serial if isinstance(arg, Formula) else repr(arg) for arg in args))
    formula = _INTERNED.get(key)
    if formula is None:
        formula = _INTERNED[key] = Formula(op, args, _PYTHON[op](*map(value_of, args)))
    if op == "where":
        lows, highs = zip(bounds(args[1]), bounds(args[2]), strict=True)
        low, high = min(lows), max(highs)
    formula.low, formula.high = max(formula.low, low), min(formula.high, high)
    return formula


def _logic(op: str, a: Expr, b: Expr = True) -> Expr:
    if op == "not":
        return a.args[0] if isinstance(a, Formula) and a.op == "not" else _atom(op, a)
    for known, other in ((a, b), (b, a)):
        if not isinstance(known, Formula):
            return other if bool(known) == (op == "and") else known
    return a if a is b else _atom(op, a, b)


# Integers.


def _terms(size: Size) -> Polynomial:
    return size.terms if isinstance(size, Formula) else {(): size}


def _order(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [factor.serial for factor in reversed(monomial)]


def _product_bounds(factors: Iterable[Size]) -> tuple[float, float]:
    low, high = 1.0, 1.0
    for factor in factors:
        corners = [a * b if a and b else 0 for a in (low, high) for b in bounds(factor)]
        low, high = min(corners), max(corners)
    return low, high


def _from_terms(terms: Polynomial) -> Size:
    constant = terms.get((), 0)
    free = {monomial: count for monomial, count in terms.items() if monomial and count}
    if not free:
        return constant
    parts = []
    for monomial in sorted(free, key=_order):
        factors: list[Size] = [*monomial] if free[monomial] == 1 else [free[monomial], *monomial]
        low, high = _product_bounds(factors)
        part = monomial[0] if len(factors) == 1 else _atom("mul", *factors, low=low, high=high)
        part.terms = {monomial: free[monomial]}
        parts.append(part)
    low, high = sum(part.low for part in parts), sum(part.high for part in parts)
    unshifted = parts[0] if len(parts) == 1 else _atom("add", *parts, low=low, high=high)
    unshifted.terms = free
    if not constant:
        return unshifted
    low, high = unshifted.low + constant, unshifted.high + constant
    shifted = _atom("add", *parts, constant, low=low, high=high)
    shifted.terms, shifted.unshifted = {**free, (): constant}, unshifted
    return shifted


def _add(*sizes: Size) -> Size:
    total: Polynomial = {}
    for size in sizes:
        for monomial, count in _terms(size).items():
            total[monomial] = total.get(monomial, 0) + count
    return _from_terms(total)


def _multiply(*sizes: Size) -> Size:
    total: Polynomial = {(): 1}
    for size in sizes:
        before, total = total, {}
        for (left, a), (right, b) in itertools.product(before.items(), _terms(size).items()):
            monomial = tuple(sorted(left + right, key=lambda factor: factor.serial))
            total[monomial] = total.get(monomial, 0) + a * b
    result = _from_terms(total)
    if isinstance(result, Formula):  # multiplying out may have lost a bound
        result.low = max(result.low, _product_bounds(sizes)[0])
    return result


def _exact_quotient(size: Size, divisor: Formula) -> Size | None:
    """By long division of polynomials. None if that leaves a remainder."""
    leading = max(divisor.terms, key=_order)
    quotient: Size = 0
    while size != 0:
        highest = max(_terms(size), key=_order)
        count, remainder = divmod(_terms(size)[highest], divisor.terms[leading])
        factors = list(highest)
        if remainder or any(factors.count(x) < leading.count(x) for x in leading):
            return None
        for factor in leading:
            factors.remove(factor)
        term = _multiply(count, *factors)
        quotient, size = quotient + term, size - term * divisor
    return quotient


def _split(size: Size, divisor: int) -> tuple[Size, Size]:
    """A quotient and a rest, such that size = quotient * divisor + rest."""
    quotient: Polynomial = {}
    for monomial, count in _terms(size).items():
        if not monomial or not count % divisor:
            quotient[monomial] = count // divisor
    whole = _from_terms(quotient)
    return whole, size - whole * divisor


def _floor_divide(size: Size, divisor: Size) -> Size:
    if isinstance(divisor, Formula):
        if (exact := _exact_quotient(size, divisor)) is not None:
            return exact
        if bounds(size)[0] >= 0 and divisor.low >= 0:
            return _atom("floordiv", size, divisor, low=0, high=bounds(size)[1])
        return _atom("floordiv", size, divisor)
    if divisor < 0:
        return _floor_divide(-size, -divisor)
    whole, rest = _split(size, divisor)
    if not isinstance(rest, Formula):
        return whole
    if (common := math.gcd(divisor, *rest.unshifted.terms.values())) > 1:
        reduced = _from_terms({monomial: n // common for monomial, n in rest.terms.items()})
        return whole + _floor_divide(reduced, divisor // common)
    inner = rest.unshifted
    if inner.op == "floordiv" and isinstance(inner.args[1], int):
        shifted = inner.args[0] + (rest - inner) * inner.args[1]
        return whole + _floor_divide(shifted, inner.args[1] * divisor)
    low, high = (bound // divisor if math.isfinite(bound) else bound for bound in bounds(rest))
    return whole + (
        int(low) if low == high else _atom("floordiv", rest, divisor, low=low, high=high)
    )


def _remainder(size: Size, divisor: Size) -> Size:
    if isinstance(divisor, Formula):
        if _exact_quotient(size, divisor) is not None:
            return 0
        if divisor.low >= 0:
            return _atom("mod", size, divisor, low=0, high=divisor.high - 1)
    elif divisor > 0:
        rest = _split(size, divisor)[1]
        if bounds(rest)[0] >= 0 and bounds(rest)[1] < divisor:
            return rest
        return _atom("mod", rest, divisor, low=0, high=divisor - 1)
    return _atom("mod", size, divisor)


def _bounds_of_difference(a: Size, b: Size) -> tuple[float, float]:
    (low, high), (least, most) = bounds(a), bounds(b)
    joint = bounds(a - b)
    return max(joint[0], low - most), min(joint[1], high - least)


def _is_at_most(a: Size, b: Size) -> bool:
    """Whether that is sure at every size."""
    if _bounds_of_difference(a, b)[1] <= 0:
        return True
    if isinstance(a, Formula) and a.op == "min" and any(x is b for x in a.args):
        return True
    return isinstance(b, Formula) and b.op == "max" and any(x is a for x in b.args)


def _extreme(op: str, a: Size, b: Size) -> Size:
    for smaller, larger in ((a, b), (b, a)):
        if _is_at_most(smaller, larger):
            return smaller if op == "min" else larger
    low, high = map(_PYTHON[op], bounds(a), bounds(b))
    ordered = sorted((a, b), key=lambda size: getattr(size, "serial", math.inf))
    return _atom(op, *ordered, low=low, high=high)


def _compare(op: str, a: Size, b: Size) -> Expr:
    difference = a - b
    return _atom(op, a, b) if isinstance(difference, Formula) else apply(op, difference, 0)


def _power(base: Size, exponent: Size) -> Size:
    if isinstance(exponent, int) and 0 <= exponent <= 4:
        return _multiply(*[base] * exponent)
    return _atom("pow", base, exponent, low=1 if bounds(base)[0] >= 1 else -math.inf)


_INTEGER_RULES: dict[str, Callable[..., Expr]] = {
    "add": _add,
    "sub": lambda a, b: _add(a, _multiply(b, -1)),
    "mul": _multiply,
    "floordiv": _floor_divide,
    "mod": _remainder,
    "pow": _power,
    "truediv": lambda a, b: apply("truediv", apply("float", a), apply("float", b)),
    "min": lambda a, b: _extreme("min", a, b),
    "max": lambda a, b: _extreme("max", a, b),
    "eq": lambda a, b: _compare("eq", a, b),
    "le": lambda a, b: _compare("le", a, b),
    "lt": lambda a, b: _compare("lt", a, b),
    "bit_length": lambda size: _atom("bit_length", size, low=0),
    **dict.fromkeys(("ceil", "floor", "round", "trunc"), lambda size: size),
}


# Floats.


def _float_operation(op: str, args: tuple[Expr, ...]) -> Expr:
    if op == "float":
        return args[0]
    args = tuple(apply("float", arg) for arg in args)
    first = args[0]
    if op in ("ceil", "floor", "trunc") and isinstance(first, Formula):
        if ratio := _as_ratio(first):
            top, bottom = ratio
            down, up = top // bottom, (top + bottom - 1) // bottom
            return down if op == "floor" else up if op == "ceil" else if_negative(top, up, down)
        if first.op == "log2" and (whole := _as_integer(first.args[0])) is not None:
            assume_at_least(whole, 1)
            return apply("bit_length", whole - 1 if op == "ceil" else whole // 2)
    if op in COMPARISONS:
        a, b = map(_as_integer, args)
        if a is not None and b is not None:
            return apply(op, a, b)
    return _atom(op, *args)


def _as_integer(expr: Expr) -> Size | None:
    ratio = _as_ratio(expr)
    return ratio[0] if ratio and ratio[1] == 1 else None


def _as_ratio(expr: Expr) -> tuple[Size, Size] | None:
    """Two integers whose quotient lies between the same whole numbers as the float does.

    That holds of one rounded division, moved by whole numbers, as long as
    sizes are far below 2**53.
    """
    if not isinstance(expr, Formula):
        if not math.isfinite(expr):
            return None
        exact = Fraction(expr)
        return exact.as_integer_ratio() if exact.denominator <= 2**16 else None
    if expr.op == "float":
        return expr.args[0], 1
    if expr.op not in ("add", "sub", "mul", "truediv"):
        return None
    left, right = map(_as_ratio, expr.args)
    if left is None or right is None:
        return None
    (a, b), (c, d) = left, right
    exact_left, exact_right = _is_power_of_two(b), _is_power_of_two(d)
    if expr.op in ("add", "sub"):
        # A fraction on one side could cancel the other's, which has been rounded.
        if 1 not in (b, d) and not (exact_left and exact_right):
            return None
        return _size(apply(expr.op, a * d, c * b)), b * d
    if not (exact_left and exact_right):
        return None
    if expr.op == "mul":
        return a * c, b * d
    return (a * d, b * c) if bounds(c)[0] > 0 else None


def _is_power_of_two(size: Size) -> bool:
    return isinstance(size, int) and size.bit_count() == 1
