"""Putting the layers of one graph into another, so that each can be judged alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gate8.graph import Graph, Node, Slot
from gate8.graph.names import Names


@dataclass(frozen=True)
class Substitute:
    """A node of another graph, whose products can stand in for those of one of ours."""

    node: Node
    graph: Graph


def _layout(node: Node, graph: Graph) -> list[Any]:
    weights = [graph.constants.get(slots[Slot.WEIGHT]) for _, slots in node.products()]
    return [node.op, *(None if weight is None else tuple(weight.shape) for weight in weights)]


def match_layers(graph: Graph, others: Iterable[Graph]) -> dict[int, Substitute]:
    """For the index of each layer node, the other node of that name, occurrence and layout."""
    substitutes: dict[str, list[Substitute]] = {}
    for other in others:
        for node in other.nodes:
            if any(node.products()):
                substitutes.setdefault(node.name, []).append(Substitute(node, other))
    uses = dict.fromkeys(substitutes, 0)
    matched = {}
    for index, node in enumerate(graph.nodes):
        if node.name in substitutes and any(node.products()):
            substitute = substitutes[node.name][uses[node.name] % len(substitutes[node.name])]
            uses[node.name] += 1
            layout = _layout(node, graph)
            if None not in layout and layout == _layout(substitute.node, substitute.graph):
                matched[index] = substitute
    return matched


def with_substitutes(graph: Graph, substitutes: Mapping[int, Substitute]) -> Graph:
    """A copy in which some nodes have the products and precision of their substitutes."""
    result = replace(graph, nodes=list(graph.nodes), constants=dict(graph.constants))
    computed = (name for node in graph.nodes for name in node.outputs)
    given = (port.value for port in (*graph.inputs, *graph.states))
    names = Names([*graph.constants, *computed, *given])
    copied: dict[tuple[int, str], str] = {}  # by the graph that a constant comes from, and its name
    for index, substitute in substitutes.items():
        node = graph.nodes[index]
        inputs = list(node.inputs)
        for product, slots in substitute.node.products():
            first = node.first_slot(product)
            inputs += [""] * (first + len(Slot) - len(inputs))
            for slot, name in enumerate(slots):
                if not name:
                    inputs[first + slot] = ""
                elif name in substitute.graph.constants:
                    if (key := (id(substitute.graph), name)) not in copied:
                        copied[key] = names.fresh(name)
                        result.constants[copied[key]] = substitute.graph.constants[name]
                    inputs[first + slot] = copied[key]
        attributes = {
            **node.attributes,
            "activations": substitute.node.attributes.get("activations", 8),
        }
        result.nodes[index] = replace(node, inputs=inputs, attributes=attributes)
    return result
