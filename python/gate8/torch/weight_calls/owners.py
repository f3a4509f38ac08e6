"""What a module with weights keeps: their sources, and the layers that serve their calls."""

import itertools
import math
import threading
from typing import Any, cast

import torch
from torch import Tensor, nn

from gate8.calibration.quantizer import complain_of_float
from gate8.options import FLOAT
from gate8.torch import storage
from gate8.torch.deferred import resolved
from gate8.torch.internals import eager
from gate8.torch.internals.eager import is_capturing
from gate8.torch.layers.base import Layer
from gate8.torch.weight_calls import assignments, recipes, user_code
from gate8.torch.weight_calls.call_layer import CallLayer, Description, make_call_layer
from gate8.torch.weight_calls.layout import Layout
from gate8.torch.weight_calls.origins import Tracked
from gate8.torch.weight_calls.reading import DeferredWeight
from gate8.torch.weight_calls.user_code import Place
from gate8.torch.weight_calls.weights import Buffer, Registry, Source, stored_names

CALLS = "weight_calls"  # the child that holds its call layers, once there is one

# A weight that is sliced or scaled anew for each input must not gain layers for ever.
_MOST_CALLS = 256
_FIRST_USE = threading.RLock()


class Owner:
    """Kept on a module: its tracked weights, and the calls in which one of them comes first."""

    # False in the files of gate8 0.1, which must keep their bits. It left in float the convolutions
    # and attention that take a weight, and weights that are computed with a scalar or a buffer.
    has_new_calls = False

    def __init__(self, module: nn.Module, path: str, registry: Registry) -> None:
        self.module = module
        self.path = path
        self.registry = registry
        self.sources: dict[str, Source] = {}  # by attribute; a tied one may be another owner's
        self.buffers: list[Buffer] = []
        self.calls: dict[tuple[str | None, Layout], CallLayer] = {}
        self.is_loading = False
        self.has_new_calls = True
        self.observed: dict[str, Tensor] = {}  # in calibration: the weights that the observer has
        self._assignments: dict[str, assignments.Assignment] = {}

    def __getstate__(self) -> dict[str, Any]:
        names = {name for call in self.calls.values() for name in call.description.sources}
        needed = [self.registry.sources[name] for name in sorted(names)]
        return {**vars(self), "_assignments": {}, "needed": needed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"buffers": [], "observed": {}, "_assignments": {}} | state)
        vars(self).pop("needed", None)

    def own_sources(self) -> list[Source]:
        return [source for source in dict.fromkeys(self.sources.values()) if source.owner is self]

    def source_of(self, call: CallLayer) -> Source:
        """The first of the weights that one of this module's calls is computed from."""
        return self.registry.sources[call.description.sources[0]]

    def read(self, attribute: str) -> Tensor:
        """For `Layer.__getattr__`."""
        if torch.compiler.is_dynamo_compiling():
            value: Tensor = torch.compiler.disable(Owner._read_values)(self, attribute)
            return value
        layer, source, place = cast(Layer, self.module), self.sources[attribute], user_code.place()
        if place is Place.OUTSIDE:
            return layer.weight_values(attribute)
        if is_capturing():
            return source.captured() if source.leaves_python else source.read()
        if (deferred := source.deferred()) is not None:
            return deferred
        if layer.layer_trainer is not None:
            layer.layer_trainer.note_read(layer)
        # Elsewhere a method may tie the parameter, or give it to an optimizer.
        if place is Place.IN_FORWARD and source.rounds_in_training():
            return DeferredWeight.in_training(source, source.read())
        return source.read()

    def _read_values(self, attribute: str) -> Tensor:
        return resolved(self.read(attribute))

    def assign(self, attribute: str, value: object) -> bool:
        """For `Layer.__setattr__` and `__delattr__`. Only the model's own code may."""
        if torch.compiler.is_dynamo_compiling():
            return bool(torch.compiler.disable(Owner.assign)(self, attribute, value))
        if not user_code.is_running():
            return False
        if value is not None:
            self._follow(attribute, value)
        return True

    def _follow(self, attribute: str, value: object) -> None:
        layer, source = cast(Layer, self.module), self.sources[attribute]
        held = assignments.stored_now(layer, attribute)
        stored = value.stored if isinstance(value, DeferredWeight) else None
        is_own = isinstance(value, DeferredWeight) and value.source is source
        if stored is None or not (is_own or assignments.is_same(stored, held)):
            value = resolved(value) if isinstance(value, Tensor) else value
            last = self._assignments.get(attribute)
            self._assignments[attribute] = assignments.quantized(layer, attribute, value, last)
            stored = self._assignments[attribute].stored
        if assignments.is_same(stored, held):
            return
        if is_capturing():
            raise storage.varying_weight(layer, attribute)
        if source.owner is self:
            source.before_replacement()
        layer.replace_integers(attribute, *stored)

    def follow_weights(self) -> None:
        """For a layer whose executor is stale."""
        layer, parameters = cast(Layer, self.module), eager.own_parameters(self.module)
        for attribute in layer.weight_shapes:
            is_quantized = storage.is_quantized(layer, attribute)
            if is_quantized and (value := parameters.pop(attribute, None)) is not None:
                self._follow(attribute, value)
        if self.observed:
            self._observe_present_weights(layer)

    def _observe_present_weights(self, layer: Layer) -> None:
        """An observer runs on the weights that the layer had at its start."""
        now = {name: layer.own_tensor(name) for name in self.observed}
        replaced = [name for name in now if now[name] is not self.observed[name]]
        with eager.plain_tensors():
            differ = any(not torch.equal(now[name], self.observed[name]) for name in replaced)
        self.observed = now
        if differ and self.registry.start is not None:
            layer.weights_vary |= layer.weights_are_assigned
            layer.run_through(None)
            self.registry.start(layer, self.sources[replaced[0]].precision)
        layer.weights_are_assigned |= bool(replaced)

    def note_assignment(self, attribute: str) -> None:
        """For `Layer.__setattr__`."""
        if torch.compiler.is_dynamo_compiling():
            torch.compiler.disable(Owner.note_assignment)(self, attribute)
        elif self.sources[attribute].owner is self:
            self.sources[attribute].track_computed()

    def layer_for(self, weight: Tracked, layout: Layout, kind: str) -> CallLayer | None:
        """The layer that serves this use of `weight`, made now if need be; None for float."""
        key = weight.origin.recipe, layout
        if key not in self.calls and self._may_add(weight, layout):
            with _FIRST_USE, torch.inference_mode(False), torch.no_grad():
                if key not in self.calls and len(self.calls) <= _MOST_CALLS:
                    self._start(self._describe(weight, layout, kind))
        call = self.calls.get(key)
        return call if call is not None and call.takes_calls() else None

    def _may_add(self, weight: Tracked, layout: Layout) -> bool:
        is_new = layout.window is not None or not all(x.is_weight for x in weight.origin.sources)
        return (self.has_new_calls or not is_new) and not is_capturing() and user_code.is_running()

    def _describe(self, weight: Tracked, layout: Layout, kind: str) -> Description:
        origin, first = weight.origin, self.registry.sources[weight.origin.sources[0].name]
        refusal = self._refusal(weight)
        whole = origin.rearranged and math.prod(layout.shape) == first.element_count()
        whole = whole and layout.window is None and math.prod(layout.matrix_shape) == weight.numel()
        same_matrix = False
        if whole and not refusal and origin.recipe and first.shape() == layout.matrix_shape:
            places = torch.arange(first.element_count()).view(layout.matrix_shape)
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
            self._copy_switches(call)
        elif description.refusal and source.precision != FLOAT:
            name = source.names_for_options()[0]
            complain_of_float(
                name, f"in a product, {description.refusal}", strict=self.registry.strict
            )
        self.add(call)
        source.offer_integers(call)
        source.drop_floats()

    def _copy_switches(self, call: CallLayer) -> None:
        """What `disable_observer` or `disable_fake_quant` did to the model holds for a new call."""
        owners = [self, *(source.owner for source in self.registry.sources.values())]
        layers = (one for owner in owners for one in (owner.module, *owner.calls.values()))
        trainers = (one.layer_trainer for one in layers if isinstance(one, Layer))
        other = next(filter(None, trainers), None) if call.layer_trainer else None
        if other is not None:
            call.enable_observer(other.follows_data)
            call.enable_fake_quant(other.rounds)

    def _make(self, description: Description, key: str) -> CallLayer:
        call = make_call_layer(f"{self.path}.{CALLS}.{key}".lstrip("."), description, self.registry)
        if description.same_matrix and (layer := self.source_of(call).layer) is not None:
            call.tied_layers.append(layer)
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
        for name in call.description.sources:
            self.registry.sources[name].is_in_call = True
            self.registry.sources[name].track_parameter()

    def remove(self, call: CallLayer) -> None:
        del self.calls[call.description.recipe, call.layout]
        call.is_removed, call.layer_executor = True, None
        for layer in call.tied_layers:
            layer.tied_layers.remove(call)
        for source in self.sources.values():
            source.stored_in = None if source.stored_in is call else source.stored_in
        delattr(self.module.get_submodule(CALLS), call.key)
        if not self.calls:
            del eager.own_children(self.module)[CALLS]

    def shared_tensors(self, call: CallLayer) -> tuple[str, ...]:
        """The names of the call's tensors that are a layer's own."""
        if self.source_of(call).layer is None:
            return ()
        ours, theirs = stored_names(call, "weight"), self.source_of(call).stored_names
        integers = eager.own_buffers(call).get(ours[0])
        layers_own = eager.own_buffers(self.module).get(theirs[0])
        return ours if integers is not None and integers is layers_own else ()


class CallLayers(nn.Module):
    """The child that holds a module's call layers. In an `nn.Sequential` it changes nothing."""

    def forward(self, input: Any) -> Any:
        return input
