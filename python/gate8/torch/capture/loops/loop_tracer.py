"""The loops of one trace: which counts become loops, and the iterator that Python then gets."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, NoReturn

from torch import Tensor, fx

from gate8.torch.capture.formulas import Formula, apply, symbols_in, value_of
from gate8.torch.capture.free_sizes import Cause, may_be_listed
from gate8.torch.capture.locations import Location
from gate8.torch.capture.loops import frames
from gate8.torch.capture.loops.body import Body, nodes_after
from gate8.torch.capture.loops.hints import Hints
from gate8.torch.capture.loops.lists import Items, TracedList
from gate8.torch.capture.loops.python_loop import PythonLoop
from gate8.torch.capture.program import symbols_of
from gate8.torch.capture.recorder import Recorder
from gate8.torch.internals.size_node import expression_of


class _Active(threading.local):
    tracer: "LoopTracer | None" = None


_ACTIVE = _Active()
# These only pass a request for an iterator on.
_FORWARDERS = (Items.__iter__.__code__, TracedList.__iter__.__code__, Tensor.__iter__.__code__)


def tracer_for(count: object) -> "LoopTracer | None":
    """The tracer, if so many steps should be a loop of the graph. Otherwise they are unrolled."""
    tracer, formula = _ACTIVE.tracer, expression_of(count)
    if tracer is None or not isinstance(formula, Formula) or may_be_listed(formula):
        return None
    from_data = any(symbol.depends_on_data for symbol in formula.symbols)
    return tracer if from_data or tracer.recorder.sizes.varying_axes(formula.symbols) else None


class LoopTracer:
    def __init__(self, recorder: Recorder, hints: Hints) -> None:
        self.recorder, self.hints = recorder, hints
        self.cleanup = ExitStack()  # of what a loop that is left early does not undo
        self.open: list[PythonLoop] = []  # those whose bodies are being traced
        self.closed: list[tuple[Body, Location]] = []

    @contextmanager
    def active(self) -> Iterator[None]:
        outer, _ACTIVE.tracer = _ACTIVE.tracer, self
        try:
            with self.cleanup:
                yield
        finally:
            _ACTIVE.tracer = outer

    def refuse(self, size: Any, reason: str, location: Location | None = None) -> NoReturn:
        self.recorder.sizes.refuse_loop(symbols_in([expression_of(size)]), reason, location)

    def iterate(self, items: Items) -> Iterator[Any]:
        asker: Any = sys._getframe(1)
        while asker.f_code in _FORWARDERS:
            asker = asker.f_back
        if frames.is_starting_loop(asker) and tracer_for(items.count):
            return _Iterator(self, items)
        return map(items.at, range(items.count))

    def check_finished(self, results: Sequence[fx.Node]) -> None:
        """Refuses a loop that did not end, or whose values got out by a way that was not seen."""
        for loop in self.open:
            loop.refuse("it is left before its end")
        for body, location in self.closed:
            inside = set(body.nodes)
            used = {node for node in results if node in inside}
            for node in nodes_after(body.end):
                sources = (symbol.source[0] for symbol in symbols_of(node))
                used |= inside.intersection([*node.all_input_nodes, *sources])
            if used:
                reason = (
                    "a step's value is kept elsewhere than in a variable, an attribute or a list"
                )
                self.refuse(body.count, reason, location)


class _Iterator:
    """Hands out two items: the first step's, and one that stands for all others."""

    def __init__(self, tracer: LoopTracer, items: Items) -> None:
        self._tracer, self._items = tracer, items
        self._frame: FrameType | None = None  # that is asking
        self._steps = self._run()

    def __iter__(self) -> "_Iterator":
        return self

    def __next__(self) -> Any:
        self._frame = sys._getframe(1)
        try:
            return next(self._steps)
        finally:
            self._frame = None

    def _run(self) -> Iterator[Any]:
        tracer, items, frame = self._tracer, self._items, self._frame
        assert frame is not None
        statement = frames.for_statement(frame)
        if statement is None:
            tracer.refuse(items.count, "it is in a generator. Write a `for` statement or a list")
        if not self._has_steps(1):
            return
        loop = PythonLoop(tracer.recorder, tracer.hints, frame, statement, items)
        with ExitStack() as first_step:
            tracer.cleanup.push(first_step)
            first_step.enter_context(loop.globals.collecting())
            yield items.at(0)
        if items.is_strided and loop.takes_windows():
            # The last window may be cut short, so that step too is traced by itself.
            if self._has_steps(2):
                if self._has_steps(3):
                    yield from self._body(loop, items.count - 1)
                yield items.at(items.count - 1)
                loop.collect_last_item()
        elif value_of(expression_of(items.count)) > 1:
            yield from self._body(loop, items.count)
        else:
            self._has_steps(2)  # there is no later step to trace, so longer calls are refused

    def _has_steps(self, least: int) -> bool:
        """At the traced sizes. The answer becomes a condition."""
        count = expression_of(self._items.count)
        question = apply("le", least, count)
        from_data = any(symbol.depends_on_data for symbol in symbols_in([count]))
        self._tracer.recorder.sizes.require(
            question if value_of(question) else apply("not", question),
            Cause.OPERATOR if from_data else Cause.PYTHON,
        )
        return bool(value_of(question))

    def _body(self, loop: PythonLoop, count: Any) -> Iterator[Any]:
        tracer = self._tracer
        tracer.open.append(loop)
        yield self._items.at(loop.begin_body(count))
        if tracer.open.pop() is not loop:
            loop.refuse("a loop within it is left before its end")
        tracer.closed.append((loop.end_body(), loop.location))
