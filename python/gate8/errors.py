"""The errors and the warning that gate8 raises."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_OURS = ("gate8", "contextlib")  # the second lies between a `with` and `warnings_at_the_end`
_HELD_BACK: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class Error(Exception):
    """Anything that a user can cause. The message names the layer, input or file, and the cure."""

    __module__ = "gate8"


class NotFiniteError(Error):
    """A layer that takes its scales from the data met a NaN or an infinity."""

    def __init__(self, layer: str, what: str = "the calibration data") -> None:
        super().__init__(
            f"{layer or 'the model'}: {what} holds or leads to NaN or infinity. Remove that "
            f'input, or pass overrides={{"{layer}": {{"scheme": "dynamic"}}}}.'
        )
        self.layer, self._what = layer, what

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.layer, self._what), vars(self)


class QuantizationWarning(UserWarning):
    """gate8 carried on, but not quite as asked: a layer stayed float, say."""

    __module__ = "gate8"


def warn(message: str) -> None:
    """A `QuantizationWarning` that points at the first caller outside gate8."""
    if (held := _HELD_BACK.get()) is not None:
        held.append(message)
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, QuantizationWarning, stacklevel=level)


@contextmanager
def warnings_at_the_end() -> Iterator[None]:
    """Holds this thread's calls of `warn` back, and makes each once if the block succeeds."""
    held: list[str] = []
    token = _HELD_BACK.set(held)
    try:
        yield
    finally:
        _HELD_BACK.reset(token)
    for message in dict.fromkeys(held):
        warn(message)
