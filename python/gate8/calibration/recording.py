"""Listening to the calls that a module or a `gate8.Model` gets, and making them again."""

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gate8 import _core
from gate8.containers import arrays_in, copy_arrays, is_module, is_packed
from gate8.graph import Array
from gate8.model import Model

Outputs = dict[str, Array]


@dataclass(frozen=True)
class Call:
    """One call from outside the model."""

    target: str | int  # a module's path, or a stream's number; "" is the model itself
    method: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)


Listener = Callable[[Call, Outputs], None]


def recorder_of(model: Any, listener: Listener) -> "ModuleRecorder | ModelRecorder":
    """Its `model` is the one to drive. A module is changed for good, so pass a copy."""
    return (ModuleRecorder if is_module(model) else ModelRecorder)(model, listener)


class ModuleRecorder:
    """Hears the outermost call of any submodule, or of a public method of the user's classes.

    A call that returns no floats, such as a decoding loop, is judged by the layer that it ran last.
    """

    def __init__(self, model: Any, listener: Listener) -> None:
        self.model = model
        self._listener = listener
        self._inner: list[tuple[str, Any]] | None = None  # the results of leaves, during a call
        for path, module in list(model.named_modules()):
            for method in {"forward", *_own_methods(module)}:
                self._wrap(path, module, method)

    def replay(self, call: Call) -> None:
        """Make a recorded call."""
        method = getattr(self.model.get_submodule(call.target), call.method)
        with sys.modules["torch"].no_grad():
            method(*copy_arrays(call.arguments), **copy_arrays(call.keywords))

    def _wrap(self, path: str, module: Any, name: str) -> None:
        method = getattr(module, name)
        is_leaf = name == "forward" and not list(module.children()) and bool(module.state_dict())

        @functools.wraps(method)
        def heard(*arguments: Any, **keywords: Any) -> Any:
            if self._inner is None:
                call = Call(path, name, copy_arrays(arguments), copy_arrays(keywords))
                return self._outermost(call, lambda: method(*arguments, **keywords))
            result = method(*arguments, **keywords)
            if is_leaf:
                self._inner.append((path, result))
            return result

        vars(module)[name] = heard

    def _outermost(self, call: Call, run: Callable[[], Any]) -> Any:
        inner = self._inner = []
        try:
            result = run()
        finally:
            self._inner = None
        place = [str(call.target), "" if call.method == "forward" else call.method]
        outputs = _floats(
            {
                ".".join(filter(None, [*place, name or f"output_{index}"])): _as_array(tensor)
                for index, (name, tensor) in enumerate(_named_tensors(result, ""))
            }
        )
        if not outputs and inner:
            last = inner[-1][0]
            parts = [a for path, part in inner if path == last for a in arrays_in(part)]
            outputs = {last: np.concatenate([_as_array(part).ravel() for part in parts])}
        self._listener(call, outputs)
        return result


def _own_methods(module: Any) -> Iterator[str]:
    for kind in type(module).__mro__:
        if kind.__module__.partition(".")[0] not in ("torch", "gate8"):
            for name, value in vars(kind).items():
                if inspect.isfunction(value) and not name.startswith("_"):
                    yield name


def _named_tensors(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Every tensor of a result, with the keys that lead to it, or "" if none does."""
    if is_packed(value):
        yield name, value.data
    elif isinstance(value, Mapping):
        for key, part in value.items():
            yield from _named_tensors(part, f"{name}.{key}" if name else str(key))
    elif isinstance(value, tuple | list):
        for index, part in enumerate(value):
            yield from _named_tensors(part, name and f"{name}_{index}")
    elif hasattr(value, "__dataclass_fields__"):
        yield from _named_tensors(vars(value), name)
    else:
        yield from ((name, array) for array in arrays_in(value))


def _as_array(tensor: Any) -> Array:
    if isinstance(tensor, np.ndarray):
        return tensor.copy()
    tensor = tensor.detach()
    if tensor.is_complex():
        tensor = sys.modules["torch"].view_as_real(tensor.resolve_conj())
    return np.array((tensor.float() if tensor.is_floating_point() else tensor).numpy())


def _floats(outputs: Outputs) -> Outputs:
    return {name: array for name, array in outputs.items() if array.dtype.kind == "f"}


class ModelRecorder:
    """Runs a `gate8.Model`, and hears each call of it and of its streams."""

    def __init__(self, model: Model, listener: Listener) -> None:
        self._runner = model.runner
        self._names = [port.name for port in model.outputs]
        self._listener = listener
        self._numbers = itertools.count()
        self._replayed: dict[str | int, _RecordedSession] = {}
        self.model = Model(model.engine, self)
        self._stream: Callable[..., object] | None = None

    def run(self, *inputs: object) -> tuple[Array, ...]:
        return self.hear(Call("", "run", copy_arrays(inputs)), self._runner.run(*inputs))

    def session(self) -> "_RecordedSession":
        return _RecordedSession(self, self._runner.session(), next(self._numbers))

    def run_streams(
        self, sessions: Sequence["_RecordedSession"], inputs: Sequence[Sequence[object]]
    ) -> list[tuple[Array, ...]]:
        return [session.run(*step) for session, step in zip(sessions, inputs, strict=True)]

    def hear(self, call: Call, results: tuple[Array, ...]) -> tuple[Array, ...]:
        """Tell the listener of a call, and pass its results on."""
        outputs = dict(zip(self._names, copy_arrays(results), strict=False))
        self._listener(call, _floats(outputs) or {n: 1.0 * a for n, a in outputs.items()})
        return results

    def replay(self, call: Call) -> None:
        """Make a recorded call, which may be one of the module that the model was exported from."""
        if call.method == "run" and call.target == "":
            self.run(*call.arguments)
        elif isinstance(call.target, str):
            if self._stream is None:
                self._stream = self.model.stream() if self.model.states else self.model
            self._stream(*call.arguments, **call.keywords)
        else:
            if call.target not in self._replayed:
                self._replayed[call.target] = self.session()
            getattr(self._replayed[call.target], call.method)(*call.arguments)


class _RecordedSession:
    def __init__(self, recorder: ModelRecorder, session: _core.Session, number: int) -> None:
        self._recorder, self._session, self._number = recorder, session, number
        self.get_state, self.save_state = session.get_state, session.save_state

    def run(self, *inputs: object) -> tuple[Array, ...]:
        call = Call(self._number, "run", copy_arrays(inputs))
        return self._recorder.hear(call, self._session.run(*inputs))

    def reset(self) -> None:
        self._session.reset()
        self._recorder.hear(Call(self._number, "reset", ()), ())

    def set_state(self, *states: object) -> None:
        self._session.set_state(*states)
        self._recorder.hear(Call(self._number, "set_state", copy_arrays(states)), ())

    def restore_state(self, saved: bytes) -> None:
        self._session.restore_state(saved)
        self._recorder.hear(Call(self._number, "restore_state", (saved,)), ())
