"""From a module to a graph that agrees with it: trace, follow the other branches, and verify."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gate8.display.progress import Progress
from gate8.errors import Error, warn
from gate8.nn_module import ModelModule
from gate8.torch.capture import formulas, ports
from gate8.torch.capture.branches import CannotCombine, combine, refusal_for
from gate8.torch.capture.entry_point import Tensors
from gate8.torch.capture.formulas import Expr, Formula, Symbol
from gate8.torch.capture.free_sizes import (
    Cause,
    Condition,
    DependsOnData,
    Specialized,
    TraceStopped,
    Untraceable,
    axes_behind,
    tie,
)
from gate8.torch.capture.packed_sequences import take_traced_sequences
from gate8.torch.capture.shape_probing import Axis, Group, ShapeProbe, other_sizes
from gate8.torch.capture.tracing import Trace, Tracer
from gate8.torch.capture.translation import Test, Translation, translate
from gate8.torch.capture.verification import FLOAT_TOLERANCE, QUANTIZED_TOLERANCE, Verification
from gate8.torch.swap import layers, swap

_MOST_TRACES = 12  # of other branches; sizes that need more are refused when they come
_MOST_ELEMENTS = 2**22  # in the inputs of a sample that is made to reach another branch
_MOST_TRIES = 4  # samples for one branch, where the module refuses the first


@dataclass(frozen=True)
class Capture:
    """A graph that agrees with the module."""

    translation: Translation
    stepped: list[str]  # the free sizes that recurrent layers run along


def capture(
    probe: ShapeProbe, sizes: Mapping[Axis, int], may_branch: bool, progress: Progress
) -> Capture:
    """Starts again with an axis fixed, whenever one cannot stay free.

    `sizes` are those that the user has fixed. Without `may_branch`, the graph has no `If`.
    """
    swapped = swap(probe.entry.model)
    take_traced_sequences(swapped)
    tracer = Tracer(probe.entry.on(swapped), probe.example, probe.growing)
    quantized = any(layer.is_quantized() for layer in layers(swapped).values())
    quantized |= any(isinstance(module, ModelModule) for module in swapped.modules())
    tolerance = QUANTIZED_TOLERANCE if quantized else FLOAT_TOLERANCE
    while True:
        progress.advance("Finding the free sizes")
        sample, groups = probe.grow()
        grown = [axis for group in groups for axis in group]
        # Probing found no other size for these, so the trace decides whether they are free.
        undecided = {
            axis
            for axis in [*probe.leading, *probe.growing]
            if axis not in probe.fixed and axis not in grown and axis.size_in(sample) > 1
        }
        try:
            progress.advance("Tracing")
            first = tracer.trace(sample, grown, undecided.union(grown))
            return _Branches(probe, tracer, groups, tolerance, may_branch, progress).follow(first)
        except Specialized as specialized:
            together = [axis for x in groups if {*x} & {*specialized.axes} for axis in x]
            specialized.axes = [*together, *specialized.axes]
            _explain(specialized, probe, sizes)
            probe.fixed.update(specialized.axes)
        except DependsOnData as stop:
            raise Error(
                f"{stop.location}: Python needs a value here that depends on the data, for a "
                "branch, a loop or a size, and a graph would freeze it. Use torch.where, or export "
                "one step with method= and keep the loop or the branch outside."
            ) from None
        except Untraceable as stop:
            if not undecided.difference(probe.growing):
                raise _untraceable(stop) from stop.__cause__
            probe.fixed.update(undecided.difference(probe.growing))


@dataclass(frozen=True)
class _Branch:
    """One way through the model's code."""

    trace: Trace
    translation: Translation

    def holds(self, formula: Expr, sample: Tensors) -> bool | None:
        """None if it takes a run to tell."""
        return self.holds_at(formula, self.sizes_in(sample))

    def sizes_in(self, sample: Tensors) -> dict[Symbol, int]:
        return {symbol: axes[0].size_in(sample) for symbol, axes in self.trace.free_axes().items()}

    @staticmethod
    def holds_at(formula: Expr, sizes: Mapping[Symbol, int]) -> bool | None:
        try:
            result = formulas.substitute(formula, sizes)
        except (ArithmeticError, ValueError):
            return False
        return None if isinstance(result, Formula) else bool(result)

    def forks(self) -> list[Condition]:
        return [x.condition for x in self.translation.tests if x.condition.cause is Cause.PYTHON]

    def is_taken_at(self, sample: Tensors) -> bool:
        return all(self.holds(fork.formula, sample) is not False for fork in self.forks())


class _Branches:
    """The traces that share one signature, and the graph that is made of them."""

    def __init__(
        self,
        probe: ShapeProbe,
        tracer: Tracer,
        groups: Sequence[Group],
        tolerance: float,
        may_branch: bool,
        progress: Progress,
    ) -> None:
        self._probe, self._tracer, self._groups = probe, tracer, groups
        self._tolerance, self._may_branch, self._progress = tolerance, may_branch, progress
        self._branches: list[_Branch] = []
        self._traces_left = _MOST_TRACES

    def follow(self, trace: Trace) -> Capture:
        self._tie_equal_sizes(trace)
        first, stepped = self._translate(trace)
        self._progress.advance("Comparing with the module")
        self._check = self._verification([first])
        if fault := self._check.disagreement(
            trace.sample, repeats=not first.is_taken_at(self._probe.example)
        ):
            raise self._check.mismatch(trace.sample, fault)
        self._branches.append(first)
        self._cover_example()
        for branch in self._branches:  # grows on the way
            for index in range(len(branch.forks())):
                self._follow_other_side(branch, index)
        self._verify_further(first)
        first.translation.builder.graph = self._check.graph
        if narrowed := [x for branch in self._branches for x in branch.translation.narrowed]:
            warn(
                f"{narrowed[0]}: the model computes in float64 here, and the export in float32. If "
                "those digits matter, as in a time stamp, do that step outside the model."
            )
        return Capture(first.translation, stepped)

    def _verification(self, branches: Sequence[_Branch]) -> Verification:
        graph = combine([branch.translation for branch in branches])
        if not self._may_branch and any(node.op == "If" for node in graph.nodes):
            raise CannotCombine
        return Verification(self._probe, graph, self._tolerance)

    def _tie_equal_sizes(self, trace: Trace) -> None:
        """Two sizes that the model compares, and that it does not let differ, become one."""
        for condition in trace.conditions():
            formula, axes = formulas.resolve(condition.formula), trace.free_axes()
            if getattr(formula, "op", "") == "eq" and all(side in axes for side in formula.args):
                a, b = formula.args
                trials = (
                    self._probe.attempt(trace.sample, axes[side], a.value + 1) for side in (a, b)
                )
                if not any(trials):
                    tie(a, b)

    def _translate(self, trace: Trace) -> tuple[_Branch, list[str]]:
        translation = translate(trace)
        stepped = ports.add_ports(translation, trace, self._probe, self._groups)
        branch = _Branch(trace, translation)
        squeezes = [test for test in translation.tests if test.condition.cause is Cause.SQUEEZE]
        if squeezes:
            unchecked = Verification(self._probe, translation.builder.graph, self._tolerance)
            harmless = [test for test in squeezes if self._is_harmless(branch, test, unchecked)]
            translation.tests = [test for test in translation.tests if test not in harmless]
        return branch, stepped

    def _is_harmless(self, branch: _Branch, squeeze: Test, unchecked: Verification) -> bool:
        """Whether the results stay the same if a free axis of size 1 is not squeezed away."""
        broken, example = squeeze.condition.formula, self._probe.example
        samples = [*itertools.islice(self._samples_against(branch, broken, branch.forks()), 1)]
        if branch.holds(broken, example) is False and branch.is_taken_at(example):
            samples.append(example)
        return bool(samples) and not any(map(unchecked.disagreement, samples))

    def _cover_example(self) -> None:
        """The example must run, be it on a branch of its own or with its sizes fixed."""
        example = self._probe.example
        fault = self._check.disagreement(example, repeats=True)
        broken = self._broken_by(fault)
        if broken and not (broken.cause is Cause.PYTHON and self._add_branch(example)):
            cause = Cause.PYTHON if broken.cause is Cause.PYTHON else Cause.OPERATOR
            if axes := axes_behind(broken.formula.symbols):
                raise Specialized(broken.location, axes, cause)
            raise DependsOnData(broken.location)
        if fault and not broken:
            raise self._check.mismatch(example, fault)

    def _broken_by(self, fault: str) -> Condition | None:
        """The condition that the graph has refused a call for, if that is what happened."""
        tests = (test for branch in self._branches for test in branch.translation.tests)
        return next((test.condition for test in tests if refusal_for(test) in fault), None)

    def _follow_other_side(self, branch: _Branch, index: int) -> None:
        *earlier, fork = branch.forks()[: index + 1]
        if self._traces_left > 0:
            sample = next(self._samples_against(branch, fork.formula, earlier, is_new=True), None)
            if sample is not None:
                self._add_branch(sample)

    def _add_branch(self, sample: Tensors) -> bool:
        """False if the sample's way through the code cannot be exported, and so stays refused."""
        self._progress.advance("Tracing another branch")
        self._traces_left -= 1
        try:
            branch, _ = self._translate(self._tracer.trace_like(self._branches[0].trace, sample))
            check = self._verification([*self._branches, branch])
        except (TraceStopped, CannotCombine, Error):
            return False
        samples = [sample, *(other.trace.sample for other in self._branches)]
        if check.disagreement(sample, repeats=True) or any(map(check.refusal, samples[1:])):
            return False
        self._branches.append(branch)
        self._check = check
        return True

    def _samples_against(
        self, branch: _Branch, broken: Formula, kept: Sequence[Condition], is_new: bool = False
    ) -> Iterator[Tensors]:
        """Samples that the module takes, and that break one condition but keep the others."""
        sample, axes = branch.trace.sample, branch.trace.free_axes()
        sizes, tries = branch.sizes_in(sample), _MOST_TRIES
        symbols = sorted(broken.symbols & axes.keys(), key=lambda symbol: symbol.serial)
        for symbol, size in itertools.product(symbols, _boundary_sizes(broken)):
            # Alone if the module lets it, and else with the axes that probing moved with it.
            group = {x for group in self._groups if axes[symbol][0] in group for x in group}
            followers = [other for other in axes if other is symbol or group & {*axes[other]}]
            for moved in [[symbol], followers] if len(followers) > 1 else [[symbol]]:
                changed = sizes | dict.fromkeys(moved, size)
                if branch.holds_at(broken, changed) is not False or not all(
                    branch.holds_at(one.formula, changed) is not False for one in kept
                ):
                    continue
                moving = [axis for one in moved for axis in axes[one]]
                if _elements_at(sample, moving, size) > _MOST_ELEMENTS:
                    continue
                if is_new and any(self._is_taken(other, axes, changed) for other in self._branches):
                    return
                if accepted := self._probe.attempt(sample, moving, size):
                    yield accepted.sample
                if not (tries := tries - 1):
                    return

    @staticmethod
    def _is_taken(
        branch: _Branch, axes: Mapping[Symbol, list[Axis]], sizes: Mapping[Symbol, int]
    ) -> bool:
        by_axis = {axes[symbol][0]: size for symbol, size in sizes.items()}
        own = {symbol: by_axis[group[0]] for symbol, group in branch.trace.free_axes().items()}
        return all(branch.holds_at(fork.formula, own) is not False for fork in branch.forks())

    def _verify_further(self, first: _Branch) -> None:
        """A second check, beside the conditions: from the initial state, and at other sizes."""
        probe, check = self._probe, self._check
        if check.graph.states and (fault := check.disagreement(probe.example, from_the_start=True)):
            raise Error(
                f"{', '.join(probe.entry.state_names())}: the first call does not act as if this "
                f"state were zeros, or what it is now ({fault}). Give the module its initial state "
                "as tensors before you export."
            )
        sample = first.trace.sample
        for axes in sorted(first.trace.free_axes().values(), key=lambda x: -x[0].size_in(sample)):
            smaller = max(axes[0].size_in(sample) // 2, 2)  # which is quicker
            sizes = dict.fromkeys([smaller, *other_sizes(sample, axes[0])])
            trials = (probe.attempt(sample, axes, size) for size in sizes)
            sample = next((trial.sample for trial in trials if trial), sample)
        fault = check.disagreement(sample) if sample is not first.trace.sample else ""
        if fault and not self._broken_by(fault):
            raise check.mismatch(sample, fault)


def _elements_at(sample: Tensors, axes: Sequence[Axis], size: int) -> int:
    return sum(
        math.prod(size if Axis(name, number) in axes else n for number, n in enumerate(x.shape))
        for name, x in sample.items()
    )


def _boundary_sizes(condition: Formula) -> list[int]:
    """Sizes at which a condition is likely to turn."""
    parts, numbers = [condition], set()
    for part in parts:  # grows on the way
        parts += [arg for arg in part.args if isinstance(arg, Formula) and arg not in parts]
        numbers |= {abs(int(x)) for x in part.args if not isinstance(x, Formula) and abs(x) < 2**31}
    now = sorted(int(symbol.value) for symbol in condition.symbols)
    near = [n + step for n in sorted(numbers) for step in (1, -1, 0)]
    near += [size + step for size in now for step in (1, -1, 0, 2, 3)]
    near += [
        size - size % n + n + rest for size in now for n in numbers if n for rest in (0, *numbers)
    ]
    near += [*(size << shift >> 3 for size in now for shift in range(15)), *range(1, 129)]
    return [size for size in dict.fromkeys(near) if size >= 1]


def _explain(specialized: Specialized, probe: ShapeProbe, sizes: Mapping[Axis, int]) -> None:
    """Raise or warn, unless the user has said that the size is fixed."""
    axis = specialized.axes[0]
    if specialized.cause is Cause.SQUEEZE or any(other in sizes for other in specialized.axes):
        return
    fixed = {axis, *sizes}
    shape = probe.example[axis.tensor].shape
    wanted = tuple(n if Axis(axis.tensor, i) in fixed else None for i, n in enumerate(shape))
    where, cure = f"axis {axis.number} of {axis.tensor}", f'shapes={{"{axis.tensor}": {wanted}}}'
    if specialized.loop_fault:
        raise Error(
            f"{specialized.location}: this loop over {where} cannot be exported for every length: "
            f"{specialized.loop_fault}. Otherwise export one step with method= and stream it, or "
            f"fix that size with {cure}."
        ) from None
    if specialized.cause is Cause.PYTHON:
        raise Error(
            f"{specialized.location}: Python loops or branches here on the size of {where}, and a "
            "graph would freeze that. Export one step with method= and stream it, or fix that size "
            f"with {cure}."
        ) from None
    warn(
        f"{specialized.location}: this can be exported for one size only, so {where} is fixed at "
        f"{axis.size_in(probe.example)}. To accept that, pass {cure}."
    )


def _untraceable(stop: Untraceable) -> Error:
    cause = stop.__cause__
    summary = str(cause).strip().partition("\n")[0]
    return Error(
        f"{stop.location}: PyTorch cannot trace this ({type(cause).__name__}: {summary}). Fix the "
        "inputs' sizes with shapes=, or export the rest of the model with method=."
    )
