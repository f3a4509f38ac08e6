"""`state={input: output}`: turns pairs of a graph's inputs and outputs into state."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from gate8.errors import Error
from gate8.graph import Graph, Port, Shape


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
