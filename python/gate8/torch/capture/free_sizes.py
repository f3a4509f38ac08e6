"""The symbols of one trace, and the conditions on them that it relies on.

Code that branches on a free size gets the answer for the traced sizes, and the question is kept as
a `Condition`. The exported graph checks them all, so it never runs a branch that does not apply.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NoReturn

from gate8.torch.capture import formulas
from gate8.torch.capture.formulas import Expr, Formula, Size, Symbol, apply, resolve, value_of
from gate8.torch.capture.locations import CallStack, Location
from gate8.torch.capture.loops.steps import for_every_step, steps_in
from gate8.torch.capture.shape_probing import Axis

_FEW_VALUES = 8  # a number that has no more values than this may become a condition


class Cause(Enum):
    """Who relies on a size."""

    PYTHON = auto()  # the model's own code
    OPERATOR = auto()  # PyTorch's code, or a rule for a shape
    GUESS = auto()  # the shape that was guessed for an operator with no rule
    SQUEEZE = auto()  # `squeeze`, which drops an axis if its size is 1
    BOOKKEEPING = auto()  # nobody: PyTorch works out strides, or checks an index


@dataclass(frozen=True)
class Condition:
    """Something that held at the traced sizes, and that the trace relied on."""

    formula: Formula
    location: Location
    cause: Cause

    @property
    def is_guess(self) -> bool:
        """Whether it only confirms the shape of a result, and so matters only if that is used."""
        return self.cause is Cause.GUESS


@dataclass
class TraceStopped(Exception):
    """The trace could not go on at `location`."""

    location: Location


@dataclass
class Specialized(TraceStopped):
    """The trace would hold for one size of these axes only."""

    axes: Sequence[Axis]
    cause: Cause
    loop_fault: str = ""  # why a loop over them cannot be a loop of the graph


class DependsOnData(TraceStopped):
    """Python asked for a value that differs from call to call."""


class Untraceable(TraceStopped):
    """The model failed while it was traced; `__cause__` says how."""


def axes_behind(symbols: Iterable[Symbol]) -> list[Axis]:
    """The axes of the inputs that these symbols depend on."""
    inputs = formulas.symbols_in(resolve(x) for symbol in symbols for x in symbol.inputs)
    ordered = sorted(inputs, key=lambda symbol: symbol.serial)
    return [symbol.source for symbol in ordered if isinstance(symbol.source, Axis)]


class FreeSizes:
    """Answers the questions about sizes that come up in one trace."""

    apply = staticmethod(apply)
    resolve = staticmethod(resolve)
    value_of = staticmethod(value_of)
    truth_of = staticmethod(formulas.truth_of)

    def __init__(self, varying: Collection[Axis], may_bind: bool, stack: CallStack) -> None:
        """The module is known to run at other sizes of the `varying` axes.

        With `may_bind`, sizes that must be equal become one symbol, and other axes may turn out
        fixed. Without it, all that is a condition.
        """
        self._varying, self._may_bind, self._stack = varying, may_bind, stack
        self.locate = stack.locate
        self._cause: Cause | None = None  # of a question now; None to ask the stack
        self.conditions: dict[Formula, Condition] = {}
        self.stopped: TraceStopped | None = None  # kept, since the model's code may swallow it

    @contextmanager
    def asked_by(self, cause: Cause | None) -> Iterator[None]:
        outer, self._cause = self._cause, cause
        try:
            yield
        finally:
            self._cause = outer

    @property
    def cause(self) -> Cause:
        return self._cause or (Cause.PYTHON if self._stack.is_model_asking() else Cause.OPERATOR)

    def stop(self, reason: TraceStopped) -> NoReturn:
        self.stopped = self.stopped or reason
        raise reason

    def branch(self, condition: Expr) -> bool:
        """Whether it holds at the traced sizes."""
        condition = resolve(condition)
        answer = bool(value_of(condition))
        if not isinstance(condition, Formula) or (cause := self.cause) is Cause.BOOKKEEPING:
            return answer
        holding = condition if answer else apply("not", condition)
        from_data = [symbol for symbol in condition.symbols if symbol.depends_on_data]
        if from_data and (
            cause is Cause.PYTHON or any(type(x.value) is not int for x in from_data)
        ):
            if not self._stack.is_asserting():
                self.stop(DependsOnData(self.locate()))
        elif cause is not Cause.PYTHON:
            if not _is_usual_case(holding):
                self.require(holding, cause)
        elif not (self._fixes_probed_size(holding) or _always_holds(holding)):
            self._keep(holding, cause)
        return answer

    def check(self, condition: Expr) -> bool:
        """As `branch`, where the alternative is an error and so needs no condition."""
        condition = resolve(condition)
        if isinstance(condition, Formula) and condition.value:
            self._bind(condition)
        return bool(value_of(condition))

    def check_equal(self, a: Size, b: Size) -> None:
        self.check(apply("eq", a, b))

    def require(self, condition: Expr, cause: Cause = Cause.OPERATOR) -> None:
        """Relies on a condition that holds at the traced sizes."""
        condition = resolve(condition)
        is_open = isinstance(condition, Formula) and not formulas.truth_of(condition)
        if is_open and not self._bind(condition):
            self._keep(condition, cause)

    def specialize(self, expr: Expr) -> Any:
        """Its value at the traced sizes, for code that cannot take a symbol."""
        expr = resolve(expr)
        if not isinstance(expr, Formula):
            return expr
        cause = Cause.PYTHON if self.cause is Cause.PYTHON else Cause.OPERATOR
        if any(symbol.depends_on_data for symbol in expr.symbols):
            self.stop(DependsOnData(self.locate()))
        if steps_in(expr):
            self.refuse_loop(expr.symbols, "Python needs the step's number as a plain number")
        if not may_be_listed(expr) and not isinstance(expr.value, bool):
            self.stop_if_varying(expr.symbols, cause)
        if self._may_bind and not any(axis in self._varying for axis in axes_behind(expr.symbols)):
            self._fix(expr.symbols)
        if isinstance(expr.value, bool):
            self._keep(resolve(expr if expr.value else apply("not", expr)), cause)
            return expr.value
        # Traces at other values ask the same questions in the same order, so they can be combined.
        if expr.high - expr.value < _FEW_VALUES:
            for larger in range(int(expr.high), int(expr.value), -1):
                self._keep(resolve(apply("not", apply("eq", expr, larger))), cause)
        self._keep(resolve(apply("eq", expr, expr.value)), cause)
        return expr.value

    def varying_axes(self, symbols: Iterable[Symbol]) -> list[Axis]:
        return [axis for axis in axes_behind(symbols) if axis in self._varying]

    def refuse_loop(
        self, symbols: Iterable[Symbol], fault: str, location: Location | None = None
    ) -> NoReturn:
        """For a loop whose count has these symbols. It can still be unrolled, at one size."""
        location = location or self.locate()
        if axes := self.varying_axes(symbols):
            self.stop(Specialized(location, axes, Cause.PYTHON, fault))
        self.stop(DependsOnData(location))

    def stop_if_varying(self, symbols: Iterable[Symbol], cause: Cause) -> None:
        """For code that holds at one value of these symbols only."""
        varying = self.varying_axes(symbols)
        if varying and self._may_bind:
            self.stop(Specialized(self.locate(), varying, cause))

    def _keep(self, condition: Expr, cause: Cause) -> None:
        if isinstance(condition, Formula) and steps_in(condition):
            if (implying := for_every_step(condition)) is None:
                what = "Python branches on" if cause is Cause.PYTHON else "a shape depends on"
                self.refuse_loop(condition.symbols, f"{what} the step's number")
            for part in implying:
                self.require(part)
        elif isinstance(condition, Formula) and condition not in self.conditions:
            self.conditions[condition] = Condition(condition, self.locate(), cause)

    def _bind(self, condition: Any) -> bool:
        """Makes an equation part of the model's signature, if it can be."""
        if condition.op == "and":
            bound = [self._bind(part) for part in condition.args]
            return all(bound)
        if not self._may_bind or condition.op != "eq":
            return False
        a, b = map(resolve, condition.args)
        if a is b:
            return True
        if _is_input_size(a) and _is_input_size(b):
            # If Python has branched on it, the other branch may take sizes that differ.
            if condition in self.conditions or apply("eq", b, a) in self.conditions:
                return False
            tie(a, b)
            return True
        return self._fixes_probed_size(condition)

    def _fixes_probed_size(self, condition: Expr) -> bool:
        """Fixes the axes in `formula == number`, if probing found no other size for them."""
        if not self._may_bind or not isinstance(condition, Formula) or condition.op != "eq":
            return False
        free = [side for side in condition.args if isinstance(side, Formula)]
        if len(free) != 1 or math.isfinite(free[0].high):
            return False
        if any(not _is_input_size(x) or x.source in self._varying for x in condition.symbols):
            return False
        self._fix(condition.symbols)
        return True

    def _fix(self, symbols: Iterable[Symbol]) -> None:
        for symbol in formulas.symbols_in(resolve(x) for one in symbols for x in one.inputs):
            symbol.bound_to = int(symbol.value)


def may_be_listed(size: Formula) -> bool:
    """Whether it has so few values, or so seldom another, that its value can be a condition."""
    return size.value == size.high or size.high - size.low < _FEW_VALUES


def tie(a: Symbol, b: Symbol) -> None:
    """Makes two sizes of the inputs one."""
    older, newer = sorted((a, b), key=lambda symbol: symbol.serial)
    newer.bound_to = older


def _is_input_size(size: object) -> bool:
    return isinstance(size, Symbol) and isinstance(size.source, Axis)


def _always_holds(condition: Expr) -> bool:
    """Even for empty inputs, which the bounds leave out."""
    if not formulas.truth_of(condition):
        return False
    try:
        empty = dict.fromkeys(filter(_is_input_size, formulas.symbols_in([condition])), 0)
        return formulas.substitute(condition, empty) is True
    except (ArithmeticError, ValueError):
        return False


def _is_usual_case(condition: Expr) -> bool:
    """Whether it says no more than that a size is neither 0 nor 1.

    PyTorch asks that in order to take a shortcut or to raise, and its usual way suits every size.
    """
    if not isinstance(condition, Formula):
        return False
    if condition.op == "and":
        return all(map(_is_usual_case, condition.args))
    test = condition.args[0] if condition.op == "not" else condition
    if test.op == "or" and test is not condition:
        return all(_is_usual_case(apply("not", part)) for part in test.args)
    if test.op not in formulas.COMPARISONS:
        return False
    size, number = sorted(test.args, key=lambda side: not isinstance(side, Formula))
    if isinstance(number, Formula) or size.low < 0 or size.op == "mod":
        return False
    return number in (0, 1) and size.value > number
