"""How a value was computed from weights, as text that both names the value and can be replayed.

A recipe is JSON: `{"weight": name}`, `{"item": recipe, "index": n}`, or
`{"call": function, "args": [...], "options": {...}}`. It can name only the tensor functions that
PyTorch lets a subclass override, so one that comes from a checkpoint runs no code of its own.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import get_overridable_functions, resolve_name

# A loop that feeds on its own result doubles its recipe at each turn.
_LONGEST = 1 << 14


class _Inexpressible(Exception):
    pass


def of_weight(name: str) -> str:
    return json.dumps({"weight": name})


def of_item(recipe: str | None, index: int) -> str | None:
    return recipe and f'{{"item": {recipe}, "index": {index}}}'


def of_call(function: Any, args: Any, options: Mapping[str, Any]) -> str | None:
    """Every tensor among the arguments has an `origin`. None if there is no way to write it."""
    try:
        listed = ", ".join([f'"{key}": {_encode(value)}' for key, value in options.items()])
        name, values = _name_of(function), _encode(list(args))
    except _Inexpressible:
        return None
    text = f'{{"call": "{name}", "args": {values}, "options": {{{listed}}}}}'
    return text if len(text) <= _LONGEST else None


def renamed(recipe: str, names: Mapping[str, str]) -> str:
    """The same recipe for a model in which the weights have other names."""
    return json.dumps(
        json.loads(
            recipe,
            object_hook=lambda part: (
                {"weight": names[part["weight"]]} if "weight" in part else part
            ),
        )
    )


def replay(recipe: str, weight: Callable[[str], Tensor]) -> Tensor:
    """Computes the value again, from what `weight` gives for each name."""
    known: dict[str, Tensor] = {}

    def read_once(name: str) -> Tensor:
        if name not in known:
            known[name] = weight(name)
        return known[name]

    result: Tensor = _decode(_parsed(recipe), read_once)
    return result


_parsed = lru_cache(maxsize=1024)(json.loads)


def functions_in(recipe: str) -> list[Any]:
    """Those that a replay calls."""
    parts: list[dict[str, Any]] = []
    json.loads(recipe, object_hook=parts.append)
    return [_functions()[part["call"]] for part in parts if "call" in part]


@cache
def _name_of(function: Any) -> str:
    name = resolve_name(function)
    if name not in _functions():
        raise _Inexpressible
    return str(name)


@cache
def _functions() -> dict[str | None, Any]:
    def listed() -> Iterator[Any]:
        for functions in get_overridable_functions().values():
            yield from functions

    return {name: function for function in listed() if (name := resolve_name(function))}


def _encode(value: Any) -> str:
    if isinstance(value, Tensor):
        recipe: str | None = vars(value)["origin"].recipe
        if recipe is None:
            raise _Inexpressible
        return recipe
    if value is None or isinstance(value, bool | int | float | str):
        return json.dumps(value)
    if isinstance(value, list):
        return f"[{', '.join([_encode(item) for item in value])}]"
    if isinstance(value, tuple):
        return f'{{"tuple": {_encode(list(value))}}}'
    if isinstance(value, slice):
        return f'{{"slice": {_encode([value.start, value.stop, value.step])}}}'
    if value is Ellipsis:
        return '{"ellipsis": true}'
    if isinstance(value, torch.dtype | torch.memory_format):
        return json.dumps({"constant": str(value).removeprefix("torch.")})
    raise _Inexpressible


def _decode(part: Any, weight: Callable[[str], Tensor]) -> Any:
    match part:
        case list():
            return [_decode(item, weight) for item in part]
        case {"call": name, "args": args, "options": options}:
            named = {key: _decode(value, weight) for key, value in options.items()}
            values = _decode(args, weight)
            result = _functions()[name](*values, **named)
            return values[0] if result is None else result  # `x[i] = y` returns nothing
        case {"weight": name}:
            return weight(name)
        case {"item": whole, "index": index}:
            return _decode(whole, weight)[index]
        case {"tuple": items}:
            return tuple(_decode(items, weight))
        case {"slice": bounds}:
            return slice(*bounds)
        case {"ellipsis": _}:
            return Ellipsis
        case {"constant": name} if isinstance(vars(torch)[name], torch.dtype | torch.memory_format):
            return vars(torch)[name]
    return part
