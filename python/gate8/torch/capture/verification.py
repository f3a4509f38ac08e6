"""Compares the graph with the module that it was traced from."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from gate8 import _core
from gate8.errors import Error
from gate8.graph import Array, Graph
from gate8.torch.capture.entry_point import Tensors
from gate8.torch.capture.shape_probing import ShapeProbe, randomized

Arrays: TypeAlias = dict[str, Array]

# The most that results may differ, as a share of their size. In a quantized model, a float call
# that rounds another way can move the next layer's input by a whole step.
FLOAT_TOLERANCE = 1e-3
QUANTIZED_TOLERANCE = 2e-2

_CALLS = 3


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


class Verification:
    """A graph whose ports are still those of the trace, beside its module."""

    def __init__(self, probe: ShapeProbe, graph: Graph, tolerance: float) -> None:
        self.probe, self.graph, self.tolerance = probe, graph, tolerance
        self.engine = graph.build(simplify=True)

    def refusal(self, sample: Tensors) -> str:
        """The graph's error for a sample of these sizes, if it has one. Nothing runs."""
        try:
            self.engine.shapes(*(sample[port.name] for port in self.graph.inputs))
        except Error as refusal:
            return str(refusal)
        return ""

    def mismatch(self, sample: Tensors, disagreement: str) -> Error:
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

    def disagreement(
        self, sample: Tensors, repeats: bool = False, from_the_start: bool = False
    ) -> str:
        """How the graph differs from the module at this sample's sizes, if it does.

        With `repeats`, a second call shows whether the module remembers more than its state.
        """
        count = _CALLS if self.graph.states else 2 if repeats else 1
        calls = [randomized(sample, seed) for seed in range(count)]
        if sample is self.probe.example:
            calls[0] = sample
        try:
            expected = self._module(calls, from_the_start)
        except Exception:  # the user's code may insist on the example's own values
            calls = [sample]
            try:
                expected = self._module(calls, from_the_start)
            except Exception as failure:
                return f"the module itself fails ({type(failure).__name__}: {failure})"
        try:
            actual = run_stream(self.engine, self.graph, calls, {} if from_the_start else calls[0])
        except Error as refusal:
            return str(refusal)
        for index, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
            for name in wanted:
                error = difference(wanted[name], got[name])
                if error <= self.tolerance:
                    continue
                if wanted[name].size != got[name].size:
                    return f"{name} has shape {got[name].shape}, not {wanted[name].shape}"
                again = self._module(calls, from_the_start)[index][name]
                perturbed = self._module([*map(_perturbed, calls)], from_the_start)[index][name]
                # A module that does not repeat itself must not pass for ill conditioned.
                is_steady = not difference(wanted[name], again)
                if not (is_steady and error <= 3 * difference(wanted[name], perturbed) < math.inf):
                    when = f" on call {index + 1}" if index else ""
                    return f"{name} is off by {error:.1%}{when}"
        return ""

    def _module(self, calls: Sequence[Tensors], from_the_start: bool) -> list[Arrays]:
        entry = self.probe.entry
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
