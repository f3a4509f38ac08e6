"""All that one step of a Python loop can hand to the next: its variables, and what they reach."""

import gc
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from operator import getitem, setitem
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from torch import Tensor, nn

from gate8.torch.capture.loops.frames import set_local
from gate8.torch.capture.loops.lists import TracedList

# How a value is reached, in parts such as "self", ".cells" and "[0]".
Path: TypeAlias = tuple[str, ...]

# What these packages keep for themselves does not change a model's results.
_LIBRARIES = frozenset({"gate8", "numpy", "torch", *sys.stdlib_module_names})
_PLAIN_RECORDS = frozenset({"argparse", "types"})  # the homes of the two kinds of namespace
_MODULE_TABLES = frozenset(name for name, value in vars(nn.Module()).items() if not value)


class Place(NamedTuple):
    """Where a value is kept."""

    get: Callable[[], Any]
    set: Callable[[Any], None]


@dataclass(frozen=True)
class Entry:
    """A value, as it was when the snapshot was taken."""

    value: Any
    place: Place
    summary: object  # what can change within the value, apart from the entries below it


@dataclass
class GlobalNames:
    """The global variables that some functions may use, and the attributes that they name."""

    namespaces: dict[int, dict[str, Any]] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    _functions: set[CodeType] = field(default_factory=set)

    def add(self, frame: FrameType) -> None:
        code = frame.f_code
        if code not in self._functions:
            self._functions.add(code)
            if not _is_library(frame.f_globals.get("__name__")):
                self.namespaces[id(frame.f_globals)] = frame.f_globals
                self.names.update(code.co_names, code.co_qualname.split(".")[:1])

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Adds each function that this thread calls meanwhile, but for a garbage collection's."""
        outer = sys.getprofile()
        in_collection: set[int] = set()  # threads

        def before_collection(phase: str, _details: object) -> None:
            if phase == "start":
                in_collection.add(threading.get_ident())

        def after_collection(phase: str, _details: object) -> None:
            if phase == "stop":
                in_collection.discard(threading.get_ident())

        def notice(frame: FrameType, event: Any, argument: Any) -> None:
            if event == "call" and threading.get_ident() not in in_collection:
                self.add(frame)
            if callable(outer):
                outer(frame, event, argument)

        gc.callbacks[:] = before_collection, *gc.callbacks, after_collection
        sys.setprofile(notice)
        try:
            yield
        finally:
            sys.setprofile(outer)
            gc.callbacks.remove(before_collection)
            gc.callbacks.remove(after_collection)


class Snapshot(dict[Path, Entry]):
    """Entries by path. A container that is reached twice has entries below its first path only."""

    def __init__(
        self, frame: FrameType, variables: Sequence[str], used: GlobalNames | None = None
    ) -> None:
        super().__init__()
        self._first_paths: dict[int, Path] = {}
        self._attributes: Collection[str] = ()
        for name in [name for name in variables if name in frame.f_locals]:
            self._add((name,), Place(partial(_local, frame, name), partial(set_local, frame, name)))
        if used:
            self._attributes = used.names
            for namespace in used.namespaces.values():
                for name in sorted(namespace.keys() & used.names):
                    self._add((f"{namespace.get('__name__')}.", name), _item(namespace, name))

    def _add(self, root: Path, place: Place) -> None:
        pending = [(root, place)]
        while pending:
            path, place = pending.pop()
            value = place.get()
            parts = list(self._parts(value, place))
            first = path
            if not isinstance(value, tuple | MethodType) and (parts or isinstance(value, list)):
                first = self._first_paths.setdefault(id(value), path)
            self[path] = Entry(
                value, place, _summary(value, bool(parts)) if first == path else first
            )
            if first == path:
                pending += [((*path, step), inner) for step, inner in reversed(parts)]

    def _parts(self, value: Any, place: Place) -> Iterator[tuple[str, Place]]:
        if isinstance(value, Tensor | TracedList):
            return
        if isinstance(value, tuple):
            yield from ((f"[{i}]", _tuple_item(place, i)) for i in range(len(value)))
        elif isinstance(value, list | deque):
            yield from ((f"[{i}]", _item(value, i)) for i in range(len(value)))
        elif isinstance(value, dict):
            yield from ((f"[{key!r}]", _item(value, key)) for key in value)
        elif isinstance(value, FunctionType) and not _is_library(value.__module__):
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with suppress(ValueError):  # the variable has no value yet
                    cell.cell_contents  # noqa: B018
                    yield f".{name}", _attribute(cell, "cell_contents")
            for name in ("__defaults__", "__kwdefaults__", *vars(value)):
                yield f".{name}", _attribute(value, name)
        else:
            yield from ((f".{name}", _attribute(value, name)) for name in self._names_in(value))

    def _names_in(self, value: Any) -> list[str]:
        """The attributes of an object that can be state."""
        if isinstance(value, MethodType):
            return ["__self__"]
        if isinstance(value, partial):
            return ["func", "args", "keywords"]
        if isinstance(value, ModuleType | type):
            home = value.__module__ if isinstance(value, type) else value.__name__
            return [] if _is_library(home) else sorted(vars(value).keys() & self._attributes)
        if isinstance(value, nn.Module):
            return [name for name, x in vars(value).items() if name not in _MODULE_TABLES or x]
        home = type(value).__module__
        if _is_library(home) and home not in _PLAIN_RECORDS:
            return []
        slots = (x for kind in type(value).__mro__ for x in vars(kind).get("__slots__", ()))
        return [*getattr(value, "__dict__", ()), *(name for name in slots if hasattr(value, name))]


def describe(path: Path) -> str:
    """As the model's code would write it, but for the tables in which a module keeps things."""
    return "".join(path).replace("._modules", "").replace("._buffers", "")


def _is_library(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def _summary(value: Any, has_parts: bool) -> object:
    if isinstance(value, TracedList):
        return value.changes
    if isinstance(value, list | tuple | dict | deque):
        return type(value), len(value)
    if has_parts:
        return getattr(value, "__code__", type(value))
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, bytearray):
        return bytes(value)
    return None


def _local(frame: FrameType, name: str) -> Any:
    return frame.f_locals[name]


def _item(container: Any, key: Hashable) -> Place:
    return Place(partial(getitem, container, key), partial(setitem, container, key))


def _attribute(owner: Any, name: str) -> Place:
    own = None if isinstance(owner, type) else getattr(owner, "__dict__", None)
    if own is not None and name in own:
        return _item(own, name)
    if isinstance(owner, type):  # getattr would bind a class method afresh each time
        return Place(lambda: vars(owner)[name], partial(setattr, owner, name))
    return Place(partial(getattr, owner, name), partial(setattr, owner, name))


def _tuple_item(whole: Place, index: int) -> Place:
    def set_item(value: Any) -> None:
        old = whole.get()
        items = (*old[:index], value, *old[index + 1 :])
        whole.set(getattr(type(old), "_make", type(old))(items))

    return Place(lambda: whole.get()[index], set_item)
