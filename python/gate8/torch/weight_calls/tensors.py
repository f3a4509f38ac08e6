"""Tensors that know which weights they were computed from, and so can meet a product call."""

import copy
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from enum import Enum, auto
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from gate8.containers import instances_in, map_instances
from gate8.torch.internals.eager import is_capturing, plain_tensors, untraced
from gate8.torch.weight_calls import equations, layer_functions, products, recipes, user_code
from gate8.torch.weight_calls.origins import Origin, Tracked


class Weight(Tracked):
    """A weight, or a value computed from weights alone. Its copies are plain tensors."""

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__repr__:
            return repr(args[0].plain())
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(_dispatch)(function, args, kwargs or {})
        return _dispatch(function, args, kwargs or {})

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.plain().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain().__reduce_ex__(protocol)


class WeightParameter(Weight, nn.Parameter):
    """A parameter that is tracked. A copy is a plain parameter, until its source tracks it."""

    def _plain_parameter(self) -> nn.Parameter:
        parameter = nn.Parameter(self.plain(), self.requires_grad)
        vars(parameter).update({key: x for key, x in vars(self).items() if key != "origin"})
        return parameter

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return copy.deepcopy(self._plain_parameter())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain_parameter().__reduce_ex__(protocol)


def track(tensor: Tensor, origin: Origin) -> Tensor:
    """Makes the tensor itself a `Weight`, unless it is of a class of the user's."""
    if type(tensor) in _TRACKED:
        tensor.__class__ = _TRACKED[type(tensor)]
        vars(tensor)["origin"] = origin
    return tensor


def untrack(weight: Weight) -> None:
    weight.__class__ = nn.Parameter if type(weight) is WeightParameter else Tensor  # type: ignore[assignment]
    del vars(weight)["origin"]


_TRACKED: dict[type, type[Tensor]] = {
    Tensor: Weight,
    Weight: Weight,
    nn.Parameter: WeightParameter,
    WeightParameter: WeightParameter,
}


class _Role(Enum):
    IGNORES_VALUES = auto()
    MULTIPLIES = auto()
    WRITES = auto()
    REARRANGES = auto()
    REPEATS = auto()
    DROPS_OUT = auto()
    COMPUTES = auto()


_NAMES = {
    _Role.IGNORES_VALUES: "size dim numel stride data_ptr is_contiguous is_floating_point __len__ "
    "__hash__ requires_grad_ register_hook retain_grad share_memory_",
    _Role.WRITES: "__setitem__ __iadd__ __isub__ __imul__ __idiv__ __itruediv__ __ipow__ data.set",
    _Role.REARRANGES: "t T.get mT.get data.get detach transpose swapaxes swapdims permute movedim "
    "moveaxis view reshape flatten unflatten squeeze unsqueeze contiguous clone",
    _Role.REPEATS: "expand broadcast_to repeat tile",
}


@cache
def _role_of(function: Any) -> _Role:
    if function in equations.READERS:
        return _Role.MULTIPLIES
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        name = f"{getattr(function.__self__, '__name__', '')}.{name.strip('_')}"
    for role, names in _NAMES.items():
        if name in names.split():
            return role
    if "." in name or name.startswith("new") or name.endswith("_like"):
        return _Role.IGNORES_VALUES
    if name.endswith("_") and not name.endswith("__"):
        return _Role.WRITES
    return _Role.DROPS_OUT if "dropout" in name else _Role.COMPUTES


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)


def _dispatch(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    role = _role_of(function)
    with plain_tensors():
        if role is _Role.IGNORES_VALUES and not is_capturing():
            return function(*args, **kwargs)
        if role is _Role.REARRANGES and (view := _known_view(function, args, kwargs)) is not None:
            return view
        tensors = instances_in((*args, *kwargs.values()), Tensor)
        weights = [tensor for tensor in tensors if isinstance(tensor, Weight)]
        alone = len(weights) == len(tensors)
        if function in layer_functions.RUNNERS and not alone:
            result = layer_functions.RUNNERS[function](*args, **kwargs)
            if result is not None:
                return result
        if role is _Role.MULTIPLIES and not alone:
            result = products.serve(function, args, kwargs, _for_float_use)
            if result is not None:
                return result
        if not is_capturing():
            return _apply(role, function, args, kwargs, weights, alone)
        return _apply_while_exporting(role, function, args, kwargs, weights, alone)


def _apply_while_exporting(
    role: _Role, function: Any, args: Any, kwargs: Any, weights: list[Weight], alone: bool
) -> Any:
    """Weights stay real while activations are traced, and so become the program's constants."""
    expanded = any(weight.origin.expansion for weight in weights)
    if alone and not expanded and role is not _Role.IGNORES_VALUES:
        if not _is_symbolic((*args, *kwargs.values())):
            with untraced():
                return _apply(role, function, args, kwargs, weights, alone)
        if role is _Role.REPEATS and (compact := _compact(function, args)) is not None:
            expansion = partial(function, args[0].plain(), *args[1:])
            origin = replace(compact.origin, recipe=None, compact=compact, expansion=expansion)
            return track(compact.plain(), origin)
    result = function(
        *map_instances(args, Weight, _traceable), **map_instances(kwargs, Weight, _traceable)
    )
    changes_nothing = _is_conversion(function) and result.dtype == args[0].dtype
    return args[0] if changes_nothing else result


def _view_key(function: Any, args: Any, kwargs: dict[str, Any]) -> object:
    """None unless all but the first argument are plain integers."""
    is_plain = not kwargs and all(type(value) is int for value in args[1:])
    return (function, *args[1:]) if is_plain else None


def _known_view(function: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    """Spares `weight.t()` the writing of its recipe at every step of a stream."""
    key = _view_key(function, args, kwargs)
    origin = key and args[0].origin.memo.get(key)
    if not origin or is_capturing():
        return None
    view: Tensor = function(*args)
    return view if view is args[0] else track(view, origin)


def _is_conversion(function: Any) -> bool:
    return function in (Tensor.to, Tensor.type_as)


def _traceable(weight: Tracked) -> Tensor:
    return weight.origin.expansion() if weight.origin.expansion else weight.plain()


def _for_float_use(weight: Tracked) -> Tensor:
    """The value to compute with where a weight meets activations, other than as a factor."""
    if is_capturing():
        return _traceable(weight)
    origin = weight.origin
    _note_float_use([weight])
    if not any(source.rounds_in_training() for source in origin.sources):
        return weight
    if origin.recipe is None or origin.noisy or not user_code.is_running():
        return weight
    return origin.sources[0].replay(origin.recipe)


def _note_float_use(weights: Iterable[Tracked]) -> None:
    for weight in weights:
        for source in weight.origin.sources:
            if source.parameter is not None and not source.used_in_float:
                source.used_in_float = user_code.is_running()


def _apply(
    role: _Role, function: Any, args: Any, kwargs: Any, weights: list[Weight], alone: bool
) -> Any:
    if role is _Role.WRITES or kwargs.get("inplace") or kwargs.get("out") is not None:
        return _write(function, args, kwargs, weights, alone)
    if not alone and not _is_conversion(function):
        args, kwargs = map_instances((args, kwargs), Weight, _for_float_use)
    result = function(*args, **kwargs)
    if not alone or isinstance(result, Weight):
        return result

    origin = _derive(function, args, kwargs, weights)
    if role is _Role.REARRANGES or _only_adds_axes(function, args):
        origin = replace(origin, rearranged=weights[0].origin.rearranged)
        if key := _view_key(function, args, kwargs):
            weights[0].origin.memo[key] = origin
    elif role is _Role.REPEATS and (compact := _compact(function, args)) is not None:
        origin = replace(origin, compact=compact)
    elif role is _Role.DROPS_OUT and origin.sources[0].is_training:
        origin = replace(weights[0].origin, noisy=True, compact=None)
    else:
        _note_float_use(weights)
    if type(result) is Tensor:
        return track(result, origin)
    for index, item in enumerate(result if isinstance(result, list | tuple) else ()):
        if type(item) is Tensor:
            track(item, replace(origin, recipe=recipes.of_item(origin.recipe, index)))
    return result


def _derive(function: Any, args: Any, kwargs: Any, weights: list[Weight]) -> Origin:
    sources = {source: None for weight in weights for source in weight.origin.sources}
    noisy = any(weight.origin.noisy for weight in weights)
    return Origin(recipes.of_call(function, args, kwargs), tuple(sources), noisy=noisy)


def _only_adds_axes(function: Any, args: Any) -> bool:
    """As `weight[None]` does."""
    if function is not Tensor.__getitem__:
        return False
    index = args[1] if isinstance(args[1], tuple) else (args[1],)
    return all(item is None or item is Ellipsis or item == slice(None) for item in index)


def _compact(function: Any, args: Any) -> Weight | None:
    """The weight with the rank that a repetition gives it; None if more than size 1 is repeated."""
    weight, *counts = args
    counts = list(counts[0]) if counts and isinstance(counts[0], list | tuple) else counts
    if len(counts) < weight.dim():
        return None
    if function.__name__ in ("repeat", "tile"):
        for size, count in zip(reversed(weight.shape), reversed(counts), strict=False):
            if size != 1 and (_is_symbolic(count) or count != 1):
                return None
    with untraced():
        for _ in range(len(counts) - weight.dim()):
            weight = _apply(_Role.REARRANGES, Tensor.unsqueeze, (weight, 0), {}, [weight], True)
    compact: Weight = weight
    return compact


def _write(function: Any, args: Any, kwargs: Any, weights: list[Weight], alone: bool) -> Any:
    """An operation in place, on a weight, on a value computed from weights, or on neither."""
    target = kwargs.get("out")
    if target is None:  # `nn.init` passes it by keyword, and an optimizer may pass a list
        target = next(iter((*args, *kwargs.values())))
    written = instances_in(target, Weight)
    edited = [source for x in written for source in x.origin.sources if source.shares_memory(x)]
    if edited:
        with ExitStack() as edits:
            for source in dict.fromkeys(edited):
                edits.enter_context(source.being_edited())
            return function(*args, **kwargs)
    if not isinstance(target, Weight):
        if isinstance(target, Tensor):
            args, kwargs = map_instances((args, kwargs), Weight, _for_float_use)
        return function(*args, **kwargs)
    origin = _derive(function, args, kwargs, weights) if alone and "out" not in kwargs else None
    _note_float_use(weights)
    result = function(*args, **kwargs)
    if origin is None:
        untrack(target)
    else:
        target.origin = origin
    return result
