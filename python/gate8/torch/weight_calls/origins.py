"""What a tracked tensor knows of itself: which weights it was computed from, and how."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor

from gate8.torch.internals.eager import plain_tensors, untraced
from gate8.torch.layers.base import Layer
from gate8.torch.weight_calls.call_layer import CallLayer
from gate8.torch.weight_calls.layout import Layout


class Tracked(Tensor):
    """A tensor that has an origin. `tensors.Weight` adds its behaviour."""

    origin: "Origin"

    def plain(self) -> Tensor:
        """The same memory, untracked and with no history."""
        with plain_tensors(), untraced():
            return self.detach()


class WeightSource(Protocol):
    """What a tracked tensor may ask of a weight that it comes from: see `owners.Source`."""

    name: str
    origin: "Origin"  # of the weight itself
    parameter: Tensor | None  # None for a layer's weight
    used_in_float: bool

    @property
    def layer(self) -> Layer:
        """The layer whose weight it is, unless it is a `parameter`."""

    @property
    def is_training(self) -> bool:
        """Whether its model is in QAT."""

    def rounds_in_training(self) -> bool:
        """Whether the converted model will have other values than those that are trained."""

    def replay(self, recipe: str) -> Tensor:
        """Computes a value again, from the weights as the converted model will have them."""

    def layer_for(self, weight: Tracked, layout: Layout, kind: str) -> CallLayer | None:
        """The layer that serves this use of `weight`, made now if need be; None for float."""

    def shares_memory(self, tensor: Tensor) -> bool:
        """Whether writing to the tensor changes the weight."""

    def being_edited(self) -> AbstractContextManager[None]:
        """Within it, the weight is written to."""


@dataclass(frozen=True)
class Origin:
    """Where a tracked tensor comes from."""

    recipe: str | None  # None if it cannot be computed again
    sources: tuple[WeightSource, ...]
    rearranged: bool = False  # it holds the elements of its one source, and nothing else
    noisy: bool = False  # it went through dropout, which the recipe leaves out
    compact: Tracked | None = None  # what it repeats, with size 1 on the axes of a batch
    # While exporting: the batch is a symbol, so the tensor is `compact` until this is called.
    expansion: Callable[[], Tensor] | None = None
    # What was worked out for earlier calls: the origins of views, and the routes of products.
    memo: dict[object, Any] = field(default_factory=dict, init=False, compare=False)
