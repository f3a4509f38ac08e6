"""Copying a user's model, including those that `copy.deepcopy` refuses."""

import copy
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gate8.torch import private

Model = TypeVar("Model", bound=nn.Module)


class _CutHistory(TorchFunctionMode):
    """Lets a tensor be copied that came out of a computation with gradients on: a kept state."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def copy_model(model: Model, shared: Iterable[object] = ()) -> Model:
    """A deep copy that refers to the objects in `shared` themselves.

    Hooks are shared too, so that they report to whoever registered them, and so is whatever cannot
    be copied, such as a lock or an open file.
    """
    modules = {id(module) for module in model.modules()}
    hooks = [hook for module in model.modules() for hook in private.hooks_of(module)]
    kept = [*shared, *(hook for hook in hooks if not _belongs_to(modules, hook))]
    with torch.inference_mode(False), _CutHistory():
        try:
            return copy.deepcopy(model, {id(item): item for item in kept})
        except (TypeError, RuntimeError):
            kept += _uncopyable(model)
            return copy.deepcopy(model, {id(item): item for item in kept})


def _belongs_to(modules: set[int], hook: Callable[..., Any]) -> bool:
    """Whether a hook is PyTorch's own, or holds one of the model's modules."""
    if isinstance(hook, partial):
        parts = [hook.func, *hook.args, *hook.keywords.values()]
        return any(id(getattr(part, "__self__", part)) in modules for part in parts)
    return id(getattr(hook, "__self__", hook)) in modules or type(hook).__module__.startswith(
        "torch."
    )


def _uncopyable(model: nn.Module) -> list[object]:
    known = [*model.modules(), *model.parameters(), *model.buffers()]
    found = []
    for module in model.modules():
        for name, value in vars(module).items():
            if name == "layer_call":
                continue
            try:
                copy.deepcopy(value, {id(item): item for item in known})
            except (TypeError, RuntimeError):
                found.append(value)
    return found
