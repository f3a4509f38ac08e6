"""Translates a call of `Model.as_module()`, by copying the model's graph."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import torch

from gate8.graph import Graph, Node
from gate8.nn_module import wrapped_of
from gate8.torch.capture.aten.table import translates
from gate8.torch.capture.builder import Builder, Value

# For each model that a builder has met, its graph and the new names of its constants.
_STORED: WeakKeyDictionary[Builder, dict[str, tuple[Graph, dict[str, str]]]] = WeakKeyDictionary()


@translates("gate8.model")
def whole_model(g: Builder, key: str, arguments: Sequence[Value | None]) -> list[Value]:
    graph, constants = _stored(g, key)
    names = {"": "", **constants}
    for port, value in zip([*graph.inputs, *graph.states], arguments, strict=True):
        names[port.value] = "" if value is None else g.use(g.cast(value, _dtype(port.dtype)))
    for node in map(_as_inner_node, graph.nodes):
        names |= {name: g.fresh(name) for name in node.outputs if name}
        inputs, outputs = ([names[x] for x in xs] for xs in (node.inputs, node.outputs))
        copied = replace(node, inputs=inputs, outputs=outputs, guard=names[node.guard])
        g.graph.nodes.append(replace(copied, attributes=dict(node.attributes)))
    return [
        *(Value(g, names[port.value], _dtype(port.dtype)) for port in graph.outputs),
        *(Value(g, names[port.next], _dtype(port.dtype)) for port in graph.states),
    ]


def _dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def _stored(g: Builder, key: str) -> tuple[Graph, dict[str, str]]:
    """Adds the model's constants once, however often it is called."""
    models = _STORED.setdefault(g, {})
    if key not in models:
        graph = Graph.of(wrapped_of(key).engine)
        names = {name: g.fresh(name) for name in graph.constants}
        g.graph.constants.update({names[name]: x for name, x in graph.constants.items()})
        models[key] = graph, names
    return models[key]


def _as_inner_node(node: Node) -> Node:
    """What `carry` has said about the model's ports does not hold for those around it."""
    if node.op == "StreamOutput" and node.input(1):
        return replace(node, op="StreamPad")
    if node.op in ("StreamInput", "StreamOutput"):
        return replace(node, op="Identity", inputs=node.inputs[:1], attributes={})
    return node
