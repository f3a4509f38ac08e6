"""Finds what one Python loop carries from step to step, and proves that it carries nothing else.

After the first step, each tensor that has changed is replaced by a new one that stands for any
value, each counter by a formula of the step, and each list that has grown by a `TracedList`. The
body then runs once more. If all the rest of the state is as it was, every later step does the same.
"""

import gc
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType, MethodType
from typing import Any, NoReturn

import torch
from torch import Tensor, fx

from gate8.errors import Error
from gate8.torch.capture.formulas import apply, substitute, value_of
from gate8.torch.capture.loops.body import (
    Appended,
    Body,
    Carried,
    Stacked,
    may_be_cut_short,
    nodes_after,
)
from gate8.torch.capture.loops.frames import ForStatement
from gate8.torch.capture.loops.hints import Growth, Hints, growth_between
from gate8.torch.capture.loops.lists import Items, OpenStep, Slices, TracedList
from gate8.torch.capture.loops.python_state import Entry, GlobalNames, Path, Snapshot, describe
from gate8.torch.capture.loops.steps import steps_in
from gate8.torch.capture.program import Slot
from gate8.torch.capture.recorder import Recorder
from gate8.torch.internals import eager, tracer
from gate8.torch.internals.size_node import SYMBOLIC, expression_of, symbolic

_PLAIN = (bool, int, float, complex, str, bytes, range, torch.dtype, torch.device)


@dataclass
class _Variable:
    """A carried tensor that is replaced in each step, as opposed to being written to."""

    carried: Carried
    first: Tensor
    current: Tensor
    following: Tensor | None = None


def _is_integer(value: object) -> bool:
    return type(value) in (int, torch.SymInt)


def _is_same(a: Entry, b: Entry) -> bool:
    """Whether no code can tell the two apart, but by the entries below them."""
    if a.summary != b.summary:
        return False
    if a.summary is not None and not isinstance(a.value, TracedList):
        return True
    if isinstance(a.value, (*_PLAIN, *SYMBOLIC)):
        first, second = expression_of(a.value), expression_of(b.value)
        return a.value is b.value or type(first) is type(second) and bool(first == second)
    if isinstance(a.value, MethodType):
        return bool(a.value == b.value)
    return a.value is b.value and not hasattr(type(a.value), "__next__")  # whose state is hidden


class PythonLoop:
    """Made just before the first step."""

    def __init__(
        self,
        recorder: Recorder,
        hints: Hints,
        frame: FrameType,
        statement: ForStatement,
        items: Items,
    ) -> None:
        self._recorder, self._program, self._sizes = recorder, recorder.program, recorder.sizes
        self._frame, self._statement, self._items = frame, statement, items
        self.location = self._sizes.locate()
        self._hints, self._streams = hints.at(self.location), hints.streams
        self.globals = GlobalNames()
        self.globals.add(frame)
        self._before = self._snapshot()
        self._last_node: fx.Node = next(iter(reversed(self._program.graph.nodes)))
        self._write_count = len(self._program.written)
        self._variables: dict[Path, _Variable] = {}
        self._latest: list[_Variable] = []  # the newest items of lists, where the body reads them
        self._written: dict[Slot, Carried] = {}
        self._counters: dict[Path, tuple[Any, Any]] = {}  # the first value and the increment
        self._lists: list[TracedList] = []
        self._comprehensions: list[tuple[TracedList, list[Any]]] = []

    def refuse(self, reason: str) -> NoReturn:
        self._sizes.refuse_loop(expression_of(self._items.count).symbols, reason, self.location)

    def takes_windows(self) -> bool:
        """Whether the first step has taken a slice that the end of a free axis could cut short."""
        return any(map(may_be_cut_short, nodes_after(self._last_node)))

    def begin_body(self, count: Any) -> Any:
        """Makes the state stand for that of any later step, and returns the step's number."""
        self._count = count
        with eager.untraced():
            self._trace_lists()
            state = self._snapshot()
            changed = {
                path: entry
                for path, entry in state.items()
                if path not in self._before or not _is_same(self._before[path], entry)
            }
            # In a delay line that starts from one tensor, the first step changes only the newest.
            replaced = {id(self._before[path].value) for path in changed.keys() & self._before}
            tensors = {
                path: entry
                for path, entry in state.items()
                if isinstance(entry.value, Tensor)
                if path in changed or path in self._hints.changing or id(entry.value) in replaced
            }
            written = dict.fromkeys(self._program.written[self._write_count :])
            firsts = {root: self._program.read(root) for root in written}
            self._shares = Counter(self._roots_in(state))
            self._candidates = self._lists_of_one() if self._statement.builds_list else []

            self._body = Body(self._program, expression_of(count), self._last_node)
            step = symbolic(self._sizes, self._body.step)
            growing = self._hints.growing
            variables = {
                path: self._carry(x.value, growing.get(path)) for path, x in tensors.items()
            }
            for root, first in firsts.items():
                self._written[root] = self._body.carry(first)
                self._program.write(root, self._written[root].current)
            for path, variable in variables.items():
                state[path].place.set(variable.current)
            self._variables = variables
            self._trace_counters(changed, step)
            for whole in self._lists:
                whole.open = OpenStep(step - 1, self._carry_latest)
            self._state = self._snapshot(with_globals=True)
            self._known_roots = {*self._roots_in(self._state), *self._roots(self._items.tensors)}
            self._write_count = len(self._program.written)
        return step

    def end_body(self) -> Body:
        """Checks the body, closes the loop, and gives the state its values after the last step."""
        with eager.untraced(), tracer.real_arithmetic():
            state = self._snapshot(with_globals=True)
            self._take_hints(state)
            numbers = self._check_state(state)
            grown = self._take_out_grown()
            if node := self._body.changes_shape():
                self.location = node.meta["location"]
                self.refuse("a tensor's shape changes from step to step")
            results = self._list_results()
            self._check_writes(state, [item for _, item, _ in results])
            for variable in (*self._variables.values(), *self._latest):
                self._set_following(variable)
            for root, carried in self._written.items():
                carried.following = self._program.read(root)
            stacks = [self._stacked(*result) for result in results]
            self._body.close(self._streams)

            for root, carried in self._written.items():
                assert carried.final is not None
                self._program.write(root, carried.final)
            finals: dict[int, Tensor] = {}
            for path, variable in self._variables.items():
                state[path].place.set(self._final(variable, finals))
            for path, number in numbers.items():
                state[path].place.set(number)
            for result, stacked in zip(results, stacks, strict=True):
                self._extend(*result, stacked)
            pieces = {path: self._pieces(*parts) for path, parts in grown.items()}
        for path, whole in pieces.items():
            state[path].place.set(whole.cat(self._hints.growing[path].axis))
        return self._body

    def collect_last_item(self) -> None:
        """After a step that follows the body: a comprehension has appended to its plain list."""
        for whole, plain in self._comprehensions:
            whole.extend(plain[1:])
            del plain[1:]

    def _snapshot(self, with_globals: bool = False) -> Snapshot:
        read, later = self._statement.live_in_body, self._statement.live_after
        names = [*sorted(read), *sorted(later - read)]
        return Snapshot(self._frame, names, self.globals if with_globals else None)

    def _node(self, tensor: Tensor) -> fx.Node:
        return self._program.read(self._recorder.slot_of(tensor))

    def _tensor(self, node: fx.Node | None, real: Tensor) -> Tensor:
        assert node is not None
        return self._recorder.traced(Slot(real.detach().clone(), node.meta["val"], node))

    def _roots(self, tensors: Iterable[Tensor]) -> list[Slot]:
        roots = []
        for tensor in tensors:
            with suppress(Error):  # it is refused if the model uses it
                roots.append(self._recorder.slot_of(tensor).root)
        return roots

    def _roots_in(self, state: Snapshot) -> list[Slot]:
        values = [entry.value for entry in state.values()]
        listed = (x for whole in values if isinstance(whole, TracedList) for x in whole.tensors())
        return self._roots([*(x for x in values if isinstance(x, Tensor)), *listed])

    # Entering the body.

    def _trace_lists(self) -> None:
        """Those that the first step has added to, or that a later one is known to."""
        state, traced = self._snapshot(), {}
        for path, entry in state.items():
            whole, before = entry.value, self._before.get(path)
            has_grown = before and before.value is whole and before.summary != entry.summary
            if not has_grown and path not in self._hints.changing:
                continue
            if isinstance(whole, TracedList):
                if whole.open:
                    self.refuse("it adds to a list that an outer loop adds to")
                traced[id(whole)] = whole
            elif type(whole) is list and all(isinstance(x, Tensor) for x in whole):
                traced[id(whole)] = TracedList(self._items.host, whole)
        self._lists = list(traced.values())
        for entry in state.values():
            if (whole := traced.get(id(entry.value))) is not None and whole is not entry.value:
                entry.place.set(whole)
                whole.stand_for(entry.value)

    @staticmethod
    def _lists_of_one() -> list[list[Any]]:
        """A comprehension's list is in no variable. It is whichever of these the body extends."""
        lists = (x for x in gc.get_objects() if type(x) is list and len(x) == 1)
        return [x for x in lists if issubclass(type(x[0]), Tensor)]

    def _carry(self, first: Tensor, growth: Growth | None = None) -> _Variable:
        carried = self._body.carry(self._node(first), growth)
        current = self._tensor(carried.current, self._recorder.slot_of(first).real)
        return _Variable(carried, first, current)

    def _carry_latest(self, first: Tensor) -> Tensor:
        with eager.untraced():
            self._latest.append(self._carry(first))
        return self._latest[-1].current

    def _trace_counters(self, changed: dict[Path, Entry], step: Any) -> None:
        for path, entry in changed.items():
            before = self._before[path].value if path in self._before else None
            if _is_integer(before) and _is_integer(entry.value) and self._is_read(path):
                self._counters[path] = before, entry.value - before
                entry.place.set(before + (entry.value - before) * step)

    def _is_read(self, path: Path) -> bool:
        return path[0] not in self._statement.live_after - self._statement.live_in_body

    # Leaving it.

    def _take_hints(self, state: Snapshot) -> None:
        """Notes what should have been made general. The checks fail, and a new trace starts."""
        for path, after in state.items():
            before = self._state[path].value if path in self._state else None
            if type(before) is list and before is after.value:
                if self._state[path].summary != after.summary:
                    self._hints.changing.add(path)
            elif isinstance(before, Tensor) and isinstance(after.value, Tensor):
                if before is not after.value and path not in self._variables:
                    self._hints.changing.add(path)
                reals = (self._recorder.slot_of(x).real for x in (before, after.value))
                if path in self._variables and (growth := growth_between(*reals)):
                    self._hints.growing.setdefault(path, growth)

    def _take_out_grown(self) -> dict[Path, tuple[Tensor, Appended]]:
        """The variables that `torch.cat` makes longer are collected, not carried."""
        grown = {}
        for path, variable in list(self._variables.items()):
            if variable.carried.growth and variable.following is not None:
                variable.carried.following = self._node(variable.following)
                if not (appended := self._body.collect(variable.carried)):
                    self.refuse(
                        f"`{describe(path)}` grows with each step, and not by `torch.cat` alone"
                    )
                grown[path] = self._variables.pop(path).first, appended
        return grown

    def _pieces(self, first: Tensor, appended: Appended) -> TracedList:
        def blank(node: fx.Node | None) -> Tensor:
            assert node is not None
            kind = node.meta["val"]
            return self._tensor(node, torch.ones([*map(value_of, kind.shape)], dtype=kind.dtype))

        earlier = map(blank, appended.before_first) if self._body.has_first_step else [first]
        return TracedList(self._items.host, [*earlier, Slices(blank(appended.stacked.stack))])

    def _check_state(self, state: Snapshot) -> dict[Path, Any]:
        """Returns the value after the loop of each number that follows the step."""
        numbers = {}
        for path in dict.fromkeys([*self._state, *state]):
            before, after = self._state.get(path), state.get(path)
            if before and after and path in self._variables and isinstance(after.value, Tensor):
                self._variables[path].following = after.value
            elif before and after and (last := self._last_number(path, before, after)) is not None:
                numbers[path] = last
            elif before and after and self._is_open_list(before.value, after.value):
                continue
            elif not (before and after and _is_same(before, after)):
                self.refuse(f"`{describe(path)}` changes from step to step. Keep it in a tensor")
        return numbers

    def _is_open_list(self, before: object, after: object) -> bool:
        return before is after and any(before is whole for whole in self._lists)

    def _last_number(self, path: Path, before: Entry, after: Entry) -> Any:
        step, count, value = self._body.step, self._count, expression_of(after.value)
        if path in self._counters:
            first, increment = self._counters[path]
            is_even = _is_integer(after.value) and expression_of(before.value + increment) == value
            return (
                first + increment * count
                if is_even
                else self.refuse(
                    f"`{describe(path)}` changes unevenly from step to step. Keep it in a tensor"
                )
            )
        if self._is_read(path) or step not in steps_in(value):
            return None
        if substitute(value, {step: 0}) != expression_of(before.value):
            return None
        return symbolic(self._sizes, substitute(value, {step: expression_of(count - 1)}))

    def _list_results(self) -> list[tuple[TracedList, Tensor, bool]]:
        """Each list that the body has added to, its item, and whether that went to the front."""
        results = []
        for whole in self._lists:
            step, whole.open = whole.open, None
            assert step is not None
            for variable in (x for x in self._latest if x.current is step.latest):
                is_replaced = step.added is not None and step.at_front == step.latest_at_front
                variable.following = step.added if is_replaced else variable.current
            if step.added is not None:
                results.append((whole, step.added, step.at_front))
            elif step.was_counted:
                self.refuse("a step counts a list that does not grow with each")
        for plain in self._candidates:
            if len(plain) == 2 and isinstance(plain[1], Tensor):
                whole = TracedList(self._items.host, plain[:1])
                results.append((whole, plain[1], False))
                whole.stand_for(plain)
                self._comprehensions.append((whole, plain))
        return results

    def _check_writes(self, state: Snapshot, items: list[Tensor]) -> None:
        """A graph's values share no memory, so no write may be meant to reach an earlier one."""
        written = set(self._program.written[self._write_count :])
        variables = [*self._variables.values(), *self._latest]
        kept = self._roots([*items, *(x.following for x in variables if x.following is not None)])
        shares = Counter([*self._roots_in(state), *self._roots(items)])
        own = {self._recorder.slot_of(x.current).root: x for x in variables}
        is_sound = (written & self._known_roots) <= {*self._written, *own}
        is_sound &= written.isdisjoint(self._written.keys() & set(kept))
        for root in written & own.keys():
            last = own[root].following
            assert last is not None
            first, following = self._roots([own[root].first, last])
            is_sound &= self._shares[first] == 1 and shares[following] == 1
        if not is_sound:
            self.refuse("a step writes in place to a tensor that other steps share. Use clone()")

    def _set_following(self, variable: _Variable) -> None:
        assert variable.following is not None
        carried = variable.carried
        carried.following = self._node(variable.following)
        first, later = carried.first.meta["val"], carried.following.meta["val"]
        sizes = [[*map(value_of, kind.shape)] for kind in (first, later)]
        if first.dtype != later.dtype or sizes[0] != sizes[1]:
            paths = [describe(path) for path, one in self._variables.items() if one is variable]
            self.refuse(
                f"`{''.join(paths) or 'the last result'}` changes its shape or type from step to "
                "step. To collect results, append them to a list"
            )
        for a, b in zip(first.shape, later.shape, strict=True):
            self._sizes.require(apply("eq", a, b))

    def _stacked(self, whole: TracedList, item: Tensor, at_front: bool) -> Stacked:
        edge = whole.parts[0 if at_front else -1] if whole.parts else None
        first = self._node(edge) if isinstance(edge, Tensor) else None
        self._body.stacked.append(Stacked(self._node(item), first, at_front))
        return self._body.stacked[-1]

    def _final(self, variable: _Variable, made: dict[int, Tensor]) -> Tensor:
        """Variables that end on one tensor get one tensor."""
        carried, following = variable.carried, variable.following
        assert following is not None
        if carried.final is carried.first and following is variable.current:
            return variable.first
        if id(following) not in made or self._node(made[id(following)]) is not carried.final:
            made[id(following)] = self._tensor(
                carried.final, self._recorder.slot_of(following).real
            )
        return made[id(following)]

    def _extend(self, whole: TracedList, item: Tensor, at_front: bool, stacked: Stacked) -> None:
        if self._body.has_first_step:
            del whole.parts[0 if at_front else -1]
        real, turns = self._recorder.slot_of(item).real, value_of(self._body.turns)
        stack = self._tensor(stacked.stack, real.expand(turns, *real.shape))
        whole.parts.insert(0 if at_front else len(whole.parts), Slices(stack))
        whole.changes += 1
