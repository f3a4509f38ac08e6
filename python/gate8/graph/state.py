"""`state={input: output}`: turns pairs of a graph's inputs and outputs into state."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from gate8 import _core
from gate8.errors import Error
from gate8.graph import Graph, Port, Shape, ports_of


def read_pairs(state: object, inputs: Collection[str], outputs: Collection[str]) -> dict[str, str]:
    """The caller's `state=` as a dict, once its names are found among the model's."""
    if state is None:
        return {}
    if not isinstance(state, Mapping):
        raise Error('state= takes a dict from inputs to outputs, such as {"h_in": "h_out"}')
    require_ports("state", state.keys(), "input", inputs)
    require_ports("state", state.values(), "output", outputs)
    if state and set(outputs) <= set(state.values()):
        raise Error(
            "state= takes every output, so nothing would be returned. "
            "Pass that state in, or make the model return it a second time."
        )
    return dict(state)


def find_pairs(engine: _core.Engine) -> dict[str, str]:
    """`state="auto"`: the pairs that the graph shows. Refuses if it has none, or any in doubt."""
    certain, doubtful = _likely_pairs(engine)
    if doubtful:
        name, output = next(iter(doubtful.items()))
        raise Error(
            f'state="auto" cannot tell whether the input {name!r} is state that follows the output '
            f"{output!r}. Pass the pairs as a dict; these are certain: {certain}"
        )
    if not certain:
        raise Error(
            'state="auto" finds no input that an output feeds. If the model keeps no state in its '
            "inputs, pass carry=True; otherwise pass the pairs as a dict."
        )
    return certain


def note_on_unpaired_state(engine: _core.Engine) -> str | None:
    """Points out inputs that are surely state, if there are any."""
    with suppress(Error):  # a model that runs at none of the sizes tried gets no advice
        if names := list(_likely_pairs(engine)[0]):
            listed = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")
            return (
                f"{listed}: these inputs look like state, which a stream would not carry. Pass "
                'state="auto" (--state auto) for the ONNX file, or state={} to keep them as inputs.'
            )
    return None


def _likely_pairs(engine: _core.Engine) -> tuple[dict[str, str], dict[str, str]]:
    """Those that are certain, and those in doubt."""
    inputs, outputs, _ = ports_of(engine)
    found: dict[bool, dict[str, str]] = {True: {}, False: {}}
    for port, pair in zip(inputs, engine.state_pairs(), strict=True):
        if pair:
            output, is_certain = pair
            found[is_certain][port.name] = outputs[output].name
    return found[True], found[False]


def require_ports(
    option: str, names: Collection[object], kind: str, known: Collection[str]
) -> None:
    """Refuses the first of an option's `names` that is not among the `known` ports of a kind."""
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise Error(
                f"{option}= names {name!r}, which is no {kind} of the model. "
                f"Its {kind}s are {', '.join(known)}."
            )


def require_fit(state: Port, following: Port, *, may_grow: bool = False) -> None:
    """Refuses an output that cannot be an input's next value.

    `may_grow` is for shapes that come from an example, where a cache gains frames on one axis.
    """
    fits = shapes_agree(state.shape, following.shape)
    if state.dtype != following.dtype or not (fits or (may_grow and _grows(state, following))):
        raise Error(
            f"state= pairs the input {describe(state)} with the output {describe(following)}, "
            "which does not fit it, and so cannot be its next value"
        )


def pair_state(graph: Graph, pairs: Mapping[str, str]) -> list[Port]:
    """Moves the paired inputs and outputs into `graph.states`, and returns the new state.

    It starts as zeros. An input of unknown rank takes its output's shape.
    """
    outputs = {port.name: port for port in graph.outputs}
    states = []
    for port in graph.inputs:
        if port.name not in pairs:
            continue
        following = outputs[pairs[port.name]]
        shape = following.shape if port.shape is None else port.shape
        if shape is None:
            raise Error(f"the model gives no shape for the state {port.name!r}. Declare it there.")
        states.append(replace(port, shape=shape, next=following.value, example=None))
    graph.inputs = [port for port in graph.inputs if port.name not in pairs]
    graph.outputs = [port for port in graph.outputs if port.name not in pairs.values()]
    graph.states += states
    return states


def shapes_agree(first: Shape | None, second: Shape | None) -> bool:
    """Whether one tensor could have both shapes."""
    if first is None or second is None:
        return True
    return len(first) == len(second) and not _differences(first, second)


def describe(port: Port) -> str:
    """Such as "'hidden' (float32 [1, batch, 64])"."""
    sizes = ", ".join("?" if size is None else str(size) for size in port.shape or ())
    return f"{port.name!r} ({port.dtype} [{sizes}])"


def _differences(first: Shape, second: Shape) -> list[int]:
    """By how much the second is larger, on each axis where both are fixed and they differ."""
    return [
        other - one
        for one, other in zip(first, second, strict=True)
        if isinstance(one, int) and isinstance(other, int) and one != other
    ]


def _grows(state: Port, following: Port) -> bool:
    now, then = state.shape or (), following.shape or ()
    if len(now) != len(then):
        return False
    differences = _differences(now, then)
    return len(differences) == 1 and differences[0] > 0
