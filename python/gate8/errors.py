"""The errors and the warning that gate8 raises."""

import sys
import warnings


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
        self.layer = layer


class QuantizationWarning(UserWarning):
    """gate8 carried on, but not quite as asked: a layer stayed float, say."""

    __module__ = "gate8"


def warn(message: str) -> None:
    """A `QuantizationWarning` that points at the first caller outside gate8."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "gate8":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, QuantizationWarning, stacklevel=level)
