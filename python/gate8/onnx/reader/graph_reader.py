"""Walks an ONNX graph, branches included, and lowers each node that an output depends on."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import onnx
import onnx.inliner
from onnx import AttributeProto, NodeProto

from gate8.errors import Error
from gate8.graph import operators
from gate8.graph.builder import TooManyNodesError
from gate8.onnx.reader import sequences
from gate8.onnx.reader.fused import FUSED
from gate8.onnx.reader.integers import wrap_overflow
from gate8.onnx.reader.lowerings import LOWERINGS, modernize
from gate8.onnx.reader.node import ImportedGraph, Lowering, OnnxNode, Results
from gate8.onnx.reader.source import STANDARD_DOMAINS, OpenModel, all_graphs, subgraphs

Scope = ChainMap[str, str]  # from ONNX's names of values to the graph's

_OLDEST_OPSET = 7  # before it, operators broadcast by other rules
_MOST_NAMES_SHOWN = 5


def supported_operators() -> list[str]:
    """Every ONNX operator that can be read."""
    return sorted({*LOWERINGS, *filter(onnx.defs.has, operators())})


class GraphReader:
    """Lowers a whole model, and gathers what it cannot so that one error lists it all."""

    def __init__(self, builder: ImportedGraph) -> None:
        self._builder = builder
        self._model = builder.model
        self._supported = set(supported_operators())
        self._refused: dict[str, list[str]] = defaultdict(list)
        self._checker = onnx.checker.C.CheckerContext()
        self._checker.ir_version = onnx.IR_VERSION
        self._checker.opset_imports = {"": self._model.opset}

    def translate(self, inputs: dict[str, str]) -> list[str]:
        """The values of the model's outputs, given those of its inputs."""
        self._builder.onnx_names.update((value, name) for name, value in inputs.items())
        results = self._graph(self._model.proto.graph, ChainMap(inputs), guard="")
        if self._refused:
            listed = "; ".join(
                f"{problem} ({_some(names)})" for problem, names in self._refused.items()
            )
            raise Error(
                f"gate8 cannot run these nodes: {listed}. If they only prepare the input or finish "
                "the output, cut the rest out with onnx.utils.extract_model. Otherwise export the "
                "model with the operators that docs/guides/onnx.md lists."
            )
        return results

    def _graph(self, graph: onnx.GraphProto, scope: Scope, guard: str) -> list[str]:
        tensors: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
        tensors |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        outputs = [value.name for value in graph.output]
        nodes, needed = _schedule(graph.node, outputs)
        for name, tensor in tensors.items():
            if name in needed and name not in scope.maps[0]:
                scope[name] = self._builder.add_constant(name, self._model.array(tensor))
        for node in nodes:
            self._node(node, needed, scope, guard)
        return [_look_up(scope, name, "the graph's outputs") for name in outputs]

    def _node(self, proto: NodeProto, needed: set[str], scope: Scope, guard: str) -> None:
        first_output = next(filter(None, proto.output))
        name = self._builder.node_names.fresh(proto.name or f"{proto.op_type}_{first_output}")
        inputs = [value and _look_up(scope, value, f"node {name}") for value in proto.input]

        def read_inner(graph: onnx.GraphProto, given: dict[str, str], inner_guard: str) -> Results:
            return self._graph(graph, scope.new_child(given), inner_guard)

        try:
            lowering, proto = self._find_lowering(proto, needed)
            attributes = {entry.name: self._decode(entry) for entry in proto.attribute}
            node = OnnxNode(
                self._builder, proto, self._model.opset, name, guard, inputs, attributes, read_inner
            )
            modernize(node)
            results = _lower(lowering, node)
            for index, output in enumerate(proto.output):
                if output and output in needed and not any(results[index : index + 1]):
                    raise Error(f"output {index + 1} ({output}) is not supported")
        except TooManyNodesError:
            raise
        except Error as refusal:
            domain = "" if proto.domain in STANDARD_DOMAINS else f"{proto.domain}."
            self._refused[f"{domain}{proto.op_type}: {refusal}"].append(name)
            results = [self._builder.fresh(name) for _ in proto.output]
        scope.update(zip(proto.output, results, strict=False))
        self._builder.onnx_names.update(zip(results, proto.output, strict=False))

    def _find_lowering(self, proto: NodeProto, needed: set[str]) -> tuple[Lowering, NodeProto]:
        """Also gives the node as the lowering should see it."""
        op, domain = proto.op_type, "" if proto.domain in STANDARD_DOMAINS else proto.domain
        if (domain, op) in FUSED and (domain or not onnx.defs.has(op, self._model.opset)):
            used = NodeProto()
            used.CopyFrom(proto)
            used.output[:] = [name if name in needed else "" for name in proto.output]
            return FUSED[domain, op], used
        if not domain and op in self._supported:
            return LOWERINGS.get(op, OnnxNode.keep), self._checked(proto, needed)
        if domain == "com.microsoft.nchwc":
            raise Error("it is laid out for one CPU, so optimize with ORT_ENABLE_EXTENDED at most")
        quantized = re.search("Integer|QLinear|DynamicQuantize|NBits|QGemm|QAttention", op)
        raise Error("already quantized, so pass the float model" if quantized else "unsupported")

    def _checked(self, proto: NodeProto, needed: set[str]) -> NodeProto:
        """The node without the optional outputs that nothing reads, if it fits its definition."""
        trimmed = NodeProto()
        trimmed.CopyFrom(proto)
        trimmed.domain = ""
        try:
            schema = onnx.defs.get_schema(proto.op_type, self._model.opset)
            # The checker would look into graphs and tensors, or refuse what is only deprecated.
            if proto.op_type not in ("If", "Loop", "Scan", "Constant", "GroupNormalization"):
                onnx.checker.check_node(trimmed, self._checker)
        except (onnx.defs.SchemaError, onnx.checker.ValidationError, ValueError) as cause:
            raise Error(f"malformed: {str(cause).splitlines()[0].rstrip('.')}") from None
        if self._model.opset < _OLDEST_OPSET:
            later = onnx.defs.get_schema(proto.op_type, _OLDEST_OPSET)
            if later.since_version != schema.since_version:
                raise Error(f"opset {self._model.opset} is too old; use 9 or later")
        for index, (name, formal) in enumerate(zip(proto.output, schema.outputs, strict=False)):
            if name not in needed and formal.option == formal.option.Optional:
                trimmed.output[index] = ""
        return trimmed

    def _decode(self, attribute: AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
            return self._model.array(value)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value


def _lower(lowering: Lowering, node: OnnxNode) -> Results:
    takes_sequences = node.op in (*sequences.LOWERINGS, "Identity", "Loop")
    if not takes_sequences and any(value in node.builder.sequences for value in node.inputs):
        raise Error("a sequence is not supported here")
    try:
        return wrap_overflow(node, lowering(node))
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as cause:
        # The onnx package has no definitions by which to check ONNX Runtime's own operators.
        if not node.proto.domain and onnx.defs.has(node.op, node.opset):
            raise
        raise Error(f"malformed: its inputs or attributes do not fit ({cause!r})") from None


def expand_functions(model: OpenModel) -> OpenModel:
    """Replaces each operator that has no lowering by ONNX's definition of it, if there is one."""
    standard = (
        node for graph in all_graphs(model.proto.graph) for node in graph.node if not node.domain
    )
    foreign = {node.op_type for node in standard} - {
        *supported_operators(),
        "DynamicQuantizeLinear",
    }
    if not foreign:
        return model
    # An older onnx package cannot do this. Either way, what is left is refused under its own name.
    with suppress(
        AttributeError,
        TypeError,
        RuntimeError,
        ValueError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ):
        typed = onnx.shape_inference.infer_shapes(model.proto)
        chosen = [("", op) for op in sorted(foreign)]
        inlined = onnx.inliner.inline_selected_functions(
            typed, chosen, inline_schema_functions=True
        )
        return replace(model, proto=inlined)
    return model


def _look_up(scope: Scope, name: str, reader: str) -> str:
    if name not in scope:
        raise Error(f"nothing defines {name!r} ahead of {reader}. The model is malformed.")
    return scope[name]


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES_SHOWN
    return ", ".join(names[:_MOST_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _reads(node: NodeProto) -> Iterator[str]:
    """A node's inputs, and the values that its branches take from outside."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {name for inner in graph.node for name in inner.output}
        own |= {value.name for value in (*graph.input, *graph.initializer)}
        read = [name for inner in graph.node for name in _reads(inner)]
        yield from (name for name in read + [v.name for v in graph.output] if name not in own)


def _schedule(nodes: Sequence[NodeProto], outputs: list[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs depend on, and the values that are read. The nodes keep the file's
    order, except that one listed before its inputs' producers moves behind them."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    reads = [list(_reads(node)) for node in nodes]
    needed, pending = set(), list(outputs)
    while pending:
        name = pending.pop()
        if name not in needed:
            needed.add(name)
            pending += reads[producers[name]] if name in producers else []

    order, seen = [], set()
    live = sorted({producers[name] for name in needed if name in producers}, reverse=True)
    stack = [(index, False) for index in live]
    while stack:
        index, ready = stack.pop()
        if ready:
            order.append(nodes[index])
        elif index not in seen:
            seen.add(index)
            stack.append((index, True))
            stack += [(producers[name], False) for name in reads[index] if name in producers]
    return order, needed
