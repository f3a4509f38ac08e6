"""Lets Python read, while tracing, what the model computes from its own constants alone.

The tracer turns even `self.gain > 0` into a tensor with no values. So each such call is noted, and
repeated on real tensors if an `if` or an `item()` asks for its result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gate8.torch.capture.leaf_names import map_named_leaves, named_leaves
from gate8.torch.internals import eager, tracer


@dataclass(frozen=True)
class _RecordedOperation:
    result: Tensor  # keeps its id taken
    version: int
    function: Callable[..., Any]
    arguments: tuple[Any, Any]


class _Unknown(Exception):
    pass


class ConstantReplay:
    """The traced tensors that depend on no input."""

    def __init__(self) -> None:
        self._calls: dict[int, _RecordedOperation] = {}

    def note(self, result: Any, function: Any, args: Any, kwargs: Any) -> None:
        if not isinstance(result, Tensor) or result.is_inference():
            return
        given = [leaf for _, leaf in named_leaves("", (args, kwargs))]
        if all(x is not result and self._is_constant(x) for x in given):
            version = eager.version_of(result)
            self._calls[id(result)] = _RecordedOperation(result, version, function, (args, kwargs))

    def value_of(self, tensor: Tensor) -> Tensor | None:
        """The real tensor, unless it depends on an input or on chance. Call it `untraced`."""
        chance = torch.get_rng_state()
        try:
            value: Tensor = self._real("", tensor)
        except _Unknown:
            return None
        return value if torch.equal(chance, torch.get_rng_state()) else None

    def _is_constant(self, value: Any) -> bool:
        if isinstance(value, slice):
            return all(map(self._is_constant, (value.start, value.stop, value.step)))
        if isinstance(value, Tensor) and tracer.is_traced(value):
            call = self._calls.get(id(value))
            return call is not None and call.version == eager.version_of(value)
        return not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)

    def _real(self, _name: str, value: Any) -> Any:
        if not self._is_constant(value):
            raise _Unknown
        if id(value) not in self._calls:
            return value
        call = self._calls[id(value)]
        args, kwargs = map_named_leaves("", call.arguments, self._real)
        return call.function(*args, **kwargs)
