"""Writes the nodes that compute a formula of free sizes when a session plans."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import torch

from gate8.graph import Attribute
from gate8.graph.size_formula import Step, bits_of
from gate8.torch.capture.builder import Builder, Operand, Unsupported, Value, dtype_name
from gate8.torch.capture.formulas import COMPARISONS, Expr, Formula, Symbol, value_of
from gate8.torch.capture.loops.steps import steps_in

_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float32}
_OPERATORS = {"eq": "Equal", "le": "LessOrEqual", "lt": "Less", "truediv": "Div"}


class FormulaWriter:
    """Computes each formula once."""

    def __init__(self, g: Builder, read_symbol: Callable[[Symbol], Value]) -> None:
        self._g, self._read_symbol = g, read_symbol
        self._values: dict[Formula, Value] = {}

    def value_of(self, formula: Formula) -> Value:
        """A scalar: int64, float32 or bool."""
        if formula not in self._values:
            g, dtype = self._g, _DTYPES[type(formula.value)]
            label, g.label = g.label, "size"
            self._values[formula] = replace(g.cast(self._compute(formula), dtype), shape=())
            g.label = label
        return self._values[formula]

    def _operand(self, expr: Expr) -> Operand:
        return self.value_of(expr) if isinstance(expr, Formula) else expr

    def _compute(self, formula: Formula) -> Value:
        g, op = self._g, formula.op
        if isinstance(formula, Symbol):
            return self._read_symbol(formula)
        if _works_on_floats(formula) and (exact := self._with_doubles(formula)):
            return exact
        args = [self._operand(arg) for arg in formula.args]
        first = g.cast(args[0], _DTYPES[type(value_of(formula.args[0]))])
        if op == "float":
            return first
        if op == "where":
            dtype = _DTYPES[type(formula.value)]
            return g.op("Where", first, *(g.cast(x, dtype) for x in args[1:]), dtype=dtype)
        if op == "floordiv":
            is_natural = all(map(_is_never_negative, formula.args))  # Div rounds towards zero
            return (first if is_natural else first - g.op("Mod", first, args[1])) / args[1]
        if op == "bit_length":
            powers = g.vector([2**bit for bit in range(63)])
            reached = g.cast(g.test("LessOrEqual", powers, first), torch.int64)
            return g.op("ReduceSum", reached, [0], keepdims=0)
        if op == "log2":
            return g.op("Log", first) / math.log(2)
        if op == "trunc":
            return g.cast(first, torch.int64)
        name = _OPERATORS.get(op, op.title())
        if op in COMPARISONS:
            return g.test(name, first, args[1])
        if len(args) == 1:
            return g.op(name, first)
        return reduce(lambda total, term: g.op(name, total, term), args[1:], first)

    def _with_doubles(self, formula: Formula) -> Value | None:
        """One `SizeFormula` node, or None to compute in float32 like the rest of the graph."""
        from_data = [symbol for symbol in formula.symbols if symbol.depends_on_data]
        from_data += steps_in(formula)
        is_float = isinstance(formula.value, float)
        if any(is_float or isinstance(symbol.value, float) for symbol in from_data):
            return None  # it would make each call plan afresh
        inputs: list[Formula] = []
        if (program := _program(formula, inputs)) is None:
            if is_float:
                return None
            raise Unsupported("on a size that comes from a power, a logarithm or the like")
        dtype = _DTYPES[type(formula.value)]
        attributes: dict[str, Attribute] = {"program": program, "dtype": dtype_name(dtype)}
        values = [self.value_of(one) for one in inputs]
        return self._g.node("SizeFormula", values, [dtype], attributes)[0]


def _works_on_floats(formula: Formula) -> bool:
    return formula.op != "where" and any(isinstance(value_of(x), float) for x in formula.args)


def _program(expr: Expr, inputs: list[Formula]) -> list[int] | None:
    """The steps that push a value. The parts that need no double join `inputs`."""
    if not isinstance(expr, Formula):
        return [Step.NUMBER, bits_of(expr)]
    if expr.op == "float" or isinstance(expr, Symbol):
        inputs.append(expr.args[0] if expr.args else expr)
        return [Step.INPUT, len(inputs) - 1]
    op, args = expr.op, expr.args
    if op == "pow" and args[1] in (0.5, 2.0):
        op, args = ("sqrt", args[:1]) if args[1] == 0.5 else ("mul", args[:1] * 2)
    step = Step.__members__.get("DIV" if op == "truediv" else op.upper())
    operands = [_program(arg, inputs) for arg in args]
    if step is None or None in operands:
        return None
    return [*(word for operand in operands for word in operand or ()), step]


def _is_never_negative(expr: Expr) -> bool:
    """By its form alone. Its bounds may rest on the very condition that it serves to check."""
    if not isinstance(expr, Formula):
        return expr >= 0
    if isinstance(expr, Symbol):
        return expr.source[1] is not None
    if expr.op == "max":
        return any(map(_is_never_negative, expr.args))
    if expr.op == "mod":
        return _is_never_negative(expr.args[1])
    return expr.op in ("add", "floordiv", "min", "mul") and all(map(_is_never_negative, expr.args))
