"""Converts each node of a graph to ONNX. Guarded nodes go back into the branches of an If."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gate8.errors import Error
from gate8.graph import Graph, Node
from gate8.onnx.writer import embeddings, exact, plain, spectral, weightless
from gate8.onnx.writer.expressions import OnnxBuilder, Value
from gate8.onnx.writer.node import Converter, GraphNode


def converters(is_exact: bool) -> dict[str, Converter]:
    """How each operator but If is written."""
    form = exact if is_exact else plain
    return {
        **weightless.standard(),
        **weightless.CONVERTERS,
        **embeddings.CONVERTERS,
        **spectral.converters(is_exact),
        **form.CONVERTERS,
    }


class GraphWriter:
    """Appends a graph's nodes to a builder."""

    def __init__(self, builder: OnnxBuilder, graph: Graph, is_exact: bool) -> None:
        self._builder, self._graph = builder, graph
        self._converters = converters(is_exact)
        self._conditional: set[str] = set()  # values that are absent on some runs
        for node in graph.nodes:
            if node.guard or self._conditional.intersection(_always_read(node)):
                self._conditional.update(filter(None, node.outputs))

    def translate(self, wanted: Sequence[str], inputs: dict[str, Value]) -> list[Value]:
        """The values named in `wanted`, given those of the inputs and the state."""
        certain = [name for node in self._graph.nodes for name in node.outputs if name]
        certain = [name for name in certain if name not in self._conditional]
        return self._block(wanted, inputs, also=certain)

    def _block(
        self, wanted: Sequence[str], outer: dict[str, Value], also: Sequence[str] = ()
    ) -> list[Value]:
        """Converts what leads to `wanted` and `also`, short of what an outer block has converted,
        and of what only the branches of an inner If read."""
        known, needed, nodes = dict(outer), {*wanted, *also}, []
        for node in reversed(self._graph.nodes):
            if any(name and name in needed and name not in known for name in node.outputs):
                nodes.append(node)
                needed.update(_always_read(node))
        for node in reversed(nodes):
            results = self._convert(GraphNode(self._builder, node, known, self._graph.constants))
            known.update((name, v) for name, v in zip(node.outputs, results, strict=False) if name)
        reader = GraphNode(self._builder, Node("", list(wanted), []), known, self._graph.constants)
        return [reader.input(index) for index in range(len(wanted))]

    def _convert(self, node: GraphNode) -> list[Value]:
        if node.op == "If":
            return self._if(node)
        try:
            if node.op not in self._converters:
                raise Error("ONNX has no such operator")
            results = self._converters[node.op](node)
            if any(node.outputs[len(results) :]):
                raise Error("it has outputs that serve only training. Export the converted model")
        except Error as cause:
            raise Error(f"{node.name or node.op} cannot be written as ONNX: {cause}.") from None
        return results

    def _if(self, node: GraphNode) -> list[Value]:
        count = len(node.outputs)
        names = [node.stored.input(1 + index) for index in range(2 * count)]
        halves = [half for half in (names[:count], names[count:]) if all(half)]
        if len(halves) == 1:  # the other one would leave the outputs absent
            return self._block(halves[0], dict(node.known))
        dtypes: list[np.dtype[np.generic]] = []

        def branch(wanted: list[str]) -> list[Value]:
            results = self._block(wanted, dict(node.known))
            dtypes[:] = [result.dtype for result in results]
            return results

        yes, no = (self._builder.subgraph([], partial(branch, half)) for half in halves)
        attributes = {"then_branch": yes, "else_branch": no, "name": node.name}
        return self._builder.node("If", [node.input(0)], dtypes, **attributes)


def _always_read(node: Node) -> list[str]:
    return node.inputs[:1] if node.op == "If" else node.inputs
