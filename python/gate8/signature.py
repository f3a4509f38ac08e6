"""What a model takes and returns, and how a caller's arguments line up with that."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from gate8 import _core
from gate8.containers import is_packed, leaves
from gate8.errors import Error
from gate8.graph import Port, Shape, ports_of
from gate8.graph.streaming import Timing


@dataclass(frozen=True)
class Spec:
    """An input, an output or a piece of state.

    A free size in `shape` is a name or None, and a `shape` of None admits any rank. An output's
    `delay` is the frames, along its time axis, by which it lags in a stream.
    """

    name: str
    dtype: np.dtype[Any]
    shape: Shape | None
    optional: bool = False
    delay: int = 0

    def __str__(self) -> str:
        note = " (optional)" if self.optional else ""
        note += f" (delay {self.delay})" if self.delay else ""
        return f"{self.name}: {self.dtype.name}{shape_text(self.shape)}{note}"


class Signature:
    """An engine's ports, and the rules that put arguments in their order."""

    def __init__(self, engine: _core.Engine) -> None:
        self.inputs, outputs, self.states = (_specs(kind) for kind in ports_of(engine))
        self.timing = Timing.of(engine)
        self.outputs = tuple(
            replace(spec, delay=time.delay) if time else spec
            for spec, time in zip(outputs, self.timing.outputs, strict=True)
        )
        self.input_names = tuple(spec.name for spec in self.inputs)
        self.output_names = tuple(spec.name for spec in self.outputs)
        self.state_names = tuple(spec.name for spec in self.states)

    def arrange(self, inputs: object) -> Sequence[object]:
        """One value for each input, from an array, a tuple in order or a dict by name."""
        if isinstance(inputs, np.ndarray):
            return (inputs,) if len(self.inputs) == 1 else self.bind((inputs,), {})
        if type(inputs) is tuple and len(inputs) == len(self.inputs):
            return inputs
        if type(inputs) is dict and tuple(inputs) == self.input_names:
            return tuple(inputs.values())
        if isinstance(inputs, Mapping):
            return self.bind((), inputs)
        if isinstance(inputs, tuple | list) and self._holds_arguments(inputs):
            return inputs if len(inputs) == len(self.inputs) else self.bind(inputs, {})
        return self.bind((inputs,), {})

    def arrange_each(self, calls: tuple[object, ...]) -> tuple[object, ...]:
        """`arrange` for many calls. Arrays that are each a call's only input stay as they are."""
        if len(self.inputs) == 1 and set(map(type, calls)) == {np.ndarray}:
            return calls
        return tuple(tuple(self.arrange(call)) for call in calls)

    def bind(self, ordered: Sequence[object], named: Mapping[str, object]) -> Sequence[object]:
        """One value for each input, from a call's arguments; None for an optional one left out."""
        flat = list(_flatten(ordered))
        if len(flat) <= len(self.inputs):
            ordered = flat
        if len(ordered) > len(self.inputs):
            raise Error(f"{len(ordered)} inputs are too many: {self._usage()}")
        given = dict(zip(self.input_names, ordered, strict=False))
        for name, value in named.items():
            if name not in self.input_names:
                raise Error(f"there is no input {name!r}: {self._usage()}")
            if name in given:
                raise Error(f"input {name!r} is given twice, by position and by name")
            given[name] = value
        for spec in self.inputs:
            if spec.name not in given and not spec.optional:
                raise Error(f"input {spec.name!r} is missing: {self._usage()}")
        return [given.get(name) for name in self.input_names]

    def name_outputs(self, outputs: Sequence[Any]) -> dict[str, Any]:
        """The outputs by name, in order."""
        if len(outputs) == 1:
            return {self.output_names[0]: outputs[0]}
        return dict(zip(self.output_names, outputs, strict=True))

    def arrange_state(self, state: object) -> list[object]:
        """One value for each piece of state, from a dict that names them all."""
        if not isinstance(state, Mapping):
            raise Error(f"a stream's state is a dict by name, not {type(state).__name__}")
        for name in state:
            if name not in self.state_names:
                raise Error(f"there is no state {name!r}: the model has {_listed(self.states)}")
        for name in self.state_names:
            if name not in state:
                raise Error(
                    f"state {name!r} is missing. "
                    "To change a part: stream.state = {**stream.state, name: value}"
                )
        return [state[name] for name in self.state_names]

    def _holds_arguments(self, inputs: Sequence[object]) -> bool:
        """Whether these are arguments, and not one input written as nested lists or packed."""
        if is_packed(inputs):
            return False
        if isinstance(inputs, tuple) or len(self.inputs) != 1:
            return True
        shape = self.inputs[0].shape
        rank = getattr(inputs[0], "ndim", None) if len(inputs) == 1 else None
        return rank is not None and (shape is None or rank == len(shape))

    def _usage(self) -> str:
        return f"the model takes {_listed(self.inputs)}"


def shape_text(shape: Shape | None) -> str:
    """Such as "[batch, any, 40]", or "[...]" for any rank."""
    sizes = ["..."] if shape is None else ["any" if size is None else str(size) for size in shape]
    return f"[{', '.join(sizes)}]"


def named_sizes(
    ports: Iterable[Port], shapes: Mapping[str, Sequence[int] | None]
) -> dict[str, int]:
    """The size that `shapes`, which go by the ports' names, give each free axis with a name."""
    return {
        axis: size
        for port in ports
        for axis, size in zip(port.shape or (), shapes.get(port.name) or (), strict=False)
        if isinstance(axis, str)
    }


def _specs(ports: Iterable[Port]) -> tuple[Spec, ...]:
    return tuple(Spec(port.name, np.dtype(port.dtype), port.shape, port.optional) for port in ports)


def _listed(specs: Sequence[Spec]) -> str:
    return "; ".join(map(str, specs)) or "none"


def _flatten(values: Iterable[Any]) -> Iterator[object]:
    """Splits arguments as `gate8.export` did: a tuple of arrays, and a PackedSequence."""
    for value in (leaf for one in values for _, leaf in leaves(one, _is_one_argument)):
        if is_packed(value):
            from torch.nn.utils.rnn import pad_packed_sequence

            yield from pad_packed_sequence(cast(Any, value), batch_first=True)
        else:
            yield value


def _is_one_argument(value: object) -> bool:
    """A list, or a tuple of numbers, is an array that is written out."""
    return not isinstance(value, tuple) or is_packed(value) or all(map(np.isscalar, value))
