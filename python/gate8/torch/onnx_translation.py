"""How `torch.onnx.export` writes a layer: as the nodes of gate8's own default ONNX form."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from gate8.graph import Graph
from gate8.onnx.writer import to_proto
from gate8.torch.abstract_layer import AbstractLayer
from gate8.torch.internals import onnx_exporter

_CALLS = itertools.count()


def write_layer(layer: AbstractLayer, inputs: Sequence[Any], opset: int) -> list[Any]:
    """Adds one call of the layer. `inputs` and the results are `onnx_ir` values."""
    proto = to_proto(_for_inputs(layer.to_graph(), inputs).build(simplify=True))
    if (needed := proto.opset_import[0].version) > opset:
        raise layer.layer_error(f"it needs a newer ONNX than {opset}. Pass opset_version={needed}.")
    graph = ir.serde.deserialize_graph(proto.graph)
    prefix = f"{layer.layer_name or 'layer'}.{next(_CALLS)}"
    for node in graph.all_nodes():
        node.name = None
        for value in node.outputs:
            value.name = f"{prefix}.{value.name}"
    given = [value for value in inputs if value is not None]
    constants = list(graph.initializers.values())
    outer = [*given, *(_constant(value, prefix) for value in constants)]
    ir.convenience.replace_all_uses_with([*graph.inputs, *constants], outer)
    nodes, results = list(graph), list(graph.outputs)
    graph.outputs.clear()
    graph.remove(nodes)
    onnx_exporter.append_nodes(nodes)
    return results


def _for_inputs(graph: Graph, inputs: Sequence[Any]) -> Graph:
    """The graph with the ranks and types of these inputs, and without those that are None."""
    pairs = list(zip(graph.inputs, inputs, strict=True))
    absent = {port.value for port, value in pairs if value is None}
    ports = [
        replace(
            port,
            dtype=value.dtype.numpy().name,
            shape=tuple(size if isinstance(size, int) else None for size in value.shape),
            optional=False,
        )
        for port, value in pairs
        if value is not None
    ]
    nodes = [
        replace(node, inputs=["" if name in absent else name for name in node.inputs])
        for node in graph.nodes
    ]
    return replace(graph, inputs=ports, nodes=nodes)


def _constant(initializer: Any, prefix: str) -> Any:
    """A layer's weights are stored once, however often it is called."""
    tensor, known = initializer.const_value, onnx_exporter.known_constants()
    key = "gate8", tensor.dtype, tuple(tensor.shape), hashlib.sha256(tensor.tobytes()).digest()
    if key not in known:
        node = ir.node("Constant", [], {"value": tensor})
        known[key] = value = node.outputs[0]
        value.name, value.dtype, value.shape = (
            f"{prefix}.{initializer.name}",
            tensor.dtype,
            tensor.shape,
        )
        onnx_exporter.append_nodes([node])
    return known[key]
