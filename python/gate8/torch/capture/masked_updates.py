"""Traces `x[mask] = f(x[mask])` as `torch.where(mask, f(x), x)`, if `f` takes each row by itself.

The size of `x[mask]` depends on the data, so no graph holds it. Each call on it is therefore made
on all rows too, and the assignment takes that result. What was traced for the chosen rows is then
unused. If anything else does use it, or its size, it stays in the program and is refused.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from gate8.torch import custom_ops
from gate8.torch.capture.program import flatten, map_items
from gate8.torch.internals.tracer import Operator

aten = torch.ops.aten

_DEEPEST = 4  # calls that are compared to find that a mask was written twice


@dataclass(frozen=True)
class _AllRows:
    """What a value of the chosen rows would be if the mask, which leads its axes, chose all."""

    values: Tensor
    mask: fx.Node


class MaskedUpdates:
    """For one trace. Its methods are called with the recorder active."""

    def __init__(self, node_of: Callable[[Tensor], fx.Node | None]) -> None:
        """`node_of` gives the node with a tensor's present value; None for a constant."""
        self._node_of = node_of
        self._all_rows: dict[fx.Node | None, _AllRows] = {}
        self._positions: dict[fx.Node, Sequence[Tensor]] = {}  # by mask

    def may_concern(self, operator: Operator) -> bool:
        """Whether the two below have anything to do. In most traces they never have."""
        return bool(self._all_rows) or operator is aten.index.Tensor

    def follow(self, operator: Operator, args: Any, kwargs: Any, result: Any) -> None:
        """Takes note of a call that has been traced."""
        if _is_row_wise(operator, args):
            self._repeat_on_all_rows(operator, args, kwargs, result)

    def rewrite(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        """The result of reading or writing by a mask; NotImplemented for any other call."""
        if operator is aten.index.Tensor:
            return self._read(*args, **kwargs)
        if operator is aten.index_put.default:
            return self._write(*args, **kwargs)
        return NotImplemented

    def _read(self, x: Tensor, indices: Sequence[Any]) -> Any:
        """Equal masks share their positions, so that their rows are known to be as many."""
        if (mask := self._mask_in(indices)) is None:
            return NotImplemented
        mask = next((known for known in self._positions if _is_same(known, mask, _DEEPEST)), mask)
        if mask not in self._positions:
            self._positions[mask] = indices[0].nonzero().unbind(1)
        rows = aten.index(x, self._positions[mask])
        self._note(rows, _AllRows(x.clone(), mask))
        return rows

    def _write(
        self, x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False
    ) -> Any:
        known, mask = self._all_rows.get(self._node_of(values)), self._mask_in(indices)
        if not known or accumulate or not _is_same(known.mask, mask, _DEEPEST):
            return NotImplemented
        if known.values.ndim != x.ndim:
            return NotImplemented
        chosen = indices[0][(..., *[None] * (x.ndim - indices[0].ndim))]
        return torch.where(chosen, known.values, x)

    def _mask_in(self, indices: Sequence[Tensor | None]) -> fx.Node | None:
        mask = indices[0] if len(indices) == 1 else None
        if mask is None or mask.dtype != torch.bool or not mask.ndim:
            return None
        return self._node_of(mask)

    def _repeat_on_all_rows(self, operator: Operator, args: Any, kwargs: Any, result: Any) -> None:
        tensors = [item for item in flatten([args, kwargs]) if isinstance(item, Tensor)]
        known = {id(x): rows for x in tensors if (rows := self._all_rows.get(self._node_of(x)))}
        results = flatten(result)
        if not known or len(results) != 1 or not isinstance(results[0], Tensor):
            return
        mask, rank = next(iter(known.values())).mask, results[0].ndim
        # The first axis counts the chosen rows, and no other operand may reach it.
        are_aligned = all(x.ndim == rank if id(x) in known else x.ndim < rank for x in tensors)
        if not are_aligned or any(rows.mask is not mask for rows in known.values()):
            return
        if operator is torch.ops.gate8.layer.default and rank == 1:
            return
        given, named = map_items(
            (args, kwargs), lambda x: known[id(x)].values if id(x) in known else x
        )
        [values] = flatten(operator(*given, **named))
        self._note(results[0], _AllRows(values, mask))

    def _note(self, result: Tensor, rows: _AllRows) -> None:
        """Not for integers, since a row that is left out may well divide by zero."""
        is_safe = result.dtype.is_floating_point or result.dtype == torch.bool
        if is_safe and (node := self._node_of(result)) is not None:
            self._all_rows[node] = rows


def _is_row_wise(operator: Operator, args: Any) -> bool:
    if operator is torch.ops.gate8.layer.default:
        nodes = custom_ops.layer_of(args[0]).graph_template().nodes
        return all(node.op == "Linear" and "groups" not in node.attributes for node in nodes)
    is_pointwise = torch.Tag.pointwise in operator.tags or operator is aten.detach.default
    return is_pointwise and not _is_random(operator)


def _is_random(target: object) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())


def _is_same(a: object, b: object, depth: int) -> bool:
    """Whether two nodes, or other arguments, are equal for certain."""
    if not isinstance(a, fx.Node) or not isinstance(b, fx.Node):
        return a is b or (isinstance(a, int | float | str) and repr(a) == repr(b))
    if a is b:
        return True
    if not depth or a.op != "call_function" or a.target is not b.target or _is_random(a.target):
        return False
    first, second = ([node.args, sorted(node.kwargs.items())] for node in (a, b))
    if map_items(first, type) != map_items(second, type):
        return False
    pairs = zip(flatten(first), flatten(second), strict=True)
    return all(_is_same(x, y, depth - 1) for x, y in pairs)
