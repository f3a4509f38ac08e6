"""The exported model's inputs, outputs and state: their names, shapes and first values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from gate8.arrays import coerce
from gate8.errors import Error
from gate8.graph import Array, Graph, Port
from gate8.graph import state as graph_state
from gate8.torch.capture.builder import Builder, dtype_name
from gate8.torch.capture.entry_point import Tensors
from gate8.torch.capture.formulas import resolve, symbols_in
from gate8.torch.capture.shape_probing import Axis, Group, ShapeProbe
from gate8.torch.capture.tracing import Trace
from gate8.torch.capture.translation import Translation


def add_ports(
    translation: Translation, trace: Trace, probe: ShapeProbe, groups: Sequence[Group]
) -> list[str]:
    """Each free size is named for the first axis that has it, as "x_1", until `name_axes`.

    Returns those that the recurrent layers run along.
    """
    g, example = translation.builder, probe.example
    names: dict[Any, str] = {}
    for axis in probe.leading:
        if not isinstance(trace.size_of(axis), int):
            names.setdefault(trace.size_of(axis), f"{axis.tensor}_{axis.number}")
    for leader, *followers in groups:  # the trace may never compare state with the inputs
        for axis in followers:
            if (name := names.get(trace.size_of(leader))) and not isinstance(
                trace.size_of(axis), int
            ):
                names.setdefault(trace.size_of(axis), name)

    def shape(formulas: Sequence[Any]) -> tuple[int | str | None, ...]:
        return tuple(
            size if isinstance(size, int) else names.get(size) for size in map(resolve, formulas)
        )

    def taken(name: str) -> Port:
        formulas = [trace.size_of(Axis(name, number)) for number in range(example[name].ndim)]
        return Port(name, dtype_name(example[name].dtype), shape(formulas))

    for name in probe.entry.inputs:
        g.graph.inputs.append(taken(name))
        g.graph.inputs[-1].example = tuple(example[name].shape)
    results = iter(zip(translation.results, translation.shapes, strict=True))
    for name, (value, formulas) in zip(trace.outputs, results, strict=False):
        g.graph.outputs.append(Port(name, dtype_name(value.dtype), shape(formulas), g.use(value)))
    for name, (value, _) in zip(probe.entry.state_names().values(), results, strict=True):
        port = taken(name)
        port.dtype, port.next = dtype_name(value.dtype), g.use(value)
        g.graph.states.append(port)
        set_initial(g, port, first_rows(port, example[name].numpy()))
    stepped = {x for length in translation.steps for x in symbols_in([resolve(length)])}
    return [name for symbol, name in names.items() if symbol in stepped]


def first_rows(state: Port, value: Array) -> Array:
    """`value` with size 1 on the axes that follow the inputs, where the runtime repeats it."""
    index = [slice(1 if isinstance(size, str) else None) for size in state.shape or ()]
    return np.asarray(value[tuple(index)])


def set_initial(g: Builder, state: Port, value: Array) -> None:
    implied = tuple(size if isinstance(size, int) else 1 for size in state.shape or ())
    state.initial = ""
    if value.any() or value.shape != implied:
        state.initial = g.add_constant(f"{state.name}.initial", np.array(value, state.dtype))


def read_output_names(given: Sequence[str] | None, outputs: Tensors) -> dict[str, str]:
    """The final name of each output, by the name that the trace gives it."""
    names = list(outputs) if given is None else [given] if isinstance(given, str) else given
    if not isinstance(names, Sequence) or not all(name and isinstance(name, str) for name in names):
        raise Error("output_names= takes a list of names")
    if len(names) != len(outputs) or len(set(names)) != len(names):
        raise Error(
            f"output_names= gives {', '.join(names) or 'none'}, but the model returns "
            f"{len(outputs)} tensors. Give each a name of its own."
        )
    return dict(zip(outputs, names, strict=True))


def read_pairs(
    state: Mapping[str, str] | None, inputs: Tensors, outputs: Tensors, names: Mapping[str, str]
) -> dict[str, str]:
    """`state=`, checked, with the outputs under the names that the trace gives them."""
    traced_names = {final: traced for traced, final in names.items()}
    pairs = graph_state.read_pairs(state, inputs, traced_names)
    for name, output in pairs.items():
        following = _port_like(output, outputs[traced_names[output]])
        graph_state.require_fit(_port_like(name, inputs[name]), following, may_grow=True)
    return {name: traced_names[output] for name, output in pairs.items()}


def _port_like(name: str, tensor: Tensor) -> Port:
    return Port(name, dtype_name(tensor.dtype), tuple(tensor.shape))


def pair_state(g: Builder, pairs: Mapping[str, str]) -> None:
    """Turn inputs and outputs into state that starts as zeros of the example's shape."""
    examples = {port.name: port.example or () for port in g.graph.inputs}
    for state in graph_state.pair_state(g.graph, pairs):
        set_initial(g, state, first_rows(state, np.zeros(examples[state.name], state.dtype)))


def clear_state(g: Builder) -> None:
    """Start from zeros, and with nothing in a state that grows."""
    for port in g.graph.states:
        sizes = [
            0 if size is None else 1 if isinstance(size, str) else size for size in port.shape or ()
        ]
        set_initial(g, port, np.zeros(sizes, port.dtype))


def give_initial_state(g: Builder, given: Mapping[str, object]) -> None:
    states = {port.name: port for port in g.graph.states}
    for name, value in given.items():
        if name not in states:
            raise Error(
                f"initial_state= names {name!r}, but the state is {', '.join(states) or 'empty'}"
            )
        port, shape = states[name], states[name].shape or ()
        array = coerce(value, f"initial_state[{name!r}]", np.dtype(port.dtype))
        if array.ndim != len(shape) or any(
            isinstance(size, int) and size != had
            for size, had in zip(shape, array.shape, strict=True)
        ):
            raise Error(f"initial_state[{name!r}] has shape {array.shape}. Pass one of {shape}.")
        rows = first_rows(port, array)
        set_initial(g, port, rows if (rows == array).all() else array)


def _all(graph: Graph) -> Iterator[Port]:
    yield from (*graph.inputs, *graph.outputs, *graph.states)


def free_axes(graph: Graph) -> dict[str, list[Axis]]:
    """The axes of the inputs that have each free size, in order."""
    found: dict[str, list[Axis]] = {}
    for port in graph.inputs:
        for number, size in enumerate(port.shape or ()):
            if isinstance(size, str):
                found.setdefault(size, []).append(Axis(port.name, number))
    return found


def replace_sizes(g: Builder, sizes: Mapping[str, int | str]) -> None:
    """Give free sizes other names, or fix them."""
    for port in _all(g.graph):
        port.shape = tuple(sizes.get(x, x) if isinstance(x, str) else x for x in port.shape or ())
    for port in g.graph.states:
        if port.initial:
            initial: Any = g.graph.constants[port.initial]
            pairs = zip(port.shape or (), initial.shape, strict=True)
            shape = [size if isinstance(size, int) else had for size, had in pairs]
            g.graph.constants[port.initial] = np.broadcast_to(initial, shape)


def name_axes(g: Builder, batch: str | None, likely_time: Sequence[str]) -> None:
    """Name the batch axis, and the time axis: the first likely one, or else the first other."""
    free = free_axes(g.graph)
    others = [name for name in (*likely_time, *free) if name in free and name != batch]
    time = next(iter(others), None)
    replace_sizes(g, {old: new for old, new in ((batch, "batch"), (time, "time")) if old})


def name_outputs(graph: Graph, names: Mapping[str, str]) -> None:
    for port in graph.outputs:
        port.name = names[port.name]
