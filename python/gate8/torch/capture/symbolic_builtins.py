"""Versions of `len`, `int`, `max`, `math.sqrt` and the like that leave a traced size free.

Python's own must return plain numbers, which stops a trace. In the file where it stopped, these
take their names for one more attempt.
"""

import builtins
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gate8.torch.capture.packed_sequences import TracedLengths

_SYMBOLIC = (torch.SymInt, torch.SymFloat)


class _Conversion(type):
    """Makes a class that passes for `int` or `float`."""

    plain: type
    symbolic: Callable[[Any], Any]

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.plain)

    def __call__(cls, *arguments: Any, **named: Any) -> Any:
        value = arguments[0] if arguments else None
        value = value.item() if isinstance(value, Tensor) else value
        if isinstance(value, _SYMBOLIC):
            return cls.symbolic(value)
        return cls.plain(*arguments, **named)


def _length(value: Any) -> Any:
    value = value.tensor if isinstance(value, TracedLengths) else value
    return value.shape[0] if isinstance(value, Tensor) and value.ndim else len(value)


def _extreme(name: str, *arguments: Any, **named: Any) -> Any:
    if len(arguments) == 1 and not named:
        [values] = arguments
        if isinstance(values, TracedLengths):
            return getattr(values.tensor, name)().item()
        if isinstance(values, Tensor) and values.ndim == 1:
            return getattr(values, name)()
    return getattr(builtins, name)(*arguments, **named)


def _either(
    plain: Callable[..., Any], symbolic: Callable[..., Any], *arguments: Any, **named: Any
) -> Any:
    is_traced = any(isinstance(value, _SYMBOLIC) for value in arguments)
    return (symbolic if is_traced else plain)(*arguments, **named)


class _Library:
    """A module with some of its functions replaced."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        return _IMPORTED.get(id(found), found)


_BUILTINS = {
    "float": _Conversion("float", (), {"plain": float, "symbolic": torch.sym_float}),
    "int": _Conversion("int", (), {"plain": int, "symbolic": torch.sym_int}),
    "len": _length,
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
}
# By the id of what each stands in for, under whatever name it was imported.
_IMPORTED: dict[int, Any] = {
    id(math): _Library(math),
    id(math.sqrt): partial(_either, math.sqrt, torch.sym_sqrt),
    id(np): _Library(np),
    id(np.ceil): partial(_either, np.ceil, math.ceil),
    id(np.floor): partial(_either, np.floor, math.floor),
    id(np.sqrt): partial(_either, np.sqrt, torch.sym_sqrt),
}


@contextmanager
def symbolic_builtins(namespaces: Sequence[dict[str, Any]]) -> Iterator[None]:
    """Put the stand-ins into the globals of these files, and take them out again."""
    with ExitStack() as undo:
        for namespace in namespaces:
            imported = {name: x for name, x in namespace.items() if id(x) in _IMPORTED}
            undo.callback(namespace.update, imported)
            namespace.update({name: _IMPORTED[id(x)] for name, x in imported.items()})
            for name in _BUILTINS.keys() - namespace.keys():
                undo.callback(namespace.pop, name)
                namespace[name] = _BUILTINS[name]
        yield
