"""The weights of a model that calls may use, and the layers that serve those calls."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from gate8 import old_names
from gate8.calibration.quantizer import complain_of_float
from gate8.graph import Slot
from gate8.old_names import OWNER
from gate8.options import FLOAT, Precision
from gate8.torch import storage
from gate8.torch.dequantized import warn_of_write
from gate8.torch.internals import eager
from gate8.torch.internals.eager import is_capturing
from gate8.torch.layers.base import Layer
from gate8.torch.training.trainer import Trainer
from gate8.torch.weight_calls import recipes, user_code
from gate8.torch.weight_calls.call_layer import CallLayer, Description
from gate8.torch.weight_calls.layout import Layout
from gate8.torch.weight_calls.origins import Origin, Tracked
from gate8.torch.weight_calls.tensors import Weight, track, untrack

CALLS = "weight_calls"  # the child that holds its call layers, once there is one

# A weight that is sliced or scaled anew for each input must not gain layers for ever.
_MOST_CALLS = 256
_FIRST_USE = threading.RLock()


def _stored_names(layer: Layer, weight: str) -> tuple[str, str]:
    """Of a quantized weight's integers and scales."""
    return storage.name_of(layer, weight, Slot.WEIGHT), storage.name_of(layer, weight, Slot.SCALE)


class Registry:
    """What the owners of one model share."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.start: Callable[[Layer, Precision], None] | None = None  # takes each new call
        self.strict = False
        self.is_training = False

    def replay(self, recipe: str) -> Tensor:
        """In QAT, from the rounded weights: those are what the converted model will have."""
        return recipes.replay(recipe, lambda name: self.sources[name].rounded_values())


class Source:
    """A layer's weight, or a `parameter` that belongs to no layer."""

    # In QAT: the plain attribute that pruning or `weight_norm` has last set for the weight.
    _computed: Tensor | None = None

    def __init__(self, owner: "Owner", attribute: str, parameter: Tensor | None = None) -> None:
        self.owner = owner
        self.attribute = attribute
        self.name = f"{owner.path}.{attribute}".lstrip(".")
        self.stored_names = (
            ("", "")
            if parameter is not None
            else _stored_names(cast(Layer, owner.module), attribute)
        )
        self.parameter = parameter
        self.origin: Origin = self._own_origin()
        self.precision = FLOAT  # for its new calls
        self.used_in_float = False  # the model's code used the parameter other than as a factor
        self.stored_in: CallLayer | None = None  # holds the integers that the parameter stands for
        self._dequantized: tuple[Tensor, Tensor, Tensor] | None = None
        self.track_parameter()
        self.track_computed()
        if parametrize.is_parametrized(owner.module, attribute):
            computing = owner.module.get_submodule(f"parametrizations.{attribute}")
            computing.register_forward_hook(partial(_track_result, owner.module, attribute))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "origin": None, "_dequantized": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(old_names.renamed_attributes(state, "host", "keeper"))
        self.origin = self._own_origin()
        self.track_parameter()
        if self._computed is not None:
            self._tracked(self._computed)

    def _own_origin(self) -> Origin:
        return Origin(recipes.of_weight(self.name), (self,), rearranged=True)

    def track_parameter(self) -> None:
        if self.parameter is not None:
            self._tracked(self.parameter)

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
        return tensor if vars(tensor).get("origin") is self.origin else track(tensor, self.origin)

    @property
    def layer(self) -> Layer:
        """For a source that is no bare parameter."""
        assert isinstance(self.owner.module, Layer)
        return self.owner.module

    @property
    def is_training(self) -> bool:
        return self.owner.registry.is_training

    def replay(self, recipe: str) -> Tensor:
        return self.owner.registry.replay(recipe)

    def layer_for(self, weight: Tracked, layout: Layout, kind: str) -> CallLayer | None:
        return self.owner.layer_for(weight, layout, kind)

    def names_for_options(self) -> tuple[str, str]:
        """The name under which options give it a precision, and its module's path."""
        return self.layer.layer_name if self.parameter is None else self.name, self.owner.path

    def read(self) -> Tensor:
        """What the model's code sees. Integers are turned into floats once, and those are kept."""
        if self.parameter is not None:
            return self.parameter
        layer, known = self.layer, self._dequantized
        integers = eager.own_buffers(layer).get(self.stored_names[0])
        if integers is None:
            return self._tracked(layer.own_tensor(self.attribute))
        scale = layer.own_tensor(self.stored_names[1])
        if known is None or known[0] is not integers or known[1] is not scale:
            with torch.inference_mode(False), eager.untraced():
                values = self._tracked(storage.stored_values(layer, self.attribute))
            known = self._dequantized = integers, scale, values
        return known[2]

    def rounds_in_training(self) -> bool:
        return self.parameter is None and self.layer.layer_trainer is not None

    def rounded_values(self) -> Tensor:
        if not self.rounds_in_training():
            return self.read()
        assert self.layer.layer_trainer is not None
        if self._computed is not None:  # it is as old as the layer's last call
            with eager.plain_tensors():
                eager.run_weight_hooks(self.layer)
        return self.layer.layer_trainer.fake_quantized(self.layer, self.attribute)

    def shares_memory(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() == self.read().untyped_storage().data_ptr()

    @contextmanager
    def being_edited(self) -> Iterator[None]:
        """Calls that were quantized from the old values are made again at their next use."""
        if self.parameter is None and storage.is_quantized(self.layer, self.attribute):
            warn_of_write(self.layer.layer_name, self.attribute)
        owners = dict.fromkeys(source.owner for source in self.owner.registry.sources.values())
        users = [
            (owner, call)
            for owner in (
                () if self.owner.registry.is_training or self.owner.is_loading else owners
            )
            for call in owner.calls.values()
            if self.name in call.description.sources
        ]
        before = self.read().clone() if users and self._dequantized is None else None
        yield
        self._dequantized = None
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


def _track_result(layer: nn.Module, attribute: str, _list: Any, _inputs: Any, value: Tensor) -> Any:
    """The forward hook of a parametrization, whose property does not pass `Owner.read` either."""
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(_track_result)(layer, attribute, _list, _inputs, value)
    return track(value, vars(layer)[OWNER].sources[attribute].origin)


class Owner:
    """Kept on a module: its tracked weights, and the calls in which one of them comes first."""

    def __init__(self, module: nn.Module, path: str, registry: Registry) -> None:
        self.module = module
        self.path = path
        self.registry = registry
        self.sources: dict[str, Source] = {}  # by attribute; a tied one may be another owner's
        self.calls: dict[tuple[str | None, Layout], CallLayer] = {}
        self.is_loading = False

    def own_sources(self) -> list[Source]:
        return [source for source in dict.fromkeys(self.sources.values()) if source.owner is self]

    def source_of(self, call: CallLayer) -> Source:
        """The first of the weights that one of this module's calls is computed from."""
        return self.registry.sources[call.description.sources[0]]

    def read(self, attribute: str) -> Tensor:
        """For `Layer.__getattr__`."""
        if torch.compiler.is_dynamo_compiling():
            value: Tensor = torch.compiler.disable(Owner.read)(self, attribute)
            return value
        source = self.sources[attribute]
        if self.registry.is_training and not is_capturing():
            trainer = self.module.layer_trainer
            if isinstance(trainer, Trainer) and user_code.is_running():
                trainer.note_read(cast(Layer, self.module))
        return source.read()

    def note_assignment(self, attribute: str) -> None:
        """For `Layer.__setattr__`."""
        if torch.compiler.is_dynamo_compiling():
            torch.compiler.disable(Owner.note_assignment)(self, attribute)
        elif self.sources[attribute].owner is self:
            self.sources[attribute].track_computed()

    def layer_for(self, weight: Tracked, layout: Layout, kind: str) -> CallLayer | None:
        """The layer that serves this use of `weight`, made now if need be; None for float."""
        key = weight.origin.recipe, layout
        if key not in self.calls and not is_capturing() and user_code.is_running():
            with _FIRST_USE, torch.inference_mode(False), torch.no_grad():
                if key not in self.calls and len(self.calls) <= _MOST_CALLS:
                    self._start(self._describe(weight, layout, kind))
        call = self.calls.get(key)
        return call if call is not None and call.takes_calls() else None

    def _describe(self, weight: Tracked, layout: Layout, kind: str) -> Description:
        origin, first = weight.origin, self.registry.sources[weight.origin.sources[0].name]
        refusal = self._refusal(weight)
        whole = origin.rearranged and math.prod(layout.matrix_shape) == first.read().numel()
        same_matrix = False
        if whole and not refusal and origin.recipe and first.read().shape == layout.matrix_shape:
            places = torch.arange(first.read().numel()).view(layout.matrix_shape)
            moved = layout.to_matrix(recipes.replay(origin.recipe, lambda _: places))
            same_matrix = torch.equal(places, moved)
        sources = tuple(source.name for source in origin.sources)
        return Description(kind, origin.recipe, sources, layout, whole, same_matrix, refusal)

    def _refusal(self, weight: Tracked) -> str:
        recipe = weight.origin.recipe
        if len(self.calls) == _MOST_CALLS:
            return f"its weight takes more than {_MOST_CALLS} forms, and the rest are not listed"
        if weight.dtype != torch.float32 and not eager.is_autocasting():
            return f"its weight is {weight.dtype}"
        if recipe is None:
            return "gate8 cannot follow how its weight is computed"
        if weight.origin.noisy or weight.origin.rearranged:
            return ""
        again = recipes.replay(recipe, lambda name: self.registry.sources[name].read().clone())
        if again.shape == weight.shape and torch.allclose(again, weight, equal_nan=True):
            return ""
        return "its weight is random, or is changed through a view"

    def _start(self, description: Description) -> None:
        source = self.registry.sources[description.sources[0]]
        stem, taken = f"{description.kind.lower()}_{source.attribute}", self.calls.values()
        keys = (stem if count == 1 else f"{stem}_{count}" for count in itertools.count(1))
        call = self._make(description, next(k for k in keys if all(k != one.key for one in taken)))
        if not description.refusal and self.registry.start is not None:
            self.registry.start(call, source.precision)
        elif description.refusal and source.precision != FLOAT:
            name = source.names_for_options()[0]
            complain_of_float(
                name, f"in a product, {description.refusal}", strict=self.registry.strict
            )
        self.add(call)
        source.offer_integers(call)

    def _make(self, description: Description, key: str) -> CallLayer:
        call = CallLayer(f"{self.path}.{CALLS}.{key}".lstrip("."), description, self.registry)
        if description.same_matrix and self.source_of(call).parameter is None:
            call.tied_layers.append(self.source_of(call).layer)
        return call.train(self.module.training)

    def remake(self, description: Description, key: str) -> CallLayer:
        """A layer for a call that another model has met. Its tensors are still to come."""
        with torch.inference_mode(False), torch.no_grad():
            call = self._make(description, key)
            if self.registry.is_training and self.registry.start and not description.refusal:
                self.registry.start(call, self.source_of(call).precision)
        return call

    def add(self, call: CallLayer) -> None:
        for layer in call.tied_layers:
            layer.tied_layers.append(call)
        children = eager.own_children(self.module)
        holder = children.get(CALLS) or children.setdefault(CALLS, CallLayers())
        assert holder is not None
        holder.train(self.module.training).add_module(call.key, call)
        self.calls[call.description.recipe, call.layout] = call

    def remove(self, call: CallLayer) -> None:
        del self.calls[call.description.recipe, call.layout]
        call.is_removed = True
        for layer in call.tied_layers:
            layer.tied_layers.remove(call)
        for source in self.sources.values():
            source.stored_in = None if source.stored_in is call else source.stored_in
        delattr(self.module.get_submodule(CALLS), call.key)
        if not self.calls:
            del eager.own_children(self.module)[CALLS]

    def shared_tensors(self, call: CallLayer) -> tuple[str, ...]:
        """The names of the call's tensors that are a layer's own."""
        ours, theirs = _stored_names(call, "weight"), self.source_of(call).stored_names
        integers = eager.own_buffers(call).get(ours[0])
        layers_own = eager.own_buffers(self.module).get(theirs[0])
        return ours if integers is not None and integers is layers_own else ()


class CallLayers(nn.Module):
    """The child that holds a module's call layers. In an `nn.Sequential` it changes nothing."""

    def forward(self, input: Any) -> Any:
        return input
