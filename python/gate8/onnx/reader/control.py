"""Lowers If, Loop and Scan, whose subgraphs join the one list of nodes.

An ONNX Loop is more general than it is ever used: Keras carries its weights through it, counts the
steps a second time, and stops by comparing that count. Here it is brought to the form of
`src/ops/control/loop.h`, with a count that is known ahead and sequences that it runs along.
"""

from collections.abc import Hashable, Sequence

import numpy as np
import onnx

from gate8 import _core
from gate8.errors import Error
from gate8.graph import Node
from gate8.graph.loops import OpenLoop, Scanned, begin_loop
from gate8.onnx.reader import sequences
from gate8.onnx.reader.counting import Affine, Comparison, Counting
from gate8.onnx.reader.moving_slices import as_gathers
from gate8.onnx.reader.node import OnnxNode, Results, SequencePart

_TO_THE_END = np.iinfo(np.int64).max


def _subgraph(node: OnnxNode, key: str, inputs: int, outputs: int) -> onnx.GraphProto:
    graph = node.attributes.get(key)
    if not isinstance(graph, onnx.GraphProto) or (len(graph.input), len(graph.output)) != (
        inputs,
        outputs,
    ):
        raise Error(
            f"malformed: its {key} must be a graph with {inputs} inputs and {outputs} outputs"
        )
    return graph


def _tensors(node: OnnxNode, values: Sequence[str]) -> list[str]:
    if any(value in node.builder.sequences for value in values):
        raise Error("a sequence is not supported here")
    return list(values)


def lower_if(node: OnnxNode) -> Results:
    """Each branch goes under a guard, which is absent whenever the If itself is skipped.

    A guard cannot change from one step of a loop to the next. There both branches run."""
    count, condition = len(node.proto.output), node.input(0)
    runs_both = node.builder.changes_by_step(condition)
    results = []
    for key, op in (("then_branch", "Identity"), ("else_branch", "Not")):
        guard = node.guard if runs_both else node.emit(op, condition)
        results.append(
            _tensors(node, node.read_subgraph(_subgraph(node, key, 0, count), {}, guard))
        )
    if not runs_both:
        return node.emit_many("If", count, condition, *results[0], *results[1])
    choice = node.emit("Reshape", condition, [])
    # The Reshape refuses branches of different sizes, which Where would broadcast.
    return [
        node.emit(
            "Where", choice, yes, node.emit("Reshape", no, node.emit("Shape", yes), allowzero=1)
        )
        for yes, no in zip(*results, strict=True)
    ]


class _Body:
    """A loop's body. It is lowered before the loop begins, so that it can be studied first.

    Until then, `stand_ins` name what the LoopBegin will give. Nodes that do not depend on them stay
    in the graph, ahead of the loop.
    """

    def __init__(
        self, node: OnnxNode, graph: onnx.GraphProto, inputs: list[str], stand_ins: list[str]
    ) -> None:
        self._node, self._start = node, len(node.builder.graph.nodes)
        self._stand_ins = stand_ins
        bound = {value.name: given for value, given in zip(graph.input, inputs, strict=True)}
        with node.builder.in_loop(stand_ins) as self._changing:
            self.results = node.read_subgraph(graph, bound, node.guard)
        self.nodes: list[Node] = []
        self.inside: set[str] = set()

    def gather_moving_slices(self, counting: Counting, step: str) -> None:
        """Replaces each Slice whose bounds change, where that can be done."""
        nodes = self._node.builder.graph.nodes
        lowered, nodes[self._start :] = nodes[self._start :], []
        everything = [*lowered, Node("results", self.results, [])]
        for one in lowered:
            moved = None
            if one.op == "Slice" and not self._changing.isdisjoint(one.inputs[1:]):
                readers = [other for other in everything if one.outputs[0] in other.inputs]
                moved = as_gathers(self._node, one, readers, counting, step)
            nodes.append(
                Node("Identity", [moved], one.outputs, {}, one.name, one.guard) if moved else one
            )

    def take_out(self) -> None:
        """Moves the nodes that change from step to step out of the graph, and into `nodes`."""
        nodes = self._node.builder.graph.nodes
        lowered, nodes[self._start :] = nodes[self._start :], []
        self.inside = set(self._stand_ins)
        for one in lowered:
            if one.op == "LoopBegin" or not self.inside.isdisjoint([*one.inputs, one.guard]):
                self.inside.update(one.outputs)
                self.nodes.append(one)
            else:
                nodes.append(one)

    def put_back(self, values: dict[str, str]) -> None:
        """Appends the body behind its LoopBegin. `values` replace stand-ins and nodes' results."""
        node, nodes = self._node, self._node.builder.graph.nodes
        nodes += [
            Node("Identity", [new], [old], {}, node.name, node.guard) for old, new in values.items()
        ]
        nodes += [one for one in self.nodes if one.outputs[0] not in values]


def lower_scan(node: OnnxNode) -> Results:
    """Scan is already a loop of gate8's form."""
    scanned = node.attributes.get("num_scan_inputs", 0)
    if node.opset < 9:
        raise Error("opset 8 is too old; use 9 or later")
    carried = len(node.inputs) - scanned
    if not all(node.inputs) or scanned < 1 or not 0 <= carried <= len(node.proto.output):
        raise Error("malformed: num_scan_inputs does not fit its inputs and outputs")
    graph = _subgraph(node, "body", len(node.inputs), len(node.proto.output))

    def directed(values: list[str], side: str) -> list[Scanned]:
        axes, directions = (
            node.attributes.get(f"scan_{side}_{kind}") or [0] * len(values)
            for kind in ("axes", "directions")
        )
        if not len(axes) == len(directions) == len(values):
            raise Error(f"malformed: it needs an axis and a direction for each scanned {side}")
        return [
            Scanned(x, axis, bool(back))
            for x, axis, back in zip(values, axes, directions, strict=True)
        ]

    stand_ins = [node.builder.fresh(value.name) for value in graph.input]
    body = _Body(node, graph, stand_ins, stand_ins)
    body.take_out()
    results, inputs = _tensors(node, body.results), directed(node.inputs[carried:], "input")
    loop = begin_loop(node.builder, node.inputs[:carried], inputs, name=node.name, guard=node.guard)
    body.put_back(dict(zip(stand_ins, [*loop.current, *loop.slices], strict=True)))
    ended = loop.end(results[:carried], directed(results[carried:], "output"))
    return [*ended.final, *ended.stacks]


def lower_loop(node: OnnxNode) -> Results:
    """See the head of this file."""
    return _Loop(node).lower()


def _passes_through(graph: onnx.GraphProto, source: str, result: str) -> bool:
    copies = {
        one.output[0]: one.input[0]
        for one in graph.node
        if one.op_type == "Identity" and one.input and one.output
    }
    while result != source and result in copies:
        result = copies.pop(result)
    return result == source


class _Loop:
    """One Loop node on its way. Its carried values and its outputs go by their index."""

    def __init__(self, node: OnnxNode) -> None:
        self._node, builder = node, node.builder
        self._initial = node.inputs[2:]
        if not all(self._initial) or len(node.proto.output) < len(self._initial):
            raise Error("malformed: each carried value needs an input and an output")
        graph = _subgraph(node, "body", 2 + len(self._initial), 1 + len(node.proto.output))
        self._step = builder.fresh(graph.input[0].name)
        self._carried: dict[int, str] = {}  # the stand-in of each tensor that changes
        self._lists: list[int] = []  # the sequences that grow
        inputs = [self._step, node.value(np.True_)]
        for index, initial in enumerate(self._initial):
            name = graph.input[2 + index].name
            if _passes_through(graph, name, graph.output[1 + index].name):
                inputs.append(initial)
            elif initial in builder.sequences:
                self._lists.append(index)
                inputs.append(sequences.hold(node, SequencePart("", index)))
            else:
                self._carried[index] = builder.fresh(name)
                inputs.append(self._carried[index])
        self._body = _Body(node, graph, inputs, [self._step, *self._carried.values()])
        self._condition, *self._following = self._body.results

        one = Affine(np.ones((), np.int64), np.zeros((), np.int64))
        self._counting = Counting(builder, {self._step: one})
        for index, current in self._carried.items():
            self._counting.note_counter(current, self._initial[index], self._following[index])
        self._body.gather_moving_slices(self._counting, self._step)
        self._body.take_out()
        self._growing = {index: join for index in self._carried if (join := self._as_append(index))}
        for index, join in self._growing.items():
            del self._carried[index]
            self._body.nodes.remove(join)

        conditions = list(self._counting.conditions(self._condition))
        self._bounds = [found for one in conditions if (found := self._as_bound(one))]
        self._go_on = self._condition if len(self._bounds) < len(conditions) else ""
        most = self._counting.fixed(node.input(0))
        self._most = "" if most is not None and (most > _core.MAX_STEPS).all() else node.input(0)

    def lower(self) -> Results:
        """Appends the loop, and returns the node's outputs."""
        node, items = self._node, self._items()
        loop = self._begin(has_items=bool(items))
        following = _tensors(node, [self._following[index] for index in self._carried])
        ended = loop.end(following, list(items.values()), self._go_on)
        results = dict(enumerate(self._initial)) | dict(
            zip(self._carried, ended.final, strict=True)
        )
        for (index, item), stack in zip(items.items(), ended.stacks, strict=True):
            if self._go_on:
                stack = node.emit(
                    "Slice", stack, [0], node.emit("Reshape", ended.taken, [1]), [item.axis]
                )
            if index in self._lists:
                earlier = node.builder.sequences[self._initial[index]]
                added = (SequencePart(stack, item.axis),)
                stack = sequences.hold(
                    node, *(added + earlier if item.reverse else earlier + added)
                )
            elif index in self._growing:
                parts = SequencePart(self._initial[index]), SequencePart(stack, item.axis)
                stack = sequences.joined(node, parts, self._growing[index].ints("axis")[0])
            results[index] = stack
        return [results.get(index, "") for index in range(len(node.proto.output))]

    def _items(self) -> dict[int, Scanned]:
        """What each step adds to a sequence, a growing tensor, or a scanned output that is used."""
        node, items = self._node, {}
        for index in self._lists:
            parts, earlier = (
                node.builder.sequences.get(self._following[index], ()),
                SequencePart("", index),
            )
            added = [part for part in parts if part != earlier]
            prepends = parts[1:] == (earlier,) and not self._go_on
            if (
                len(parts) != 2
                or len(added) != 1
                or added[0].axis is not None
                or not (prepends or parts[0] == earlier)
            ):
                raise Error("a loop may change a sequence only by adding one tensor in each step")
            axis = sequences.stack_axis_for(node, node.proto.output[index])
            items[index] = Scanned(added[0].value, axis, prepends)
        for index, join in self._growing.items():
            items[index] = Scanned(
                join.inputs[1], sequences.stack_axis(join.ints("axis")[0], is_new=False)
            )
        for index in filter(node.wants, range(len(self._initial), len(self._following))):
            items[index] = Scanned(_tensors(node, self._following[index : index + 1])[0])
        return items

    def _as_append(self, index: int) -> Node | None:
        """The Concat, if all that happens to a carried value is that each step appends to it."""
        current, following = self._carried[index], self._following[index]
        users = [one for one in self._body.nodes if {current, following}.intersection(one.inputs)]
        if (
            len(users) != 1
            or current in self._body.results
            or self._body.results.count(following) > 1
        ):
            return None
        (join,) = users
        is_append = join.op == "Concat" and len(join.inputs) == 2 and join.outputs == [following]
        return join if is_append and join.inputs[0] == current != join.inputs[1] else None

    def _as_bound(self, condition: Comparison | str) -> tuple[Comparison, int] | None:
        """For `step + k < bound` with a bound that stays the same: the comparison, and k."""
        if isinstance(condition, str) or condition.high in self._body.inside:
            return None
        low = self._counting.affine(condition.low)
        if low is None or low.slope.size != 1 or low.slope.item() != 1:
            return None
        return condition, int(low.offset.item())

    def _scanned(self) -> dict[str, tuple[Scanned, bool]]:
        """By result, each Gather that walks along an outer value, and whether it keeps the axis."""
        found = {}
        for one in () if self._go_on else self._body.nodes:
            if (
                one.op != "Gather"
                or one.inputs[0] in self._body.inside
                or one.guard != self._node.guard
            ):
                continue
            index = self._counting.affine(one.inputs[1])
            if index and index.slope.ndim <= 1 and (index.is_just(1, 0) or index.is_just(-1, -1)):
                sequence = Scanned(one.inputs[0], one.ints("axis", [0])[0], index.is_just(-1, -1))
                found[one.outputs[0]] = sequence, index.slope.ndim == 1
        return found

    def _length(self, sequence: Scanned) -> Hashable:
        shape = self._counting.shape(sequence.value)
        return shape[sequence.axis] if -len(shape) <= sequence.axis < len(shape) else sequence

    def _takes_exactly(self, length: Hashable) -> bool:
        """Whether it is proved to take that many steps, whatever the length turns out to be."""
        size = self._counting.size
        for start in self._counting.conditions(self._node.input(1)) if self._node.input(1) else ():
            if isinstance(start, str) or size(start.low) != 0 or size(start.high) != length:
                return False
        # `step + k < length` lets length + 1 - k steps run.
        spares = [
            2 - k - bound.is_strict for bound, k in self._bounds if size(bound.high) == length
        ]
        if len(spares) < len(self._bounds) or min(spares, default=0) < 0:
            return False
        return size(self._most) == length if self._most else 0 in spares

    def _count(self) -> str:
        """The most steps that the trip count and the bounds allow; "" if there is neither."""
        node, emit = self._node, self._node.emit

        def number(value: str) -> str:  # floats hold every count, and do not overflow
            return node.cast(emit("Reshape", value, []), "float32")

        limits = [emit("Max", number(self._most), np.float32(0))] if self._most else []
        for bound, k in self._bounds:
            passing = emit("Ceil" if bound.is_strict else "Floor", number(bound.high))
            steps = emit("Add", passing, np.float32((1 if bound.is_strict else 2) - k))
            limits.append(emit("Max", steps, np.float32(1)))
        return node.cast(emit("Min", *limits), "int64") if limits else ""

    def _extent(self, walked: list[Scanned], *, has_items: bool) -> tuple[str, str, list[Scanned]]:
        """The count, the limit, and the sequences, cut to the count."""
        node, emit = self._node, self._node.emit
        exact = [one for one in walked if self._takes_exactly(self._length(one))]
        if exact:
            length = node.size(exact[0].value, exact[0].axis)
            return "", "", [one if one in exact else self._cut(one, length) for one in walked]
        count, limit = self._count(), ""
        if not count and (has_items or not self._go_on):
            raise Error(
                "nothing bounds its steps, so give it a trip count"
                if self._go_on
                else "it never ends"
            )
        if node.input(1) and any(self._counting.conditions(node.input(1))):
            starts = emit("Reshape", node.input(1), [])
            gated = emit("Where", starts, count or np.int64(_core.MAX_STEPS), np.int64(0))
            count, limit = (count, gated) if self._go_on and not has_items else (gated, "")
        return count, limit, [self._cut(one, count) for one in walked]

    def _cut(self, sequence: Scanned, count: str) -> Scanned:
        """The part of a sequence that so many steps walk."""
        node, (x, axis, reverse) = self._node, sequence
        start, end = node.value([0]), node.emit("Reshape", count, [1])
        if reverse:
            start, end = node.emit("Sub", node.size(x, axis), end), node.value([_TO_THE_END])
        return Scanned(node.emit("Slice", x, start, end, [axis]), axis, reverse)

    def _begin(self, *, has_items: bool) -> OpenLoop:
        """Appends the LoopBegin and the body."""
        node, scanned = self._node, self._scanned()
        walked = list(dict.fromkeys(sequence for sequence, _ in scanned.values()))
        count, limit, cut = self._extent(walked, has_items=has_items)
        initial = [self._initial[index] for index in self._carried]
        loop = begin_loop(
            node.builder, initial, cut, count=count, limit=limit, name=node.name, guard=node.guard
        )
        values = {
            self._step: loop.step,
            **dict(zip(self._carried.values(), loop.current, strict=True)),
        }
        for result, (sequence, keeps_axis) in scanned.items():
            piece = loop.slices[walked.index(sequence)]
            values[result] = node.emit("Unsqueeze", piece, [sequence.axis]) if keeps_axis else piece
        self._body.put_back(values)
        return loop
