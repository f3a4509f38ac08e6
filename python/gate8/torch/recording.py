"""Running a module on the inputs of a data set, recording its calls, and making them again."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from gate8.calibration.audio import RATE_KEYS, stated_rate
from gate8.calibration.front_end import (
    CallListener,
    FrontEnd,
    Outputs,
    RecordedCall,
    Scores,
    floats_of,
)
from gate8.calibration.parameters import Parameters
from gate8.containers import arrays_in, copy_arrays, is_array, is_packed, leaves, map_arrays
from gate8.graph import Array


def parameters_of(module: nn.Module) -> Parameters:
    """Those of its `forward`."""
    found = inspect.signature(module.forward).parameters.values()
    kind = inspect.Parameter

    def names(*kinds: object) -> tuple[str, ...]:
        return tuple(one.name for one in found if one.kind in kinds)

    return Parameters(
        ordered=names(kind.POSITIONAL_ONLY, kind.POSITIONAL_OR_KEYWORD),
        keyword_only=names(kind.KEYWORD_ONLY),
        optional=frozenset(one.name for one in found if one.default is not kind.empty),
        any_count=bool(names(kind.VAR_POSITIONAL)),
        any_name=bool(names(kind.VAR_KEYWORD)),
        sample_rate=sample_rate_of(module),
    )


def sample_rate_of(module: nn.Module) -> int | None:
    """The one that an attribute of the module states, if any does."""
    return stated_rate({key: getattr(module, key, None) for key in RATE_KEYS})


def caller_of(module: nn.Module) -> Callable[[object], object]:
    """A function that calls the module with the arguments that it takes from one input."""
    parameters = parameters_of(module)

    def as_tensor(array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        return torch.from_numpy(np.array(array, np.float32 if array.dtype.kind == "f" else None))

    def call(item: Any) -> object:
        chosen = map_arrays(parameters.select(item), as_tensor)
        if not isinstance(chosen, dict):
            return module(*chosen)
        # A call's first array says how loud it is, so the order must be the model's own.
        return module(
            **{name: chosen[name] for name in parameters.names if name in chosen} | chosen
        )

    return call


class _CallUnderWay(threading.local):
    """Each thread's own."""

    inner: list[tuple[str, Any]] | None = None  # the results of leaves; None between calls


class ModuleRecorder:
    """Records the outermost call of any submodule, or of a public method of the user's classes.

    A call that returns no floats, such as a decoding loop, is judged by the layer that it ran last.
    """

    def __init__(
        self, front_end: FrontEnd, model: nn.Module, listener: CallListener, outputs: bool
    ) -> None:
        self.front_end = front_end
        self._model = model
        self._listener = listener
        self._takes_outputs = outputs
        self._call = _CallUnderWay()
        self._listening = threading.Lock()
        self._wrapped: list[tuple[dict[str, Any], str, dict[str, Any]]] = []
        for path, module in list(model.named_modules()):
            for method in {"forward", *_own_methods(module)}:
                self._wrap(path, module, method)

    def replay(self, call: RecordedCall) -> None:
        """Make a recorded call."""
        method = getattr(self._model.get_submodule(str(call.target)), call.method)
        with torch.no_grad():
            method(*copy_arrays(call.arguments), **copy_arrays(call.keywords))

    def close(self) -> None:
        """The wrappers refer back to their modules, which would keep those in memory."""
        for attributes, name, before in self._wrapped:
            attributes.pop(name, None)
            attributes.update(before)
        self._wrapped.clear()

    def _wrap(self, path: str, module: nn.Module, name: str) -> None:
        method = getattr(module, name)
        is_leaf = self._takes_outputs and name == "forward" and _is_leaf_with_tensors(module)

        @functools.wraps(method)
        def recorded(*arguments: Any, **keywords: Any) -> Any:
            if self._call.inner is None:
                call = RecordedCall(path, name, copy_arrays(arguments), copy_arrays(keywords))
                return self._outermost(call, lambda: method(*arguments, **keywords))
            result = method(*arguments, **keywords)
            if is_leaf:
                self._call.inner.append((path, result))
            return result

        before = {name: vars(module)[name]} if name in vars(module) else {}
        self._wrapped.append((vars(module), name, before))
        vars(module)[name] = recorded

    def _outermost(self, call: RecordedCall, run: Callable[[], Any]) -> Any:
        inner = self._call.inner = []
        try:
            result = run()
        finally:
            self._call.inner = None
        with self._listening:
            self._listener(call, self._outputs(call, result, inner) if self._takes_outputs else {})
        return result

    @staticmethod
    def _outputs(call: RecordedCall, result: object, inner: list[tuple[str, Any]]) -> Outputs:
        place = [str(call.target), "" if call.method == "forward" else call.method]
        outputs = floats_of(
            {
                ".".join(filter(None, [*place, name or f"output_{index}"])): _as_array(tensor)
                for index, (name, tensor) in enumerate(_named_tensors(result))
            }
        )
        if not outputs and inner:
            last = inner[-1][0]
            parts = [a for path, part in inner if path == last for a in arrays_in(part)]
            outputs = {last: _joined(list(map(_as_array, parts)))}
        return outputs


def _joined(parts: list[Array]) -> Array:
    widths = {part.shape[-1:] for part in parts}
    flat = np.concatenate([part.ravel() for part in parts])
    if len(widths) > 1 or not flat.size or not parts[0].ndim:
        return flat
    return flat.reshape(-1, parts[0].shape[-1]).view(Scores)


def _is_leaf_with_tensors(module: nn.Module) -> bool:
    tensors = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
    return bool(tensors) and not list(module.children())


def _own_methods(module: nn.Module) -> Iterator[str]:
    for kind in type(module).__mro__:
        if kind.__module__.partition(".")[0] not in ("torch", "gate8"):
            for name, value in vars(kind).items():
                if inspect.isfunction(value) and not name.startswith("_"):
                    yield name


def _named_tensors(result: object) -> Iterator[tuple[str, Any]]:
    """Every tensor of a result, with the keys that lead to it, or "" if none does."""
    for path, leaf in leaves(result, is_packed):
        name = ""
        for key in path:
            if isinstance(key, int):
                name = name and f"{name}_{key}"
            else:
                name = f"{name}.{key}" if name else str(key)
        if isinstance(leaf, PackedSequence):
            yield name, leaf.data
        elif is_array(leaf):
            yield name, leaf


def _as_array(tensor: Any) -> Array:
    if isinstance(tensor, np.ndarray):
        return tensor.copy()
    tensor = tensor.detach()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return np.array((tensor.float() if tensor.is_floating_point() else tensor).numpy())
