"""From a module to a graph that agrees with it: trace, follow the other branches, and verify."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gate8.display.progress import Progress
from gate8.errors import Error, warn
from gate8.nn_module import ModelModule
from gate8.torch.capture import formulas, ports
from gate8.torch.capture.branch_samples import Branch, SampleFinder
from gate8.torch.capture.branches import CannotCombine, combine, refusal_for
from gate8.torch.capture.entry_point import Tensors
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

# For the other sides of branches. Sizes that would need more are refused when they come.
_MOST_TRACES = 40
_MOST_TRACED_NODES = 60_000
_MOST_FAILURES = 8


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
    tracer = Tracer(probe.entry.on(swapped), probe.example, probe.growing, streams=not may_branch)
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
            if not tracer.announces_itself:  # libraries skip their shortcuts for a tracer
                tracer.announces_itself = True
                continue
            raise Error(
                f"{stop.location}: Python needs a value here that depends on the data, for a "
                "branch, a loop or a size, and a graph would freeze it. Use torch.where, or export "
                "one step with method= and keep the loop or the branch outside."
            ) from None
        except Untraceable as stop:
            if not undecided.difference(probe.growing):
                raise _untraceable(stop) from stop.__cause__
            probe.fixed.update(undecided.difference(probe.growing))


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
        self._branches: list[Branch] = []
        self._finder = SampleFinder(probe, groups)

    def follow(self, trace: Trace) -> Capture:
        self._tie_equal_sizes(trace)
        first, stepped = self._translate(trace)
        self._progress.advance("Comparing with the module")
        self._check = self._verification([first])
        is_apart = not first.may_be_taken_at(first.sizes_in(self._probe.example))
        if fault := self._check.disagreement(trace.sample, repeats=is_apart):
            raise self._check.mismatch(trace.sample, fault)
        self._branches.append(first)
        self._cover_example()
        self._follow_other_sides()
        self._verify_further(first)
        first.translation.builder.graph = self._check.graph
        if narrowed := [x for branch in self._branches for x in branch.translation.narrowed]:
            warn(
                f"{narrowed[0]}: the model computes in float64 here, and the export in float32. If "
                "those digits matter, as in a time stamp, do that step outside the model."
            )
        return Capture(first.translation, stepped)

    def _verification(self, branches: Sequence[Branch]) -> Verification:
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

    def _translate(self, trace: Trace) -> tuple[Branch, list[str]]:
        translation = translate(trace)
        stepped = ports.add_ports(translation, trace, self._probe, self._groups)
        branch = Branch(trace, translation)
        squeezes = [test for test in translation.tests if test.condition.cause is Cause.SQUEEZE]
        if squeezes:
            unchecked = Verification(self._probe, translation.builder.graph, self._tolerance)
            harmless = [test for test in squeezes if self._is_harmless(branch, test, unchecked)]
            translation.tests = [test for test in translation.tests if test not in harmless]
        return branch, stepped

    def _is_harmless(self, branch: Branch, squeeze: Test, unchecked: Verification) -> bool:
        """Whether the results stay the same if a free axis of size 1 is not squeezed away."""
        broken, example = squeeze.condition.formula, self._probe.example
        found = self._finder.breaking(branch, broken, branch.forks)
        samples, sizes = [found] if found else [], branch.sizes_in(example)
        if branch.holds(broken, sizes) is False and branch.may_be_taken_at(sizes):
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

    def _follow_other_sides(self) -> None:
        first = self._branches[0]
        allowed = min(_MOST_TRACES, _MOST_TRACED_NODES // len(first.trace.graph.nodes) + 1)
        failures = 0
        for count, sample in enumerate(self._other_sides()):
            if count == allowed:
                cause = "there are too many ways through the branches on sizes to store them all"
                cure = "Pad the input to a multiple of the strides first, or pass shapes=."
            elif failures == _MOST_FAILURES:
                cause = (
                    f"{failures} sides of branches on sizes could not be exported, and the rest "
                )
                cause += "were not tried"
                cure = "For sizes that you need, export again with an example that has them."
            else:
                failures += not self._add_branch(sample)
                continue
            broken = self._broken_by(self._check.refusal(sample))
            place = broken.location if broken else "the model"
            warn(f"{place}: {cause}, so some sizes will be refused. {cure}")
            return

    def _other_sides(self) -> Iterator[Tensors]:
        """Samples that no branch takes yet. Each new branch may lead to more."""
        for branch in self._branches:  # grows on the way
            for index, fork in enumerate(forks := branch.forks):
                if sample := self._finder.breaking(branch, fork, forks[:index], self._branches):
                    yield sample
        yield from self._finder.refused(self._branches[0], self._lacks_a_branch)

    def _lacks_a_branch(self, sample: Tensors) -> bool:
        broken = self._broken_by(self._check.refusal(sample))
        return broken is not None and broken.cause is Cause.PYTHON

    def _add_branch(self, sample: Tensors) -> bool:
        """False if the sample's way through the code cannot be exported, and so stays refused."""
        self._progress.advance("Tracing another branch")
        try:
            branch, _ = self._translate(self._tracer.trace_like(self._branches[0].trace, sample))
            check = self._verification([*self._branches, branch])
        except (TraceStopped, CannotCombine, Error):
            return False
        earlier = [other.trace.sample for other in self._branches]
        if check.disagreement(sample, repeats=True) or any(map(check.refusal, earlier)):
            return False
        self._branches.append(branch)
        self._check = check
        return True

    def _verify_further(self, first: Branch) -> None:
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
