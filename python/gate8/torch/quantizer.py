"""Quantizing a module, layer by layer."""

from collections.abc import Mapping
from dataclasses import replace

from torch import nn

from gate8 import options
from gate8.calibration.data import DataSet
from gate8.calibration.quantizer import Observer, complain_of_float, quantize_engine
from gate8.errors import Error
from gate8.graph import Graph
from gate8.options import FLOAT, Options, Precision
from gate8.torch import storage, weight_calls
from gate8.torch.copying import copy_model
from gate8.torch.front_end import ModuleFrontEnd, weighted_layers
from gate8.torch.layers.base import Layer
from gate8.torch.swap import layers, swap, unsupported_layers


class ModuleQuantizer:
    """The `Quantizer` of a `torch.nn.Module`."""

    def __init__(self, model: nn.Module, chosen: Options) -> None:
        require_float(model, "quantize")
        self._model = swap(model)
        weight_calls.attach(self._model)
        self._options = chosen
        self._observers: dict[str, Observer] = {}
        self._read: set[str] = set()
        self._graphs: dict[tuple[str, Precision], Graph] = {}

    def layers(self) -> list[options.Layer]:
        return matchable_layers(self._model)

    def observe(self, data: DataSet) -> bool:
        precisions = self._options.assign(self.layers())
        observing = copy_model(self._model)

        def start_observing(layer: Layer, precision: Precision) -> None:
            observer = self._observers[layer.layer_name] = Observer(layer.to_engine(), precision)
            layer.run_through(observer.run)

        for layer in weighted_layers(observing):
            start_observing(layer, precisions[layer.layer_name])
        weight_calls.set_precisions(observing, precisions, self._options.strict)
        weight_calls.observe(observing, start_observing)
        data.drive(ModuleFrontEnd(observing))
        weight_calls.copy_calls(observing, self._model)
        self._read = {one.layer_name for one in weighted_layers(observing) if one.weight_was_read}
        return any(observer.runs for observer in self._observers.values())

    def build(self, precisions: Mapping[str, Precision], *, quiet: bool = False) -> ModuleFrontEnd:
        complain_of_unsupported(self._model, precisions, self._options.strict, quiet)
        originals = list(weighted_layers(self._model))
        result = copy_model(self._model)
        for original, layer in zip(originals, weighted_layers(result), strict=True):
            key = layer.layer_name, precisions.get(layer.layer_name, FLOAT)
            if storage.is_empty(original):
                storage.await_checkpoint(layer, key[1])
                continue
            graph = self._graphs.get(key) if quiet else None
            graph = graph or self._quantize(original, key[1], quiet)
            if quiet:
                self._graphs[key] = graph
            layer.adopt_graph(graph)
        weight_calls.set_precisions(result, precisions, self._options.strict)
        weight_calls.quantize(result)
        return ModuleFrontEnd(result)

    def _quantize(self, layer: Layer, precision: Precision, quiet: bool) -> Graph:
        observer = self._observers.get(layer.layer_name)
        strict = self._options.strict
        if layer.weights_vary and precision.scheme == "static":
            reason = "dynamic, since the model gives it other weights from call to call"
            precision = replace(precision, scheme="dynamic", reason=reason)
        if observer is None:
            return Graph.of(
                quantize_engine(layer.to_engine(), precision, strict=strict, quiet=quiet)
            )
        if layer.layer_name in self._read and not observer.counts().any():
            return quantize_weights_only(layer.to_graph(), precision, strict, quiet)
        # What the data says about rounding differs from layer to layer, and would undo a tie.
        # A weight that the model assigns is rounded to nearest each time.
        rounds_to_nearest = layer.tied_layers or layer.weights_are_assigned
        source = observer.engine if rounds_to_nearest else observer
        ranges = observer.ranges() if rounds_to_nearest else None
        return Graph.of(
            quantize_engine(
                source,
                precision,
                ranges=ranges,
                methods=self._options.methods,
                strict=strict,
                quiet=quiet,
            )
        )


def quantize_weights_only(graph: Graph, precision: Precision, strict: bool, quiet: bool) -> Graph:
    """For a layer that the data never called, but whose weight the model read."""
    if precision.scheme != "static":
        return Graph.of(quantize_engine(graph.build(), precision, strict=strict, quiet=quiet))
    graph = quantize_weights_only(graph, replace(precision, scheme="dynamic"), strict, quiet)
    for node in graph.nodes:
        node.attributes["activations"] = 32
        node.attributes.setdefault("reason", "the model only reads its weight")
    return graph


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
        options.Layer(name, type(module), tuple(paths[module]), parts.get(module))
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
    model: nn.Module, precisions: Mapping[str, Precision], strict: bool, quiet: bool = False
) -> None:
    for other in unsupported_layers(model):
        if precisions.get(other.name, FLOAT) != FLOAT:
            complain_of_float(other.name, other.reason, strict=strict, quiet=quiet)
