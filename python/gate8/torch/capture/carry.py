"""`carry=True`: rewrites a graph of whole clips into one that may be fed in chunks.

Whatever the clip starts from becomes state: a recurrent layer's first hidden state, and frames that
are put in front of a signal, as padding is for a causal convolution. Then the two graphs are
compared, and the first node whose result depends on the chunking is refused.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gate8.errors import Error
from gate8.graph import Array, Node, Port
from gate8.torch.capture import ports, timeline
from gate8.torch.capture.aten.shapes import product
from gate8.torch.capture.builder import END, Builder, Size, Value
from gate8.torch.capture.entry_point import Tensors
from gate8.torch.capture.shape_probing import Axis, ShapeProbe, randomized, stretched
from gate8.torch.capture.timeline import RECURRENT, Probe, TimeAxis, resized
from gate8.torch.capture.translation import Translation
from gate8.torch.capture.verification import Arrays, difference

_STATES = ("hidden", "cell")
_TOLERANCE = 1e-6  # both graphs do the same arithmetic
_LEAST_CLIP = 8  # chunks in the clip that is compared
_LONGER_THAN_STRIDES = 1024  # frames


@dataclass(frozen=True)
class _NewState:
    """New state. A size such as batch x bands is two axes of its port, so that it can follow."""

    g: Builder
    port: Port
    sizes: list[list[int | str]]  # the port's sizes, for each axis of the value

    def read(self) -> Value:
        state = Value(self.g, self.port.value, getattr(torch, self.port.dtype))
        if len(self.sizes) == len(self.port.shape or ()):
            return state
        shape: list[Size] = []
        first = 0
        for parts in self.sizes:
            shape.append(product([self.g.size(state, first + n) for n in range(len(parts))]))
            first += len(parts)
        return self.g.reshape(state, shape)

    def write(self, value: Value) -> None:
        if len(self.sizes) != len(self.port.shape or ()):
            value = self.g.op("Reshape", value, self.g.shape(replace(value, name=self.port.value)))
        self.port.next = value.name


class Carry:
    """One rewrite of one graph."""

    def __init__(
        self, translation: Translation, probe: ShapeProbe, sizes: Mapping[Axis, int]
    ) -> None:
        self.g, self.graph = translation.builder, translation.builder.graph
        self.locations = translation.locations
        self.example = {port.name: probe.example[port.name] for port in self.graph.inputs}
        self.free = {
            name: axes[0].size_in(self.example)
            for name, axes in ports.free_axes(self.graph).items()
        }
        self.fixed = {
            name: self.free[name]
            for name, axes in ports.free_axes(self.graph).items()
            if any(axis in sizes for axis in axes)
        }
        self.origins = timeline.origins(self.graph)
        self.lengths = timeline.lengths_among(self.graph, self.example)
        self.whole = Probe(self.g)
        self.shapes = self.whole.shapes(self.example)
        self.values = self.whole.stream([self.example])[0]
        self.follows = {name: self._measure(name) for name in self.free}
        self.time = max(self.free, key=self._likeness_to_time, default="")
        if self.time and not self._likeness_to_time(self.time):
            self.time = ""
        self.time_axes = self.follows.pop(self.time, {})
        self.chunk = timeline.least_chunk(self.time_axes)

    def apply(self) -> None:
        rewrites: dict[str, Callable[[Node], None]] = {
            **dict.fromkeys(RECURRENT, self._carry_recurrence),
            "Concat": self._carry_prefix,
            "Conv": self._carry_convolution,
            "ConvTranspose": self._carry_overlap,
            "Pad": self._carry_padding,
        }
        self.original, self.graph.nodes = self.graph.nodes, []
        if self.chunk > 1:
            self._require_multiples(self.chunk)
        for node in self.original:
            self.g.label = node.name
            rewrites.get(node.op, self.graph.nodes.append)(node)
        if self.time:
            self._compare(self.chunk)
        ports.replace_sizes(self.g, self.fixed)

    def sample(self, traced: Tensors) -> Tensors:
        """Inputs that the rewritten graph takes, with the traced sizes where those are free."""
        sample = {port.name: traced[port.name] for port in self.graph.inputs}
        for port in self.graph.inputs:
            for number, size in enumerate(port.shape or ()):
                if isinstance(size, int):
                    sample[port.name] = stretched(sample[port.name], number, size)
        if self.time in ports.free_axes(self.graph):
            sample = resized(self.graph, sample, self.time, _LEAST_CLIP * self.chunk)
        return self._spanning(sample, self.fixed.get(self.time, _LEAST_CLIP * self.chunk))

    def _spanning(self, sample: Tensors, frames: int) -> Tensors:
        """The sample with every sequence this long."""
        lengths = self.lengths if self.time else []
        return sample | {name: torch.full_like(sample[name], frames) for name in lengths}

    def _measure(self, name: str) -> dict[str, list[TimeAxis]]:
        """How each value follows a free size, measured at multiples of the strides along it."""

        def at(size: int) -> Tensors:
            sample = resized(self.graph, self.example, name, size)
            spans = [x for x in self.lengths if Axis(x, 0) not in ports.free_axes(self.graph)[name]]
            return sample | {x: torch.full_like(sample[x], size) for x in spans}

        def between(first: int, second: int) -> dict[str, list[TimeAxis]]:
            short, long = (self.whole.shapes(at(size)) for size in (first, second))
            return timeline.time_axes(short, long, first, second)

        size = self.free[name]
        strided = [node for node in self.graph.nodes if math.prod(node.ints("strides")) > 1]
        factor = 2 + _LONGER_THAN_STRIDES // size if strided else 2
        try:
            rough = between(size, size * factor)
            strides = [
                node.ints("strides")[timing.axis - 2]
                for node in strided
                for timing in rough.get(node.inputs[0], [])
                if timing.axis >= 2 and node.op != "ConvTranspose"
            ]
            base = math.lcm(size, math.prod(strides)) * (1 if size >= 64 else 64 // size)
            return between(base, 2 * base)
        except Error:  # the size has a limit, such as the length of a table of positions
            for first, second in ((size, 2 * size), (max(size // 2, 1), size)):
                with suppress(Error, ZeroDivisionError):
                    if any((found := between(first, second)).values()):
                        return found
            self.fixed[name] = size
            return {}

    def _likeness_to_time(self, name: str) -> tuple[int, ...]:
        """Counts the nodes that treat this size as time, the surest signs first."""
        signs = [0, 0, 0]
        for node in self.graph.nodes:
            axes = [timing.axis for timing in self.follows[name].get(node.input(0), [])]
            if node.op in RECURRENT and _steps_axis(node) in axes:
                signs[0 if _runs_forward(node) else 2] += 1
            elif node.op in ("Conv", "Pad"):
                signs[1] += any(self._leads(node, axis) for axis in axes)
            signs[2] += node.op.startswith("Conv") and any(axis >= 2 for axis in axes)
        first_axis = ports.free_axes(self.graph)[name][0].number
        elsewhere = any(node.op in RECURRENT for node in self.graph.nodes)
        return (*signs, first_axis) if any(signs) or (first_axis and not elsewhere) else ()

    def _leads(self, node: Node, axis: int) -> bool:
        """Whether the node pads this axis as one does for a causal convolution."""
        before, after = self._padding(node, axis)
        covers = node.op == "Conv" and axis >= 2 and before >= self._span(node, axis) - 1
        return before > 0 and (before > after or covers)

    def _known(self, name: str) -> Array:
        """What a value is for the example."""
        value: Any = (
            self.graph.constants[name] if name in self.graph.constants else self.values[name]
        )
        return np.asarray(value)

    def _padding(self, node: Node, axis: int) -> tuple[int, int]:
        if node.op == "Pad":
            pads = [] if node.input(3) else self._known(node.inputs[1]).tolist()
        else:
            pads, axis = node.ints("pads"), axis - 2
        return (pads[axis], pads[len(pads) // 2 + axis]) if pads and axis >= 0 else (0, 0)

    def _span(self, node: Node, axis: int) -> int:
        taps = self.graph.constants[node.inputs[1]].shape[axis - 1]
        return int((taps - 1) * node.ints("dilations", [1, 1])[axis - 2] + 1)

    def _time_axis(self, node: Node, index: int = 0) -> TimeAxis | None:
        """The time axis of one of the node's inputs."""
        return next(iter(self.time_axes.get(node.input(index), [])), None)

    def _refusal(self, node: Node, reason: str) -> Error:
        location = self.locations.get(node.outputs[0])
        where = (
            str(location)
            if location and location.module
            else f"{node.name}, {location or 'the model'}"
        )
        return Error(f"{where}: carry=True cannot stream this {node.op}: {reason}")

    def _carry_recurrence(self, node: Node) -> None:
        axes = [timing.axis for timing in self.time_axes.get(node.inputs[0], [])]
        kept = []
        if not self.time or _steps_axis(node) in axes:
            if not _runs_forward(node):
                raise self._refusal(
                    node, "it runs backwards too, and so needs future frames. Use a one-way layer."
                )
            for kind, index, final in zip(_STATES, (2, 3), node.outputs[1:], strict=False):
                first = node.inputs[index]
                if self._is_constant_start(node, first):
                    initial = self._known(first) if first else np.zeros_like(self.values[final])
                    state = self._add_state(f"{node.name}.{kind}", final, initial)
                    node.inputs[index] = state.read().name
                    kept.append((state, final))
        self.graph.nodes.append(node)
        for state, final in kept:
            state.write(self._value(final))

    def _is_constant_start(self, node: Node, first: str) -> bool:
        """False if the model carries this state already."""
        sources = self.origins.get(first, set())
        if sources and sources <= self.example.keys():
            raise self._refusal(
                node,
                f"its first state comes from {', '.join(sorted(sources))}. Pair that input with "
                "the final state through state=, or leave it out of the example.",
            )
        return not sources

    def _carry_convolution(self, node: Node) -> None:
        timing = self._time_axis_in_space(node)
        if timing:
            axis, (before, after) = timing.axis, self._padding(node, timing.axis)
            stride = node.ints("strides", [1, 1])[axis - 2]
            ahead = self._span(node, axis) - stride - before - timing.extra
            if ahead > 0:
                raise self._refusal(
                    node,
                    f"it needs {ahead} future frames. A causal convolution has all of its padding "
                    "in front of the signal.",
                )
            if before:
                self._require_zeros(node, node.attributes.get("pad_mode", "zeros") == "zeros")
                node.inputs[0] = self._after_history(node, node.inputs[0], axis, before, 0).name
                self._set_padding(node, axis, 0, 0 if self._skip_trimming(node, axis) else after)
        self.graph.nodes.append(node)

    def _time_axis_in_space(self, node: Node) -> TimeAxis | None:
        if not self.time and any(
            self._leads(node, axis) for axis in range(len(self.shapes[node.inputs[0]]))
        ):
            raise self._refusal(node, "the model works at one length only, so no axis is time.")
        return next((x for x in self.time_axes.get(node.inputs[0], []) if x.axis >= 2), None)

    def _skip_trimming(self, node: Node, axis: int) -> bool:
        """If the frames that the padding at the end makes are cut off at once, drop that cut."""
        [output] = node.outputs
        readers = [
            other for other in self.original if output in other.inputs and other.op != "Shape"
        ]
        wanted = list(self.shapes[output])
        wanted[axis] -= self._padding(node, axis)[1]
        if (
            len(readers) != 1
            or readers[0].op != "Slice"
            or list(self.shapes[readers[0].outputs[0]]) != wanted
            or math.prod(node.ints("strides")) > 1
            or any(port.value == output for port in self.graph.outputs)
        ):
            return False
        readers[0].op, readers[0].inputs = "Identity", [output]
        return True

    def _carry_overlap(self, node: Node) -> None:
        """Past inputs of a transposed convolution still reach the outputs of this chunk."""
        timing = next((x for x in self.time_axes.get(node.inputs[0], []) if x.axis >= 2), None)
        if timing and not timing.extra and not self._padding(node, timing.axis)[0]:
            axis = timing.axis
            stride = node.ints("strides", [1, 1])[axis - 2]
            if frames := (self._span(node, axis) - 1) // stride:
                node.inputs[0] = self._after_history(node, node.inputs[0], axis, frames, 0).name
                self._set_padding(node, axis, frames * stride, self._padding(node, axis)[1])
        self.graph.nodes.append(node)

    def _carry_padding(self, node: Node) -> None:
        self._time_axis_in_space(node)
        timing = self._time_axis(node)
        if timing and (before := self._padding(node, timing.axis)[0]) > 0:
            self._require_zeros(node, node.attributes["mode"] == "constant")
            filling = self._known(node.inputs[2]).item() if node.input(2) else 0
            joined = self._after_history(node, node.inputs[0], timing.axis, before, filling)
            carried = [0] * len(self._known(node.inputs[1]))
            carried[timing.axis] = before
            rest = self.g.op("Sub", Value(self.g, node.inputs[1], torch.int64), carried)
            node.inputs[:2] = joined.name, rest.name
        self.graph.nodes.append(node)

    def _carry_prefix(self, node: Node) -> None:
        """Constant frames that are joined to the front of a signal."""
        timing, prefix = self._time_axis(node, 1), node.inputs[0]
        constant = not self.origins.get(prefix) and not self.time_axes.get(prefix)
        if timing and constant and len(node.inputs) == 2 and node.ints("axis") == [timing.axis]:
            first = self._known(prefix)
            frames = first.shape[timing.axis]
            joined = self._after_history(node, node.inputs[1], timing.axis, frames, first)
            node.op, node.inputs, node.attributes = "Identity", [joined.name], {}
        self.graph.nodes.append(node)

    def _require_zeros(self, node: Node, is_constant: bool) -> None:
        if not is_constant:
            raise self._refusal(
                node, "its padding is made from the signal, and so needs future frames. Use zeros."
            )

    def _set_padding(self, node: Node, axis: int, before: int, after: int) -> None:
        axes = len(self.shapes[node.outputs[0]]) - 2
        pads = node.ints("pads", [0] * 2 * axes)
        pads[axis - 2], pads[axes + axis - 2] = before, after
        node.attributes["pads"] = pads

    def _value(self, name: str) -> Value:
        return Value(self.g, name, torch.from_numpy(self.values[name]).dtype)

    def _after_history(self, node: Node, signal: str, axis: int, frames: int, first: Any) -> Value:
        """The signal behind its last `frames` frames, which are `first` at the start."""
        shape = [*self.shapes[signal][:axis], frames, *self.shapes[signal][axis + 1 :]]
        initial = np.broadcast_to(np.asarray(first, self.values[signal].dtype), shape)
        location = self.locations.get(node.outputs[0])
        owner = (
            node.name
            if node.op.startswith("Conv") or not location
            else location.module or node.name
        )
        state = self._add_state(f"{owner}.history", signal, initial)
        joined = self.g.op("Concat", state.read(), self._value(signal), axis=axis)
        state.write(self.g.slice(joined, axis, -frames, END))
        return joined

    def _add_state(self, name: str, like: str, initial: Array) -> _NewState:
        """State whose free sizes are those of the value `like`, time aside."""
        sizes: list[list[int | str]] = [[size] for size in initial.shape]
        for free, found in self.follows.items():
            for timing in [] if free in self.fixed else found.get(like, []):
                whole = timing.rate.denominator == 1 and not timing.extra
                if whole and isinstance(sizes[timing.axis][0], int):
                    sizes[timing.axis] = [free] if timing.rate == 1 else [free, int(timing.rate)]
                else:
                    self.fixed[free] = self.free[free]
        shape = tuple(size for axis in sizes for size in axis)
        name = ports.state_name(self.graph, name)
        port = Port(name, initial.dtype.name, shape, self.g.fresh(name))
        self.graph.states.append(port)
        stored = initial.reshape([self.free[x] if isinstance(x, str) else x for x in shape])
        ports.set_initial(self.g, port, ports.first_rows(port, stored))
        return _NewState(self.g, port, sizes)

    def _require_multiples(self, chunk: int) -> None:
        """Another length would shift the strides against the signal: make it an error."""
        axis = ports.free_axes(self.graph)[self.time][0]
        port = next(port for port in self.graph.inputs if port.name == axis.tensor)
        g, given = self.g, self._value(port.value)
        g.label = f"{port.name} (a stream takes multiples of {chunk} frames)"
        frames = g.op("Range", 0, g.size(given, axis.number), 1)
        count = g.op("Size", g.reshape(frames, [-1, chunk]))
        sizes = [
            count if n == axis.number else g.size(given, n) for n in range(len(port.shape or ()))
        ]
        checked = g.reshape(given, sizes)
        for node in self.original:
            node.inputs = [checked.name if name == given.name else name for name in node.inputs]
        tables: list[dict[str, Any]] = [self.values, self.shapes, self.time_axes, self.origins]
        for facts in (*tables, *self.follows.values()):
            facts[checked.name] = facts.get(given.name, [])

    def _compare(self, chunk: int) -> None:
        """Refuse the first node that gives other results for chunks than for the whole clip."""
        clip = self.example
        for name in self.free.keys() - self.fixed.keys() - {self.time}:
            if ports.free_axes(self.graph)[name][0].number <= 1:
                clip = resized(self.graph, clip, name, 1)
        frames = max(_LEAST_CLIP, -(-self.free[self.time] // chunk)) * chunk
        clip = randomized(self._spanning(resized(self.graph, clip, self.time, frames), frames), 0)
        cuts = [0, chunk, 2 * chunk, 5 * chunk, frames - chunk, frames]
        calls = [self._cut(clip, start, end) for start, end in zip(cuts, cuts[1:], strict=False)]
        expected = self.whole.stream([clip])[0]
        try:
            actual = Probe(self.g).stream(calls)
        except Error as cause:
            raise Error(f"carry=True: the model cannot take a chunk of {chunk}: {cause}") from cause
        outputs = {port.value for port in self.graph.outputs}
        # A decision, such as an argmax, may hide a difference in what it is made from.
        exposing = all(port.dtype == "float32" for port in self.graph.outputs)
        if exposing and not any(self._differs(name, expected, actual) for name in outputs):
            return
        for node in self.original:
            compared = [x for x in node.outputs if x in outputs or self._is_comparable(x)]
            if any(self._differs(name, expected, actual) for name in compared):
                raise self._refusal(
                    node,
                    "its result depends on future frames, or on more of the clip than can be "
                    "carried. Export what comes before it with method=, and do the rest outside.",
                )

    def _cut(self, clip: Tensors, start: int, end: int) -> Tensors:
        part = self._spanning(clip, end - start)
        for name, number in ports.free_axes(self.graph)[self.time]:
            part[name] = clip[name].narrow(number, start, end - start)
        return part

    def _is_comparable(self, name: str) -> bool:
        """Whether a value depends on the signal, and has only the frames of this chunk, if any."""
        time_axes = self.time_axes.get(name, [])
        is_signal = bool(self.origins[name] - {*self.lengths})
        return is_signal and len(time_axes) <= 1 and not any(x.extra for x in time_axes)

    def _differs(self, name: str, expected: Arrays, actual: list[Arrays]) -> bool:
        if name not in expected:  # a constant
            return False
        time_axes = self.time_axes.get(name, [])
        if len(time_axes) > 1:
            return True
        pieces = [call[name] for call in actual]
        joined = np.concatenate(pieces, time_axes[0].axis) if time_axes else pieces[-1]
        return difference(expected[name], joined) > _TOLERANCE


def _steps_axis(node: Node) -> int:
    return node.ints("batch_first", [0])[0]


def _runs_forward(node: Node) -> bool:
    return node.attributes.get("direction", "forward") == "forward"
