"""Names the leaves of an argument, a result or an attribute: a pair "hidden" holds "hidden_0"."""

from collections.abc import Callable, Iterator
from typing import Any

from gate8.containers import KeyPath, Tree, children, is_packed, leaves, map_leaves


def is_container(value: object) -> bool:
    """Whether it has leaves of its own. A `PackedSequence` is one leaf here."""
    return children(value) is not None and not _is_packed(value)


def named_leaves(name: str, tree: object) -> Iterator[tuple[str, Any]]:
    """Each leaf in order, with its name."""
    return ((_joined(name, path), leaf) for path, leaf in leaves(tree, _is_packed))


def map_named_leaves(name: str, tree: Tree, change: Callable[[str, Any], object]) -> Tree:
    """New containers, with `change(leaf's name, leaf)` in place of each leaf."""
    return map_leaves(tree, lambda path, leaf: change(_joined(name, path), leaf), _is_packed)


def _is_packed(value: object) -> bool:
    return isinstance(value, tuple) and is_packed(value)


def _joined(name: str, path: KeyPath) -> str:
    return "_".join([name, *map(str, path)])
