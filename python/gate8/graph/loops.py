"""A loop's two nodes, written and read by the names of their parts.

`src/ops/control/loop.h` says what each part means.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gate8.graph import Attribute, Node
from gate8.graph.builder import GraphBuilder


class Scanned(NamedTuple):
    """A sequence that a loop runs along, or an item that it stacks."""

    value: str
    axis: int = 0
    reverse: bool = False


@dataclass(frozen=True)
class LoopEnd:
    """The parts of a LoopEnd node."""

    go_on: str
    following: list[str]
    items: list[Scanned]
    taken: str
    final: list[str]
    stacks: list[str]

    @staticmethod
    def of(node: Node) -> "LoopEnd":
        """Takes the node apart."""
        [carried] = node.ints("carried", [0])
        (_, _, go_on, *inputs), (taken, *outputs) = node.inputs, node.outputs
        following, items = inputs[carried : 2 * carried], _scanned(node, inputs[2 * carried :])
        return LoopEnd(go_on, following, items, taken, outputs[:carried], outputs[carried:])


@dataclass(frozen=True)
class LoopBegin:
    """The parts of a LoopBegin node."""

    count: str
    limit: str
    initial: list[str]
    sequences: list[Scanned]
    step: str
    current: list[str]
    slices: list[str]

    @staticmethod
    def of(node: Node) -> "LoopBegin":
        """Takes the node apart."""
        [carried] = node.ints("carried", [0])
        (count, limit, *inputs), (_, step, *outputs) = node.inputs, node.outputs
        initial, sequences = inputs[:carried], _scanned(node, inputs[carried:])
        current, slices = outputs[:carried], outputs[carried:]
        return LoopBegin(count, limit, initial, sequences, step, current, slices)


class OpenLoop:
    """A loop whose body is being written."""

    def __init__(self, builder: GraphBuilder, begin: Node) -> None:
        self._builder, self._begin = builder, begin
        parts = LoopBegin.of(begin)
        self.step, self.current, self.slices = parts.step, parts.current, parts.slices

    def move_invariants_out(self) -> None:
        """Puts the nodes that no step changes in front of the loop, where all may read them."""
        nodes = self._builder.graph.nodes
        start = next(index for index, node in enumerate(nodes) if node is self._begin)
        varying: set[str] = set()
        before, inside = [], []
        for node in nodes[start:]:
            if node.op == "LoopBegin" or not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
                inside.append(node)
            else:
                before.append(node)
        nodes[start:] = [*before, *inside]

    def end(
        self, following: Sequence[str], items: Sequence[Scanned] = (), go_on: str = ""
    ) -> LoopEnd:
        """Appends the LoopEnd. `following` has the next value of each carried one."""
        name, guard = self._begin.name, self._begin.guard
        inputs = [*self._begin.outputs[:2], go_on, *self.current, *following]
        inputs += [item.value for item in items]
        roles = ["taken", *["final"] * len(following), *["stack"] * len(items)]
        outputs = [f"{name}.{role}" for role in roles]
        attributes = _attributes(following, items)
        self._builder.add_node("LoopEnd", inputs, outputs, attributes, name=name, guard=guard)
        return LoopEnd.of(self._builder.graph.nodes[-1])


def begin_loop(
    builder: GraphBuilder,
    initial: Sequence[str] = (),
    sequences: Sequence[Scanned] = (),
    *,
    count: str = "",
    limit: str = "",
    name: str = "",
    guard: str = "",
) -> OpenLoop:
    """Appends a LoopBegin. Add the body's nodes next, and then call `end` on the result."""
    name = name or "loop"
    inputs = [count, limit, *initial, *(sequence.value for sequence in sequences)]
    roles = ["steps", "step", *["current"] * len(initial), *["slice"] * len(sequences)]
    attributes = _attributes(initial, sequences)
    outputs = [f"{name}.{role}" for role in roles]
    builder.add_node("LoopBegin", inputs, outputs, attributes, name=name, guard=guard)
    return OpenLoop(builder, builder.graph.nodes[-1])


def _attributes(carried: Sequence[str], scanned: Sequence[Scanned]) -> dict[str, Attribute]:
    return {
        "carried": len(carried),
        "axes": [one.axis for one in scanned],
        "reversed": [int(one.reverse) for one in scanned],
    }


def _scanned(node: Node, values: Sequence[str]) -> list[Scanned]:
    axes, reverse = (node.ints(name) + [0] * len(values) for name in ("axes", "reversed"))
    return [Scanned(value, axes[i], bool(reverse[i])) for i, value in enumerate(values)]
