"""Traces one call of the model: sets the recorder up, and handles what reaches no operator."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from gate8.errors import Error
from gate8.torch.capture.call_hooks import CallHooks, replaced_in_this_thread
from gate8.torch.capture.entry_point import EntryPoint, Tensors
from gate8.torch.capture.formulas import Formula, Size, Symbol, resolve, symbols_in
from gate8.torch.capture.free_sizes import (
    Cause,
    Condition,
    DependsOnData,
    FreeSizes,
    TraceStopped,
    Untraceable,
)
from gate8.torch.capture.locations import CallStack, is_users
from gate8.torch.capture.loops.hints import Hints
from gate8.torch.capture.loops.iterables import TENSOR_FUNCTIONS
from gate8.torch.capture.loops.loop_tracer import LoopTracer
from gate8.torch.capture.packed_sequences import TracedLengths, traced_packing
from gate8.torch.capture.recorder import Recorder, TracedTensor
from gate8.torch.capture.shape_probing import Axis, axes_of
from gate8.torch.capture.subscripts import prepare_subscript
from gate8.torch.capture.symbolic_builtins import METHODS, REPLACEMENTS
from gate8.torch.capture.traceable_functions import TRACEABLE_FUNCTIONS
from gate8.torch.internals import eager, tracer
from gate8.torch.internals.capture_flag import capturing

# Tensor methods that turn a tensor into a Python number, on behalf of whoever calls them.
_CONVERSIONS = {"__bool__": bool, "__float__": float, "__index__": int, "__int__": int}
_COMPARISONS = frozenset({"__contains__", "allclose", "equal", "is_nonzero"})
_MEMORY_READS = frozenset(
    [
        "__array__",
        "__dlpack__",
        "__reduce_ex__",
        "apply_",
        "data_ptr",
        "numpy",
        "storage",
        "untyped_storage",
    ]
)
_READS = {*_MEMORY_READS, *_CONVERSIONS, "item", "tolist"}
_READS |= {"__deepcopy__", "__format__", "__repr__", "contiguous"}
_REPLACED = TRACEABLE_FUNCTIONS | TENSOR_FUNCTIONS

_ANNOUNCEMENT = dict.fromkeys(
    (torch.compiler.is_compiling, torch.compiler.is_exporting), lambda: True
)


@dataclass
class Trace:
    """A program that takes a sample's tensors, and gives the outputs and then the next state."""

    graph: fx.Graph
    sample: Tensors
    inputs: dict[str, fx.Node]
    outputs: list[str]
    results: list[fx.Node]
    _sizes: dict[Axis, Size]
    _conditions: list[Condition]

    def size_of(self, axis: Axis) -> Size:
        """A number, or a symbol that all axes of equal size share."""
        size: Size = resolve(self._sizes[axis])
        return size

    def free_axes(self) -> dict[Symbol, list[Axis]]:
        """The axes that have each symbol as their size."""
        groups: dict[Symbol, list[Axis]] = {}
        for axis in self._sizes:
            if isinstance(symbol := self.size_of(axis), Symbol):
                groups.setdefault(symbol, []).append(axis)
        return groups

    def conditions(self) -> list[Condition]:
        """In order, and without those that the signature has settled since."""
        open_ones: dict[Formula, Condition] = {}
        for condition in self._conditions:
            if isinstance(formula := resolve(condition.formula), Formula):
                open_ones.setdefault(formula, replace(condition, formula=formula))
        return list(open_ones.values())


class _FunctionMode(TorchFunctionMode):
    """Sees the model's calls before PyTorch has parsed their arguments."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder, self._sizes = recorder, recorder.sizes

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("__get__", "__set__"):
            if getattr(func.__self__, "__name__", "") != "data":
                return func(*args, **kwargs)
            return args[0].detach() if name == "__get__" else self._set_data(*args)
        if name in _READS and args and isinstance(args[0], Tensor):
            result = self._read(name, *args, **kwargs)
            if result is not NotImplemented:
                return result
        if name in _COMPARISONS:
            return func(*args, **kwargs)
        if name in ("__getitem__", "__setitem__"):
            with self._sizes.asked_by(Cause.BOOKKEEPING):
                return func(*prepare_subscript(self._recorder, *args[:2]), *args[2:])
        with self._sizes.asked_by(Cause.OPERATOR):
            if name in _REPLACED and not getattr(func, "namespace", ""):
                result = _REPLACED[name](*args, **kwargs)
                if result is not NotImplemented:
                    return result
            return func(*args, **kwargs)

    def _set_data(self, tensor: Tensor, data: Tensor) -> None:
        if isinstance(tensor, TracedTensor) and isinstance(data, TracedTensor):
            with eager.untraced():
                tensor.data, tensor.slot = data, data.slot
        else:
            tensor.copy_(data)

    def _read(self, name: str, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        """Answers one of `_READS`, or returns NotImplemented to leave that to PyTorch."""
        if self._recorder.is_constant(tensor):
            return NotImplemented
        real = self._recorder.slot_of(tensor).real
        if name in _CONVERSIONS:
            return _CONVERSIONS[name](self._recorder.read_number(tensor))
        if name == "item":
            return self._recorder.read_number(tensor)
        if name in ("__format__", "__repr__"):
            with eager.untraced():
                return getattr(real, name)(*args, **kwargs)
        if name in ("__deepcopy__", "contiguous"):
            is_kept = name == "contiguous" and real.is_contiguous(*args, **kwargs)
            return tensor if is_kept else tensor.clone(memory_format=torch.contiguous_format)
        is_lengths = tensor.ndim == 1 and not tensor.is_floating_point()
        if name in ("numpy", "tolist") and is_lengths:
            return TracedLengths(tensor)
        if name == "tolist":
            return self._as_list(tensor)
        return self._sizes.stop(DependsOnData(self._sizes.locate()))

    def _as_list(self, tensor: Tensor) -> Any:
        if not tensor.ndim:
            return self._recorder.read_number(tensor)
        return [self._as_list(row) for row in tensor.unbind()]


class Tracer:
    """Traces one method of one copy of the model, as often as is needed."""

    def __init__(
        self, entry: EntryPoint, example: Tensors, growing: Collection[Axis], streams: bool
    ) -> None:
        """`growing` are the axes of state that may be empty at first."""
        self._entry, self.example, self._growing = entry, example, growing
        model = entry.model
        self._names = {id(module): path for path, module in model.named_modules()}
        with eager.plain_tensors():
            named = [*model.named_parameters(), *model.named_buffers()]
            self._origins = {tracer.storage_of(tensor): name for name, tensor in reversed(named)}
        self.announces_itself = False  # through `torch.compiler.is_exporting` and `is_compiling`
        self._loop_hints = Hints(streams)
        self._hooks = CallHooks(REPLACEMENTS, METHODS)
        self._hooks.cover(_namespaces_of(model, entry.method))

    def trace(self, sample: Tensors, varying: Collection[Axis], free: Collection[Axis]) -> Trace:
        """At the sample's sizes. Axes in `free` may vary, and those in `varying` must."""
        groups = [[axis] for axis in axes_of(sample) if axis in free]
        trace = self._trace(sample, groups, varying, True)
        if any(map(_has_become_constant, trace.graph.nodes)):
            groups = [group for group in groups if isinstance(trace.size_of(group[0]), Symbol)]
            return self._trace(sample, groups, varying, True)
        return trace

    def trace_like(self, first: Trace, sample: Tensors) -> Trace:
        """With the signature of an earlier trace. Whatever else it needs is a condition."""
        groups = list(first.free_axes().values())
        return self._trace(sample, groups, [axis for group in groups for axis in group], False)

    def _trace(
        self, sample: Tensors, groups: list[list[Axis]], varying: Collection[Axis], may_bind: bool
    ) -> Trace:
        """Tries again if code that has no hooks yet has taken a size for a plain number,
        or if a loop has turned out to change more than its first step did."""
        while True:
            stack, hints = CallStack(self._names), self._loop_hints.count()
            sizes = FreeSizes(varying, may_bind, stack)
            try:
                trace = self._record(sample, groups, sizes, stack)
            except TraceStopped:
                has_hint = self._loop_hints.count() > hints
                if not (has_hint or self._hooks.cover(stack.namespaces.values())):
                    raise
            else:
                branches = any(x.cause is Cause.PYTHON for x in trace.conditions())
                if not (branches and self._hooks.cover(stack.namespaces.values())):
                    return trace

    def _record(
        self, sample: Tensors, groups: list[list[Axis]], sizes: FreeSizes, stack: CallStack
    ) -> Trace:
        shapes: dict[Axis, Size] = {axis: axis.size_in(sample) for axis in axes_of(sample)}
        for first, *others in groups:
            name, size = f"{first.tensor}.shape[{first.number}]", first.size_in(sample)
            least = 0 if first in self._growing else 1
            shapes |= dict.fromkeys([first, *others], Symbol(name, size, first, min(least, size)))
        recorder = Recorder(sizes, self._origins, self.example)
        loops = LoopTracer(recorder, self._loop_hints)
        slots = {
            name: recorder.program.input(x.clone(), [shapes[axis] for axis in axes_of({name: x})])
            for name, x in sample.items()
        }
        inputs = {name: recorder.program.read(slot) for name, slot in slots.items()}
        traced: Tensors = {name: recorder.traced(slot) for name, slot in slots.items()}
        try:
            with (
                self._hooks.installed(),
                replaced_in_this_thread(_ANNOUNCEMENT if self.announces_itself else {}),
                traced_packing(),
                capturing(True),
                tracer.whole_operators(),
                recorder,
                _FunctionMode(recorder),
                loops.active(),
            ):
                result = self._entry.run(traced)
            tensors = [*result.outputs.values(), *result.states.values()]
            with tracer.without_function_modes():
                results = [recorder.program.read(recorder.slot_of(x)) for x in tensors]
                self._refuse_new_state(recorder)
            loops.check_finished(results)
        except Exception as cause:
            location = stack.locate(cause)
            if sizes.stopped:
                raise sizes.stopped from None
            if isinstance(cause, Error):
                raise Error(f"{location}: {cause}") from cause
            raise Untraceable(location) from cause
        finally:
            self._entry.state.restore()
        if sizes.stopped:
            raise sizes.stopped
        conditions = list(sizes.conditions.values())
        graph = recorder.program.graph
        return Trace(graph, sample, inputs, list(result.outputs), results, shapes, conditions)

    def _refuse_new_state(self, recorder: Recorder) -> None:
        for name, tensor in self._entry.state.unexpected_tensors():
            node = recorder.slot_of(tensor).root.node
            if node is not None and node.meta["depends_on_data"]:
                raise Error(
                    f"{name} keeps data between calls, but not at the example's sizes. Pass an "
                    "example at which it does, or fix the sizes with shapes=."
                )


def _has_become_constant(node: fx.Node) -> bool:
    """Whether it comes from sizes that have turned out fixed. Any operator will do for those."""
    inputs = node.meta["inputs"]
    return (
        bool(inputs) and not node.meta["depends_on_data"] and not symbols_in(map(resolve, inputs))
    )


def _namespaces_of(model: nn.Module, method: object) -> Iterator[dict[str, Any]]:
    """The globals of the user's classes, and of the functions that the model holds."""
    modules = list(model.modules())
    classes = {base for kind in set(map(type, modules)) for base in kind.__mro__}
    members = [x for owner in (*classes, *modules) for x in vars(owner).values()]
    for member in (method, *members):
        if type(member) is FunctionType and is_users(member.__code__.co_filename):
            yield member.__globals__
