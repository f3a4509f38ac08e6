"""Walks a traced program, and writes the graph that computes the same."""

import hashlib
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram

from gate8.errors import Error
from gate8.graph import Constant, Graph, Int4, Slot
from gate8.torch import custom_ops
from gate8.torch.capture.aten import TRANSLATORS
from gate8.torch.capture.aten.complex_calls import is_complex_call, translate_complex
from gate8.torch.capture.builder import Builder, Unsupported, Value, stored_dtype
from gate8.torch.capture.locations import Location
from gate8.torch.capture.recorder import Trace, Untraceable, quiet_tracer
from gate8.torch.internals import tracer
from gate8.torch.layers.recurrent import Sequences

_SYMBOLIC = {torch.SymInt: torch.int64, torch.SymFloat: torch.float32, torch.SymBool: torch.bool}
_RESULT_KEYWORDS = {"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"}


@dataclass
class Translation:
    """A graph with no ports yet."""

    builder: Builder
    results: list[Value]  # the outputs, then the next state
    formulas: list[list[Any]]  # the sizes of each result: ints, or sympy expressions
    steps: list[Any]  # the length that each recurrent layer runs over, likewise
    locations: dict[str, Location]  # where each value was computed


def translate(trace: Trace, model: nn.Module, inputs: Sequence[str]) -> Translation:
    """`inputs` names the values that the program takes."""
    program = trace.program
    if not _needs_no_lowering(program):
        try:
            with quiet_tracer():
                program = program.run_decompositions(dict(_decompositions()))
        except Exception as cause:
            raise Untraceable(Location()) from cause
    return _ProgramTranslator(program, trace.locations, model).run(inputs)


def _translator(target: Any) -> Any:
    name, overload = tracer.names_of(target)
    return TRANSLATORS.get(f"{name}.{overload}", TRANSLATORS.get(name))


def _is_translatable(target: Any) -> bool:
    return target in (operator.getitem, torch.ops.gate8.layer.default) or bool(_translator(target))


def _needed(program: ExportedProgram) -> list[fx.Node]:
    """The calls that the results depend on, in order; not those that only serve assertions."""
    needed = {program.graph.output_node()}
    for node in reversed(program.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in program.graph.nodes if node in needed and node.op == "call_function"]


def _needs_no_lowering(program: ExportedProgram) -> bool:
    """Whether nothing is written in place, and the table knows every call."""
    return all(_is_translatable(node.target) for node in _needed(program)) and not any(
        tracer.writes_in_place(node.target) and not _is_translatable(node.target)
        for node in program.graph.nodes
    )


@cache
def _decompositions() -> dict[Any, Any]:
    table = torch.export.default_decompositions().materialize()
    return {target: function for target, function in table.items() if not _is_translatable(target)}


def _dtype_of(traced: Any) -> torch.dtype:
    return traced.dtype if isinstance(traced, Tensor) else _SYMBOLIC[type(traced)]


def _shape_of(traced: Any) -> tuple[int | None, ...]:
    sizes = map(tracer.formula_of, getattr(traced, "shape", ()))
    return tuple(size if isinstance(size, int) else None for size in sizes)


def _fingerprint(constant: Constant) -> tuple[Any, ...]:
    array = constant.data if isinstance(constant, Int4) else constant
    return array.dtype, constant.shape, hashlib.sha256(array.tobytes()).digest()


class _ProgramTranslator:
    """One pass over one program."""

    def __init__(
        self, program: ExportedProgram, locations: list[Location], model: nn.Module
    ) -> None:
        self.program = program
        self.locations = locations
        self.builder = Builder()
        self.values: dict[fx.Node, Any] = {}
        self.value_locations: dict[str, Location] = {}
        self.layers: dict[str, tuple[Graph, dict[str, str]]] = {}
        self.weights: dict[tuple[Any, ...], str] = {}
        self.steps: list[Any] = []
        self.unsupported: dict[str, Location] = {}
        named = [*model.named_parameters(), *model.named_buffers()]
        self.origins = {tensor.data_ptr(): name for name, tensor in reversed(named)}

    def run(self, inputs: Sequence[str]) -> Translation:
        self._take_placeholders(inputs)
        for node in _needed(self.program):
            index = tracer.tag_of(node)
            location = Location() if index is None else self.locations[index]
            first = len(self.builder.graph.nodes)
            try:
                self.values[node] = self._translate(node)
            except Unsupported as form:
                name = tracer.names_of(node.target)[0]
                self.unsupported.setdefault(f"{name} {form}".strip(), location)
                self.values[node] = self._placeholder(node.meta.get("val"))
            for added in self.builder.graph.nodes[first:]:
                self.value_locations.update(dict.fromkeys(added.outputs, location))
        if self.unsupported:
            listed = "".join(f"\n  {op}: {location}" for op, location in self.unsupported.items())
            raise Error(
                f"gate8 cannot export these operators:{listed}\nCompute them outside the model, "
                "and export the rest with method=."
            )
        results: Any = self.program.graph.output_node().args[0]
        formulas = [[*map(tracer.formula_of, node.meta["val"].shape)] for node in results]
        values = [self.values[node] for node in results]
        return Translation(self.builder, values, formulas, self.steps, self.value_locations)

    def _take_placeholders(self, inputs: Sequence[str]) -> None:
        g, names = self.builder, iter([self.builder.fresh(name) for name in inputs])
        constants = self.program.graph_signature.inputs_to_lifted_tensor_constants
        for node in self.program.graph.find_nodes(op="placeholder"):
            if node.name in constants:
                tensor: Any = self.program.constants[constants[node.name]]
                self.values[node] = g.constant(tensor, self.origins.get(tensor.data_ptr(), ""))
            else:
                traced = node.meta["val"]
                self.values[node] = Value(g, next(names), traced.dtype, _shape_of(traced))

    def _translate(self, node: fx.Node) -> Any:
        g, traced = self.builder, node.meta.get("val")
        if type(traced) in _SYMBOLIC and (fixed := tracer.value_if_fixed(traced)) is not None:
            return fixed
        if isinstance(traced, bool | int | float):
            return traced
        given: Any = (node.args, node.kwargs)
        arguments, options = fx.map_arg(given, self.values.get)
        if node.target is operator.getitem:
            if arguments[1] >= len(arguments[0]):
                raise Unsupported(f"of result {arguments[1]} of {node.args[0]}")
            return arguments[0][arguments[1]]
        g.label = node.name
        several = isinstance(traced, list | tuple)
        results: Any = traced if several else [traced]
        if node.target is torch.ops.gate8.layer.default:
            values = self._inline(*arguments)
            if isinstance(layer := custom_ops.layer_of(arguments[0]), Sequences):
                self.steps.append(tracer.formula_of(results[0].shape[int(layer.batch_first)]))
        elif self._is_constant(node):
            values = self._fold(node)
        elif (translator := _translator(node.target)) is None:
            raise Unsupported()
        else:
            dtype, g.results = _dtype_of(results[0]), [*map(_shape_of, results)]
            options = {key: x for key, x in options.items() if key not in _RESULT_KEYWORDS}
            try:
                if is_complex_call(arguments, dtype):
                    name = tracer.names_of(node.target)[0]
                    values = translate_complex(name, translator, g, dtype, arguments, options)
                else:
                    g.dtype = stored_dtype(dtype)
                    values = translator(g, *arguments, **options)
            except TypeError as cause:  # an overload that the translator does not know
                raise Unsupported(f"in the form {tracer.names_of(node.target)[1]!r}") from cause
            values = [
                value if value.dtype.is_complex else g.cast(value, _dtype_of(result))
                for value, result in zip(values if several else [values], results, strict=False)
            ]
        shaped = [replace(x, shape=_shape_of(y)) for x, y in zip(values, results, strict=False)]
        return shaped if several else shaped[0]

    def _is_constant(self, node: fx.Node) -> bool:
        tags = getattr(node.target, "tags", None)
        name = tracer.names_of(node.target)[0]
        return (
            tags is not None
            and torch.Tag.nondeterministic_seeded not in tags
            and "empty" not in name
            and not name.startswith("gate8.")
            and type(node.meta.get("val")) not in _SYMBOLIC
            and all(
                getattr(self.values.get(source), "constant", True) is not None
                for source in node.all_input_nodes
            )
        )

    def _fold(self, node: fx.Node) -> list[Value]:
        """PyTorch computes what depends on constants alone, so any operator will do there."""

        def real(source: fx.Node) -> Any:
            value = self.values[source]
            if not isinstance(value, Value) or value.constant is None:
                return value
            return value.constant.to(_dtype_of(source.meta["val"]))

        arguments, options = fx.map_arg((node.args, node.kwargs), real)
        function: Any = node.target
        results = function(*arguments, **options)
        origins = (getattr(self.values[source], "origin", "") for source in node.all_input_nodes)
        origin = next(filter(None, origins), "")
        results = results if isinstance(results, list | tuple) else [results]
        return [self.builder.constant(result, origin) for result in results]

    def _placeholder(self, traced: Any) -> Any:
        """Lets the walk go on past an unsupported call, to find the others."""
        if isinstance(traced, list | tuple):
            return [self._placeholder(part) for part in traced]
        if not isinstance(traced, (Tensor, *_SYMBOLIC)):
            return None
        dtype = _dtype_of(traced)
        dtype = torch.float32 if dtype.is_complex or dtype.is_floating_point else dtype
        return Value(self.builder, "unsupported", dtype, _shape_of(traced))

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
                prints = [_fingerprint(graph.constants[name]) for name in stored]
                for index, name in enumerate(stored):
                    fresh = g.fresh(f"{prefix}.{name}")
                    names[name] = self.weights.setdefault((index, *prints), fresh)
        for name, constant in graph.constants.items():
            names[name] = names.get(name) or g.fresh(f"{prefix}.{name}")
            g.graph.constants[names[name]] = constant
        return names
