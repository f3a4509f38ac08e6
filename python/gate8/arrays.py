"""Turns whatever a caller passes as an input into an array that the C core can read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gate8.errors import Error

_KINDS_TAKEN = {"f": "f", "i": "iu", "u": "iu", "b": "b"}


def coerce(value: Any, name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    """`value` as a dense, aligned array of `dtype`, provided that only rounding is lost."""
    typed = hasattr(value, "dtype")
    try:
        if hasattr(value, "detach"):  # a torch.Tensor
            value = value.detach()
            value = (value.float() if value.is_floating_point() else value).numpy()
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as cause:
        raise Error(f"{name} cannot be read as an array: {cause}") from cause
    written_as_integers = dtype.kind == "f" and array.dtype.kind == "i" and not typed
    fits = array.dtype.kind in _KINDS_TAKEN[dtype.kind] or written_as_integers
    if not fits and (typed or array.size):
        found = type(value).__name__ if array.dtype.kind in "OUS" else array.dtype.name
        raise Error(f"{name} must be {dtype.name}, not {found}. Convert it first.")
    with np.errstate(over="ignore"):
        converted = np.require(array, dtype, ["C", "A"])
    if dtype.kind in "iu" and array.dtype != dtype and not np.array_equal(converted, array):
        raise Error(f"{name} holds values that do not fit in {dtype.name}")
    return converted
