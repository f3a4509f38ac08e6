"""Quantizing a module and reporting on one: `gate8.quantize` and `gate8.report` come here."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from torch import nn

from gate8 import options, reporting
from gate8.calibration.data import Feed
from gate8.calibration.quantizer import Observer, complain_of_float, quantize_engine
from gate8.errors import Error
from gate8.graph import Graph
from gate8.options import FLOAT, Options, Precision
from gate8.reporting import LayerRecord
from gate8.torch import weight_calls
from gate8.torch.copying import copy_model
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer
from gate8.torch.swap import layers, swap, unsupported_layers


class ModuleSubject:
    """The `gate8.quantization.Subject` of a `torch.nn.Module`."""

    def __init__(self, model: nn.Module, chosen: Options) -> None:
        require_float(model, "quantize")
        self._model = swap(model)
        weight_calls.attach(self._model)
        self._options = chosen
        self.feed: Feed | None = None  # the data, once observed
        self._observers: dict[str, Observer] = {}
        self._read: set[str] = set()
        self._graphs: dict[tuple[str, Precision], Graph] = {}

    def layers(self) -> list[options.Layer]:
        return matchable_layers(self._model)

    def observe(self, feed: Feed) -> None:
        self.feed = feed
        precisions = self._options.assign(self.layers())
        observing = copy_model(self._model)

        def watch(layer: Layer, precision: Precision) -> None:
            observer = self._observers[layer.layer_name] = Observer(layer.to_engine(), precision)
            layer.run_through(observer.run)

        for layer in weighted_layers(observing):
            watch(layer, precisions[layer.layer_name])
        weight_calls.set_precisions(observing, precisions, self._options.strict)
        weight_calls.observe(observing, watch)
        feed.drive(observing)
        weight_calls.copy_calls(observing, self._model)
        self._read = {one.layer_name for one in weighted_layers(observing) if one.weight_was_read}

    def build(self, precisions: Mapping[str, Precision], *, quiet: bool = False) -> nn.Module:
        complain_of_unsupported(self._model, precisions, self._options.strict, quiet)
        originals = list(weighted_layers(self._model))
        result = copy_model(self._model)
        for original, layer in zip(originals, weighted_layers(result), strict=True):
            key = layer.layer_name, precisions.get(layer.layer_name, FLOAT)
            graph = self._graphs.get(key) if quiet else None
            graph = graph or self._quantize(original, key[1], quiet)
            if quiet:
                self._graphs[key] = graph
            layer.adopt_graph(graph)
        weight_calls.set_precisions(result, precisions, self._options.strict)
        weight_calls.quantize(result)
        return result

    def _quantize(self, layer: Layer, precision: Precision, quiet: bool) -> Graph:
        observer = self._observers.get(layer.layer_name)
        strict = self._options.strict
        if observer is None:
            return Graph.of(
                quantize_engine(layer.to_engine(), precision, strict=strict, quiet=quiet)
            )
        if layer.layer_name in self._read and not observer.counts().any():
            return quantize_weights_only(layer.to_graph(), precision, strict, quiet)
        # What the data says about rounding differs from layer to layer, and would undo a tie.
        source = observer.engine if layer.tied_layers else observer
        ranges = observer.ranges() if layer.tied_layers else None
        return Graph.of(
            quantize_engine(source, precision, ranges=ranges, strict=strict, quiet=quiet)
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


def weighted_layers(model: nn.Module) -> Iterator[Layer]:
    """Our layers, less BatchNorm."""
    return (layer for layer in layers(model).values() if layer.weight_shapes)


def matchable_layers(model: nn.Module) -> list[options.Layer]:
    """What overrides can name in a swapped model."""
    paths: dict[nn.Module, list[str]] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        paths.setdefault(module, []).append(path)
    named: list[tuple[str, nn.Module]] = [(one.layer_name, one) for one in weighted_layers(model)]
    named += [(other.name, other.module) for other in unsupported_layers(model)]
    found = [options.Layer(name, type(module), tuple(paths[module])) for name, module in named]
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


def layer_records(model: nn.Module) -> list[LayerRecord]:
    """A record for each layer with weights of a float, QAT or quantized model, in its order."""
    model = eager.unwrap(model)
    if not layers(model):
        model = swap(model)
    others = {other.module: other for other in unsupported_layers(model)}
    counted: set[int] = set()
    records = []
    for path, module in model.named_modules():
        if other := others.get(module):
            size = other.bytes
            records.append(
                LayerRecord(other.name, other.kind, "float", 32, 32, size, size, other.reason)
            )
        elif isinstance(module, Layer) and module.weight_shapes:
            own = {**eager.own_parameters(module), **eager.own_buffers(module)}
            tied = {name for name, tensor in own.items() if id(tensor) in counted}
            tied |= {name + suffix for name in tied for suffix in ("_integers", "_scale")}
            counted |= {id(tensor) for tensor in own.values() if tensor is not None}
            (record,) = reporting.layer_records(module.to_graph().build(), tied)
            records.append(replace(record, name=path or module.layer_name))
    return weight_calls.complete_records(model, records)
