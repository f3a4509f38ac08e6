"""Converts each node to ONNX. Guarded nodes go back into an If, and a body into a Loop."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gate8.errors import Error
from gate8.graph import Graph, Node
from gate8.graph.loops import LoopBegin, LoopEnd
from gate8.onnx.writer import (
    embeddings,
    exact,
    loops,
    plain,
    sizes,
    spectral,
    stream_operators,
    weightless,
)
from gate8.onnx.writer.expressions import OnnxBuilder, Value
from gate8.onnx.writer.node import Converter, GraphNode


def converters(is_exact: bool) -> dict[str, Converter]:
    """How each operator but If and the ends of a loop is written."""
    form = exact if is_exact else plain
    return {
        **weightless.standard(),
        **weightless.CONVERTERS,
        **sizes.CONVERTERS,
        **embeddings.CONVERTERS,
        **spectral.converters(is_exact),
        **stream_operators.CONVERTERS,
        **form.CONVERTERS,
    }


class GraphWriter:
    """Appends a graph's nodes to a builder."""

    def __init__(self, builder: OnnxBuilder, graph: Graph, is_exact: bool) -> None:
        self._builder, self._graph = builder, graph
        self._converters = converters(is_exact)
        self._conditional: set[str] = set()  # values that are absent on some runs
        self._begins = {node.outputs[0]: node for node in graph.nodes if node.op == "LoopBegin"}
        # The values that every run computes, by loop (its first value), or "" outside all loops.
        self._certain: dict[str, list[str]] = {loop: [] for loop in ("", *self._begins)}
        open_loops = [""]
        for node in graph.nodes:
            if node.op == "LoopBegin":
                open_loops.append(node.outputs[0])
            elif node.op == "LoopEnd":
                open_loops.pop()
            if node.guard or self._conditional.intersection(self._always_read(node)):
                self._conditional.update(filter(None, node.outputs))
            elif node.op != "LoopBegin":
                self._certain[open_loops[-1]] += filter(None, node.outputs)

    def translate(self, wanted: Sequence[str], inputs: dict[str, Value]) -> list[Value]:
        """The values named in `wanted`, given those of the inputs and the state."""
        checks = [x.outputs[0] for x in self._graph.nodes if x.op == "Require"]
        if not set(checks) <= set(self._certain[""]):
            raise Error("a condition on sizes within a branch or a loop cannot be written as ONNX")
        first, *rest = self._block([*wanted, *checks], inputs, also=self._certain[""])
        count = len(wanted) - 1
        return [sizes.after_checks(first, rest[count:]), *rest[:count]]

    def _always_read(self, node: Node) -> list[str]:
        if node.op == "LoopEnd":
            return self._begins[node.inputs[0]].inputs
        return node.inputs[:1] if node.op == "If" else node.inputs

    def _block(
        self, wanted: Sequence[str], outer: dict[str, Value], also: Sequence[str] = ()
    ) -> list[Value]:
        """Converts what leads to `wanted` and `also`, short of what an outer block has converted,
        and of what only the branches of an inner If read."""
        known, needed, nodes = dict(outer), {*wanted, *also}, []
        for node in reversed(self._graph.nodes):
            if any(name and name in needed and name not in known for name in node.outputs):
                nodes.append(node)
                needed.update(self._always_read(node))
        for node in reversed(nodes):
            results = self._convert(GraphNode(self._builder, node, known, self._graph.constants))
            known.update((name, v) for name, v in zip(node.outputs, results, strict=False) if name)
        reader = GraphNode(self._builder, Node("", list(wanted), []), known, self._graph.constants)
        return [reader.input(index) for index in range(len(wanted))]

    def _convert(self, node: GraphNode) -> list[Value]:
        if node.op == "If":
            return self._if(node)
        if node.op == "LoopEnd":
            return self._loop(node)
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

    def _loop(self, end: GraphNode) -> list[Value]:
        begin = replace(end, stored=self._begins[end.stored.inputs[0]])
        outer = {name: begin.input(i) for i, name in enumerate(begin.stored.inputs) if name}

        def body(wanted: Sequence[str], given: dict[str, Value]) -> list[Value]:
            return self._block(wanted, {**end.known, **given}, self._certain[begin.outputs[0]])

        parts = LoopBegin.of(begin.stored), LoopEnd.of(end.stored)
        return loops.convert(self._builder, *parts, outer, body)
