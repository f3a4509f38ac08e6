"""A reference and its quantized model, taken apart so that each layer can be judged alone."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from gate8.calibration.recording import Outputs
from gate8.calibration.reference_run import Trial
from gate8.graph import Array, Graph, Node, Port, Slot
from gate8.model import Model

# Hears what a node gives in the reference, and what its quantized twin gives for the same inputs.
TwinListener = Callable[[Node, Array, Array], None]


@dataclass(frozen=True)
class Twinned:
    """A reference in which each layer has its twin beside it. Pass its outputs to `hear`."""

    model: Any
    hear: Callable[[Outputs], None]


class ModulePair:
    """Two modules of the same class."""

    def __init__(self, reference: Any, quantized: Any, trial: Trial) -> None:
        self._reference = _swapped(reference, trial)
        ours = _layers(self._reference)
        self._twins = {
            name: layer
            for name, layer in _layers(quantized).items()
            if name in ours and ours[name].weight_shapes == layer.weight_shapes
        }
        self.names = set(self._twins)

    def alone(self, name: str) -> Any:
        """The reference with this one layer quantized."""
        model = copy_module(self._reference)
        _layers(model)[name].adopt_graph(self._twins[name].to_graph())
        return model

    def twinned(self, listener: TwinListener) -> Twinned:
        """See `Twinned`."""

        def both(layer: Any, twin: Any) -> Callable[..., tuple[Array, ...]]:
            engine, twin_engine = layer.to_engine(), twin.to_engine()
            node = [node for node in layer.outline().nodes if any(node.products())][-1]
            node.name = layer.layer_name

            def run(*inputs: object) -> tuple[Array, ...]:
                outputs: tuple[Array, ...] = engine.run(*inputs)
                listener(node, outputs[0], twin_engine.run(*inputs)[0])
                return outputs

            return run

        model = copy_module(self._reference)
        for name, layer in _layers(model).items():
            if name in self._twins:
                layer.run_through(both(layer, self._twins[name]))
        return Twinned(model, lambda _: None)


class GraphPair:
    """Two graphs whose layers have the same names."""

    def __init__(self, reference: Graph, quantized: Graph) -> None:
        self._reference = reference
        self._twins = _match(reference, [quantized])
        self.names = {reference.nodes[index].name for index in self._twins}

    @staticmethod
    def of_export(module: Any, exported: Model, trial: Trial) -> "GraphPair":
        """The reference is the exported graph with the module's weights put back, if all fit."""
        graph = Graph.of(exported.engine)
        layers = _layers(_swapped(module, trial)).values()
        originals = _match(graph, [layer.to_graph() for layer in layers])
        if len(originals) < sum(any(node.products()) for node in graph.nodes):
            return GraphPair(Graph(), graph)
        return GraphPair(_grafted(graph, originals), graph)

    def alone(self, name: str) -> Model:
        """The reference with this one layer quantized."""
        nodes = self._reference.nodes
        chosen = {index: twin for index, twin in self._twins.items() if nodes[index].name == name}
        return Model(_grafted(self._reference, chosen).build())

    def twinned(self, listener: TwinListener) -> Twinned:
        """See `Twinned`."""
        graph = _grafted(self._reference, self._twins)
        twins, graph.nodes = graph.nodes, list(self._reference.nodes)
        graph.outputs = list(graph.outputs)
        for index in self._twins:
            node = self._reference.nodes[index]
            graph.nodes.append(replace(twins[index], outputs=[f"twin {index}"]))
            _expose(graph, node.outputs[0], node.guard, f"expected {index}")
            _expose(graph, f"twin {index}", node.guard, f"actual {index}")

        def hear(outputs: Outputs) -> None:
            for index in self._twins if outputs else ():
                if (expected := outputs[f"expected {index}"]).size:
                    listener(self._reference.nodes[index], expected, outputs[f"actual {index}"])

        return Twinned(Model(graph.build()), hear)


def copy_module(module: Any) -> Any:
    """A copy in eval mode, with a state of its own."""
    return import_module("gate8.torch.copying").copy_model(module).eval()


def _swapped(module: Any, trial: Trial) -> Any:
    """A copy with our layers, and with one for each call that takes a weight over the data."""
    swap, calls = (import_module(f"gate8.torch.{name}") for name in ("swap", "weight_calls"))
    model = swap.swap(module)
    if not swap.layers(module):
        calls.attach(model)
        probe = copy_module(model)
        calls.observe(probe, lambda _layer, _precision: None)
        trial.replay(probe, lambda _call, _outputs: None)
        calls.copy_calls(probe, model)
    return model


def _layers(module: Any) -> dict[str, Any]:
    layers = import_module("gate8.torch.subject").weighted_layers(module)
    return {layer.layer_name: layer for layer in layers}


@dataclass(frozen=True)
class _Donor:
    node: Node
    graph: Graph


def _layout(node: Node, graph: Graph) -> list[Any]:
    weights = [graph.constants.get(slots[Slot.WEIGHT]) for _, slots in node.products()]
    return [node.op, *(None if weight is None else tuple(weight.shape) for weight in weights)]


def _match(graph: Graph, others: Iterable[Graph]) -> dict[int, _Donor]:
    """For the index of each layer node, the other node of that name, turn and layout."""
    donors: dict[str, list[_Donor]] = {}
    for other in others:
        for node in other.nodes:
            if any(node.products()):
                donors.setdefault(node.name, []).append(_Donor(node, other))
    turns = dict.fromkeys(donors, 0)
    matched = {}
    for index, node in enumerate(graph.nodes):
        if node.name in donors and any(node.products()):
            donor = donors[node.name][turns[node.name] % len(donors[node.name])]
            turns[node.name] += 1
            layout = _layout(node, graph)
            if None not in layout and layout == _layout(donor.node, donor.graph):
                matched[index] = donor
    return matched


def _grafted(graph: Graph, donors: Mapping[int, _Donor]) -> Graph:
    """A copy in which some nodes have the products and precision of their donors."""
    result = replace(graph, nodes=list(graph.nodes), constants=dict(graph.constants))
    for index, donor in donors.items():
        node = graph.nodes[index]
        inputs = list(node.inputs)
        for product, slots in donor.node.products():
            first = node.first_slot(product)
            inputs += [""] * (first + len(Slot) - len(inputs))
            for slot, name in enumerate(slots):
                if not name:
                    inputs[first + slot] = ""
                elif name in donor.graph.constants:
                    inputs[first + slot] = graft = f"{name} from {id(donor.graph)}"
                    result.constants[graft] = donor.graph.constants[name]
        attributes = {**node.attributes, "activations": donor.node.attributes.get("activations", 8)}
        result.nodes[index] = replace(node, inputs=inputs, attributes=attributes)
    return result


def _expose(graph: Graph, value: str, guard: str, name: str) -> None:
    """Make a value an output, which is empty on a run that does not take the value's branch."""
    graph.constants["nothing to see"] = np.zeros(0, np.float32)
    while guard:
        outer = next((node.guard for node in graph.nodes if guard in node.outputs), "")
        passed = f"{name} past {guard}"
        graph.nodes.append(Node("If", [guard, value, "nothing to see"], [passed], guard=outer))
        value, guard = passed, outer
    graph.outputs.append(Port(name, "float32", value=value))
