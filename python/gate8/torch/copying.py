"""Copying a user's model, including those that `copy.deepcopy` refuses."""

import copy
import operator
from collections.abc import Callable, Mapping
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gate8.torch.internals import eager

Model = TypeVar("Model", bound=nn.Module)


class _CutHistory(TorchFunctionMode):
    """Lets a tensor be copied that came out of a computation with gradients on: a kept state."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def copy_model(model: Model) -> Model:
    """A deep copy, in which closures over the model's modules refer to their copies.

    Hooks are shared, so that they report to whoever registered them, and so is whatever cannot be
    copied, such as a lock or an open file.
    """
    modules = {id(module) for module in model.modules()}
    hooks = [hook for one in model.modules() for t in eager.hook_tables(one) for hook in t.values()]
    shared: list[object] = [hook for hook in hooks if not _belongs_to(modules, hook)]
    with torch.inference_mode(False), _CutHistory():
        try:
            copies = {id(item): item for item in shared}
            result = copy.deepcopy(model, copies)
        except (TypeError, RuntimeError):
            copies = {id(item): item for item in (*shared, *_uncopyable(model))}
            result = copy.deepcopy(model, copies)
    parts = {
        id(part): copies.get(id(part), part) for part in (*model.modules(), *model.parameters())
    }
    for module in result.modules():
        for table in (vars(module), *eager.hook_tables(module)):
            for key, value in table.items():
                if isinstance(value, FunctionType):
                    table[key] = _redirected(value, parts)
    return result


def _redirected(value: Any, copies: Mapping[int, object], within: tuple[object, ...] = ()) -> Any:
    """`value` with what it refers to replaced by the `copies`; itself, if there is nothing such."""
    if isinstance(value, MethodType) and id(value.__self__) in copies:
        return MethodType(value.__func__, copies[id(value.__self__)])
    if not isinstance(value, FunctionType) or value in within:
        return copies.get(id(value), value)

    def redirect(cell: CellType) -> CellType:
        try:
            held = cell.cell_contents
        except ValueError:  # a variable that has no value yet
            return cell
        new = _redirected(held, copies, (*within, value))
        return cell if new is held else CellType(new)

    before = [*(value.__closure__ or ()), *(value.__defaults__ or ())]
    cells = tuple(map(redirect, value.__closure__ or ()))
    defaults = tuple(_redirected(one, copies, (*within, value)) for one in value.__defaults__ or ())
    if all(map(operator.is_, before, (*cells, *defaults))):
        return value
    function = FunctionType(value.__code__, value.__globals__, value.__name__, defaults, cells)
    function.__kwdefaults__ = value.__kwdefaults__
    vars(function).update(vars(value))
    return function


def _belongs_to(modules: set[int], hook: Callable[..., Any]) -> bool:
    """Whether a hook is PyTorch's own, or holds one of the model's modules."""
    if isinstance(hook, partial):
        parts = [hook.func, *hook.args, *hook.keywords.values()]
        return any(id(getattr(part, "__self__", part)) in modules for part in parts)
    is_pytorchs = type(hook).__module__.startswith("torch.")
    return is_pytorchs or id(getattr(hook, "__self__", hook)) in modules


def _uncopyable(model: nn.Module) -> list[object]:
    known = [*model.modules(), *model.parameters(), *model.buffers()]
    found = []
    for module in model.modules():
        for name, value in vars(module).items():
            if name == "layer_executor":
                continue
            try:
                copy.deepcopy(value, {id(item): item for item in known})
            except (TypeError, RuntimeError):
                found.append(value)
    return found
