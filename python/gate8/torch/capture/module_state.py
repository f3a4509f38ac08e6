"""Finds the tensors that a module keeps between calls, and reads, sets and restores them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gate8.errors import Error
from gate8.graph import Slot
from gate8.torch import storage
from gate8.torch.capture.complex_ports import as_floats, in_form_of
from gate8.torch.capture.leaf_names import is_container, map_named_leaves, named_leaves
from gate8.torch.internals import eager, tracer
from gate8.torch.layers.base import Layer
from gate8.torch.weight_calls.user_code import is_library

_BUILT_IN_ATTRIBUTES = frozenset({*vars(nn.Module()), *Layer.__annotations__})
_LARGEST_COPIED = 2**20  # elements: a larger weight is watched through its version alone


@dataclass(frozen=True)
class _Owner:
    """A module, or a plain object inside one, with the tables that its attributes lie in."""

    prefix: str
    tables: list[dict[str, Any]]  # `__dict__` first
    # A layer's weights, in any precision. It keeps those that the model assigns.
    not_state: frozenset[str] = frozenset()

    def attributes(self) -> Iterator[tuple[str, Any]]:
        keys = {key for table in self.tables for key in table}
        for table in self.tables:
            for key, value in table.items():
                is_built_in = key in _BUILT_IN_ATTRIBUTES or key in self.not_state
                if not is_built_in and not tracer.is_derived(key, keys):
                    yield self.prefix + key, value

    def put(self, key: str, value: Any) -> None:
        if key not in self.not_state:
            next((table for table in self.tables if key in table), self.tables[0])[key] = value


def _is_plain_object(value: Any) -> bool:
    own = not is_library(type(value))
    plain = not isinstance(value, nn.Module | Tensor | type) and not is_container(value)
    return isinstance(value, SimpleNamespace) or (own and plain and hasattr(value, "__dict__"))


def _weights_of(module: nn.Module) -> frozenset[str]:
    if not isinstance(module, Layer):
        return frozenset()
    slots = Slot.WEIGHT, Slot.SCALE
    stored = [storage.name_of(module, w, slot) for w in module.weight_shapes for slot in slots]
    return frozenset((*module.weight_shapes, *stored))


def _owners(model: nn.Module) -> dict[str, _Owner]:
    found = [
        _Owner(
            f"{path}." if path else "",
            [vars(module), eager.own_buffers(module), eager.own_parameters(module)],
            _weights_of(module),
        )
        for path, module in model.named_modules()
        if not isinstance(module, Layer) or hasattr(module, "float_class")
        if not isinstance(module, torch.jit.ScriptModule)  # its attributes lie in C++
    ]
    seen = set()
    for owner in found:  # grows on the way
        for name, value in owner.attributes():
            for path, leaf in named_leaves(name, value):
                if _is_plain_object(leaf) and id(leaf) not in seen:
                    seen.add(id(leaf))
                    found.append(_Owner(f"{path}.", [vars(leaf)]))
    return {owner.prefix: owner for owner in found}


def _copy(_name: str, leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        with eager.plain_tensors():
            is_weight = isinstance(leaf, nn.Parameter) or leaf.dtype in (torch.int8, torch.uint8)
            return leaf if is_weight and leaf.numel() > _LARGEST_COPIED else leaf.detach().clone()
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


@dataclass(frozen=True)
class _Snapshot:
    """One attribute at one moment."""

    value: Any  # a copy
    leaves: dict[str, Any]  # the objects themselves
    copies: dict[str, Any]
    versions: dict[str, int]

    @staticmethod
    def of(name: str, value: Any) -> "_Snapshot":
        found, copied = dict(named_leaves(name, value)), map_named_leaves(name, value, _copy)
        versions = {key: eager.version_of(x) for key, x in found.items() if isinstance(x, Tensor)}
        return _Snapshot(copied, found, dict(named_leaves(name, copied)), versions)

    def tensors(self) -> dict[str, Tensor]:
        return {name: self.copies[name] for name in self.versions}

    def written_since(self) -> set[str]:
        """The tensors that have been written to in place by now."""
        return {key for key, n in self.versions.items() if eager.version_of(self.leaves[key]) != n}

    def changes(self, later: "_Snapshot") -> set[str]:
        """The leaves that were added, removed, replaced or written to."""
        shared = self.leaves.keys() & later.leaves.keys()
        changed = {name for name in shared if not self._kept(name, later)}
        return changed | (self.leaves.keys() ^ later.leaves.keys())

    def _kept(self, name: str, later: "_Snapshot") -> bool:
        old, new = self.copies[name], later.copies[name]
        if isinstance(old, bool | int | float | str):
            return old is new or (type(old) is type(new) and old == new)
        if self.leaves[name] is not later.leaves[name]:
            return False
        if isinstance(old, Tensor):
            return self.versions[name] == later.versions[name] and (
                old is new or old.is_sparse or torch.equal(old.nan_to_num(), new.nan_to_num())
            )
        return not isinstance(old, np.ndarray) or np.array_equal(old, new)


_ABSENT = _Snapshot(None, {}, {}, {})


class _Poisoned(Tensor):
    """Has no data, and raises on any use: a call that survives it did not read it."""

    @classmethod
    def __torch_function__(cls, *_call: Any, **_named: Any) -> Any:
        raise RuntimeError("at these sizes, the model reads what an earlier call has left")


def _poison(_name: str, leaf: Any) -> Any:
    return (
        torch.empty(0, device="meta").as_subclass(_Poisoned) if isinstance(leaf, Tensor) else leaf
    )


@dataclass(frozen=True)
class State:
    """A tensor that one call leaves for the next."""

    initial: Tensor
    made_on_first_call: bool  # then `initial` is zeros, in place of None
    growing: tuple[int, ...]  # the axes whose size changes from call to call


@dataclass
class StateLayout:
    """Which attributes are state, as two calls of the module showed."""

    states: dict[str, State] = field(default_factory=dict)
    templates: dict[str, Any] = field(default_factory=dict)  # each attribute with state, once made
    originals: dict[str, Any] = field(default_factory=dict)  # each attribute that a call changes
    unread: dict[str, Any] = field(default_factory=dict)  # each that calls set, but do not read
    flags: dict[str, bool] = field(default_factory=dict)  # as the first call leaves them
    python_values: list[str] = field(default_factory=list)  # they change, but are no tensors


class ModuleState:
    """Reads, sets and restores the attributes of one copy of the model."""

    def __init__(self, model: nn.Module, layout: StateLayout | None = None) -> None:
        self._owners = _owners(model)
        self._saved = [
            (table, dict(table), _BUILT_IN_ATTRIBUTES | owner.not_state)
            for owner in self._owners.values()
            for table in owner.tables
        ]
        self.layout = layout or StateLayout()

    def discover(self, first: Callable[[], Any], second: Callable[[], Any]) -> None:
        """Fill `layout` from two calls. State is what the second both reads and changes."""
        before = self._snapshots()
        first()
        between = self._snapshots()
        second()
        after = self._snapshots()
        written = {key for snapshot in between.values() for key in snapshot.written_since()}
        changing = []
        for name, last in after.items():
            start, middle = before.get(name, _ABSENT), between.get(name, _ABSENT)
            changes = middle.changes(last)
            # The first use of a weight in a quantized model rounds it, for good.
            is_weight = isinstance(start.leaves.get(name), nn.Parameter)
            if name in before and (changes or (start.changes(middle) and not is_weight)):
                self.layout.originals[name] = start.value
            if isinstance(middle.value, bool) and start.changes(middle):
                self.layout.flags[name] = middle.value
            self.layout.python_values += [
                leaf
                for leaf in sorted(changes)
                if isinstance(middle.leaves.get(leaf), int | float | np.ndarray | np.generic)
            ]
            if changes & last.versions.keys():
                changing.append(name)
        for name in changing:
            if self._is_read(name, second, after, changing):
                _refuse_shared_memory(name, between, written)
                self._add_state(name, *(x.get(name, _ABSENT) for x in (before, between, after)))
            else:
                self.layout.unread[name] = after[name].value
        self.restore()

    def _is_read(
        self, name: str, call: Callable[[], Any], last: dict[str, _Snapshot], changing: list[str]
    ) -> bool:
        """Whether a call uses the attribute's tensors, or hands them on to another attribute."""
        for other in changing:
            self._put(
                other,
                map_named_leaves(other, last[other].value, _poison if other == name else _copy),
            )
        try:
            call()
        except Exception:
            return True
        return any(
            isinstance(leaf, _Poisoned)
            for other, value in self._attributes()
            if other != name
            for _, leaf in named_leaves(other, value)
        )

    def restore(self) -> None:
        """Put every attribute back as it was before the first call."""
        for table, saved, left in self._saved:
            for key in table.keys() - saved.keys() - left:
                del table[key]
            table.update({key: saved[key] for key in saved.keys() - left})
        for name, value in self.layout.originals.items():
            self._put(name, map_named_leaves(name, value, _copy))

    def write(self, states: Mapping[str, Tensor]) -> None:
        """Restore, then set the state as if earlier calls had left it. It may be written to."""
        self.restore()
        for name, value in self.layout.flags.items():
            self._put(name, value)

        def fill(name: str, leaf: Any) -> Any:
            return in_form_of(leaf, states[name]) if name in states else leaf

        for name, template in self.layout.templates.items():
            self._put(name, map_named_leaves(name, template, fill))

    def poison_unread(self) -> None:
        """Makes it an error to use what the example's calls set and never read."""
        for name, value in self.layout.unread.items():
            self._put(name, map_named_leaves(name, value, _poison))

    def unexpected_tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Those in the attributes that the example's calls left alone."""
        layout = self.layout
        known = layout.originals.keys() | layout.templates.keys() | layout.unread.keys()
        for name, value in self._attributes():
            if name not in known:
                yield from (
                    pair for pair in named_leaves(name, value) if isinstance(pair[1], Tensor)
                )

    def read(self) -> dict[str, Tensor]:
        """The state as it is now."""
        found = {
            leaf: value
            for name, attribute in self._attributes()
            if name in self.layout.templates
            for leaf, value in named_leaves(name, attribute)
        }
        return {name: as_floats(found[name]) for name in self.layout.states}

    def _put(self, name: str, value: Any) -> None:
        path, dot, key = name.rpartition(".")
        self._owners[path + dot].put(key, value)

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        for owner in self._owners.values():
            yield from owner.attributes()

    def _snapshots(self) -> dict[str, _Snapshot]:
        return {name: _Snapshot.of(name, value) for name, value in self._attributes()}

    def _add_state(self, name: str, start: _Snapshot, middle: _Snapshot, last: _Snapshot) -> None:
        if middle.versions.keys() != last.versions.keys():
            raise Error(
                f"{name} holds more tensors after each call, so it cannot become state. Fill it to "
                "its full length before you export, or keep one tensor and torch.cat onto that."
            )
        self.layout.templates[name] = middle.value
        for leaf, once in middle.tensors().items():
            state = _state(start.tensors().get(leaf), once, last.copies[leaf])
            self.layout.states[leaf] = replace(state, initial=as_floats(state.initial))


def _refuse_shared_memory(name: str, between: Mapping[str, _Snapshot], written: set[str]) -> None:
    """A graph keeps each piece of state apart, so a write to one would not reach the other."""
    tensors = {
        key: snapshot.leaves[key] for snapshot in between.values() for key in snapshot.versions
    }
    earlier = between.get(name, _ABSENT)
    for key in written & earlier.versions.keys():
        for other, tensor in tensors.items():
            if other != key and _overlap(tensors[key], tensor):
                raise Error(
                    f"{key} and {other} share memory, and the model writes to it. A graph would "
                    "keep the two apart: keep one of them, and take the other from it in each call."
                )


def _overlap(a: Tensor, b: Tensor) -> bool:
    """Whether any byte belongs to both."""
    with eager.plain_tensors():
        if tracer.storage_of(a) != tracer.storage_of(b):
            return False
        marks = torch.zeros(a.untyped_storage().nbytes(), dtype=torch.bool)
        first, second = (
            marks.as_strided(
                (*x.shape, x.itemsize),
                (*(step * x.itemsize for step in x.stride()), 1),
                int(x.storage_offset()) * x.itemsize,
            )
            for x in (a, b)
        )
        first.fill_(True)
        return bool(second.any())


def _state(start: Tensor | None, once: Tensor, twice: Tensor) -> State:
    """From its value at export, if it had one, and its values after one call and after two."""
    growing = [
        axis for axis, size in enumerate(twice.shape[: once.ndim]) if size != once.size(axis)
    ]
    if start is not None and start.ndim <= once.ndim and start.shape != (0,):
        start = start.to(once.dtype).reshape([1] * (once.ndim - start.ndim) + [*start.shape])
        growing += [axis for axis, size in enumerate(start.shape) if size == 0 < once.size(axis)]
        sizes = [start.size(a) if a in growing else size for a, size in enumerate(once.shape)]
        if all(had in (1, size) for had, size in zip(start.shape, sizes, strict=True)):
            return State(start.expand(sizes).clone(), False, tuple(sorted({*growing})))
    sizes = [0 if axis in growing else size for axis, size in enumerate(once.shape)]
    return State(once.new_zeros(sizes), True, tuple(growing))
