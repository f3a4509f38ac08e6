"""The user's method, seen as a function from named tensors to named tensors."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from gate8.errors import Error
from gate8.graph.names import Names
from gate8.torch.capture.builder import Unsupported, dtype_name, stored_dtype
from gate8.torch.capture.complex_ports import as_floats, in_form_of
from gate8.torch.capture.leaf_names import map_named_leaves, named_leaves
from gate8.torch.capture.module_state import ModuleState
from gate8.torch.internals import eager

Method: TypeAlias = str | Callable[..., Any] | None
Tensors: TypeAlias = dict[str, Tensor]

_NUMBERS = (bool, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class CallResult:
    """What one call gives."""

    outputs: Tensors
    states: Tensors


@dataclass(frozen=True)
class EntryPoint:
    """One method of one copy of the model, with the example's arguments as a pattern.

    A sample holds a tensor for each input and each piece of state, by name.
    """

    model: nn.Module
    method: Method
    arguments: dict[str, Any]
    positional: int  # how many of them, from the first, are passed by position
    inputs: Tensors  # the example's, under the names that the exported model gives them
    state: ModuleState

    @staticmethod
    def of(model: nn.Module, method: Method, example: Any) -> "EntryPoint":
        arguments, positional = _bind(_function(model, method, for_names=True), example)
        tensors = {
            name: map_named_leaves(name, value, _as_tensor) for name, value in arguments.items()
        }
        inputs: Tensors = {}
        for name, value in tensors.items():
            for leaf, tensor in _tensors(name, value):
                if leaf in inputs:
                    raise Error(f"two inputs would be named {leaf!r}. Rename one parameter.")
                inputs[leaf] = tensor.clone(memory_format=torch.contiguous_format)
        return EntryPoint(model, method, tensors, positional, inputs, ModuleState(model))

    def on(self, model: nn.Module) -> "EntryPoint":
        """The same, on another copy of the model."""
        return replace(self, model=model, state=ModuleState(model, self.state.layout))

    def state_names(self) -> dict[str, str]:
        """The name of each piece of state in a sample, by its name in the module."""
        names = Names(self.inputs)
        return {name: names.fresh(name) for name in self.state.layout.states}

    def run(self, sample: Mapping[str, Tensor]) -> CallResult:
        """Call the method once, from the sample's state."""
        names = self.state_names()
        self.state.write({name: sample[key].clone() for name, key in names.items()})
        self.state.poison_unread()
        outputs = self.step(sample)
        return CallResult(outputs, {names[name]: x for name, x in self.state.read().items()})

    def _call(self, sample: Mapping[str, Tensor]) -> Any:
        def fill(name: str, leaf: Any) -> Any:
            if isinstance(leaf, PackedSequence):
                return pack_padded_sequence(sample[name], sample[f"{name}_lengths"], True, False)
            return in_form_of(leaf, sample[name].clone()) if isinstance(leaf, Tensor) else leaf

        named = [
            (name, map_named_leaves(name, value, fill)) for name, value in self.arguments.items()
        ]
        ordered = [value for _, value in named[: self.positional]]
        return _function(self.model, self.method)(*ordered, **dict(named[self.positional :]))

    def step(self, sample: Mapping[str, Tensor]) -> Tensors:
        """Call the method with the state that the module has now, and name the results."""
        result = self._call(sample)
        if isinstance(result, Mapping):
            parts = [pair for key, part in result.items() for pair in named_leaves(str(key), part)]
        else:
            present = [leaf for _, leaf in named_leaves("", result) if leaf is not None]
            parts = [(f"output_{index}", leaf) for index, leaf in enumerate(present)]
        outputs = {
            leaf: tensor
            for name, part in parts
            if part is not None
            for leaf, tensor in _tensors(name, _as_output(name, part))
        }
        if not outputs:
            raise Error("the model returns no tensor, so there is nothing to export")
        return outputs


def method_in(model: nn.Module, method: Method) -> Method:
    """A bound method or a part of the model by its path, which a copy has too."""
    for path, module in eager.unwrap(model).named_modules():
        if method is module:
            return path or None
        if callable(method) and getattr(method, "__self__", None) is module:
            return f"{path}.{method.__name__}".lstrip(".")
    return method


def _function(model: nn.Module, method: Method, for_names: bool = False) -> Callable[..., Any]:
    if method is None or method == "forward":
        return model.forward if for_names else model  # calling the module runs its hooks
    if callable(method):
        return partial(method, model)
    if not isinstance(method, str):
        raise Error("method= takes a method's name, or a function of the model and the inputs")
    found: Any = model
    for name in method.split("."):
        found = getattr(found, name, None)
    if not callable(found):
        raise Error(f"method={method!r}: {type(model).__name__} has no such method")
    return found.forward if for_names and isinstance(found, nn.Module) else found


def _bind(function: Callable[..., Any], example: Any) -> tuple[dict[str, Any], int]:
    """The example's arguments by name, and how many of them go by position."""
    try:
        signature = inspect.signature(function)
    except ValueError as cause:
        raise Error("method= takes a function of the model and the inputs") from cause
    ordered: tuple[Any, ...] = (example,)
    named: Mapping[str, Any] = {}
    if isinstance(example, Mapping) and _takes_keywords(signature, example):
        ordered, named = (), example
    elif isinstance(example, tuple | list) and not isinstance(example, PackedSequence):
        ordered = tuple(example)
    try:
        bound = signature.bind(*ordered, **named)
    except TypeError as cause:
        raise Error(
            f"the example does not fit the parameters ({', '.join(signature.parameters)}): "
            f"{cause}. Pass a tuple of the arguments, or a dict by name."
        ) from cause
    arguments: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        kind = signature.parameters[name].kind
        if kind == inspect.Parameter.VAR_POSITIONAL:
            arguments |= {f"{name}_{index}": item for index, item in enumerate(value)}
        else:
            arguments |= value if kind == inspect.Parameter.VAR_KEYWORD else {name: value}
    return arguments, len(bound.args)


def _takes_keywords(signature: inspect.Signature, example: Mapping[Any, Any]) -> bool:
    """Whether a dict names the arguments, or is itself the one argument."""
    try:
        signature.bind(**example)
    except TypeError:
        return not signature.parameters.keys().isdisjoint(example)
    return True


def _as_tensor(name: str, leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        if leaf.dtype.kind not in "biufc":
            raise Error(f"input {name!r} is an array of {leaf.dtype}. Pass numbers.")
        leaf = torch.tensor(np.ascontiguousarray(leaf).reshape(leaf.shape))
        leaf = leaf.float() if leaf.is_floating_point() else leaf
        leaf = leaf.cfloat() if leaf.is_complex() else leaf
    tensor = leaf.data if isinstance(leaf, PackedSequence) else leaf
    if not isinstance(tensor, Tensor):
        return leaf
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested:
        raise Error(f"input {name!r} must be a dense tensor on the CPU. Convert it first.")
    try:
        if tensor.dtype == torch.complex64 or stored_dtype(tensor.dtype) == tensor.dtype:
            return leaf
    except Unsupported:
        pass
    raise Error(
        f"input {name!r} is {dtype_name(tensor.dtype)}, which gate8 does not compute in. "
        "Pass float32, complex64, int64, int32 or bool."
    )


def _as_output(name: str, leaf: Any) -> Any:
    if isinstance(leaf, _NUMBERS):
        return torch.full((), leaf)  # type: ignore[arg-type]
    if not isinstance(leaf, Tensor | PackedSequence):
        raise Error(
            f"{name} is a {type(leaf).__name__}, and only tensors can be exported. Pass method= a "
            "function of the model and the inputs that returns the tensors."
        )
    return leaf


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    for leaf, item in named_leaves(name, value):
        if isinstance(item, PackedSequence):
            padded, lengths = pad_packed_sequence(item, batch_first=True)
            yield leaf, padded.detach()
            yield f"{leaf}_lengths", lengths
        elif isinstance(item, Tensor):
            yield leaf, as_floats(item.detach())
