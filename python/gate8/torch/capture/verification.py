"""Compares the graph with the module that it was traced from."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import torch

from gate8 import _core
from gate8.errors import Error
from gate8.graph import Array, Graph
from gate8.torch.capture.entry_point import Tensors
from gate8.torch.capture.locations import Location
from gate8.torch.capture.ports import free_axes
from gate8.torch.capture.recorder import Condition, Specialized, Trace
from gate8.torch.capture.shape_probing import Axis, ShapeProbe, other_sizes, randomized

Arrays: TypeAlias = dict[str, Array]

# The most that results may differ, as a share of their size. In a quantized model, a float call
# that rounds another way can move the next layer's input by a whole step.
FLOAT_TOLERANCE = 1e-3
QUANTIZED_TOLERANCE = 2e-2

_CALLS = 3
_MOST_ELEMENTS = 2**24  # in a sample that is made to try the other side of a branch
_LARGEST_PROBE = 600  # the same for a shape function's condition, as a size


def difference(expected: Array, actual: Array) -> float:
    """The error's share of the values; of integers, the share that differ."""
    if expected.ndim < actual.ndim:  # the module squeezed an axis that the graph keeps free
        expected, actual = expected.squeeze(), actual.squeeze()
    if expected.shape != actual.shape:
        return math.inf
    if expected.dtype.kind != "f":
        return float(np.sum(expected != actual) / max(expected.size, 1))
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return math.inf
    wanted = expected[finite].astype(np.float64)
    error = np.linalg.norm(wanted - actual[finite])
    share = float(error / (np.linalg.norm(wanted) + 1e-2 * math.sqrt(wanted.size) + 1e-30))
    return math.inf if math.isnan(share) else share


def run_stream(
    engine: _core.Engine, graph: Graph, calls: Sequence[Mapping[str, Any]], start: Mapping[str, Any]
) -> list[Arrays]:
    """The outputs of each call. With an empty `start`, from the initial state."""
    session = engine.session()
    if start and graph.states:
        session.set_state(*(start[port.name] for port in graph.states))
    names = [port.name for port in graph.outputs]
    results = [session.run(*(call[port.name] for port in graph.inputs)) for call in calls]
    return [dict(zip(names, result, strict=True)) for result in results]


def _arrays(tensors: Tensors) -> Arrays:
    return {
        name: (x.float() if x.is_floating_point() else x).numpy().copy()
        for name, x in tensors.items()
    }


@dataclass(frozen=True)
class Verification:
    """A graph whose ports are still those of the trace, beside its module."""

    probe: ShapeProbe
    trace: Trace
    graph: Graph
    engine: _core.Engine
    tolerance: float

    def run(self, traced: Tensors) -> None:
        """Raises `Specialized` if the graph holds at some sizes only, and `Error` if at none."""
        if disagreement := self._disagreement(traced):
            raise self._mismatch(traced, disagreement)
        example = self.probe.example
        if disagreement := self._disagreement(example):
            self._raise_for(example, disagreement)
        if self.graph.states and (disagreement := self._disagreement(example, from_the_start=True)):
            raise Error(
                f"{', '.join(self.probe.entry.state_names())}: the first call does not act as if "
                f"this state were zeros, or what it is now ({disagreement}). Give the module its "
                "initial state as tensors before you export."
            )
        third = traced
        for axes in self._groups().values():
            trials = (self.probe.attempt(third, axes, n) for n in other_sizes(third, axes[0]))
            third = next((trial.sample for trial in trials if trial), third)
        if third is not traced and (disagreement := self._disagreement(third)):
            self._raise_for(third, disagreement)
        self._try_other_sides(traced)

    def _groups(self) -> dict[Any, list[Axis]]:
        """The axes that have each symbol as their size."""
        groups: dict[Any, list[Axis]] = {}
        for axis, formula in self.trace.formulas.items():
            if getattr(formula, "is_symbol", False):
                groups.setdefault(formula, []).append(axis)
        return groups

    def _holds(self, condition: Condition, sample: Tensors) -> bool:
        return self._holds_at(
            condition, {s: x[0].size_in(sample) for s, x in self._groups().items()}
        )

    @staticmethod
    def _holds_at(condition: Condition, sizes: Mapping[Any, int]) -> bool:
        try:
            return bool(condition.formula.subs(sizes))
        except (TypeError, ZeroDivisionError, AssertionError):
            return True  # it depends on data, or is undefined

    def _try_other_sides(self, traced: Tensors) -> None:
        """For each condition that the trace relied on, compare at sizes where it does not hold."""
        groups, tried = self._groups(), set()
        sizes = {symbol: axes[0].size_in(traced) for symbol, axes in groups.items()}
        conditions = {(x.formula, x.by_python): x for x in reversed(self.trace.conditions)}
        for condition in sorted(conditions.values(), key=lambda x: not x.by_python):
            for symbol in condition.formula.free_symbols & groups.keys():
                breaking = (
                    size
                    for size in _boundary_sizes(condition, sizes[symbol])
                    if not self._holds_at(condition, sizes | {symbol: size})
                )
                for size in islice(breaking, 4 if condition.by_python else 1):
                    if (symbol, size) not in tried:
                        tried.add((symbol, size))
                        self._try(condition, traced, groups[symbol], size)

    def _try(self, condition: Condition, traced: Tensors, axes: list[Axis], size: int) -> None:
        if not condition.by_python and size > _LARGEST_PROBE:
            return
        if sum(traced[x.tensor].numel() // x.size_in(traced) for x in axes) * size > _MOST_ELEMENTS:
            if condition.by_python and not condition.location.code.startswith("assert "):
                raise Specialized(condition.location, axes, "python")
            return
        trial = self.probe.attempt(traced, axes, size)
        # A graph that refuses a size which only a shape function cared about misleads nobody.
        if trial and self._disagreement(trial.sample, may_refuse=not condition.by_python):
            raise Specialized(
                condition.location, axes, "python" if condition.by_python else "operator"
            )

    def _raise_for(self, sample: Tensors, disagreement: str) -> None:
        groups = self._groups()
        for condition in sorted(self.trace.conditions, key=lambda x: not x.by_python):
            if not self._holds(condition, sample):
                axes = [axis for s in condition.formula.free_symbols for axis in groups.get(s, ())]
                raise Specialized(
                    condition.location, axes, "python" if condition.by_python else "operator"
                )
        # After a bare squeeze(), the module may treat an axis of size 1 in a way of its own.
        if ones := [axes for axes in groups.values() if axes[0].size_in(sample) == 1]:
            raise Specialized(Location(), ones[0], "operator")
        raise self._mismatch(sample, disagreement)

    def _mismatch(self, sample: Tensors, disagreement: str) -> Error:
        shapes = ", ".join(
            f"{name} {tuple(sample[name].shape)}" for name in self.probe.entry.inputs
        )
        changing = ", ".join(self.probe.entry.state.layout.python_values)
        cure = (
            f"Python changes {changing} on each call: keep that in a tensor, so that it is state."
            if changing
            else "The module may use something that a trace cannot see, such as a global variable "
            "or a random number. Export less of it with method=, or fix sizes with shapes=."
        )
        return Error(
            f"the exported model differs from the module, given {shapes}: {disagreement}. {cure}"
        )

    def _disagreement(
        self, sample: Tensors, from_the_start: bool = False, may_refuse: bool = False
    ) -> str:
        """How the graph differs from the module at this sample's sizes, if it does."""
        # Several calls on the example also show whether the module remembers anything else.
        remembers = self.graph.states or sample is self.probe.example
        calls = [randomized(sample, seed) for seed in range(_CALLS if remembers else 1)]
        if sample is self.probe.example:
            calls[0] = sample
        try:
            expected = self._module(calls, from_the_start)
        except Exception:  # the user's code may insist on the example's own values
            calls = [sample]
            expected = self._module(calls, from_the_start)
        try:
            actual = run_stream(self.engine, self.graph, calls, {} if from_the_start else calls[0])
        except Error as refusal:
            return "" if may_refuse else str(refusal)
        for index, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
            for name in wanted:
                error = difference(wanted[name], got[name])
                if error <= self.tolerance:
                    continue
                if wanted[name].size != got[name].size:
                    return f"{name} has shape {got[name].shape}, not {wanted[name].shape}"
                perturbed = self._module([_perturbed(call) for call in calls], from_the_start)
                if not error <= 3 * difference(wanted[name], perturbed[index][name]) < math.inf:
                    return f"{name} is off by {error:.1%}" + (f" on call {index + 1}" * bool(index))
        return ""

    def _module(self, calls: Sequence[Tensors], from_the_start: bool) -> list[Arrays]:
        entry = self.probe.entry
        torch.manual_seed(0)  # so that a random number does not pass for ill conditioning
        entry.state.restore()
        first = entry.step(calls[0]) if from_the_start else entry.run(calls[0]).outputs
        return [_arrays(first), *(_arrays(entry.step(call)) for call in calls[1:])]


def _perturbed(sample: Tensors) -> Tensors:
    """Nearly the same floats. What this changes in a result, rounding may change too."""
    return {
        name: x * (1 + 1e-4 * torch.arange(x.numel()).cos().reshape(x.shape))
        if x.is_floating_point()
        else x
        for name, x in sample.items()
    }


def _boundary_sizes(condition: Condition, size: int) -> Iterator[int]:
    """Sizes at which a condition is likely to turn."""
    numbers = sorted({abs(int(atom)) for atom in condition.formula.atoms() if atom.is_Integer})
    near = [size + 1, size - 1, *(n + step for n in numbers for step in (0, 1, -1, n))]
    near += [*(size + n for n in numbers), *(size - size % n + n for n in numbers if n)]
    near += [2 * size, size // 2, 3, 2, 1, *(size << shift for shift in range(2, 12))]
    return (candidate for candidate in dict.fromkeys(near) if candidate >= 1)


def find_batch(graph: Graph, sample: Tensors, tolerance: float) -> str | None:
    """The first free size whose rows never mix: `run_streams` joins streams along it."""
    engine = graph.build(simplify=True)
    calls = [_arrays(randomized(sample, seed)) for seed in range(2 if graph.states else 1)]
    for name, axes in free_axes(graph).items():
        if axes[0].number > 1 or not any(name in (port.shape or ()) for port in graph.outputs):
            continue
        rows = [axes[0].size_in(sample) - 1, 0, 0]
        try:
            whole = _stream_and_state(engine, graph, calls)
            picked = [_pick(graph.inputs, call, name, rows) for call in calls]
            part = _stream_and_state(engine, graph, picked)
            wanted = _pick([*graph.outputs, *graph.states], whole, name, rows)
        except Error:
            continue
        ports = [port for port in (*graph.outputs, *graph.states) if name in (port.shape or ())]
        if all(difference(wanted[port.name], part[port.name]) <= tolerance for port in ports):
            return name
    return None


def _stream_and_state(engine: _core.Engine, graph: Graph, calls: Sequence[Arrays]) -> Arrays:
    """The last call's outputs, and the state after it."""
    session = engine.session()
    outputs = [session.run(*(call[port.name] for port in graph.inputs)) for call in calls][-1]
    names = [port.name for port in (*graph.outputs, *graph.states)]
    return dict(zip(names, (*outputs, *session.get_state()), strict=True))


def _pick(ports: Sequence[Any], arrays: Arrays, size: str, rows: list[int]) -> Arrays:
    return {
        port.name: arrays[port.name].take(rows, port.shape.index(size))
        if size in port.shape
        else arrays[port.name]
        for port in ports
    }
