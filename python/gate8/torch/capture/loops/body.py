"""One loop in the recorded program: its body, its two ends, and the forms that suit a graph.

The first step has been recorded by itself, and the body stands for each later one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import fx

from gate8.torch.capture.formulas import Formula, Size, apply, resolve, substitute, truth_of
from gate8.torch.capture.loops.first_step import find_starts, repeat_at_any_step
from gate8.torch.capture.loops.hints import Growth
from gate8.torch.capture.loops.steps import Step, slope_of, steps_in
from gate8.torch.capture.program import Program, TensorType, flatten, symbols_of
from gate8.torch.internals import tracer

aten = torch.ops.aten

_NUMBER = TensorType((), torch.int64)
_FLAG = TensorType((), torch.bool)
_CONCATENATIONS = (aten.cat.default, aten.concat.default, aten.concatenate.default)
_ENDLESS = 2**62  # as a slice's end


def loop_begin(*_arguments: Any) -> None:
    """(count or None, initial values, sequences) -> step, current values, slices.

    A sequence is a tuple of a tensor, an axis and whether it runs backwards.
    """


def loop_end(*_arguments: Any) -> None:
    """(step, next values, items) -> final values, stacks. An item is a tuple like a sequence."""


@dataclass(eq=False)
class Carried:
    """A value that each step hands to the next."""

    first: fx.Node  # after the first step
    current: fx.Node
    following: fx.Node | None = None
    final: fx.Node | None = None
    growth: Growth | None = None


@dataclass(eq=False)
class Stacked:
    """A result of each step."""

    item: fx.Node
    first: fx.Node | None  # what may be the first step's
    reverse: bool = False
    axis: int = 0
    stack: fx.Node | None = None


class Appended(NamedTuple):
    """A tensor that each step makes longer with `cat`."""

    stacked: Stacked
    before_first: list[fx.Node]  # what stands in front of `stacked.first`


def _type_of(node: fx.Node) -> TensorType:
    kind: TensorType = node.meta["val"]
    return kind


def _with_size(kind: TensorType, axis: int, *sizes: Size, dropped: int = 1) -> TensorType:
    return TensorType((*kind.sizes[:axis], *sizes, *kind.sizes[axis + dropped :]), kind.dtype)


def _arguments(node: fx.Node) -> list[Any]:
    """In order, defaults included."""
    defaults = tracer.parameters_of(node.target)
    given = defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)
    return [resolve(value) for value in given.values()]


def _is_whole(start: Any, end: Any, stride: Any) -> bool:
    return not start and stride == 1 and (end is None or isinstance(end, int) and end >= _ENDLESS)


def _joined_along(node: fx.Node, axis: int) -> list[fx.Node]:
    """The node's pieces if it is a `cat` along this axis; else itself."""
    if node.target not in _CONCATENATIONS:
        return [node]
    pieces, dim = _arguments(node)
    return list(pieces) if dim % len(_type_of(node).shape) == axis else [node]


def may_be_cut_short(node: fx.Node) -> bool:
    """Whether it is a slice with an end, whose width depends on the size of its axis."""
    if node.target is not aten.slice.Tensor:
        return False
    _, axis, start, end, _ = _arguments(node)
    is_bounded = isinstance(start or 0, int) and isinstance(end, int) and end < _ENDLESS
    return is_bounded and not isinstance(_type_of(node).shape[axis], int)


def nodes_after(marker: fx.Node) -> Iterator[fx.Node]:
    while (marker := marker.next).op != "root":
        yield marker


@dataclass
class Body:
    """Open from its creation until `close`."""

    program: Program
    count: Formula  # of all steps, the first one too
    before_first: fx.Node  # the last node in front of the first step
    carried: list[Carried] = field(default_factory=list)
    stacked: list[Stacked] = field(default_factory=list)
    has_first_step: bool = False  # once closed: whether the loop runs that too

    def __post_init__(self) -> None:
        self._begin = self.program.call(loop_begin, (self.count, [], []), {}, [_NUMBER])
        self._begin.meta.update(depends_on_data=True, count=self.count)
        self._number = self.program.pick(self._begin, 0)
        self.step = Step(self.count, (self._number, None))
        self.nodes: list[fx.Node] = []  # once closed: those that change from step to step

    def carry(self, first: fx.Node, growth: Growth | None = None) -> Carried:
        kind = _type_of(first)
        if growth:
            size = kind.shape[growth.axis] + (self.step - 1) * growth.width
            kind = _with_size(kind, growth.axis, size)
        self.carried.append(Carried(first, self._add_output(kind), growth=growth))
        self.carried[-1].current.meta["inputs"] |= first.meta["inputs"]
        return self.carried[-1]

    def collect(self, one: Carried) -> Appended | None:
        """Stacks what a growing value gains instead of carrying it; None if anything reads it."""
        assert one.growth is not None and one.following is not None
        (axis, width), longer = one.growth, one.following
        pieces = _joined_along(longer, axis)
        if len(pieces) != 2 or pieces[0] is not one.current or pieces[1] is one.current:
            return None
        if longer.users or len(one.current.users) > 1 or _type_of(pieces[1]).shape[axis] != width:
            return None
        if _type_of(pieces[1]).dtype != _type_of(longer).dtype:
            return None
        self.carried.remove(one)
        for node in (longer, one.current):
            self.program.graph.erase_node(node)
        *before, first = _joined_along(one.first, axis)
        self.stacked.append(Stacked(pieces[1], first))
        return Appended(self.stacked[-1], before)

    def changes_shape(self) -> fx.Node | None:
        """A node whose shape depends on the step, if there is one."""
        for node in nodes_after(self._begin):
            sizes = (size for kind in flatten(node.meta["val"]) if kind for size in kind.shape)
            if self.step in steps_in(*sizes):
                return node
        return None

    def close(self, streams: bool) -> None:
        """Sets each `final` and `stack`. The carried values have their `following` by now."""
        self._drop_identities()
        for one in self.carried:
            if one.following is one.current:
                self._replace(one.current, one.first)
                one.final = one.first
        changing = [one for one in self.carried if one.final is None]
        initial = self._take_in_first_step(changing, streams)
        self.first, self.turns = (0, self.count) if self.has_first_step else (1, self.count - 1)
        self._move_invariants_out()
        self._index_by_position()
        filled = {one: found for one in initial if (found := self._filled_by_steps(one))}
        self._end({one: initial[one] for one in initial if one not in filled})
        for one, (stacked, start) in filled.items():
            one.final = self._filled(initial[one], stacked, start)

    def _add_output(self, kind: TensorType) -> fx.Node:
        self._begin.meta["val"].append(kind)
        with self.program.graph.inserting_after(self._begin):
            return self.program.pick(self._begin, len(self._begin.meta["val"]) - 1)

    def _call(self, target: Any, kind: TensorType, *args: Any, **kwargs: Any) -> fx.Node:
        return self.program.call(target, args, kwargs, kind)

    def _replace(self, old: fx.Node, new: fx.Node) -> None:
        old.replace_all_uses_with(new)
        for one in self.carried:
            one.first = new if one.first is old else one.first
            one.following = new if one.following is old else one.following
        for each in self.stacked:
            each.item = new if each.item is old else each.item
            each.first = new if each.first is old else each.first

    def _drop_identities(self) -> None:
        """They would hide what is read and written, as the `:` of `x[:, t]` does."""
        for node in nodes_after(self.before_first):
            takes_all = node.target is aten.slice.Tensor and _is_whole(*_arguments(node)[2:])
            if takes_all or node.target in (aten.alias.default, aten.detach.default):
                self._replace(node, _arguments(node)[0])
            elif node.target is aten.slice_scatter.default and _is_whole(*_arguments(node)[3:]):
                self._replace(node, _arguments(node)[1])

    def _take_in_first_step(self, changing: list[Carried], streams: bool) -> dict[Carried, fx.Node]:
        """Lets the loop run the first step too, if the body can. Returns what it starts from."""
        pairs: list[tuple[Any, Any]] = [(one.following, one.first) for one in changing]
        pairs += [(each.item, each.first) for each in self.stacked]
        starts = find_starts(pairs, [one.current for one in changing], self.step)
        if starts is None and streams and (flag := self._choose_first_step(changing)):
            changing, starts = [*changing, flag], {flag.current: True}
        self.has_first_step = starts is not None
        if starts is None:
            with self.program.graph.inserting_after(self._number):
                self.step.source = (self._call(aten.add.Tensor, _NUMBER, self._number, 1), None)
            return {one: one.first for one in changing}
        with self.program.graph.inserting_before(self._begin):
            return {one: self._shaped(starts.get(one.current, 0), one.current) for one in changing}

    def _choose_first_step(self, changing: list[Carried]) -> Carried | None:
        """Has each step compute a first step too, and keep that while a carried flag is set."""
        pairs: list[Any] = [(one.following, one.first) for one in changing]
        pairs += [(each.item, each.first) for each in self.stacked]
        if any(
            first is None or _type_of(own).shape != _type_of(first).shape for own, first in pairs
        ):
            return None
        if any(_type_of(own).dtype != _type_of(first).dtype for own, first in pairs):
            return None
        first_step = takewhile(lambda node: node is not self._begin, nodes_after(self.before_first))
        if (copies := repeat_at_any_step(self.program, list(first_step), self.step)) is None:
            return None
        is_later = self._call(aten.full.default, _FLAG, [], False, dtype=torch.bool)
        flag = self.carry(is_later)
        flag.following = is_later
        chosen = {
            (own, first): self._call(
                aten.where.self, _type_of(own), flag.current, copies.get(first, first), own
            )
            for own, first in pairs
        }
        for one in changing:
            one.following = chosen[one.following, one.first]
        for each in self.stacked:
            each.item = chosen[each.item, each.first]
        return flag

    def _shaped(self, start: Any, like: fx.Node) -> fx.Node:
        kind = _type_of(like)
        if not isinstance(start, fx.Node):
            return self._call(aten.full.default, kind, list(kind.shape), start, dtype=kind.dtype)
        if _type_of(start).shape == kind.shape:
            return start
        return self._call(aten.expand.default, kind, start, list(kind.shape))

    def _move_invariants_out(self) -> None:
        varying = {self._begin}
        for node in list(nodes_after(self._begin)):
            symbols = (x.source[0] for x in symbols_of(node) if isinstance(x.source[0], fx.Node))
            sources = (*node.all_input_nodes, *symbols)
            # An inner loop stays, with its body, which depends on its beginning.
            if node.target is loop_begin or not varying.isdisjoint(sources):
                varying.add(node)
            else:
                self._begin.prepend(node)

    def _index_by_position(self) -> None:
        """A graph's slice has fixed bounds, so a moving one becomes a lookup of its positions."""
        for node in list(nodes_after(self._begin)):
            is_written = node.target is aten.slice_scatter.default
            if not is_written and node.target not in (aten.slice.Tensor, aten.narrow.default):
                continue
            x, *rest = _arguments(node)
            part = rest.pop(0) if is_written else node
            axis, start = rest[0] % len(_type_of(x).shape), rest[1]
            if self.step in steps_in(start):
                stride = rest[3] if len(rest) > 3 else 1
                with self.program.graph.inserting_before(node):
                    self._replace(node, self._by_position(node, x, part, (axis, start, stride)))

    def _by_position(self, node: fx.Node, x: fx.Node, part: fx.Node, place: Any) -> fx.Node:
        """Reads `part` from `x` if that is the node, and else writes it there."""
        (axis, start, stride), kind = place, _type_of(node)
        width, frame = _type_of(part).shape[axis], _with_size(_type_of(part), axis)
        if width == 1 and part is node:
            row = self._call(aten.select.int, frame, x, axis, start)
            return self._call(aten.unsqueeze.default, kind, row, axis)
        if width == 1:
            row = self._call(aten.squeeze.dims, frame, part, [axis])
            return self._call(aten.select_scatter.default, kind, x, row, axis, start)
        positions = self._positions(start, width, stride)
        if part is node:
            return self._call(aten.index_select.default, kind, x, axis, positions)
        return self._call(aten.index_copy.default, kind, x, axis, positions, part)

    def _positions(self, start: Size, count: Size, stride: Size = 1) -> fx.Node:
        kind = TensorType((count,), torch.int64)
        offsets = self._call(aten.arange.start_step, kind, 0, count * stride, stride)
        return self._call(aten.add.Tensor, kind, offsets, start)

    def _walk(self, index: Any) -> tuple[Size, bool] | None:
        """For an index that moves one place a step: its least value, and whether it falls."""
        slope = slope_of(index, self.step) if steps_in(index)[-1:] == [self.step] else None
        if slope not in (1, -1):
            return None
        least: Any = substitute(index, {self.step: self.first if slope == 1 else self.count - 1})
        least = resolve(least)
        return (least, slope == -1) if truth_of(apply("le", 0, least)) else None

    def _is_used(self, node: fx.Node) -> bool:
        """Whether a result of the step depends on it."""
        results = {*(one.following for one in self.carried), *(x.item for x in self.stacked)}
        reached = [node]
        seen = {node}
        for one in reached:  # grows on the way
            if one in results or "symbol" in one.meta:
                return True
            reached += one.users.keys() - seen
            seen.update(one.users)
        return False

    def _filled_by_steps(self, one: Carried) -> tuple[Stacked, Size] | None:
        """For a tensor of which each step writes one slice and reads none: those, and the first."""
        write = one.following
        if write is None or write.target is not aten.select_scatter.default:
            return None
        x, row, axis, index = _arguments(write)
        reads = [user for user in (*one.current.users, *write.users) if user is not write]
        others = [x.following for x in self.carried if x is not one] + [
            x.item for x in self.stacked
        ]
        walk = self._walk(index)
        if x is not one.current or not walk or x in others or write in others:
            return None
        if any(map(self._is_used, reads)):
            return None
        self.stacked.append(Stacked(row, None, walk[1], axis % len(_type_of(x).shape)))
        return self.stacked[-1], walk[0]

    def _filled(self, start: fx.Node, stacked: Stacked, least: Size) -> fx.Node:
        assert stacked.stack is not None
        kind, axis = _type_of(start), stacked.axis
        if least == 0 and kind.shape[axis] is resolve(self.turns):
            return stacked.stack
        positions = self._positions(least, self.turns)
        return self._call(aten.index_copy.default, kind, start, axis, positions, stacked.stack)

    def _scan_inputs(self) -> list[tuple[fx.Node, int, bool]]:
        """Turns each `x[t]` of an outer `x` into a slice that the loop hands out."""
        inside = set(nodes_after(self._begin))
        slices: dict[tuple[fx.Node, int, Size, bool], fx.Node] = {}
        for node in list(nodes_after(self._begin)):
            if (
                node.target is aten.select.int
                and node.args[0] not in inside
                and self._is_used(node)
            ):
                x, axis, index = _arguments(node)
                if walk := self._walk(index):
                    key = (x, axis % len(_type_of(x).shape), *walk)
                    slices[key] = slices.get(key) or self._add_output(_type_of(node))
                    self._replace(node, slices[key])
        with self.program.graph.inserting_before(self._begin):
            return [(self._range(x, axis, least), axis, back) for x, axis, least, back in slices]

    def _range(self, x: fx.Node, axis: int, least: Size) -> fx.Node:
        if least == 0 and _type_of(x).shape[axis] is resolve(self.turns):
            return x
        kind = _with_size(_type_of(x), axis, self.turns)
        return self._call(aten.slice.Tensor, kind, x, axis, least, least + self.turns)

    def _store_by_position(self) -> None:
        for node in list(nodes_after(self._begin)):
            if node.target is aten.select_scatter.default:
                x, row, axis, index = _arguments(node)
                if self.step in steps_in(index):
                    axis %= len(_type_of(x).shape)
                    with self.program.graph.inserting_before(node):
                        frame = _with_size(_type_of(x), axis, 1)
                        part = self._call(aten.unsqueeze.default, frame, row, axis)
                        where = (x, axis, self._positions(index, 1), part)
                        self._replace(
                            node, self._call(aten.index_copy.default, _type_of(x), *where)
                        )

    def _end(self, initial: dict[Carried, fx.Node]) -> None:
        self._store_by_position()
        read = [one for one in initial if self._is_used(one.current)]
        kept = list(read)
        twins = {}  # values that no step reads, and that end as another does
        for one in initial:
            twin = next((x for x in kept if x.following is one.following), None)
            if one not in read and twin and (self.has_first_step or twin.first is one.first):
                twins[one] = twin
            elif one not in read:
                kept.append(one)

        self._begin.meta["val"] = [_NUMBER]
        for one in kept:
            self._begin.meta["val"].append(_type_of(one.current))
            one.current.args = (self._begin, len(self._begin.meta["val"]) - 1)
        sequences = self._scan_inputs()
        is_implied = any(x.target is not aten.slice.Tensor for x, _, _ in sequences)
        count = None if is_implied else self.turns
        given: Any = (count, [initial[one] for one in kept], sequences)
        self._begin.args = given
        self.nodes = list(nodes_after(self._begin))

        kinds = [_type_of(one.current) for one in kept]
        kinds += [_with_size(_type_of(x.item), x.axis, self.turns, dropped=0) for x in self.stacked]
        items = [(each.item, each.axis, each.reverse) for each in self.stacked]
        arguments = (self._number, [one.following for one in kept], items)
        self.end = self.program.call(loop_end, arguments, {}, kinds)
        for index, one in enumerate(kept):
            one.final = self.program.pick(self.end, index)
        for index, each in enumerate(self.stacked, len(kept)):
            each.stack = self.program.pick(self.end, index)
        for one, twin in twins.items():
            one.final = twin.final
