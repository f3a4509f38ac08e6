"""Quantizing a module, layer by layer."""

import weakref
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from torch import nn

from gate8 import _core, options
from gate8.calibration.blocks import quantize_in_blocks
from gate8.calibration.data import DataSet
from gate8.calibration.front_end import CallListener
from gate8.calibration.quantizer import (
    HoldBack,
    Observer,
    Precisions,
    complain_of_float,
    quantize_engine,
)
from gate8.calibration.replaying import AnyTuner, CallKeeper, tuner_of
from gate8.calibration.spool import Spool
from gate8.errors import Error
from gate8.graph import Graph
from gate8.options import ALL_METHODS, FLOAT, Method, Options, Precision, precision_of
from gate8.torch import storage, weight_calls
from gate8.torch.borrowed import Borrowed, make_own
from gate8.torch.front_end import (
    ModuleFrontEnd,
    copy_sharing_weights,
    running_on,
    take_findings,
    weighted_layers,
)
from gate8.torch.layers.base import Layer
from gate8.torch.layers.embedding import Table
from gate8.torch.layers.recurrent import Recurrence
from gate8.torch.swap import layers, swap, unsupported_layers
from gate8.torch.training.calibrated_start import start_from
from gate8.torch.weight_calls.call_layer import CallLayer

_RESULT_BYTES = 1 << 20  # of quantized layers that a search has tried; the rest go to a file


class ModuleQuantizer:
    """The `Quantizer` of a `torch.nn.Module`."""

    def __init__(self, model: nn.Module, chosen: Options) -> None:
        require_float(model, "quantize")
        self._model = swap(model, borrows=True)
        weight_calls.attach(self._model)
        self._options = chosen
        self._tuners: dict[str, AnyTuner] = {}

    def layers(self) -> list[options.Layer]:
        return matchable_layers(self._model)

    def observe(self, data: DataSet, listener: CallListener) -> bool:
        precisions = self._options.assign(self.layers())
        observing = copy_sharing_weights(self._model)

        # Keeping calls saves memory and costs time, of which a search has to spend much anyway.
        kind = Observer if self._options.min_snr_db is None else CallKeeper
        observers: dict[str, Observer | CallKeeper] = {}
        results = Spool[bytes](_RESULT_BYTES)

        def start_observing(layer: Layer, precision: Precisions) -> None:
            observer = observers[layer.layer_name] = kind(layer.to_engine(), precision)
            layer.run_through(observer.run)

        for layer in weighted_layers(observing):
            start_observing(layer, precisions)
        weight_calls.set_precisions(observing, precisions, self._options.strict)
        weight_calls.observe(observing, start_observing)
        data.drive(ModuleFrontEnd(observing).record(listener, outputs=False).front_end)
        take_findings(observing, self._model)
        ModuleFrontEnd(observing).discard()
        for layer in weighted_layers(self._model):
            if observer := observers.get(layer.layer_name):
                # What the data says about rounding differs from layer to layer, and would undo a
                # tie. A weight that the model assigns is rounded to nearest each time.
                rounds_to_nearest = layer.tied_layers or layer.weights_are_assigned
                methods = self._options.methods & (
                    Method.CLIP if rounds_to_nearest else ALL_METHODS
                )
                self._tuners[layer.layer_name] = tuner_of(observer, methods, results)
        return any(tuner.observer.runs for tuner in self._tuners.values())

    def tuners(self, hold_back: HoldBack | None = None) -> dict[str, AnyTuner]:
        return {name: tuner.holding_back(hold_back) for name, tuner in self._tuners.items()}

    def run_on(self, engines: Mapping[str, _core.Engine]) -> ModuleFrontEnd:
        floats = {name: tuner.observer.engine for name, tuner in self._tuners.items()}
        return ModuleFrontEnd(running_on(self._model, {**floats, **engines}))

    def build(self, precisions: Mapping[str, Precision]) -> ModuleFrontEnd:
        complain_of_unsupported(self._model, precisions, self._options.strict)
        result, originals = copy_sharing_weights(self._model), weighted_layers(self._model)
        borrowed = [weakref.ref(one) for one in result.parameters() if type(one) is Borrowed]
        for original, layer in zip(originals, weighted_layers(result), strict=True):
            if storage.is_empty(original):
                storage.await_checkpoint(layer, precisions.get(layer.layer_name, FLOAT))
            else:
                layer.adopt_graph(self._quantize(original, precisions))
        for reference in borrowed:
            if (still_in_use := reference()) is not None:
                make_own(still_in_use)
        weight_calls.set_precisions(result, precisions, self._options.strict)
        weight_calls.quantize(result)
        return ModuleFrontEnd(result)

    def _quantize(self, layer: Layer, precisions: Mapping[str, Precision]) -> Graph:
        tuner, strict = self._tuners.get(layer.layer_name), self._options.strict
        own = own_precisions(layer, precisions)
        is_static = any(precision.scheme == "static" for precision in own.values())
        if is_static and layer.weights_vary:
            own = _dynamic(own, "dynamic, since the model gives it other weights from call to call")
        if tuner is None:
            quantize = partial(quantize_engine, precisions=own, strict=strict)
            if isinstance(layer, Table):
                return quantize_in_blocks(layer.to_graph(), quantize)
            return Graph.of(quantize(layer.to_graph().build()))
        if not (is_static and self._is_only_read(layer)):
            return Graph.of(quantize_engine(tuner.live(), own, strict=strict))
        graph = Graph.of(quantize_engine(tuner.observer.engine, _dynamic(own), strict=strict))
        for node in graph.nodes:
            node.attributes["activations"] = 32
            node.attributes.setdefault("reason", "the model only reads its weight")
        return graph

    def start_training_from(self, student: nn.Module, precisions: Mapping[str, Precision]) -> None:
        """Give a copy in QAT the calls that the data met, and all that was fitted to it."""
        weight_calls.copy_calls(self._model, student)
        read = {one.layer_name for one in weighted_layers(self._model) if one.weight_was_read}
        for layer in weighted_layers(student):
            tuner, trainer = self._tuners.get(layer.layer_name), layer.layer_trainer
            if tuner is None or trainer is None:
                continue
            own = own_precisions(layer, precisions)
            if list(own.values()) != list(trainer.precisions.values()):  # a call, which has its own
                layer.start_training(list(own.values()), self._options.strict)
            if isinstance(layer, CallLayer) and not layer.description.same_matrix:
                layer.description = replace(layer.description, from_float=True)
            start_from(layer, tuner.live(), own, layer.layer_name in read)

    def _is_only_read(self, layer: Layer) -> bool:
        """Whether the data never called the layer, but the model read its weight."""
        return layer.weight_was_read and not self._tuners[layer.layer_name].observer.counts().any()


def own_precisions(layer: Layer, precisions: Mapping[str, Precision]) -> dict[str, Precision]:
    """By the names of the layer's products, in order."""
    name = layer.layer_name
    products = [f"{name}.{weight}" for weight in _named_weights(layer)] or [name]
    return {product: precision_of(precisions, name, product) for product in products}


def _named_weights(module: nn.Module) -> tuple[str, ...]:
    """The weights that can have precisions of their own."""
    return tuple(module.weight_shapes) if isinstance(module, Recurrence) else ()


def _dynamic(precisions: Mapping[str, Precision], reason: str = "") -> dict[str, Precision]:
    return {
        name: replace(one, scheme="dynamic", reason=reason) if one.scheme == "static" else one
        for name, one in precisions.items()
    }


def matchable_layers(model: nn.Module) -> list[options.Layer]:
    """What overrides can name in a swapped model."""
    paths: dict[nn.Module, list[str]] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        paths.setdefault(module, []).append(path)
    parts = {
        part: type(module)
        for module in paths
        if isinstance(module, nn.MultiheadAttention)
        for part in module.children()
    }
    named: list[tuple[str, nn.Module]] = [(one.layer_name, one) for one in weighted_layers(model)]
    named += [(other.name, other.module) for other in unsupported_layers(model)]
    found = [
        options.Layer(
            name, type(module), tuple(paths[module]), parts.get(module), _named_weights(module)
        )
        for name, module in named
    ]
    return weight_calls.with_calls(model, found)


def require_float(model: nn.Module, function: str) -> None:
    """Refuse a model that has been through gate8 already."""
    for layer in layers(model).values() if isinstance(model, nn.Module) else ():
        if layer.layer_trainer is not None:
            raise layer.layer_error(
                f"gate8.{function} takes a float model, and this one is prepared for QAT. "
                "Pass it to gate8.convert."
            )
        if layer.is_quantized():
            raise Error(
                f"{layer.layer_name} is quantized already. Give gate8.{function} the float model."
            )


def complain_of_unsupported(
    model: nn.Module, precisions: Mapping[str, Precision], strict: bool
) -> None:
    for other in unsupported_layers(model):
        if precisions.get(other.name, FLOAT) != FLOAT:
            complain_of_float(other.name, other.reason, strict=strict)
