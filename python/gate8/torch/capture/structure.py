"""Nested arguments, results and state: naming their tensors, and putting others in their place."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch.nn.utils.rnn import PackedSequence


def _parts(value: Any) -> dict[Any, Any] | None:
    """What a container holds, by key; None for anything else."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | list | deque) and not isinstance(value, PackedSequence):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not callable(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def is_container(value: Any) -> bool:
    return _parts(value) is not None


def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Everything inside `value` that is no container. A pair "hidden" gives "hidden_0" first."""
    parts = _parts(value)
    if parts is None:
        yield name, value
    for key, part in (parts or {}).items():
        yield from leaves(f"{name}_{key}", part)


def rebuilt(name: str, value: Any, replace: Callable[[str, Any], Any]) -> Any:
    """New containers like those of `value`, with `replace(name, leaf)` for each of its `leaves`."""
    parts = _parts(value)
    if parts is None:
        return replace(name, value)
    parts = {key: rebuilt(f"{name}_{key}", part, replace) for key, part in parts.items()}
    if isinstance(value, deque):
        return deque(parts.values(), value.maxlen)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(parts.values())
    if isinstance(value, Mapping) and not isinstance(value, dict):
        return parts
    result = copy.copy(value)
    for key, part in parts.items():
        if isinstance(result, dict | list):
            result[key] = part
        else:
            object.__setattr__(result, key, part)
    return result
