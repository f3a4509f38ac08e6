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
from gate8.onnx.reader.builder import Builder
from gate8.onnx.reader.layers import RECURRENCES
from gate8.onnx.reader.source import (
    all_graphs,
    dtype_of,
    infer_types,
    output_shapes,
    shape_of,
    without_shapes,
)

INITIAL_STATE_NOTE = "gate8.initial_state"  # a key of the model's metadata


def check_options(
    graph: onnx.GraphProto, state: Mapping[str, str] | None, fixed: Mapping[str, Any] | None
) -> tuple[dict[str, str], dict[str, Any]]:
    """`state` and `fixed` as dicts, once their names are found in the model."""
    if not isinstance(state, Mapping | None):
        raise Error('state= takes a dict from inputs to outputs, such as {"h_in": "h_out"}')
    if not isinstance(fixed, Mapping | None):
        raise Error('fixed= takes a dict from inputs to values, such as {"sr": 16000}')
    state, fixed = dict(state or {}), dict(fixed or {})
    inputs, outputs = [v.name for v in graph.input], [v.name for v in graph.output]
    shown = [name for name in inputs if name not in _initializers(graph)]
    for option, names, kind, known, listed in (
        ("state", state.keys(), "input", inputs, shown),
        ("state", state.values(), "output", outputs, outputs),
        ("fixed", fixed.keys(), "input", inputs, shown),
    ):
        if unknown := [name for name in names if name not in known]:
            raise Error(
                f"{option}= names {unknown[0]!r}, which is no {kind} of the model. "
                f"Its {kind}s are {', '.join(listed)}."
            )
    if both := sorted(state.keys() & fixed.keys()):
        raise Error(f"{both[0]!r} is in both state= and fixed=. Take it out of one.")
    if set(outputs) <= set(state.values()):
        raise Error("state= takes every output, so nothing would be returned. Pass that state in.")
    return state, fixed


def bind_inputs(builder: Builder, state: dict[str, str], fixed: dict[str, Any]) -> dict[str, str]:
    """Adds the inputs, the state and the fixed values, and returns the value of each by name.

    An initializer that is also listed as an input is a weight, unless an option names it."""
    graph, scope = builder.graph, {}
    weights = _initializers(builder.model.proto.graph) - state.keys() - fixed.keys()
    for declared in builder.model.proto.graph.input:
        if declared.name in weights:
            continue
        port = _port(declared, "input")
        if port.name in fixed:
            port.value = builder.constant(port.name, _fixed_value(port, fixed[port.name]))
        else:
            port.value = builder.values.fresh(port.name)
            (graph.states if port.name in state else graph.inputs).append(port)
        scope[port.name] = port.value
    return scope


def bind_outputs(builder: Builder, results: list[str], state: dict[str, str]) -> None:
    """Adds the outputs that feed no state, and ties the others to theirs."""
    graph, proto, outputs = builder.graph, builder.model.proto, {}
    for declared, value, shape in zip(
        proto.graph.output, results, output_shapes(proto), strict=True
    ):
        if not declared.type.tensor_type.elem_type:
            declared = builder.model.types.get(declared.name, declared)
        outputs[declared.name] = replace(_port(declared, "output"), value=value, shape=shape)
    graph.outputs = [port for name, port in outputs.items() if name not in state.values()]
    for port in graph.states:
        source = outputs[state[port.name]]
        port.next, port.shape = source.value, source.shape if port.shape is None else port.shape
        if port.shape is None:
            raise Error(f"the file gives no shape for the state {port.name!r}. Declare it there.")
        if port.dtype != source.dtype or not _agree(port.shape, source.shape):
            raise Error(
                f"state= pairs the input {_describe(port)} with the output {_describe(source)}, "
                "which does not fit it"
            )
        _follow_batch(builder, port, source.name)
        port.initial = _initial_state(builder, port)


def _initial_state(builder: Builder, state: Port) -> str:
    """State starts as zeros, unless gate8 wrote the file and noted something else."""
    notes = {entry.key: entry.value for entry in builder.model.proto.metadata_props}
    try:
        noted = json.loads(notes.get(INITIAL_STATE_NOTE, "{}"))
        if state.name not in noted:
            return ""
        return builder.constant(f"{state.name}/initial", np.array(noted[state.name], state.dtype))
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


def _describe(port: Port) -> str:
    sizes = ", ".join("?" if size is None else str(size) for size in port.shape or ())
    return f"{port.name!r} ({port.dtype} [{sizes}])"


def _agree(first: Shape | None, second: Shape | None) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        one == other
        for one, other in zip(first, second, strict=True)
        if isinstance(one, int) and isinstance(other, int)
    )


def _fixed_value(port: Port, given: Any) -> Array:
    if isinstance(given, float) and given.is_integer() and port.dtype.startswith("int"):
        given = int(given)
    value = coerce(given, f"fixed[{port.name!r}]", np.dtype(port.dtype))
    if value.size == 1 and port.shape is not None:
        value = value.reshape([1] * len(port.shape))
    if not _agree(value.shape, port.shape):
        raise Error(f"fixed= gives shape {list(value.shape)} for the input {_describe(port)}")
    return value.copy()


def _follow_batch(builder: Builder, state: Port, source: str) -> None:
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


def _find_batch(builder: Builder, source: str, free: list[int]) -> tuple[int, Port, int] | None:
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
