"""The one exception and the one warning that gate8 raises."""


class Error(Exception):
    """Anything that a user can cause. The message names the layer, input or file, and the cure."""

    __module__ = "gate8"


class QuantizationWarning(UserWarning):
    """gate8 carried on, but not quite as asked: a layer stayed float, say."""

    __module__ = "gate8"
