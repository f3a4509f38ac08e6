"""Copying a user's model, including those that `copy.deepcopy` refuses."""

import copy
import operator
import pickle
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from gate8.old_names import OWNER
from gate8.torch.borrowed import Borrowed
from gate8.torch.internals import eager
from gate8.torch.layers.base import swapped_class

Model = TypeVar("Model", bound=nn.Module)
_CANNOT_COPY = TypeError, RuntimeError, pickle.PickleError


class _CutHistory(TorchFunctionMode):
    """Lets a tensor be copied that came out of a computation with gradients on: a kept state."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def copy_model(
    model: Model, sharing: Iterable[Tensor] = (), borrowing: Iterable[Tensor] = ()
) -> Model:
    """A deep copy, in which closures over the model's modules refer to their copies.

    Hooks are shared, so that they report to whoever registered them, and so is whatever cannot be
    copied, such as a lock or an open file. The copies of the tensors in `sharing` use their
    memory. So do those of the parameters in `borrowing`, until something may write to them.
    """
    modules = {id(module) for module in model.modules()}
    hooks = [hook for one in model.modules() for t in eager.hook_tables(one) for hook in t.values()]
    shared: list[object] = [hook for hook in hooks if not _belongs_to(modules, hook)]
    aliases = {id(tensor): _alias_of(tensor, type(tensor) is Borrowed) for tensor in sharing}
    aliases |= {id(tensor): _alias_of(tensor, True) for tensor in borrowing}
    with torch.inference_mode(False), _CutHistory():
        try:
            result, copies = _deep_copy(model, shared, aliases)
        except _CANNOT_COPY:
            result, copies = _deep_copy(model, [*shared, *_uncopyable(model)], aliases)
    parts = {
        id(part): copies.get(id(part), part) for part in (*model.modules(), *model.parameters())
    }
    for module in result.modules():
        for table in (vars(module), *eager.hook_tables(module)):
            for key, value in table.items():
                if isinstance(value, FunctionType):
                    table[key] = _redirected(value, parts)
    return result


def in_eval_mode(model: Model) -> Model:
    """`model.eval()`, also for a class whose `train` returns nothing."""
    model.eval()
    return model


@torch.inference_mode(False)
def _alias_of(tensor: Tensor, borrows: bool) -> Tensor:
    with eager.plain_tensors():
        if borrows:
            return Borrowed(tensor.data, tensor.requires_grad)
        is_parameter = isinstance(tensor, nn.Parameter)
        return nn.Parameter(tensor.data, tensor.requires_grad) if is_parameter else tensor.data


def _deep_copy(
    model: Model, shared: list[object], aliases: Mapping[int, Tensor]
) -> tuple[Model, dict[int, Any]]:
    """The copy, and that of each part by its original's id."""
    copies: dict[int, Any] = {id(item): item for item in shared} | dict(aliases)
    special = [module for module in model.modules() if _copies_itself(module)]
    reduced = [_reduce(module) for module in special]
    for module, (make, arguments, _) in zip(special, reduced, strict=True):
        copies[id(module)] = make(*arguments)
    for module, (_, _, state) in zip(special, reduced, strict=True):
        copies[id(module)].__setstate__(copy.deepcopy(state, copies))
    return copy.deepcopy(model, copies), copies


# A class may pickle as its settings and its `state_dict`, and build itself anew from those. That
# would build the float model. So copies of such a module are made from its attributes, and it gets
# attributes of these names, which make `pickle` and `copy` do the same.
_COPYING = ("__reduce_ex__", "__deepcopy__")


def _copies_itself(module: nn.Module) -> bool:
    if parametrize.is_parametrized(module):  # PyTorch copies those by their attributes itself
        return False
    own = (vars(kind) for kind in type(module).__mro__ if not _is_known(kind))
    return any(name in names for names in own for name in (*_COPYING, "__reduce__", "__setstate__"))


def _is_known(kind: type) -> bool:
    """Whether the class is PyTorch's or ours."""
    return kind is object or kind.__module__.partition(".")[0] in ("torch", "gate8")


def _inherited(module: nn.Module, name: str) -> Any:
    """A method as the module would have it, had the user's classes not overridden it."""
    kinds = (kind for kind in type(module).__mro__ if _is_known(kind))
    return MethodType(next(vars(kind)[name] for kind in kinds if name in vars(kind)), module)


def _reduce(module: nn.Module, _protocol: object = None) -> tuple[Any, tuple[Any, ...], Any]:
    state = {**_inherited(module, "__getstate__")()}
    for name in _COPYING:
        state.pop(name, None)
    kind = type(module)
    classes = (
        (vars(kind)["float_class"], kind.__bases__[-1]) if "float_class" in vars(kind) else (kind,)
    )
    return _blank_module, classes, state


def _blank_module(kind: type, family: type | None = None) -> nn.Module:
    module: nn.Module = object.__new__(kind if family is None else swapped_class(kind, family))

    def restore(state: dict[str, Any]) -> None:
        del vars(module)["__setstate__"]
        _inherited(module, "__setstate__")(state)
        vars(module).update(__reduce_ex__=partial(_reduce, module), __deepcopy__=None)

    vars(module)["__setstate__"] = restore
    return module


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
            if name in ("layer_executor", OWNER, *_COPYING):
                continue
            try:
                copy.deepcopy(value, {id(item): item for item in known})
            except _CANNOT_COPY:
                found.append(value)
    return found
