"""Measures a graph from outside: which axes of its values follow which free size, and how."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TypeAlias

import torch

from gate8 import _core
from gate8.graph import Graph, Port
from gate8.torch.capture.builder import Builder, dtype_name
from gate8.torch.capture.entry_point import Tensors
from gate8.torch.capture.ports import free_axes
from gate8.torch.capture.shape_probing import stretched
from gate8.torch.capture.verification import Arrays, run_stream

Sizes: TypeAlias = dict[str, tuple[int, ...]]  # of each value

RECURRENT = ("GRU", "LSTM", "RNN")

_PORTS_AT_ONCE = 1000  # a graph has at most 1024 outputs


class Probe:
    """The graph as it is now, with every value as an output."""

    def __init__(self, g: Builder) -> None:
        graph = g.graph
        dtypes = {port.value: port.dtype for port in (*graph.inputs, *graph.states)} | {
            name: dtype_name(g.dtypes.get(name, torch.float32))
            for node in graph.nodes
            for name in node.outputs
            if name
        }
        ports = [Port(name, dtype) for name, dtype in dtypes.items()]
        self._parts: list[tuple[_core.Engine, Graph]] = []
        for first in range(0, len(ports), _PORTS_AT_ONCE):
            outputs = ports[first : first + _PORTS_AT_ONCE]
            part = replace(graph, outputs=outputs, states=list(graph.states))
            self._parts.append((part.build(), part))

    def shapes(self, sample: Tensors) -> Sizes:
        return {
            port.name: shape
            for engine, part in self._parts
            for port, (_, shape) in zip(
                part.outputs, engine.shapes(*(sample[x.name] for x in part.inputs)), strict=True
            )
        }

    def stream(self, calls: Sequence[Tensors]) -> list[Arrays]:
        """Every value on each call, from the initial state."""
        results: list[Arrays] = [{} for _ in calls]
        for engine, part in self._parts:
            for result, values in zip(results, run_stream(engine, part, calls, {}), strict=True):
                result.update(values)
        return results


def resized(graph: Graph, sample: Tensors, name: str, size: int) -> Tensors:
    """The inputs with another value for one free size."""
    result = dict(sample)
    for tensor, number in free_axes(graph)[name]:
        result[tensor] = stretched(result[tensor], number, size)
    return result


def lengths_among(graph: Graph, sample: Tensors) -> list[str]:
    """The inputs that count frames: those that a recurrent layer takes so, or that are named so."""
    sources = origins(graph)
    taken = {
        x for node in graph.nodes if node.op in RECURRENT for x in sources.get(node.inputs[1], ())
    }
    return [
        name
        for name, x in sample.items()
        if x.ndim == 1 and x.dtype in (torch.int32, torch.int64)
        if name in taken or "len" in name.lower()
    ]


@dataclass(frozen=True)
class TimeAxis:
    """An axis whose size is `rate` times a free size, plus `extra`."""

    axis: int
    rate: Fraction
    extra: Fraction


def time_axes(short: Sizes, long: Sizes, first: int, second: int) -> dict[str, list[TimeAxis]]:
    """The axes of each value that moved, when a free size went from `first` to `second`."""

    def moved(before: Sequence[int], after: Sequence[int]) -> Iterator[TimeAxis]:
        for axis, (a, b) in enumerate(zip(before, after, strict=True)):
            if a != b:
                rate = Fraction(b - a, second - first)
                yield TimeAxis(axis, rate, a - rate * first)

    return {name: list(moved(shape, long[name])) for name, shape in short.items()}


def least_chunk(found: Mapping[str, list[TimeAxis]]) -> int:
    """The fewest frames of input that give every value a whole number of frames."""
    return math.lcm(*(timing.rate.denominator for value in found.values() for timing in value))


def origins(graph: Graph) -> dict[str, set[str]]:
    """For each value, the inputs and state whose contents it depends on; their shapes aside."""
    found = {port.value: {port.name} for port in (*graph.inputs, *graph.states)}
    for node in graph.nodes:
        read = [] if node.op in ("Shape", "Size") else node.inputs
        found |= dict.fromkeys(node.outputs, {x for name in read for x in found.get(name, ())})
    return found | {"": set()}
