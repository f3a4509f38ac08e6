"""The names of earlier releases, and what they are now.

A pickle holds the module and name of each class and function, and the names of attributes. So when
one of those changes, it gets a line here, and the line stays for good.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

Value = TypeVar("Value")

# Modules that are gone. What they held is in the new one under the same name, or in `MEMBERS`.
MODULES = {
    "gate8.drift": "gate8.comparison.drift",
    "gate8.quantizer": "gate8.calibration.quantizer",
    "gate8.torch.weight_calls.layer": "gate8.torch.weight_calls.call_layer",
    "gate8.torch.weight_calls.sources": "gate8.torch.weight_calls.weights",
    "gate8.writing": "gate8.files",
}

# Classes and functions. If the old module still exists, it calls `serve(__name__)`.
MEMBERS = {
    "gate8.comparison.Comparison": "gate8.comparison.measuring.Comparison",
    "gate8.comparison.LayerComparison": "gate8.comparison.measuring.LayerComparison",
    "gate8.firmware.Report": "gate8.firmware.export.Footprint",
    "gate8.torch.weight_calls.sources.Host": "gate8.torch.weight_calls.owners.Owner",
    "gate8.torch.weight_calls.sources._Calls": "gate8.torch.weight_calls.owners.CallLayers",
}

# Attributes of our own classes, whose `__setstate__` calls `renamed_attributes`.
ATTRIBUTES = {
    "host": "owner",
    "keeper": "stored_in",
    "layer_call": "layer_executor",
}

# Where a module keeps its `weight_calls.owners.Owner`. It has its first name still, since it is
# set on users' own classes too, and no code of ours runs when those are unpickled.
OWNER = "weight_host"


def renamed_attributes(state: Mapping[str, Value], *old: str) -> dict[str, Value]:
    """An object's pickled attributes, with today's names in place of the `old` ones."""
    return {ATTRIBUTES[name] if name in old else name: value for name, value in state.items()}


def trainer_attributes(state: Mapping[str, Any]) -> dict[str, Any]:
    """A `Trainer` once had one precision for all its weights, and did its own calibration."""
    gone = ("precision", "is_calibrating", "_outline")
    attributes = {name: value for name, value in state.items() if name not in gone}
    if "precision" in state:
        attributes["precisions"] = dict.fromkeys(state["_bits"], state["precision"])
    return attributes


class _Finder(MetaPathFinder, Loader):
    """Makes each of `MODULES` importable, as a module that forwards to the new one."""

    def __init__(self, load: Callable[[str], ModuleType]) -> None:
        self._load = load

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(self._find, module.__name__)

    def _find(self, module: str, name: str) -> object:
        if f"{module}.{name}" in MEMBERS:
            home, _, name = MEMBERS[f"{module}.{name}"].rpartition(".")
        elif module in MODULES and not name.startswith("__"):
            home = MODULES[module]
        else:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(self._load(home), name)


def install(load: Callable[[str], ModuleType]) -> None:
    """For the top of the package, which alone may `load` a module of any floor by its name."""
    sys.meta_path.append(_Finder(load))


def serve(module: str) -> None:
    """Makes a module answer for the `MEMBERS` that have left it."""
    for finder in sys.meta_path:
        if isinstance(finder, _Finder):
            finder.exec_module(sys.modules[module])
