"""Walks a recorded program, and writes the graph that computes the same."""

import hashlib
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx

from gate8.errors import Error
from gate8.graph import Constant, Graph, Int4, Slot
from gate8.torch import custom_ops
from gate8.torch.capture.aten.complex_calls import is_complex_call, translate_complex
from gate8.torch.capture.aten.table import translator_of
from gate8.torch.capture.builder import Builder, Unsupported, Value, stored_dtype
from gate8.torch.capture.formula_nodes import FormulaWriter
from gate8.torch.capture.formulas import Formula, Size, Symbol, resolve
from gate8.torch.capture.free_sizes import Condition
from gate8.torch.capture.locations import Location
from gate8.torch.capture.loops.body import loop_begin, loop_end
from gate8.torch.capture.program import TensorType, flatten, map_items, symbols_of
from gate8.torch.capture.shape_probing import Axis
from gate8.torch.capture.tracing import Trace
from gate8.torch.internals import tracer
from gate8.torch.layers.recurrent import Sequences

_CASTS = ("_to_copy", "detach", "to", "type_as")
_RESULT_KEYWORDS = {"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"}


@dataclass(frozen=True)
class Test:
    """A condition, as a bool of the graph and the value that it must have."""

    condition: Condition
    value: str
    wanted: bool


@dataclass
class Translation:
    """A graph with no ports yet, which does not check its conditions yet either."""

    builder: Builder
    results: list[Value]  # the outputs, then the next state
    shapes: list[tuple[Size, ...]]  # of each result
    tests: list[Test]  # in the order in which the trace met them
    steps: list[Size]  # the length that each recurrent layer runs over
    locations: dict[str, Location]  # where each value was computed
    narrowed: list[Location]  # where the module computes in float64


def translate(trace: Trace) -> Translation:
    return _ProgramTranslator(trace).run()


def _sources(symbols: Iterable[Symbol]) -> list[fx.Node]:
    """The nodes that any of these symbols are read from."""
    return [symbol.source[0] for symbol in symbols if not isinstance(symbol.source, Axis)]


def _needed(graph: fx.Graph, wanted: Iterable[fx.Node]) -> set[fx.Node]:
    """These nodes and all that they depend on, which leaves out what only serves assertions."""
    needed = set(wanted)
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes, _sources(symbols_of(node)))
    return needed


def _computes_in_double(node: fx.Node) -> bool:
    if node.op != "call_function" or tracer.names_of(node.target)[0] in _CASTS:
        return False
    tensors = flatten([one.meta["val"] for one in (node, *node.all_input_nodes)])
    return any(x and x.dtype in (torch.float64, torch.complex128) for x in tensors)


def _shape_of(tensor: TensorType) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in tensor.shape)


def fingerprint(constant: Constant) -> tuple[Any, ...]:
    array = constant.data if isinstance(constant, Int4) else constant
    return array.dtype, constant.shape, hashlib.sha256(array.tobytes()).digest()


class _ProgramTranslator:
    """One pass over one program."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.builder = Builder()
        self.formulas = FormulaWriter(self.builder, self._read_symbol)
        self.values: dict[fx.Node, Any] = {}
        self.inputs: dict[str, Value] = {}
        self.tests: dict[Condition, Test] = {}
        self.locations: dict[str, Location] = {}
        self.layers: dict[str, tuple[Graph, dict[str, str]]] = {}
        self.weights: dict[tuple[Any, ...], str] = {}
        self.steps: list[Size] = []
        self.unsupported: dict[str, Location] = {}

    def run(self) -> Translation:
        trace, g = self.trace, self.builder
        for name, node in trace.inputs.items():
            kind = node.meta["val"]
            self.values[node] = self.inputs[name] = Value(
                g, g.fresh(name), kind.dtype, _shape_of(kind)
            )
        conditions = trace.conditions()
        read = [x for one in conditions if not one.is_guess for x in _sources(one.formula.symbols)]
        needed = _needed(trace.graph, [*trace.results, *read])
        # Each condition goes as early as it can, so that its error comes before any other.
        waiting = [x for x in conditions if needed.issuperset(_sources(x.formula.symbols))]
        waited_for = {node for x in waiting for node in _sources(x.formula.symbols)}
        waiting = self._add_tests(waiting)
        for node in trace.graph.nodes:
            if node in needed and node not in self.values:
                self._add_node(node)
                waiting = self._add_tests(waiting) if node in waited_for else waiting
        if self.unsupported:
            listed = "".join(f"\n  {op}: {location}" for op, location in self.unsupported.items())
            raise Error(
                f"gate8 cannot export these operators:{listed}\nCompute them outside the model, "
                "and export the rest with method=."
            )
        doubles = (node.meta["location"] for node in self.values if _computes_in_double(node))
        return Translation(
            g,
            [self.values[node] for node in trace.results],
            [node.meta["val"].shape for node in trace.results],
            [self.tests[condition] for condition in conditions if condition in self.tests],
            self.steps,
            self.locations,
            list(dict.fromkeys(doubles)),
        )

    def _add_tests(self, conditions: Sequence[Condition]) -> list[Condition]:
        """Adds those whose symbols have values by now, and returns the others."""
        later = []
        for condition in conditions:
            if not all(node in self.values for node in _sources(condition.formula.symbols)):
                later.append(condition)
                continue
            wanted = condition.formula.op != "not"
            formula = condition.formula if wanted else condition.formula.args[0]
            try:
                value = self.builder.use(self.formulas.value_of(formula))
                self.tests[condition] = Test(condition, value, wanted)
            except Unsupported as form:
                self.unsupported.setdefault(f"a branch {form}", condition.location)
        return later

    def _read_symbol(self, symbol: Symbol) -> Value:
        g = self.builder
        if isinstance(symbol.source, Axis):
            return g.cast(
                g.size(self.inputs[symbol.source.tensor], symbol.source.number), torch.int64
            )
        tensor, axis = self.values[symbol.source[0]], symbol.source[1]
        if axis is None:
            return g.reshape(tensor, []) if tensor.rank else tensor
        return g.cast(g.size(replace(tensor, shape=None), axis), torch.int64)

    def _add_node(self, node: fx.Node) -> None:
        if node.op == "get_attr":
            self.values[node] = self.builder.constant(node.meta["tensor"], node.meta["origin"])
            return
        location, first = node.meta["location"], len(self.builder.graph.nodes)
        try:
            self.values[node] = self._translate(node)
        except Unsupported as form:
            name = tracer.names_of(node.target)[0]
            self.unsupported.setdefault(f"{name} {form}".strip(), location)
            self.values[node] = map_items(node.meta["val"], self._placeholder)
        for added in self.builder.graph.nodes[first:]:
            self.locations.update(dict.fromkeys(added.outputs, location))

    def _argument(self, item: Any) -> Any:
        item = resolve(item)
        if isinstance(item, Formula):
            return self.formulas.value_of(item)
        return self.values[item] if isinstance(item, fx.Node) else item

    def _translate(self, node: fx.Node) -> Any:
        g = self.builder
        arguments, options = map_items((node.args, node.kwargs), self._argument)
        if node.target is operator.getitem:
            if arguments[1] >= len(arguments[0]):
                raise Unsupported(f"of result {arguments[1]} of {node.args[0]}")
            return arguments[0][arguments[1]]
        g.label = node.name
        several = isinstance(node.meta["val"], list)
        results = flatten(node.meta["val"])
        if node.target is loop_begin:
            self.steps.append(resolve(node.meta["count"]))
        if node.target is torch.ops.gate8.layer.default:
            values = self._inline(*arguments)
            if isinstance(layer := custom_ops.layer_of(arguments[0]), Sequences):
                self.steps.append(results[0].shape[int(layer.batch_first)])
        elif (translator := translator_of(node.target)) is None:
            raise Unsupported()
        else:
            dtype, g.results = results[0].dtype, [*map(_shape_of, results)]
            options = {key: x for key, x in options.items() if key not in _RESULT_KEYWORDS}
            try:
                if node.target in (loop_begin, loop_end):  # they pass any type on
                    values = translator(g, *arguments)
                elif is_complex_call(arguments, dtype):
                    name = tracer.names_of(node.target)[0]
                    values = translate_complex(name, translator, g, dtype, arguments, options)
                else:
                    g.dtype = stored_dtype(dtype)
                    values = translator(g, *arguments, **options)
            except TypeError as cause:  # an overload that the translator does not know
                raise Unsupported(f"in the form {tracer.names_of(node.target)[1]!r}") from cause
            values = [
                value if value.dtype.is_complex else g.cast(value, result.dtype)
                for value, result in zip(values if several else [values], results, strict=False)
            ]
        shaped = [replace(x, shape=_shape_of(y)) for x, y in zip(values, results, strict=False)]
        return shaped if several else shaped[0]

    def _placeholder(self, result: TensorType | None) -> Value | None:
        """Lets the walk go on past an unsupported call, to find the others."""
        if result is None:
            return None
        is_float = result.dtype.is_complex or result.dtype.is_floating_point
        dtype = torch.float32 if is_float else result.dtype
        return Value(self.builder, "unsupported", dtype, _shape_of(result))

    def _inline(self, key: str, inputs: Sequence[Value | None]) -> list[Value]:
        """Copy a layer's nodes. Its constants are stored once, however often it is called."""
        g, layer = self.builder, custom_ops.layer_of(key)
        if key not in self.layers:
            graph = layer.to_graph()
            self.layers[key] = graph, self._store(layer.layer_name, graph)
        graph, constants = self.layers[key]
        names = {"": "", **constants}
        for port, value in zip(graph.inputs, inputs, strict=True):
            names[port.value] = "" if value is None else g.use(value)
        for node in graph.nodes:
            names |= {name: g.fresh(f"{layer.layer_name}.{name}") for name in node.outputs if name}
            inputs_now, outputs_now = ([names[x] for x in xs] for xs in (node.inputs, node.outputs))
            copied = replace(node, inputs=inputs_now, outputs=outputs_now, name=layer.layer_name)
            g.graph.nodes.append(replace(copied, attributes=dict(node.attributes)))
        return [Value(g, names[port.value], torch.float32) for port in graph.outputs]

    def _store(self, prefix: str, graph: Graph) -> dict[str, str]:
        """Add a layer's constants, and return their new names. Tied weights stay one."""
        g, names = self.builder, {}
        for node in graph.nodes:
            for _, slots in node.products():
                stored = [name for name in (slots[Slot.WEIGHT], slots[Slot.SCALE]) if name]
                prints = [fingerprint(graph.constants[name]) for name in stored]
                for index, name in enumerate(stored):
                    fresh = g.fresh(f"{prefix}.{name}")
                    names[name] = self.weights.setdefault((index, *prints), fresh)
        for name, constant in graph.constants.items():
            names[name] = names.get(name) or g.fresh(f"{prefix}.{name}")
            g.graph.constants[names[name]] = constant
        return names
