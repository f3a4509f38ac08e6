"""Tells apart what a caller passes, and walks the arrays in it, without importing PyTorch."""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np


def is_module(value: Any) -> bool:
    """Whether it is a `torch.nn.Module`."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def is_array(value: Any) -> bool:
    """Whether it is a NumPy array or a tensor."""
    torch = sys.modules.get("torch")
    return isinstance(value, np.ndarray) or (torch is not None and torch.is_tensor(value))


def is_packed(value: object) -> bool:
    """Whether it is a `PackedSequence`, which is a tuple too."""
    return hasattr(value, "batch_sizes")


def arrays_in(value: Any) -> Iterator[Any]:
    """The arrays and tensors in nested tuples, lists and dicts."""
    if is_array(value):
        yield value
    elif isinstance(value, tuple | list | Mapping):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from arrays_in(part)


def map_arrays(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same nested tuples, lists and dicts, with each array or tensor changed."""
    if is_array(value):
        return change(value)
    if isinstance(value, Mapping):
        return {name: map_arrays(part, change) for name, part in value.items()}
    if not isinstance(value, tuple | list):
        return value
    parts = [map_arrays(part, change) for part in value]
    named: Any = type(value)
    return named(*parts) if hasattr(value, "_fields") else named(parts)


def copy_arrays(value: Any) -> Any:
    """The same nested tuples, lists and dicts, with a copy of each array or tensor."""
    return map_arrays(value, _copied)


def _copied(array: Any) -> Any:
    return array.detach().clone() if hasattr(array, "detach") else copy.copy(array)
