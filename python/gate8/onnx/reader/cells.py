"""GRU, LSTM and RNN as loops, for what the recurrent layers of the C core lack: other activations,
`clip` and peepholes. The products are Linear layers under the node's name, in ONNX's gate order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gate8.errors import Error
from gate8.graph.loops import Scanned, begin_loop
from gate8.onnx.reader.activations import Activation
from gate8.onnx.reader.node import OnnxNode, Results

State = list[str]  # hidden and, for an LSTM, cell: [batch, width]

_WEIGHT, _RECURRENCE, _BIAS, _LENGTHS, _HIDDEN, _CELL, _PEEPHOLES = range(1, 8)


@dataclass
class _Cell:
    """One direction. Each step takes its input's sums and the state to the next state."""

    node: OnnxNode
    direction: int
    activations: list[Activation]

    def own(self, index: int, parts: int = 1) -> list[str]:
        """This direction's share of an input, cut into equal parts; "" for each if it is absent."""
        if not self.node.input(index):
            return [""] * parts
        whole = self.node.emit("Gather", self.node.input(index), np.int64(self.direction), axis=0)
        return self.split(whole, parts, axis=0) if parts > 1 else [whole]

    def split(self, x: str, parts: int, axis: int = -1) -> list[str]:
        """Into equal parts."""
        return self.node.emit_many("Split", parts, x, axis=axis, num_outputs=parts)

    def linear(self, x: str, weight: str, bias: str) -> str:
        """A product that the report shows as part of the recurrent layer."""
        return self.node.emit("Linear", x, weight, "", bias, kind=self.node.op)

    def hidden_sums(self, hidden: str) -> str:
        """Of all the gates."""
        return self.linear(hidden, self.own(_RECURRENCE)[0], self.own(_BIAS, 2)[1])

    def gate(self, activation: int, sums: str, *more: str) -> str:
        """An activation of the clipped total."""
        for term in filter(None, more):
            sums = self.node.emit("Add", sums, term)
        if (limit := self.node.attributes.get("clip")) is not None:
            sums = self.node.emit("Clip", sums, np.float32(-limit), np.float32(limit))
        return self.activations[activation].apply(self.node, sums)

    def rnn(self, inputs: str, state: State) -> State:
        """One step."""
        return [self.gate(0, inputs, self.hidden_sums(state[0]))]

    def gru(self, inputs: str, state: State) -> State:
        """One step."""
        emit, (hidden,), given = self.node.emit, state, self.split(inputs, 3)
        if self.node.attributes.get("linear_before_reset"):
            sums = self.split(self.hidden_sums(hidden), 3)
            kept = emit("Mul", self.gate(0, given[1], sums[1]), sums[2])
        else:
            weights, biases = self.own(_RECURRENCE, 3), self.own(_BIAS, 6)[3:]
            first = (part[0] and emit("Concat", *part[:2], axis=0) for part in (weights, biases))
            sums = self.split(self.linear(hidden, *first), 2)
            reset = emit("Mul", self.gate(0, given[1], sums[1]), hidden)
            kept = self.linear(reset, weights[2], biases[2])
        update, candidate = self.gate(0, given[0], sums[0]), self.gate(1, given[2], kept)
        fresh = emit("Mul", emit("Sub", np.float32(1), update), candidate)
        return [emit("Add", fresh, emit("Mul", update, hidden))]

    def lstm(self, inputs: str, state: State) -> State:
        """One step. As in ONNX Runtime, `clip` does not bound the cell."""
        emit, (hidden, cell), peepholes = self.node.emit, state, self.own(_PEEPHOLES, 3)
        sums = self.split(emit("Add", inputs, self.hidden_sums(hidden)), 4)

        def gate(index: int, seen: str) -> str:
            return self.gate(
                0, sums[index], peepholes[index] and emit("Mul", peepholes[index], seen)
            )

        admit, is_coupled = gate(0, cell), self.node.attributes.get("input_forget")
        forget = emit("Sub", np.float32(1), admit) if is_coupled else gate(2, cell)
        cell = emit("Add", emit("Mul", forget, cell), emit("Mul", admit, self.gate(1, sums[3])))
        return [emit("Mul", gate(1, cell), self.activations[2].apply(self.node, cell)), cell]


def _activations(node: OnnxNode, usual: tuple[str, ...]) -> Iterator[Activation]:
    """Those that have an alpha or a beta take the next one from its list."""
    names = node.attributes.get("activations", usual)
    if len(names) < len(usual):
        raise Error(f"malformed: it needs {len(usual)} activations")
    lists = {key: iter(node.attributes.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    for activation in map(Activation, names[: len(usual)]):
        for key in lists.keys() & activation.parameters.keys():
            activation.parameters[key] = next(lists[key], activation.parameters[key])
        yield activation


def _initial_state(cell: _Cell, time: int) -> State:
    node, state = cell.node, []
    for index in (_HIDDEN, _CELL) if node.op == "LSTM" else (_HIDDEN,):
        if node.input(index):
            state.append(
                node.emit("Gather", node.input(index), np.int64(cell.direction), axis=time)
            )
        else:
            batch = node.emit("Shape", node.inputs[0], start=1 - time, end=2 - time)
            width = node.emit("Shape", node.inputs[_RECURRENCE], start=2)
            state.append(
                node.emit("Expand", np.float32(0), node.emit("Concat", batch, width, axis=0))
            )
    return state


def _run(cell: _Cell, time: int, reverse: bool) -> list[str]:
    """One direction's outputs along the axis `time`, and its final state."""
    node, emit, x = cell.node, cell.node.emit, cell.node.inputs[0]
    sums = cell.linear(x, cell.own(_WEIGHT)[0], cell.own(_BIAS, 2)[0])
    sequences = [Scanned(sums, time, reverse)]
    if node.input(_LENGTHS):
        steps = emit(
            "Unsqueeze", emit("Range", np.int64(0), node.size(x, time), np.int64(1)), [1, 2]
        )
        lengths = emit("Unsqueeze", node.cast(node.input(_LENGTHS), "int64"), [1])
        sequences.append(Scanned(emit("Less", steps, lengths), 0, reverse))
    initial = _initial_state(cell, time)
    step = {"GRU": cell.gru, "LSTM": cell.lstm, "RNN": cell.rnn}[node.op]

    loop = begin_loop(node.builder, initial, sequences, name=node.name, guard=node.guard)
    following = step(loop.slices[0], loop.current)
    y = following[0]
    for is_live in loop.slices[1:]:
        y = emit("Where", is_live, y, np.float32(0))
        following = [
            emit("Where", is_live, *pair) for pair in zip(following, loop.current, strict=True)
        ]
    ended = loop.end(following, [Scanned(y, time, reverse)])
    return [*ended.stacks, *ended.final]


def lower_as_loops(node: OnnxNode, reversals: list[bool], usual: tuple[str, ...]) -> Results:
    """`reversals` has an entry for each direction, and `usual` the default activations of one."""
    activations = list(_activations(node, usual * len(reversals)))
    time = int(bool(node.attributes.get("layout")))
    runs = [
        _run(_Cell(node, at, activations[at * len(usual) :]), time, reverse)
        for at, reverse in enumerate(reversals)
    ]

    def joined(parts: tuple[str, ...], axis: int) -> str:
        return node.emit("Concat", *(node.emit("Unsqueeze", x, [axis]) for x in parts), axis=axis)

    outputs, *finals = zip(*runs, strict=True)
    return [joined(outputs, time + 1), *(joined(parts, time) for parts in finals)]
