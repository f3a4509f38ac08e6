"""Records one call as ATen operators, and what the record takes for granted about sizes."""

import io
import logging
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.overrides import TorchFunctionMode

from gate8.errors import Error
from gate8.torch.capture.constant_replay import ConstantReplay
from gate8.torch.capture.entry_point import EntryPoint, Tensors
from gate8.torch.capture.locations import Location, locate
from gate8.torch.capture.packed_sequences import TracedLengths, traced_packing
from gate8.torch.capture.shape_probing import Axis, axes_of
from gate8.torch.capture.symbolic_builtins import symbolic_builtins
from gate8.torch.capture.traceable_functions import TRACEABLE_FUNCTIONS
from gate8.torch.internals import eager, tracer

# Tensor methods that hand values to Python, and those that hand it one object for each index.
_READS = {"__array__", "__bool__", "__float__", "__index__", "__int__", "item", "numpy", "tolist"}
_LOOPS = frozenset(["__iter__", "__len__", "chunk", "split", "unbind"])


@dataclass(frozen=True)
class Condition:
    """Something that held at the traced sizes, and that the trace relied on."""

    formula: Any  # a sympy expression
    location: Location
    by_python: bool  # else by one of PyTorch's shape functions


@dataclass
class Trace:
    """A program that takes a sample's tensors in order, and gives the outputs and the state."""

    program: ExportedProgram
    outputs: list[str]
    locations: list[Location]  # by the tag of a node
    formulas: dict[Axis, Any]  # an int, or a sympy expression
    conditions: list[Condition]


@dataclass
class TraceStopped(Exception):
    """The trace could not go on at `location`."""

    location: Location


@dataclass
class Specialized(TraceStopped):
    """The trace would hold for one size of these axes only."""

    axes: Sequence[Axis]
    cause: str  # "python", "squeeze" or "operator"


class DependsOnData(TraceStopped):
    """Python asked for a value that only a real run has."""


class Untraceable(TraceStopped):
    """PyTorch failed; `__cause__` says how."""


@dataclass
class _Recorder(TorchFunctionMode):
    """Sees each torch call before the tracer does: notes its line, and replaces a few."""

    names: dict[int, str]
    example: Tensors
    sample: Tensors
    grown: Collection[Axis]
    sizes: dict[Axis, Any] = field(default_factory=dict)
    symbols: dict[Any, Axis] = field(default_factory=dict)
    locations: dict[Location, int] = field(default_factory=dict)
    conditions: list[Condition] = field(default_factory=list)
    constants: ConstantReplay = field(default_factory=ConstantReplay)
    rewrite: Callable[[Any], Any] = lambda condition: condition
    calling: str = ""  # the function that PyTorch is busy with
    stopped: TraceStopped | None = None  # kept, since the user's code or PyTorch may swallow it

    def start(self, traced: Tensors) -> None:
        self.sizes = {axis: axis.size_in(traced) for axis in axes_of(traced)}
        self.symbols = {tracer.formula_of(size): axis for axis, size in self.sizes.items()}
        if traced:
            self.rewrite = tracer.watch_conditions(next(iter(traced.values())), self._on_condition)

    def here(self) -> Location:
        return locate(traceback.walk_stack(None), self.names)

    def stop(self, reason: TraceStopped) -> None:
        self.stopped = self.stopped or reason
        raise reason

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in tracer.MODE_SWITCHES:
            return None
        if name == "__get__" and func.__self__.__name__ == "data":
            return args[0].detach()
        if name == "__set__" and func.__self__.__name__ == "data":
            name, func = "copy_", Tensor.copy_
        index = self.locations.setdefault(self.here(), len(self.locations))
        self.calling = name
        try:
            with tracer.tag_nodes(index):
                result = self._replacement(name, func, args, kwargs)
                result = func(*args, **kwargs) if result is NotImplemented else result
        finally:
            self.calling = ""
        self.constants.note(result, func, args, kwargs)
        return result

    def _replacement(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if name in TRACEABLE_FUNCTIONS and not getattr(func, "namespace", ""):
            return TRACEABLE_FUNCTIONS[name](*args, **kwargs)
        if name in ("squeeze", "squeeze_"):
            self._check_squeeze(*args, **kwargs)
        return self.read(name, *args, **kwargs) if name in _READS else NotImplemented

    def read(self, name: str, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        """Answer one of `_READS`, or return NotImplemented to leave that to the tracer."""
        with eager.untraced():
            if (known := self.constants.value_of(tensor)) is not None:
                return getattr(known, name)(*args, **kwargs)
        if name == "__bool__" and self.here().code.startswith("assert "):
            return True
        if name in ("numpy", "tolist") and tensor.ndim == 1 and not tensor.is_floating_point():
            return TracedLengths(tensor)
        if name in ("numpy", "__array__"):
            self.stop(DependsOnData(self.here()))
        return NotImplemented

    def _check_squeeze(self, input: Tensor, *dims: Any, **named: Any) -> None:
        """`squeeze(dim)` says that an axis has the example's size of 1. A bare one says nothing."""
        listed: Sequence[Any] = [*dims, *named.values()]
        listed = listed[0] if listed and isinstance(listed[0], Sequence) else listed
        sample = self.example if listed else self.sample
        for size in [input.shape[dim] for dim in listed if input.ndim] or input.shape:
            formula = tracer.formula_of(size)
            symbols = self.symbols.keys() & getattr(formula, "free_symbols", ())
            axes = [self.symbols[symbol] for symbol in symbols]
            if axes and formula.subs({s: self.symbols[s].size_in(sample) for s in symbols}) == 1:
                self.stop(Specialized(self.here(), axes, "squeeze"))

    def _on_condition(self, condition: Any) -> None:
        by_python = not self.calling or self.calling in _LOOPS
        if condition is not None:
            self.conditions.append(Condition(condition, self.here(), by_python))
        specialized = [a for a in self.grown if isinstance(tracer.formula_of(self.sizes[a]), int)]
        if specialized:
            self.stop(Specialized(self.here(), specialized, "python" if by_python else "operator"))


class _Wrapper(nn.Module):
    """Holds the model in a closure: its tensors are traced as constants, and stay as they are."""

    def __init__(self, function: Callable[[list[Tensor]], list[Tensor]]) -> None:
        super().__init__()
        self.function = function

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        return self.function(tensors)


def trace(
    entry: EntryPoint,
    example: Tensors,
    sample: Tensors,
    grown: Collection[Axis],
    free: Collection[Axis],
) -> Trace:
    """Trace at the sample's sizes. Axes in `free` may vary, and those in `grown` must."""
    namespaces: list[dict[str, Any]] = []
    while True:
        names = {id(module): path for path, module in entry.model.named_modules()}
        try:
            with symbolic_builtins(namespaces):
                return _record(entry, _Recorder(names, example, sample, grown), free)
        except TraceStopped as stop:
            namespace = stop.location.namespace
            by_python = getattr(stop, "cause", "python") == "python"
            if not by_python or namespace is None or id(namespace) in map(id, namespaces):
                raise
            namespaces.append(namespace)


def _record(entry: EntryPoint, recorder: _Recorder, free: Collection[Axis]) -> Trace:
    outputs: list[str] = []

    def call(tensors: list[Tensor]) -> list[Tensor]:
        traced = dict(zip(recorder.sample, tensors, strict=True))
        recorder.start(traced)
        lists = tracer.replaced_tolist(partial(recorder.read, "tolist"))
        with tracer.keep_tags(), traced_packing(), lists, recorder:
            result = entry.run(traced)
        outputs[:] = result.outputs
        return [*result.outputs.values(), *result.states.values()]

    dimensions = [
        [Dim.AUTO if Axis(name, number) in free else Dim.STATIC for number in range(x.ndim)]
        for name, x in recorder.sample.items()
    ]
    tensors = [x.clone() for x in recorder.sample.values()]
    try:
        with quiet_tracer():
            program = torch.export.export(
                _Wrapper(call), (tensors,), dynamic_shapes=(dimensions,), strict=False
            )
    except Exception as cause:
        if recorder.stopped:
            raise recorder.stopped from None
        location = locate(reversed([*traceback.walk_tb(cause.__traceback__)]), recorder.names)
        if isinstance(cause, Error):
            raise Error(f"{location}: {cause}") from cause
        kind = DependsOnData if isinstance(cause, tracer.DataDependentError) else Untraceable
        raise kind(location) from cause
    finally:
        entry.state.restore()
    if recorder.stopped:
        raise recorder.stopped
    formulas = {axis: tracer.formula_of(size) for axis, size in recorder.sizes.items()}
    conditions = [replace(x, formula=recorder.rewrite(x.formula)) for x in recorder.conditions]
    return Trace(program, outputs, list(recorder.locations), formulas, conditions)


@contextmanager
def quiet_tracer() -> Iterator[None]:
    """PyTorch logs and prints the failures that we retry or explain ourselves."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with tracer.sizes_stay_symbolic(), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
