"""The number of a loop's step as a symbol, and what must hold for a condition to hold at each."""

from typing import Any

from gate8.torch.capture.formulas import (
    Expr,
    Formula,
    Size,
    Symbol,
    apply,
    resolve,
    substitute,
    symbols_in,
    truth_of,
    value_of,
)


class Step(Symbol):
    """Any step but the first, which is traced apart, with a plain 0."""

    def __init__(self, count: Formula, source: object) -> None:
        super().__init__("step", 1, source, low=1)
        self.count = count
        self.inputs = frozenset().union(*(symbol.inputs for symbol in count.symbols))


def steps_in(*exprs: object) -> list[Step]:
    """The outermost loop's comes first."""
    found = (symbol for symbol in symbols_in(map(resolve, exprs)) if isinstance(symbol, Step))
    return sorted(found, key=lambda step: step.serial)


def slope_of(size: Size, step: Step) -> Size | None:
    """By how much it grows with each step; None unless that is the same for all."""
    size = resolve(size)
    slope: Any = apply("sub", substitute(size, {step: step + 1}), size)
    return None if step in steps_in(slope) else slope


def for_every_step(condition: Expr) -> list[Expr] | None:
    """Conditions that name no step, and that imply this one at every step.

    A comparison of sizes that grow evenly holds throughout if it does at both ends. The result is
    None for any other, and for one that fails at some step of the traced sizes.
    """
    condition = resolve(condition)
    if not isinstance(condition, Formula) or not (steps := steps_in(condition)):
        return [condition] if value_of(condition) else None
    if truth_of(condition):
        return []
    parts = list(condition.args) if condition.op == "and" else _at_both_ends(condition, steps[-1])
    implying = [for_every_step(part) for part in parts]
    if not parts or None in implying:
        return None
    return [one for found in implying for one in found or ()]


def _at_both_ends(condition: Formula, step: Step) -> list[Expr]:
    test = condition.args[0] if condition.op == "not" else condition
    if test.op not in ("eq", "le", "lt") or any(type(value_of(x)) is not int for x in test.args):
        return []
    if slope_of(test.args[0] - test.args[1], step) is None:
        return []
    if test.op == "eq" and test is not condition:  # one side must stay below the other
        condition = apply("lt", *sorted(test.args, key=value_of))  # type: ignore[assignment]
    # Step 0 asks for more than is needed, but unlike step 1 it is there in every run.
    first = substitute(condition, {step: 0})
    first = first if value_of(first) else substitute(condition, {step: 1})
    return [first, substitute(condition, {step: resolve(step.count) - 1})]
