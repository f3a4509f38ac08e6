"""Walks nested arguments, results and state, without importing PyTorch.

A container is a tuple, a list, a deque, a mapping or a dataclass. Anything else is a leaf. A
`PackedSequence` is a tuple, so pass `is_leaf=is_packed` to keep it whole.
"""

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeVar, cast

import numpy as np

KeyPath = tuple[Hashable, ...]  # the indices, keys and field names that lead to a leaf
IsLeaf = Callable[[object], bool]
Tree = TypeVar("Tree")
Leaf = TypeVar("Leaf")


def is_module(value: object) -> bool:
    """Whether it is a `torch.nn.Module`."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def is_array(value: object) -> bool:
    """Whether it is a NumPy array or a tensor."""
    torch = sys.modules.get("torch")
    return isinstance(value, np.ndarray) or (torch is not None and torch.is_tensor(value))


def is_packed(value: object) -> bool:
    """Whether it is a `PackedSequence`."""
    return hasattr(value, "batch_sizes")


def children(value: object) -> dict[Hashable, object] | None:
    """What a container holds, by index, key or field name. None for a leaf."""
    if isinstance(value, tuple | list | deque):
        return dict(enumerate(value))
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not callable(value):  # neither a class nor a module
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def leaves(
    tree: object, is_leaf: IsLeaf | None = None, path: KeyPath = ()
) -> Iterator[tuple[KeyPath, object]]:
    """Every leaf in order, with its path. `is_leaf` picks containers that count as leaves."""
    parts = None if is_leaf and is_leaf(tree) else children(tree)
    if parts is None:
        yield path, tree
    else:
        for key, part in parts.items():
            yield from leaves(part, is_leaf, (*path, key))


def map_leaves(
    tree: Tree,
    change: Callable[[KeyPath, object], object],
    is_leaf: IsLeaf | None = None,
    path: KeyPath = (),
) -> Tree:
    """Containers like those of `tree`, with `change(path, leaf)` in place of each leaf.

    Every mutable container is new. A mapping that is no dict becomes a dict.
    """
    parts = None if is_leaf and is_leaf(tree) else children(tree)
    if parts is None:
        return cast(Tree, change(path, tree))
    new = {key: map_leaves(part, change, is_leaf, (*path, key)) for key, part in parts.items()}
    changed = {key: part for key, part in new.items() if part is not parts[key]}
    return cast(Tree, _rebuild(tree, new, changed))


def instances_in(tree: object, kind: type[Leaf]) -> list[Leaf]:
    """The leaves of one class, in order."""
    return [leaf for _, leaf in leaves(tree) if isinstance(leaf, kind)]


def map_instances(tree: Tree, kind: type[Leaf], change: Callable[[Leaf], object]) -> Tree:
    """`map_leaves` for the leaves of one class."""
    return map_leaves(tree, lambda _, leaf: change(leaf) if isinstance(leaf, kind) else leaf)


def arrays_in(tree: object) -> Iterator[Any]:
    """The leaves that are arrays or tensors, in order."""
    return (leaf for _, leaf in leaves(tree) if is_array(leaf))


def map_arrays(tree: Tree, change: Callable[[Any], object]) -> Tree:
    """`map_leaves` for arrays and tensors."""
    return map_leaves(tree, lambda _, leaf: change(leaf) if is_array(leaf) else leaf)


def copy_arrays(tree: Tree) -> Tree:
    """The same containers, with a copy of each array and a detached copy of each tensor."""
    return map_arrays(tree, _copy_array)


def _copy_array(array: Any) -> object:
    return array.detach().clone() if hasattr(array, "detach") else copy.copy(array)


def _rebuild(
    container: object, parts: dict[Hashable, object], changed: dict[Hashable, object]
) -> object:
    """A container like this one that holds `parts`, of which `changed` differ from its own."""
    if isinstance(container, tuple):
        make = getattr(container, "_make", type(container))  # a named tuple has `_make`
        return make(tuple(parts.values())) if changed else container
    if isinstance(container, Mapping) and not isinstance(container, dict):
        return parts
    result: Any = copy.copy(container)
    for key, part in changed.items():
        if isinstance(result, dict | list | deque):
            result[cast(Any, key)] = part
        else:
            object.__setattr__(result, str(key), part)  # the dataclass may be frozen
    return result
