"""What a tracked tensor knows of itself: which weights it was computed from, and how."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import EllipsisType, NoneType
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import Parameter

from gate8.torch.deferred import WeightLike
from gate8.torch.internals.eager import plain_tensors, untraced
from gate8.torch.layers.base import Layer
from gate8.torch.weight_calls.call_layer import CallLayer
from gate8.torch.weight_calls.layout import Layout

# Serves a call like an earlier one, given the function, the arguments and the keywords. It may give
# None, and the call then goes the long way.
Repeat = Callable[[Any, Any, dict[str, Any]], Any]

_MOST_REMEMBERED = 256
_SIMPLE = frozenset({int, float, bool, str, NoneType, EllipsisType, torch.dtype, torch.device})
_INDICES = frozenset({int, NoneType, EllipsisType})
_SEQUENCES = frozenset({tuple, list, torch.Size})


class Tracked(WeightLike):
    """A tensor that has an origin. `tensors.Weight` adds its behaviour."""

    origin: "Origin"

    def plain(self) -> Tensor:
        """The same memory, untracked and with no history."""
        with plain_tensors(), untraced():
            return self.detach()


class WeightSource(Protocol):
    """What a tracked tensor may ask of a tensor that it comes from: see `weights.Source`."""

    name: str
    origin: "Origin"  # of the tensor itself
    used_in_float: bool

    @property
    def layer(self) -> Layer | None:
        """The layer whose weight it is, if any."""

    @property
    def is_weight(self) -> bool:
        """False for a scalar or a buffer, which only takes part in computing a weight."""

    @property
    def is_training(self) -> bool:
        """Whether its model is in QAT."""

    @property
    def has_new_calls(self) -> bool:
        """False if it was loaded from a file of gate8 0.1, which quantized fewer calls."""

    def rounds_in_training(self) -> bool:
        """Whether the converted model will have other values than those that are trained."""

    def is_quantized(self) -> bool:
        """Whether it is a layer's weight that is stored as integers."""

    def stays_float(self) -> bool:
        """Whether the options keep it in float, with its calls."""

    def note_activations(self) -> None:
        """It has met activations itself, and not as a factor."""

    def element_count(self) -> int: ...

    def replay(self, recipe: str) -> Tensor:
        """Computes a value again, from the weights as the converted model will have them."""

    def replay_captured(self, recipe: str) -> Tensor:
        """The same in a capture, so that the graph computes it from the integers."""

    def complain_of_float_copy(self, function: str) -> None:
        """Say that an exported file will hold the floats that `function` takes."""

    def as_constant(self, tensor: Tensor) -> Tracked | None:
        """`tensor`, tracked, if it is a buffer of the model that keeps its values."""

    def layer_for(self, weight: Tracked, layout: Layout, kind: str) -> CallLayer | None:
        """The layer that serves this use of `weight`, made now if need be; None for float."""

    def shares_memory(self, tensor: Tensor) -> bool:
        """Whether writing to the tensor changes the weight."""

    def being_edited(self) -> AbstractContextManager[None]:
        """Within it, the weight is written to."""


@dataclass(frozen=True, eq=False)
class Origin:
    """Where a tracked tensor comes from."""

    recipe: str | None  # None if it cannot be computed again
    sources: tuple[WeightSource, ...]
    rearranged: bool = False  # it holds the elements of its one source, and nothing else
    noisy: bool = False  # it went through dropout, which the recipe leaves out
    compact: Tracked | None = None  # what it repeats, with size 1 on the axes of a batch
    # While exporting: the batch is a symbol, so the tensor is `compact` until this is called.
    expansion: Callable[[], Tensor] | None = None
    memo: dict[object, Repeat] = field(default_factory=dict, init=False)  # by `call_key`
    # The layer that is all there is to `function(x, weight)`, by the function and the rank of x.
    direct: dict[tuple[object, int], CallLayer] = field(default_factory=dict, init=False)

    def remember(self, key: object, repeat: Repeat) -> None:
        """For the next such call. There is a limit, since a factor may keep changing."""
        if key is not None and self.recipe is not None and len(self.memo) < _MOST_REMEMBERED:
            self.memo[key] = repeat


def call_key(
    function: object, args: Iterable[Any], kwargs: Mapping[str, Any]
) -> tuple[Origin | None, object]:
    """The origin of a call's first tracked argument, and all that decides how the call is served.

    Both are None if an argument is of a kind that cannot be told apart quickly.
    """
    first, key = None, [function, *kwargs]
    for value in (*args, *kwargs.values()) if kwargs else args:
        kind = type(value)
        if kind is Tensor or kind is Parameter:
            key.append(value.ndim)
        elif kind in _SIMPLE:
            key.append((kind, value))
        elif isinstance(value, Tracked):
            key.append(origin := value.origin)
            first = first or origin
        elif (index := _index_key(value)) is not None:
            key.append(index)
        else:
            return None, None
    return first, tuple(key)


def _index_key(value: Any) -> object:
    """Of sizes, or of an index such as `None, :, 1:`. None for anything else."""
    kind = type(value)
    if kind is slice:
        parts = value.start, value.stop, value.step
        return (slice, *parts) if _INDICES.issuperset(map(type, parts)) else None
    if kind not in _SEQUENCES:
        return None
    key = [kind]
    for item in value:
        if type(item) not in _INDICES and (item := _index_key(item)) is None:
            return None
        key.append(item)
    return tuple(key)
