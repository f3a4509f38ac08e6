"""Finds samples at which the model takes the other side of a branch on sizes."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gate8.torch.capture import formulas
from gate8.torch.capture.entry_point import Tensors
from gate8.torch.capture.formulas import Formula, Symbol
from gate8.torch.capture.free_sizes import Cause, axes_behind
from gate8.torch.capture.shape_probing import Axis, Group, ShapeProbe, resizings
from gate8.torch.capture.tracing import Trace
from gate8.torch.capture.translation import Translation

Sizes = Mapping[Axis, int]

_MOST_ELEMENTS = 2**22  # in the inputs of a sample
_MOST_TRIES = 4  # samples for one side, where the module refuses the first
_LONGEST_PERIOD = 1024  # sizes to go through for a condition on a remainder


@dataclass(frozen=True)
class Branch:
    """One way through the model's code."""

    trace: Trace
    translation: Translation

    @cached_property
    def axes(self) -> dict[Symbol, list[Axis]]:
        return self.trace.free_axes()

    @property
    def forks(self) -> list[Formula]:
        """The conditions of the model's own code, in order."""
        conditions = (test.condition for test in self.translation.tests)
        return [condition.formula for condition in conditions if condition.cause is Cause.PYTHON]

    def sizes_in(self, sample: Tensors) -> dict[Axis, int]:
        return {axis: axis.size_in(sample) for group in self.axes.values() for axis in group}

    def holds(self, condition: Formula, sizes: Sizes) -> bool | None:
        """None if it is about a number in a tensor, which only the graph can compute."""
        values = {symbol: sizes[group[0]] for symbol, group in self.axes.items()}
        try:
            result = formulas.substitute(condition, values)
        except (ArithmeticError, ValueError):
            return False
        return None if isinstance(result, Formula) else bool(result)

    def may_be_taken_at(self, sizes: Sizes) -> bool:
        return all(self.holds(fork, sizes) is not False for fork in self.forks)


@dataclass(frozen=True)
class SampleFinder:
    """`groups` are the axes that probing has moved together."""

    probe: ShapeProbe
    groups: Sequence[Group]

    def breaking(
        self, branch: Branch, broken: Formula, kept: Sequence[Formula], known: Sequence[Branch] = ()
    ) -> Tensors | None:
        """A sample that breaks one condition and keeps others, unless a `known` branch has it."""
        sample, tries = branch.trace.sample, _MOST_TRIES
        now = branch.sizes_in(sample)
        for axes, size in self._moves(branch, broken, _boundary_sizes(broken, kept)):
            sizes = now | dict.fromkeys(axes, size)
            if branch.holds(broken, sizes) is not False:
                continue
            if any(branch.holds(condition, sizes) is False for condition in kept):
                continue
            if any(other.may_be_taken_at(sizes) for other in known):
                return None
            if accepted := self.probe.attempt(sample, axes, size):
                return accepted.sample
            if not (tries := tries - 1):
                break
        return None

    def refused(self, branch: Branch, is_refused: Callable[[Tensors], bool]) -> Iterator[Tensors]:
        """For conditions on numbers in tensors: sweeps the sizes, and lets the graph tell."""
        sample = branch.trace.sample
        now = branch.sizes_in(sample)
        unknown = [fork for fork in branch.forks if branch.holds(fork, now) is None]
        behind = axes_behind(formulas.symbols_in(unknown))
        for axes in (group for group in branch.axes.values() if group[0] in behind):
            size, tries = now[axes[0]], _MOST_TRIES
            steps = (round(size * 1.15**power) for power in (*range(-1, -70, -1), *range(1, 11)))
            for other in dict.fromkeys([*range(size + 1, size + 9), *steps]):
                fits = other >= 1 and _elements_at(sample, axes, other) <= _MOST_ELEMENTS
                if tries and fits and is_refused(next(resizings(sample, axes, other))):
                    if accepted := self.probe.attempt(sample, axes, other):
                        yield accepted.sample
                    else:
                        tries -= 1

    def _moves(
        self, branch: Branch, condition: Formula, sizes: Sequence[int]
    ) -> Iterator[tuple[list[Axis], int]]:
        """Each symbol's axes alone, and then with those that probing moved with them."""
        for symbol in sorted(condition.symbols & branch.axes.keys(), key=lambda x: x.serial):
            own = branch.axes[symbol]
            moved = {axis for group in self.groups if own[0] in group for axis in group}
            others = [x for axes in branch.axes.values() if moved & {*axes} - {*own} for x in axes]
            for size, axes in itertools.product(sizes, [own, own + others] if others else [own]):
                if _elements_at(branch.trace.sample, axes, size) <= _MOST_ELEMENTS:
                    yield axes, size


def _elements_at(sample: Tensors, axes: Sequence[Axis], size: int) -> int:
    return sum(
        math.prod(size if Axis(name, number) in axes else n for number, n in enumerate(x.shape))
        for name, x in sample.items()
    )


def _parts_of(conditions: Sequence[Formula]) -> list[Formula]:
    parts = list(conditions)
    for part in parts:  # grows on the way
        parts += [arg for arg in part.args if isinstance(arg, Formula) and arg not in parts]
    return parts


def _boundary_sizes(condition: Formula, kept: Sequence[Formula]) -> list[int]:
    """Sizes at which a condition is likely to turn, the likeliest first."""
    parts = _parts_of([condition])
    plain = (x for part in parts for x in part.args if not isinstance(x, Formula))
    numbers = sorted({abs(int(x)) for x in plain if 1 <= abs(x) < 2**31})
    now = sorted(int(symbol.value) for symbol in condition.symbols)
    near = [n + step for n in numbers for step in (1, -1, 0)]
    near += [size + step for size in now for step in (1, -1, 0, 2, 3)]
    near += [size - size % n + n + rest for size in now for n in numbers for rest in (0, *numbers)]
    if any(part.op == "mod" for part in parts):  # it repeats, so the traced size is a good start
        near = [size + step for size in now for step in range(_LONGEST_PERIOD)] + near
    near += [*(size << shift >> 3 for size in now for shift in range(15)), *range(1, 129)]
    if any(part.op == "mod" for part in _parts_of(kept)):
        near += [size + step for size in near[:64] for step in range(-16, 17)]
    return [size for size in dict.fromkeys(near) if size >= 1]
