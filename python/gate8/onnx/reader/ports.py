"""Settles a model's inputs, outputs and state, under the caller's `state=` and `fixed=`."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from gate8.arrays import coerce
from gate8.errors import Error
from gate8.graph import Array, Port, Shape
from gate8.graph.names import Names
from gate8.graph.state import (
    describe,
    pair_state,
    read_pairs,
    require_fit,
    require_ports,
    shapes_agree,
)
from gate8.onnx.metadata import INITIAL_STATE_NOTE, STATE_NOTE, read_metadata
from gate8.onnx.reader.layers import RECURRENCES
from gate8.onnx.reader.node import ImportedGraph
from gate8.onnx.reader.source import (
    all_graphs,
    dtype_of,
    infer_types,
    output_shapes,
    shape_of,
    without_shapes,
)


def check_options(
    graph: onnx.GraphProto, state: Mapping[str, str] | None, fixed: Mapping[str, Any] | None
) -> tuple[dict[str, str], dict[str, Any]]:
    """`state` and `fixed` as dicts, once their names are found in the model."""
    if not isinstance(fixed, Mapping | None):
        raise Error('fixed= takes a dict from inputs to values, such as {"sr": 16000}')
    fixed = dict(fixed or {})
    named = [*fixed, *(state if isinstance(state, Mapping) else ())]
    weights = _initializers(graph).difference(named)
    inputs = [value.name for value in graph.input if value.name not in weights]
    pairs = read_pairs(state, inputs, [value.name for value in graph.output])
    require_ports("fixed", fixed, "input", inputs)
    if both := sorted(pairs.keys() & fixed.keys()):
        raise Error(f"{both[0]!r} is in both state= and fixed=. Take it out of one.")
    return pairs, fixed


def bind_inputs(
    builder: ImportedGraph, state: dict[str, str], fixed: dict[str, Any]
) -> dict[str, str]:
    """Adds the inputs and the fixed values, and returns the value of each by name.

    An initializer that is also listed as an input is a weight, unless an option names it."""
    graph, scope = builder.graph, {}
    weights = _initializers(builder.model.proto.graph) - state.keys() - fixed.keys()
    for declared in builder.model.proto.graph.input:
        if declared.name in weights:
            continue
        port = _port(declared, "input")
        if port.name in fixed:
            port.value = builder.add_constant(port.name, _fixed_value(port, fixed[port.name]))
        else:
            port.value = builder.fresh(port.name)
            graph.inputs.append(port)
        scope[port.name] = port.value
    return scope


def bind_outputs(builder: ImportedGraph, results: list[str], state: dict[str, str]) -> None:
    """Adds the outputs that feed no state, and ties the others to theirs."""
    graph, proto, outputs = builder.graph, builder.model.proto, {}
    for declared, value, shape in zip(
        proto.graph.output, results, output_shapes(proto, builder.model.types), strict=True
    ):
        if not declared.type.tensor_type.elem_type:
            declared = builder.model.types.get(declared.name, declared)
        outputs[declared.name] = replace(_port(declared, "output"), value=value, shape=shape)
    graph.outputs = list(outputs.values())
    for port in pair_state(graph, state):
        source = outputs[state[port.name]]
        require_fit(port, source)
        _follow_batch(builder, port, source.name)
        port.initial = _initial_state(builder, port)


def bind_metadata(builder: ImportedGraph, *, ports_changed: bool) -> None:
    """Keeps what an export needs to stand in for the file. Call it once the ports are bound."""
    graph, widened = builder.graph, {}
    for port in (*graph.inputs, *graph.outputs, *graph.states):
        element_type = builder.model.element_type(port.name)
        if element_type not in (0, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))):
            widened[port.name] = element_type
    graph.metadata = read_metadata(builder.model.proto, widened)
    for key in (STATE_NOTE, INITIAL_STATE_NOTE) if ports_changed else ():
        graph.metadata.pop(key, None)


def _initial_state(builder: ImportedGraph, state: Port) -> str:
    """State starts as zeros, unless gate8 wrote the file and noted something else."""
    notes = {entry.key: entry.value for entry in builder.model.proto.metadata_props}
    try:
        noted = json.loads(notes.get(INITIAL_STATE_NOTE, "{}"))
        if state.name not in noted:
            return ""
        return builder.add_constant(
            f"{state.name}/initial", np.array(noted[state.name], state.dtype)
        )
    except (ValueError, TypeError, OverflowError):
        raise Error(f"its metadata {INITIAL_STATE_NOTE} is malformed. Remove it.") from None


def _initializers(graph: onnx.GraphProto) -> set[str]:
    dense = {tensor.name for tensor in graph.initializer}
    return dense | {tensor.values.name for tensor in graph.sparse_initializer}


def _port(declared: onnx.ValueInfoProto, kind: str) -> Port:
    if not declared.type.HasField("tensor_type"):
        raise Error(f"the {kind} {declared.name!r} is not declared as a tensor")
    try:
        dtype = dtype_of(declared.type.tensor_type.elem_type)
    except Error as error:
        raise Error(f"the {kind} {declared.name!r}: {error}") from None
    return Port(declared.name, dtype, shape_of(declared))


def _fixed_value(port: Port, given: Any) -> Array:
    if isinstance(given, float) and given.is_integer() and port.dtype.startswith("int"):
        given = int(given)
    value = coerce(given, f"fixed[{port.name!r}]", np.dtype(port.dtype))
    if value.size == 1 and port.shape is not None:
        value = value.reshape([1] * len(port.shape))
    if not shapes_agree(value.shape, port.shape):
        raise Error(f"fixed= gives shape {list(value.shape)} for the input {describe(port)}")
    return value.copy()


def _follow_batch(builder: ImportedGraph, state: Port, source: str) -> None:
    """Gives the state's batch axis the name of the inputs' batch axis, which ties their sizes."""
    sizes, inputs = list(state.shape or ()), builder.graph.inputs
    free = [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]
    named = {size for port in inputs for size in port.shape or () if isinstance(size, str)}
    if not free or any(sizes[axis] in named for axis in free):
        return
    found = _find_batch(builder, source, free)
    if found is None:
        return
    state_axis, port, input_axis = found
    input_sizes = list(port.shape or ())
    if input_sizes[input_axis] is None:
        input_sizes[input_axis] = Names(named).fresh("batch")
    sizes[state_axis] = input_sizes[input_axis]
    state.shape, port.shape = tuple(sizes), tuple(input_sizes)


def _find_batch(
    builder: ImportedGraph, source: str, free: list[int]
) -> tuple[int, Port, int] | None:
    """One of the state's `free` axes, and the input and axis that it follows.

    Each free axis of the inputs gets a mark, and shape inference shows where that arrives: at the
    state's next value, or else at the batch axis of a recurrent layer. Failing both, the batch is
    the axis that is named so, or the first one."""
    candidates = {
        f"gate8:{index}:{axis}": (port, axis)
        for index, port in enumerate(builder.graph.inputs)
        for axis, size in enumerate(port.shape or ())
        if not isinstance(size, int)
    }
    if not candidates:
        return None
    marked = _marked_copy(builder.model.proto, candidates)
    shapes = {name: shape_of(value) or () for name, value in infer_types(marked).items()}
    for axis, size in enumerate(shapes.get(source, ())):
        if axis in free and size in candidates:
            return axis, *candidates[str(size)]
    for size in _recurrent_batches(marked, shapes):
        if size in candidates:
            return free[0], *candidates[str(size)]
        if isinstance(size, int):
            return None
    for port, axis in candidates.values():
        name = str((port.shape or ())[axis]).lower()
        if name in ("b", "n") or "batch" in name:
            return free[0], port, axis
    return next(((free[0], port, 0) for port, axis in candidates.values() if axis == 0), None)


def _marked_copy(model: onnx.ModelProto, marks: dict[str, tuple[Port, int]]) -> onnx.ModelProto:
    copy = without_shapes(model)
    inputs = {value.name: value for value in copy.graph.input}
    for mark, (port, axis) in marks.items():
        inputs[port.name].type.tensor_type.shape.dim[axis].dim_param = mark
    return copy


def _recurrent_batches(model: onnx.ModelProto, shapes: dict[str, Shape]) -> Iterable[Any]:
    for graph in all_graphs(model.graph):
        for node in graph.node:
            if node.op_type in RECURRENCES and node.input and shapes.get(node.input[0], ())[2:]:
                batch_first = any(entry.name == "layout" and entry.i for entry in node.attribute)
                yield shapes[node.input[0]][0 if batch_first else 1]
