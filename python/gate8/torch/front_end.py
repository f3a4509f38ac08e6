"""The `FrontEnd` of a `torch.nn.Module`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import nn

from gate8 import reporting
from gate8.calibration.counters import Counters
from gate8.calibration.front_end import CallListener, FrontEnd, LayerListener, Pair, SideBySide
from gate8.calibration.graph_front_end import GraphPair
from gate8.calibration.parameters import Parameters
from gate8.calibration.quantizer import Observer
from gate8.calibration.substitution import match_layers, with_substitutes
from gate8.graph import Array, Graph, Slot
from gate8.model import Model
from gate8.reporting import LayerRecord
from gate8.torch import storage, weight_calls
from gate8.torch.copying import copy_model
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer
from gate8.torch.recording import ModuleRecorder, caller_of, parameters_of
from gate8.torch.swap import layers, swap, unsupported_layers


@dataclass(frozen=True)
class ModuleFrontEnd:
    """A module keeps its state in itself, so each pass over the data takes a new copy."""

    model: nn.Module

    def copy(self) -> "ModuleFrontEnd":
        return ModuleFrontEnd(copy_model(self.model).eval())

    def parameters(self) -> Parameters:
        return parameters_of(self.model)

    @contextmanager
    def call(self) -> Iterator[Callable[[object], object]]:
        with torch.no_grad():
            yield caller_of(self.model)

    def record(self, listener: CallListener) -> ModuleRecorder:
        return ModuleRecorder(self, self.model, listener)

    def count(self) -> "tuple[ModuleFrontEnd, Counters]":
        observers = []
        for layer in weighted_layers(self.model):
            observers.append(Observer(layer.to_engine(), sample=False, tally=True))
            layer.run_through(observers[-1].run)
        return self, Counters(observers)

    def pair(self, quantized: FrontEnd, replay: Callable[[FrontEnd], None]) -> Pair:
        reference = _swapped(self.model, replay)
        if isinstance(quantized.model, Model):
            return _pair_with_export(reference, quantized.model)
        assert isinstance(quantized.model, nn.Module)
        return ModulePair(reference, quantized.model)

    def layer_records(self) -> list[LayerRecord]:
        return layer_records(self.model)


class ModulePair:
    """The `Pair` of two modules of the same class."""

    def __init__(self, reference: nn.Module, quantized: nn.Module) -> None:
        self._reference = reference
        ours = _layers_by_name(self._reference)
        self._counterparts = {
            name: layer
            for name, layer in _layers_by_name(quantized).items()
            if name in ours and ours[name].weight_shapes == layer.weight_shapes
        }
        self.names = set(self._counterparts)

    def alone(self, name: str) -> ModuleFrontEnd:
        model = copy_model(self._reference).eval()
        _layers_by_name(model)[name].adopt_graph(self._counterparts[name].to_graph())
        return ModuleFrontEnd(model)

    def side_by_side(self, listener: LayerListener) -> SideBySide:
        def both(layer: Layer, counterpart: Layer) -> Callable[..., tuple[Array, ...]]:
            engine, counterpart_engine = layer.to_engine(), counterpart.to_engine()
            node = [node for node in layer.graph_template().nodes if any(node.products())][-1]
            node.name = layer.layer_name

            def run(*inputs: object) -> tuple[Array, ...]:
                outputs: tuple[Array, ...] = engine.run(*inputs)
                listener(node, outputs[0], counterpart_engine.run(*inputs)[0])
                return outputs

            return run

        model = copy_model(self._reference).eval()
        for name, layer in _layers_by_name(model).items():
            if name in self._counterparts:
                layer.run_through(both(layer, self._counterparts[name]))
        return SideBySide(ModuleFrontEnd(model), lambda _: None)


def weighted_layers(model: nn.Module) -> Iterator[Layer]:
    """Our layers, less BatchNorm."""
    return (layer for layer in layers(model).values() if layer.weight_shapes)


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
            tied |= {
                storage.name_of(module, name, slot)
                for name in tied
                for slot in (Slot.WEIGHT, Slot.SCALE)
            }
            counted |= {id(tensor) for tensor in own.values() if tensor is not None}
            (record,) = reporting.layer_records(module.to_graph().build(), tied)
            records.append(replace(record, name=path or module.layer_name))
    return weight_calls.complete_records(model, records)


def _layers_by_name(model: nn.Module) -> dict[str, Layer]:
    return {layer.layer_name: layer for layer in weighted_layers(model)}


def _swapped(module: nn.Module, replay: Callable[[FrontEnd], None]) -> nn.Module:
    """A copy with our layers, and with one for each call that takes a weight over the data."""
    model = swap(module)
    if not layers(module):
        weight_calls.attach(model)
        probe = ModuleFrontEnd(model).copy()
        weight_calls.observe(probe.model, lambda _layer, _precision: None)
        replay(probe)
        weight_calls.copy_calls(probe.model, model)
    return model


def _pair_with_export(reference: nn.Module, exported: Model) -> GraphPair:
    """The reference is the exported graph with the module's weights put back, if all fit."""
    graph = Graph.of(exported.engine)
    originals = match_layers(graph, [layer.to_graph() for layer in weighted_layers(reference)])
    if len(originals) < sum(any(node.products()) for node in graph.nodes):
        return GraphPair(Graph(), graph)
    return GraphPair(with_substitutes(graph, originals), graph)
