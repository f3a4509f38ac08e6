"""The tensors of a model that weight calls may be computed from."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, Protocol, cast

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from gate8 import old_names
from gate8.calibration.quantizer import complain_of_float
from gate8.errors import Error, warn
from gate8.graph import Slot
from gate8.old_names import OWNER
from gate8.options import FLOAT, Precision
from gate8.torch import storage
from gate8.torch.dequantized import warn_of_write
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer
from gate8.torch.weight_calls import assignments, recipes, user_code
from gate8.torch.weight_calls.assignments import Stored
from gate8.torch.weight_calls.call_layer import CallLayer
from gate8.torch.weight_calls.layout import Layout
from gate8.torch.weight_calls.origins import Origin, Tracked
from gate8.torch.weight_calls.reading import DeferredWeight
from gate8.torch.weight_calls.tensors import IdleWeight, Weight, track, untrack
from gate8.torch.weight_calls.whole_weight import WholeWeight


class SourceOwner(Protocol):
    """What a source knows of the module that holds it: see `owners.Owner`."""

    module: nn.Module
    path: str
    registry: "Registry"
    calls: dict[tuple[str | None, Layout], CallLayer]
    is_loading: bool
    has_new_calls: bool

    def layer_for(self, weight: Tracked, layout: Layout, kind: str) -> CallLayer | None: ...

    def remove(self, call: CallLayer) -> None: ...


def stored_names(layer: Layer, weight: str) -> tuple[str, str]:
    """Of a quantized weight's integers and scales."""
    return storage.name_of(layer, weight, Slot.WEIGHT), storage.name_of(layer, weight, Slot.SCALE)


class Registry:
    """What the owners of one model share.

    A pickle leaves its sources out, so that one of a part holds no more than that part. Each source
    enters itself again.
    """

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.start: Callable[[Layer, Precision], None] | None = None  # takes each new call
        self.strict = False
        self.is_training = False

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("sources", "buffers")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        entered = vars(self).get("sources", {})
        vars(self).update(state, sources=entered | state.get("sources", {}))

    @cached_property
    def buffers(self) -> list["Buffer"]:
        return [source for source in self.sources.values() if isinstance(source, Buffer)]

    def replay(self, recipe: str, rounded: bool = True) -> Tensor:
        """In QAT, `rounded` weights are what the converted model will have."""
        values_of = Source.rounded_values if rounded else Source.float_values
        return recipes.replay(recipe, lambda name: values_of(self.sources[name]))

    def calls_from(self, source: "Source") -> list[tuple[SourceOwner, CallLayer]]:
        """The calls whose weight is computed from `source`."""
        owners = dict.fromkeys(one.owner for one in self.sources.values())
        calls = ((owner, call) for owner in owners for call in owner.calls.values())
        return [(owner, call) for owner, call in calls if source.name in call.description.sources]


class Source:
    """A layer's weight, or a `parameter` that belongs to no layer."""

    meets_activations = False  # itself, and not as a factor: a bias or a gain
    is_in_call = True  # a call's weight has been computed from it
    leaves_python = False  # the model's code has passed it to TorchScript or the like
    # In QAT: the plain attribute that pruning, `weight_norm` or the model last set for the weight.
    _computed: Tensor | None = None
    _dequantized: tuple[Stored, Tensor] | None = None
    _deferred: DeferredWeight | None = None
    _whole: tuple[Stored, WholeWeight] | None = None

    def __init__(self, owner: SourceOwner, attribute: str, parameter: Tensor | None = None) -> None:
        self.owner = owner
        self.attribute = attribute
        self.name = f"{owner.path}.{attribute}".lstrip(".")
        self.parameter = parameter
        self.origin: Origin = self._own_origin()
        self.precision = FLOAT  # for its new calls
        self.is_in_call = False
        self.used_in_float = False  # the model's code used it other than as a factor
        self.stored_in: CallLayer | None = None  # holds the integers that the parameter stands for
        self.track_parameter()
        self.stored_names = "", ""
        if self.layer is not None:
            self.stored_names = stored_names(self.layer, attribute)
            self.track_computed()
        if parametrize.is_parametrized(owner.module, attribute):
            computing = owner.module.get_submodule(f"parametrizations.{attribute}")
            computing.register_forward_hook(partial(_track_result, owner.module, attribute))

    def __getstate__(self) -> dict[str, Any]:
        dropped = dict.fromkeys(("origin", "_dequantized", "_deferred", "_whole"))
        return {**vars(self), **dropped, "registry": self.owner.registry}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(old_names.renamed_attributes(state, "host", "keeper"))
        if (registry := vars(self).pop("registry", None)) is not None:
            vars(registry).setdefault("sources", {})[self.name] = self
        self.origin = self._own_origin()
        self.track_parameter()
        if self._computed is not None:
            self._tracked(self._computed)

    def _own_origin(self) -> Origin:
        return Origin(recipes.of_weight(self.name), (self,), rearranged=True)

    def track_parameter(self) -> None:
        """A bias or a gain that no call uses is left plain, and so costs nothing."""
        parameter = self.parameter
        if parameter is None:
            return
        is_vector = sum(size > 1 for size in self.shape()) <= 1
        if self.is_in_call or not (is_vector or self.used_in_float):
            track(parameter, self.origin)
        elif not (is_vector and self.meets_activations):
            track(parameter, self.origin, IdleWeight)
        elif isinstance(parameter, Weight):
            untrack(parameter)

    def note_activations(self) -> None:
        if not self.meets_activations and user_code.is_running():
            self.meets_activations = True
            self.track_parameter()

    def track_computed(self) -> None:
        """Reading a plain attribute does not pass `Owner.read`, so it is tracked as it is set."""
        self._computed = vars(self.owner.module).get(self.attribute)
        if self._computed is None:
            return
        self._tracked(self._computed)
        for part in self.owner.module.parameters(recurse=False):  # the weight, before it was pruned
            if isinstance(part, Weight) and part.origin.sources == (self,):
                untrack(part)

    def _tracked(self, tensor: Tensor) -> Tensor:
        """A parameter that the model has put in the weight's place keeps its own origin."""
        if isinstance(tensor, Weight) and (tensor.is_parameter or tensor.origin is self.origin):
            return tensor
        return track(tensor, self.origin)

    @property
    def layer(self) -> Layer | None:
        return cast(Layer, self.owner.module) if self.parameter is None else None

    @property
    def is_weight(self) -> bool:
        return self.parameter is None or self.element_count() > 1

    @property
    def is_training(self) -> bool:
        return self.owner.registry.is_training

    @property
    def has_new_calls(self) -> bool:
        return self.owner.has_new_calls

    def is_quantized(self) -> bool:
        return self.layer is not None and self.stored_names[0] in eager.own_buffers(self.layer)

    def stays_float(self) -> bool:
        registry = self.owner.registry
        calls = registry.calls_from(self) if self.precision == FLOAT else None
        is_observed = self.layer is not None and self.layer.layer_runner is not None
        return (
            calls is not None
            and not is_observed
            and not any(call.takes_calls() for _, call in calls)
        )

    def element_count(self) -> int:
        return math.prod(self.shape())

    def shape(self) -> tuple[int, ...]:
        if self.parameter is None and self.layer is not None:
            return self.layer.weight_shapes[self.attribute]
        with eager.plain_tensors():
            return tuple(self.read().shape)

    def replay(self, recipe: str) -> Tensor:
        return self.owner.registry.replay(recipe)

    def replay_captured(self, recipe: str) -> Tensor:
        return recipes.replay(recipe, lambda name: self.owner.registry.sources[name].captured())

    def captured(self) -> Tensor:
        """Its values as part of the graph that is being captured: from integers, if it has any."""
        layer = self.layer
        if layer is None or not self.is_quantized():
            with eager.plain_tensors(), eager.untraced():
                return self.read().detach()
        stored = assignments.stored_now(layer, self.attribute)
        if self._whole is None or not assignments.is_same(self._whole[0], stored):
            self._whole = stored, WholeWeight(layer, self.attribute)
        return storage.balanced(layer, self.attribute, self._whole[1].forward())

    def complain_of_float_copy(self, function: str) -> None:
        message = (
            f"{self.name} is quantized, but the model passes its values to {function}, so the "
            "exported model holds those as floats. Use the weight in a layer or a product, or pass "
            f'overrides={{"{self.names_for_options()[0]}": "float"}} to accept that.'
        )
        if self.owner.registry.strict:
            raise Error(message)
        warn(message)

    def as_constant(self, tensor: Tensor) -> Tracked | None:
        if not self.has_new_calls or type(tensor) is not Tensor:
            return None
        buffer = next((one for one in self.owner.registry.buffers if one.held() is tensor), None)
        return None if buffer is None else buffer.if_unchanged(tensor)

    def layer_for(self, weight: Tracked, layout: Layout, kind: str) -> CallLayer | None:
        return self.owner.layer_for(weight, layout, kind)

    def names_for_options(self) -> tuple[str, str]:
        """The name under which options give it a precision, and its module's path."""
        return self.name if self.layer is None else self.layer.layer_name, self.owner.path

    def read(self) -> Tensor:
        """Its values, tracked. Integers are turned into floats once, and those are kept."""
        layer = self.layer
        if layer is None:
            assert self.parameter is not None
            return self.parameter
        if not self.is_quantized():
            return self._tracked(layer.own_tensor(self.attribute))
        stored, known = assignments.stored_now(layer, self.attribute), self._dequantized
        if known is None or not assignments.is_same(known[0], stored):
            with torch.inference_mode(False), eager.untraced():
                values = self._tracked(storage.stored_values(layer, self.attribute))
            known = self._dequantized = stored, values
        return known[1]

    def deferred(self) -> DeferredWeight | None:
        """Stands for a layer's weight, if that is quantized."""
        module, (integers, scale) = self.owner.module, self.stored_names
        stored = eager.own_buffers(module).get(integers), eager.own_parameters(module).get(scale)
        if stored[0] is None or stored[1] is None:
            return None
        known = self._deferred
        if (
            known is None
            or known.stored is None
            or known.stored[0] is not stored[0]
            or known.stored[1] is not stored[1]
        ):
            known = self._deferred = DeferredWeight.of(self, self.shape(), stored[0].device)
            known.stored = stored[0], stored[1]
        return known

    def drop_floats(self) -> None:
        """Those of a quantized weight are made again if they are needed."""
        self._dequantized = None

    def before_replacement(self) -> None:
        """The layer is about to get other integers: what was read of the old ones stays so."""
        if self._deferred is not None:
            self._deferred.keep_values()
        if self._dequantized is not None and isinstance(self._dequantized[1], Weight):
            untrack(self._dequantized[1])
        self._deferred = self._dequantized = None
        for owner, call in self.owner.registry.calls_from(self) if self.is_in_call else ():
            owner.remove(call)

    def rounds_in_training(self) -> bool:
        trainer = None if self.layer is None else self.layer.layer_trainer
        return trainer is not None and trainer.precision != FLOAT

    def rounded_values(self) -> Tensor:
        layer = self._layer_in_training()
        if layer is None or layer.layer_trainer is None:
            return self.read()
        return layer.layer_trainer.fake_quantized(layer, self.attribute)

    def float_values(self) -> Tensor:
        layer = self._layer_in_training()
        with eager.plain_tensors():
            return self.read() if layer is None else layer.own_tensor(self.attribute)

    def _layer_in_training(self) -> Layer | None:
        """With its weight up to date."""
        layer = self.layer
        if layer is None or layer.layer_trainer is None:
            return None
        if self._computed is not None:  # it is as old as the layer's last call
            with eager.plain_tensors():
                eager.run_weight_hooks(layer)
        return layer

    def shares_memory(self, tensor: Tensor) -> bool:
        return eager.is_alias(tensor, self.read())

    @contextmanager
    def being_edited(self) -> Iterator[None]:
        """Calls that were quantized from the old values are made again at their next use."""
        if self.layer is not None and self.is_quantized():
            warn_of_write(self.layer.layer_name, self.attribute)
            yield
            self.drop_floats()
            return
        is_fixed = self.is_in_call and not (self.is_training or self.owner.is_loading)
        users = self.owner.registry.calls_from(self) if is_fixed else []
        before = self.read().clone() if users else None
        yield
        if before is not None and not torch.equal(before, self.read()):
            for owner, call in users:
                owner.remove(call)

    def offer_integers(self, call: CallLayer) -> None:
        """A parameter that serves only as a factor takes the values of the call's integers."""
        if self.parameter is None or self.used_in_float or self.stored_in is not None:
            return
        if call.description.rearranged and call.is_quantized():
            self.follow(call)

    def follow(self, call: CallLayer) -> None:
        assert self.parameter is not None and call.description.recipe is not None
        with eager.plain_tensors(), torch.no_grad():
            places = torch.arange(self.parameter.numel()).view(self.parameter.shape)
            places = call.layout.to_matrix(
                recipes.replay(call.description.recipe, lambda _: places)
            )
            values = torch.empty(places.numel())
            values[places.flatten()] = call.stored_matrix().flatten()
            self.parameter.data.copy_(values.view(self.parameter.shape))
        self.stored_in = call


class Buffer(Source):
    """A buffer or a tensor attribute, such as a mask, that a weight may be computed with.

    It counts as a constant until it is seen to change. In QAT it may change, as under pruning.
    """

    varies = False
    _seen: Tensor | None = None  # a copy of it, from its last use with a weight

    layer = None
    is_weight = False

    def held(self) -> object:
        """What the module has now."""
        module = self.owner.module
        return eager.own_buffers(module).get(self.attribute, vars(module).get(self.attribute))

    def read(self) -> Tensor:
        if self._seen is None:
            with torch.inference_mode(False), eager.untraced():
                self._seen = cast(Tensor, self.held()).detach().clone()
        return self._seen

    def look_again(self) -> None:
        """The module's tensor may have other values from now on, which the calls will follow."""
        was_used, self._seen = self._seen is not None, None
        if was_used:
            self.read()

    def if_unchanged(self, tensor: Tensor) -> Tracked | None:
        """`tensor`, which is what the module holds, tracked; None if it is no constant."""
        if self.varies or tensor.requires_grad:
            return None
        with eager.untraced():
            seen = self.read()
            is_alike = (seen.device, seen.dtype) == (tensor.device, tensor.dtype)
            if not (is_alike and torch.equal(seen, tensor)):
                if not self.is_training:
                    self._give_up()
                    return None
                self.look_again()
            return cast(Tracked, track(tensor.detach(), self.origin))

    def _give_up(self) -> None:
        self.varies, self._seen = True, None
        for owner, call in self.owner.registry.calls_from(self):
            owner.remove(call)
            source = self.owner.registry.sources[call.description.sources[0]]
            if source.precision != FLOAT:
                reason = f"in a product, it is computed with {self.name}, which changes"
                strict = self.owner.registry.strict
                complain_of_float(source.names_for_options()[0], reason, strict=strict)


def is_matrix(tensor: Tensor) -> bool:
    """Whether more than one of its axes is longer than 1."""
    return sum(size > 1 for size in tensor.shape) > 1


def _track_result(layer: nn.Module, attribute: str, _list: Any, _inputs: Any, value: Tensor) -> Any:
    """The forward hook of a parametrization, whose property does not pass `Owner.read` either."""
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(_track_result)(layer, attribute, _list, _inputs, value)
    return track(value, vars(layer)[OWNER].sources[attribute].origin)
