"""`carry=True`, and how the result lies in time. The pass itself is `src/graph/stream/`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gate8 import _core
from gate8.errors import Error


class TimeAxis(NamedTuple):
    """Where a port has its frames."""

    axis: int
    rate: int  # its frames for each chunk of input
    delay: int


@dataclass(frozen=True)
class Timing:
    """What `carry` has found out about a model. A port without a known time axis has None."""

    chunk: int  # a call takes a multiple of this many frames
    needs_flush: bool
    takes_any_length: bool  # as a whole clip, or in the last frames that a flush is given
    inputs: tuple[TimeAxis | None, ...]
    outputs: tuple[TimeAxis | None, ...]

    @staticmethod
    def of(engine: _core.Engine) -> "Timing":
        chunk, needs_flush, takes_any_length, *kinds = engine.timing()
        inputs, outputs = (tuple(TimeAxis(*x) if x else None for x in kind) for kind in kinds)
        return Timing(chunk, needs_flush, takes_any_length, inputs, outputs)


def carry(
    engine: _core.Engine, locate: Callable[[str, str], str] = lambda node, _: node
) -> _core.Engine:
    """A model that is fed a chunk at a time, and gives the bits that `engine` gives for the clip.

    `locate` words the place of a refused node, from its name and that of its first output.
    """
    result = engine.carry()
    if isinstance(result, _core.Engine):
        return result
    node, value, reason = result
    raise Error(f"{locate(node, value) or value}: {reason}.")
