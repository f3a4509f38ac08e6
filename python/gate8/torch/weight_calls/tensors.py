"""Tensors that know which weights they were computed from, and so can meet a product call.

Every function that takes one comes to `serve`. The first call of each kind goes the long way,
through `_dispatch`, and leaves in the origin's memo what the next one needs.
"""

import copy
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled, nn
from torch.compiler import is_dynamo_compiling

from gate8.containers import instances_in, map_instances
from gate8.torch.borrowed import make_own
from gate8.torch.deferred import Deferred, resolved
from gate8.torch.internals.eager import (
    PlainAsParameter,
    call_without_dispatch,
    is_alias,
    is_capturing,
    is_jit_tracing,
    plain_tensors,
    untraced,
)
from gate8.torch.weight_calls import equations, layer_functions, products, recipes, user_code
from gate8.torch.weight_calls.origins import Origin, Repeat, Tracked, WeightSource, call_key
from gate8.torch.weight_calls.roles import (
    Role,
    is_masking,
    is_run_time_operator,
    reshapes_in_place,
    role_of,
)

_NO_KEYWORDS: dict[str, Any] = {}


class Weight(Tracked, PlainAsParameter):
    """A weight, or a value computed from weights alone. Its copies are plain tensors."""

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if is_dynamo_compiling():
            if function not in equations.READERS and all(kind is IdleWeight for kind in types):
                with plain_tensors():
                    return function(*args, **(kwargs or {}))
            return torch.compiler.disable(serve)(function, args, kwargs or {})
        # `x @ weight` at each step of a loop cannot afford another Python call.
        if len(args) == 2 and type(args[1]) is cls and type(x := args[0]) is Tensor and not kwargs:
            layer = args[1].origin.direct.get((function, x.ndim))
            executor = None if layer is None else layer.layer_executor
            if executor and not (executor.is_float or is_grad_enabled() or is_jit_tracing()):
                outputs = None if is_capturing() else executor.fast_path((x,))
                if outputs:
                    return outputs[0]
        return serve(function, args, kwargs or _NO_KEYWORDS)

    def as_operand(self) -> Tensor:
        with plain_tensors():
            value = _traceable(self, None) if is_capturing() else _for_float_use(self)
            if not isinstance(value, Weight):
                return value
            return value.as_subclass(Tensor) if is_grad_enabled() else value.detach()

    def _untracked(self) -> Tensor:
        if not self.is_parameter:
            return self.plain()
        parameter = nn.Parameter(self.plain(), self.requires_grad)
        vars(parameter).update({key: x for key, x in vars(self).items() if key not in _OURS})
        return parameter

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return copy.deepcopy(self._untracked()) if self.is_parameter else self.plain().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._untracked().__reduce_ex__(protocol)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self._untracked())


class IdleWeight(Weight):
    """A parameter that is unlikely to meet a product: `torch.compile` need not stop for it."""


_OURS = ("origin", "is_parameter")


def track(tensor: Tensor, origin: Origin, kind: type[Weight] = Weight) -> Tensor:
    """Makes the tensor itself a `Weight`, unless it is of a class of the user's."""
    make_own(tensor)
    if type(tensor) is nn.Parameter:
        vars(tensor)["is_parameter"] = True
    elif type(tensor) not in (Tensor, Weight, IdleWeight):
        return tensor
    tensor.__class__ = kind
    vars(tensor)["origin"] = origin
    return tensor


def untrack(weight: Weight) -> None:
    del vars(weight)["origin"]
    weight.__class__ = nn.Parameter if vars(weight).pop("is_parameter", False) else Tensor  # type: ignore[assignment]


def serve(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of a function, some of whose arguments are tracked."""
    role = role_of(function)
    if not is_capturing():
        if role is Role.IGNORES_VALUES or (role is Role.WRITES and _is_trained(function, args)):
            return _call_resolved(function, args, kwargs)
        first, key = call_key(function, args, kwargs)
        repeat = first.memo.get(key) if first else None
        if repeat is not None and (result := repeat(function, args, kwargs)) is not None:
            return result
    return _dispatch(role, function, args, kwargs)


def _is_trained(function: Any, args: Any) -> bool:
    """Whether a write is to the values of a parameter in QAT, which every call reads anew."""
    if not args or not isinstance(args[0], Weight) or not args[0].is_parameter:
        return False
    return args[0].origin.sources[0].is_training and not reshapes_in_place(function)


def _call_plainly(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The `Repeat` of a call that PyTorch computes, and of which there is nothing to note."""
    with plain_tensors():
        return function(*args, **kwargs)


def _call_resolved(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The same where an argument may be deferred."""
    args = [resolved(one) if isinstance(one, Deferred) else one for one in args]
    if kwargs:
        kwargs = {name: resolved(one) for name, one in kwargs.items()}
    with plain_tensors():
        return function(*args, **kwargs)


class _Derivation:
    """The `Repeat` of a function of weights alone."""

    def __init__(self, origins: list[Origin], kind: type[Weight], rearranges: bool) -> None:
        self._origins, self._kind, self._rearranges = origins, kind, rearranges
        self._call = _plain_caller(origins[0].sources)
        self._base: Tensor | None = None
        self._view: Tensor | None = None  # of `_base`, for calls without gradients

    def __call__(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not self._rearranges or is_grad_enabled():
            return self.tracked(self._call(function, args, kwargs))
        if args[0] is self._base:
            return self._view
        result = self._call(function, args, kwargs)
        if args[0].origin is self._origins[0].sources[0].origin and is_alias(
            result, resolved(args[0])
        ):
            self._base, self._view = args[0], result
        return self.tracked(result)

    def tracked(self, result: Any) -> Any:
        """The function's result, or its results, with their origins."""
        if type(result) is Tensor:
            result.__class__ = self._kind
            result.origin = self._origins[0]  # type: ignore[attr-defined]
        elif isinstance(result, list | tuple):
            for item, origin in zip(result, self._origins, strict=True):
                if type(item) is Tensor:
                    track(item, origin, self._kind)
        return result


def _plain_caller(sources: Iterable[WeightSource]) -> Repeat:
    return _call_resolved if any(source.layer for source in sources) else _call_plainly


def _remember(function: Any, args: Any, kwargs: dict[str, Any], repeat: Repeat) -> None:
    first, key = call_key(function, args, kwargs)
    if first is not None:
        first.remember(key, repeat)


def _dispatch(role: Role, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    tensors = instances_in((args, kwargs), Tensor)
    tracked = [tensor for tensor in tensors if isinstance(tensor, Tracked)]
    if len(tracked) < len(tensors):
        result = _on_layers(role, function, args, kwargs, tracked)
        if result is not None:
            return result
    if any(isinstance(tensor, Deferred) for tensor in tensors):
        args, kwargs = map_instances((args, kwargs), Deferred, resolved)
        tensors = instances_in((args, kwargs), Tensor)
    if is_masking(function) and (constants := _constants_among(tensors)):
        args, kwargs = map_instances((args, kwargs), Tensor, lambda x: constants.get(id(x), x))
        tensors = [constants.get(id(tensor), tensor) for tensor in tensors]
    weights = [tensor for tensor in tensors if isinstance(tensor, Weight)]
    if not weights:
        return function(*args, **kwargs)
    alone = len(weights) == len(tensors)
    with plain_tensors():
        if is_capturing():
            return _apply_in_capture(role, function, args, kwargs, weights, alone)
        return _apply(role, function, args, kwargs, weights, alone)


def _on_layers(
    role: Role, function: Any, args: Any, kwargs: dict[str, Any], tracked: list[Tracked]
) -> Any:
    """The result of a call that takes activations, if layers can compute it; else None."""
    if role is Role.HOLDS_PRODUCTS:
        if not all(one.origin.sources[0].has_new_calls for one in tracked):
            return None
        return call_without_dispatch(function, args, kwargs)
    result = _run_as_layer(function, args, kwargs) if function in layer_functions.RUNNERS else None
    if result is not None and not is_capturing():
        _remember(function, args, kwargs, _run_as_layer)
    if result is None and role is Role.MULTIPLIES:
        with plain_tensors():
            result = products.serve(function, args, kwargs)
    return result


def _run_as_layer(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The `Repeat` of a function that is a layer's own, such as `F.conv1d`."""
    with plain_tensors():
        return layer_functions.RUNNERS[function](*args, **kwargs)


def _constants_among(tensors: list[Tensor]) -> dict[int, Tensor]:
    """If a weight meets only buffers that stay as they are, such as a mask: those, tracked."""
    sources = [one.origin.sources[0] for one in tensors if isinstance(one, Weight)]
    source = next((one for one in sources if one.is_weight), None)
    found: dict[int, Tensor] = {}
    for tensor in tensors:
        if source is not None and not isinstance(tensor, Weight):
            if (constant := source.as_constant(tensor)) is None:
                return {}
            found[id(tensor)] = constant
    return found


def _apply(
    role: Role, function: Any, args: Any, kwargs: Any, weights: list[Weight], alone: bool
) -> Any:
    if role is Role.IGNORES_VALUES:
        return function(*args, **kwargs)
    if role is Role.WRITES or kwargs.get("inplace") or kwargs.get("out") is not None:
        return _write(function, args, kwargs, weights, alone)
    if alone:
        return _derive_value(role, function, args, kwargs, weights)
    if _is_conversion(function):
        return function(*args, **kwargs)
    sources = [source for weight in weights for source in weight.origin.sources]
    args, kwargs = _for_float_use_in(function, args, kwargs)
    is_settled = all(one.used_in_float and not one.rounds_in_training() for one in sources)
    is_for_layers = role in (Role.MULTIPLIES, Role.HOLDS_PRODUCTS)
    is_for_layers = is_for_layers or function in layer_functions.RUNNERS
    if is_settled and (not is_for_layers or all(one.stays_float() for one in sources)):
        _remember(function, args, kwargs, _plain_caller(sources))
    return function(*args, **kwargs)


def _derive_value(role: Role, function: Any, args: Any, kwargs: Any, weights: list[Weight]) -> Any:
    """A function of weights alone, whose results are tracked."""
    result = function(*args, **kwargs)
    if isinstance(result, Weight):  # the argument itself, as from `float` or `contiguous`
        if function is Tensor.float:
            _remember(function, args, kwargs, _plain_caller(result.origin.sources))
        return result
    origin = _origin_of(function, args, kwargs, weights)
    is_lasting = origin.recipe is not None  # whether the next such call has the same origin
    if role is Role.REARRANGES or _only_adds_axes(function, args):
        origin = replace(origin, rearranged=weights[0].origin.rearranged)
    elif role is Role.REPEATS and (compact := _compact(function, args)) is not None:
        # In QAT, a tensor that is kept would have the history and the values of an earlier step.
        origin = replace(origin, compact=compact)
        is_lasting = is_lasting and not origin.sources[0].is_training
    elif role is Role.DROPS_OUT and origin.sources[0].is_training:
        origin = replace(weights[0].origin, noisy=True, compact=None)
    else:
        _note_float_use(weights)
        is_lasting = is_lasting and all(source.used_in_float for source in origin.sources)
    if isinstance(result, list | tuple):
        items = (recipes.of_item(origin.recipe, index) for index in range(len(result)))
        origins = [replace(origin, recipe=item) for item in items]
    else:
        origins = [origin]
    derivation = _Derivation(origins, type(weights[0]), role is Role.REARRANGES and bool(args))
    if is_lasting:
        _remember(function, args, kwargs, derivation)
    return derivation.tracked(result)


def _origin_of(function: Any, args: Any, kwargs: Any, weights: list[Weight]) -> Origin:
    sources = dict.fromkeys(source for weight in weights for source in weight.origin.sources)
    ordered = sorted(sources, key=lambda source: not source.is_weight)
    noisy = any(weight.origin.noisy for weight in weights)
    return Origin(recipes.of_call(function, args, kwargs), tuple(ordered), noisy=noisy)


def _apply_in_capture(
    role: Role, function: Any, args: Any, kwargs: Any, weights: list[Weight], alone: bool
) -> Any:
    """Weights stay real while activations are traced, and so become the program's constants."""
    expanded = any(weight.origin.expansion for weight in weights)
    if alone and not expanded and role is not Role.IGNORES_VALUES:
        if not _is_symbolic((*args, *kwargs.values())):
            with untraced():
                return _apply(role, function, args, kwargs, weights, alone)
        if role is Role.REPEATS and (compact := _compact(function, args)) is not None:
            expansion = partial(function, args[0].plain(), *args[1:])
            origin = replace(compact.origin, recipe=None, compact=compact, expansion=expansion)
            return track(compact.plain(), origin)
    if role is Role.IGNORES_VALUES or _is_conversion(function):
        given, named = map_instances((args, kwargs), Weight, _as_constant)
    else:
        given, named = _for_float_use_in(function, args, kwargs)
    result = function(*given, **named)
    changes_nothing = _is_conversion(function) and result.dtype == args[0].dtype
    return args[0] if changes_nothing or (given and result is given[0]) else result


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)


def _is_conversion(function: Any) -> bool:
    return function in (Tensor.to, Tensor.type_as)


def _for_float_use_in(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The arguments of a call in which weights meet activations, other than as factors."""
    use = partial(_traceable, function=function) if is_capturing() else _for_float_use
    return map_instances((args, kwargs), Weight, use)


def _for_float_use(weight: Weight) -> Tensor:
    """In QAT, the value as the converted model will have it."""
    origin = weight.origin
    _note_float_use([weight])
    if origin is origin.sources[0].origin:
        origin.sources[0].note_activations()
    if not any(source.rounds_in_training() for source in origin.sources):
        return weight
    if origin.recipe is None or origin.noisy or not user_code.is_running():
        return weight
    return origin.sources[0].replay(origin.recipe)


def _as_constant(weight: Weight) -> Tensor:
    return weight.origin.expansion() if weight.origin.expansion else weight.plain()


def _traceable(weight: Weight, function: Any) -> Tensor:
    """The value for a captured call of `function`, or for a layer if that is None.

    Where its floats would take more room than the integers that they come from, the graph computes
    them from those.
    """
    origin = weight.origin
    quantized = [source for source in origin.sources if source.is_quantized()]
    if origin.expansion or not quantized:
        return _as_constant(weight)
    if 4 * weight.numel() <= sum(source.element_count() for source in quantized):
        return _as_constant(weight)
    if origin.recipe is not None:
        needed = [*recipes.functions_in(origin.recipe), *filter(None, [function])]
        if all(map(is_run_time_operator, needed)):
            return quantized[0].replay_captured(origin.recipe)
    quantized[0].complain_of_float_copy(getattr(function, "__name__", "a layer").strip("_"))
    return _as_constant(weight)


def _note_float_use(weights: Iterable[Weight]) -> None:
    for weight in weights:
        for source in weight.origin.sources:
            if not source.used_in_float:
                source.used_in_float = user_code.is_running()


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
            weight = _derive_value(Role.REARRANGES, Tensor.unsqueeze, (weight, 0), {}, [weight])
    compact: Weight = weight
    return compact


def _write(function: Any, args: Any, kwargs: Any, weights: list[Weight], alone: bool) -> Any:
    """An operation in place, on a weight, on a value computed from weights, or on neither."""
    target = kwargs.get("out")
    if target is None:  # `nn.init` passes it by keyword, and an optimizer may pass a list
        target = next(iter((*args, *kwargs.values())))
    written = instances_in(target, Weight)
    for weight in written:
        if weight.origin.rearranged and reshapes_in_place(function):
            weight.origin.sources[0].origin.memo.clear()  # of the views that it keeps
    edited = [source for x in written for source in x.origin.sources if source.shares_memory(x)]
    if edited:
        with ExitStack() as edits:
            for source in dict.fromkeys(edited):
                edits.enter_context(source.being_edited())
            return function(*args, **kwargs)
    if not isinstance(target, Weight):
        if isinstance(target, Tensor):
            args, kwargs = _for_float_use_in(function, args, kwargs)
        return function(*args, **kwargs)
    origin = _origin_of(function, args, kwargs, weights) if alone and "out" not in kwargs else None
    _note_float_use(weights)
    result = function(*args, **kwargs)
    if origin is None:
        untrack(target)
    else:
        target.origin = origin
    return result
