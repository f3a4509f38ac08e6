"""The `FrontEnd` of a `torch.nn.Module`."""

import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

import torch
from torch import nn

from gate8 import _core, reporting
from gate8.calibration.counters import Counters
from gate8.calibration.front_end import CallListener, FrontEnd, LayerListener, Pair
from gate8.calibration.graph_front_end import GraphPair
from gate8.calibration.parameters import Parameters
from gate8.calibration.quantizer import Observer
from gate8.calibration.substitution import match_layers, with_substitutes
from gate8.containers import instances_in
from gate8.graph import Array, Graph, Slot
from gate8.graph.products import products_of
from gate8.model import Model
from gate8.reporting import LayerRecord, Measurement
from gate8.torch import storage, weight_calls
from gate8.torch.copying import copy_model, in_eval_mode
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer
from gate8.torch.recording import ModuleRecorder, caller_of, parameters_of
from gate8.torch.swap import layers, swap, unsupported_layers
from gate8.torch.weight_calls.call_layer import CallLayer

_MEASUREMENT = "gate8_measurement"  # an attribute of the model: a checksum, and the measurement


@dataclass(frozen=True)
class ModuleFrontEnd:
    """A module keeps its state in itself, so each pass over the data takes a new copy."""

    model: nn.Module

    def copy(self) -> "ModuleFrontEnd":
        own = (one for layer in weighted_layers(self.model) for one in _weights_of(layer))
        integers = [one for one in own if not one.is_floating_point()]  # nothing writes to them
        return ModuleFrontEnd(in_eval_mode(copy_model(self.model, integers)))

    def discard(self) -> None:
        """A module is part of cycles, which would keep its engines until Python next collects."""
        for layer in weighted_layers(self.model):
            layer.run_through(None)

    def parameters(self) -> Parameters:
        return parameters_of(self.model)

    @contextmanager
    def call(self) -> Iterator[Callable[[object], object]]:
        with torch.no_grad():
            yield caller_of(self.model)

    def record(self, listener: CallListener, *, outputs: bool = True) -> ModuleRecorder:
        return ModuleRecorder(self, self.model, listener, outputs)

    def repeatably(self) -> AbstractContextManager[object]:
        return torch.random.fork_rng(devices=[])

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

    def layer_records(self, *, by_product: bool = False) -> list[LayerRecord]:
        return layer_records(self.model, by_product)

    def stored_bytes(self) -> int:
        saved = instances_in(self.model.state_dict(), torch.Tensor)
        with eager.plain_tensors():
            dense = (tensor for tensor in saved if tensor.layout is torch.strided)
            return sum({tensor.data_ptr(): tensor.nbytes for tensor in dense}.values())

    def keep(self, measurement: Measurement) -> None:
        vars(self.model)[_MEASUREMENT] = _checksum(self.model), measurement

    def measurement(self) -> Measurement | None:
        model = eager.unwrap(self.model)
        checksum, measurement = vars(model).get(_MEASUREMENT, (None, None))
        return measurement if measurement and checksum == _checksum(model) else None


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
        self._originals = {name: layer.to_engine() for name, layer in ours.items()}
        self.names = set(self._counterparts)

    def alone(self, names: Collection[str]) -> ModuleFrontEnd:
        engines = self._originals | {name: self._counterpart(name) for name in names}
        return ModuleFrontEnd(running_on(self._reference, engines))

    def side_by_side(self, listener: LayerListener) -> ModuleFrontEnd:
        def both(name: str, layer: Layer) -> Callable[..., tuple[Array, ...]]:
            engine, counterpart = self._originals[name], self._counterpart(name)
            node = [node for node in layer.graph_template().nodes if any(node.products())][-1]
            node.name = name

            def run(*inputs: object) -> tuple[Array, ...]:
                outputs = engine.run(*inputs)
                listener(node, outputs[0], counterpart.run(*inputs)[0])
                return outputs

            return run

        model = in_eval_mode(copy_sharing_weights(self._reference))
        for name, layer in _layers_by_name(model).items():
            if name in self._counterparts:
                layer.run_through(both(name, layer))
        return ModuleFrontEnd(model)

    def _counterpart(self, name: str) -> _core.Engine:
        return self._counterparts[name].to_graph().build()


def copy_sharing_weights(model: nn.Module) -> nn.Module:
    """A copy of one of gate8's own copies. Weights that the model's code touches are its own."""
    untouched = (layer for layer in weighted_layers(model) if not _is_touched(layer))
    return copy_model(model, [one for layer in untouched for one in _weights_of(layer)])


def take_findings(observed: nn.Module, model: nn.Module) -> None:
    """Tell `model` what its copy's code did with the weights, over the data."""
    weight_calls.copy_calls(observed, model)
    read = {layer.layer_name for layer in weighted_layers(observed) if layer.weight_was_read}
    for layer in weighted_layers(model):
        layer.weight_was_read |= layer.layer_name in read


def running_on(model: nn.Module, engines: Mapping[str, _core.Engine]) -> nn.Module:
    """A copy to run, whose layers of these names compute what the engines do."""
    result = in_eval_mode(copy_sharing_weights(model))
    for layer in weighted_layers(result):
        if (engine := engines.get(layer.layer_name)) is None:
            continue
        if not _is_touched(layer):
            layer.run_through(engine.run)
        elif layer.is_quantized() or any(one.weights != 32 for one in products_of(engine)):
            layer.adopt_graph(Graph.of(engine))
    return result


def _is_touched(layer: Layer) -> bool:
    """Whether the layer's weights count elsewhere than in its own runs."""
    return layer.weight_was_read or layer.weights_are_assigned or isinstance(layer, CallLayer)


def _weights_of(layer: Layer) -> list[torch.Tensor]:
    """Its weights and what stands for them: not a state that a subclass keeps."""
    own = {**eager.own_parameters(layer), **eager.own_buffers(layer)}
    names = [*layer.weight_shapes]
    names += [storage.name_of(layer, name, slot) for name in layer.weight_shapes for slot in Slot]
    return [tensor for name in names if (tensor := own.get(name)) is not None]


def _checksum(model: nn.Module) -> int:
    checksum = 0
    with eager.plain_tensors():
        for layer in weighted_layers(model):
            for tensor in _weights_of(layer):
                checksum = zlib.crc32(tensor.contiguous().numpy(force=True).data, checksum)
    return checksum


def weighted_layers(model: nn.Module) -> Iterator[Layer]:
    """Our layers, less BatchNorm."""
    return (layer for layer in layers(model).values() if layer.weight_shapes)


def layer_records(model: nn.Module, by_product: bool) -> list[LayerRecord]:
    """A record for each layer with weights of a float, QAT or quantized model, in its order."""
    model = eager.unwrap(model)
    if not layers(model):
        model = swap(model, borrows=True)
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
            name, engine = path or module.layer_name, module.to_graph().build()
            for one in reporting.layer_records(engine, tied, by_product=by_product):
                records.append(replace(one, name=name + one.name.removeprefix(module.layer_name)))
    return weight_calls.complete_records(model, records)


def _layers_by_name(model: nn.Module) -> dict[str, Layer]:
    return {layer.layer_name: layer for layer in weighted_layers(model)}


def _swapped(module: nn.Module, replay: Callable[[FrontEnd], None]) -> nn.Module:
    """A copy with our layers, and with one for each call that takes a weight over the data."""
    model = swap(module, borrows=True)
    for layer in weighted_layers(model):
        layer.layer_is_lean = True
    if not layers(module):
        weight_calls.attach(model)
        probe = ModuleFrontEnd(in_eval_mode(copy_sharing_weights(model)))
        weight_calls.observe(probe.model, lambda _layer, _precision: None)
        replay(probe)
        take_findings(probe.model, model)
    return model


def _pair_with_export(reference: nn.Module, exported: Model) -> GraphPair:
    """The reference is the exported graph with the module's weights put back, if all fit."""

    def in_float() -> Graph:
        graph = Graph.of(exported.engine)
        originals = match_layers(graph, [layer.to_graph() for layer in weighted_layers(reference)])
        if len(originals) < sum(any(node.products()) for node in graph.nodes):
            return Graph()
        return with_substitutes(graph, originals)

    return GraphPair(in_float, exported.engine)
