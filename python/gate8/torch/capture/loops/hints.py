"""What a trace has learnt about a loop too late to use it, for the next attempt."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from gate8.torch.capture.locations import Location
from gate8.torch.capture.loops.python_state import Path


class Growth(NamedTuple):
    """A tensor that each step makes longer."""

    axis: int
    width: int


def growth_between(before: Tensor, after: Tensor) -> Growth | None:
    """None unless one axis, and no other, has become longer."""
    pairs = enumerate(zip(before.shape, after.shape, strict=False))
    changes = [Growth(axis, new - old) for axis, (old, new) in pairs if new != old]
    is_growth = before.ndim == after.ndim and len(changes) == 1 and changes[0].width > 0
    return changes[0] if is_growth else None


@dataclass
class LoopHints:
    """The state of one `for` statement that its first step did not show."""

    changing: set[Path] = field(default_factory=set)  # tensors that are replaced, lists that grow
    growing: dict[Path, Growth] = field(default_factory=dict)


@dataclass
class Hints:
    """For all traces of one export."""

    streams: bool  # then a first step that differs is worth having inside its loop
    _loops: dict[tuple[str, int], LoopHints] = field(default_factory=dict)

    def at(self, location: Location) -> LoopHints:
        return self._loops.setdefault((location.file, location.line), LoopHints())

    def count(self) -> int:
        return sum(len(hints.changing) + len(hints.growing) for hints in self._loops.values())
