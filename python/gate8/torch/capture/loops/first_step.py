"""Proves that a loop's body, run at step 0, does what the first step did.

The first step is traced by itself, since it often differs: it starts from None, or tests `t == 0`.
If the two records match call for call, the loop can run every step, and so stream or be a layer.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from torch import fx

from gate8.torch import custom_ops
from gate8.torch.capture.formulas import Formula, resolve, substitute, symbols_in, value_of
from gate8.torch.capture.loops.steps import Step
from gate8.torch.capture.program import Program, flatten, map_items
from gate8.torch.layers.recurrent import Recurrence

# The arguments, after the axis, with which each takes a first frame.
_TAKE_FRAMES: dict[Any, list[int]] = {
    torch.ops.aten.select.int: [0],
    torch.ops.aten.slice.Tensor: [0, 1],
}
_COMMUTATIVE = (torch.ops.aten.add.Tensor, torch.ops.aten.mul.Tensor)


def find_starts(
    pairs: Iterable[tuple[Any, Any]], currents: Collection[fx.Node], step: Step
) -> dict[fx.Node, Any] | None:
    """The values of `currents` with which each node of the body equals its first-step partner.

    A value is a node, or a number to fill with. The result is None if there are none.
    """
    matcher = _Matcher(currents, step)
    matcher.pending = [(own, first, None) for own, first in pairs]
    while matcher.pending:
        if not matcher.match(*matcher.pending.pop()):
            return None
    return matcher.starts


def repeat_at_any_step(
    program: Program, nodes: Sequence[fx.Node], step: Step
) -> dict[fx.Node, fx.Node] | None:
    """Appends copies of the first step's nodes that read this step's frames in place of the first.

    Returns them by their originals; None if the first step has a loop or reads a number.
    """
    if any("count" in node.meta or "symbol" in node.meta for node in nodes):
        return None
    copies: dict[fx.Node, fx.Node] = {}
    for node in nodes:
        args = list(
            map_items(node.args, lambda x: copies.get(x, x) if isinstance(x, fx.Node) else x)
        )
        takes_first = args[2:] == _TAKE_FRAMES.get(node.target)
        if takes_first and args[0].meta["val"].shape[args[1]] is resolve(step.count):
            args[2:] = [step + index for index in args[2:]]
        if args != list(node.args):
            copies[node] = program.call(node.target, args, node.kwargs, node.meta["val"])
            copies[node].meta["location"] = node.meta["location"]
    return copies


def _sample_types(node: fx.Node) -> list[Any]:
    return [x and (x.dtype, [*map(value_of, x.shape)]) for x in flatten(node.meta["val"])]


class _Matcher:
    def __init__(self, currents: Collection[fx.Node], step: Step) -> None:
        self._currents, self._step = currents, step
        self._compared: set[tuple[fx.Node, fx.Node]] = set()
        self.starts: dict[fx.Node, Any] = {}
        self.pending: list[tuple[Any, Any, fx.Node | None]] = []  # also the body's node that reads

    def match(self, own: Any, first: Any, reader: fx.Node | None) -> bool:
        """False if they differ. What else must match for them to be equal joins `pending`."""
        own, first = resolve(own), resolve(first)
        if isinstance(own, fx.Node):
            if own in self._currents:
                return self._bind(own, first, reader)
            return isinstance(first, fx.Node) and self._match_nodes(own, first)
        if isinstance(own, Formula):
            return self._match_formulas(own, first)
        if isinstance(own, dict):
            is_alike = isinstance(first, dict) and own.keys() == first.keys()
            return is_alike and self.match([*own.values()], [first[key] for key in own], reader)
        if isinstance(own, list | tuple):
            if not isinstance(first, list | tuple) or len(own) != len(first):
                return False
            self.pending += [(a, b, reader) for a, b in zip(own, first, strict=True)]
            return True
        return type(own) is type(first) and bool(own == first or own != own and first != first)

    def _bind(self, current: fx.Node, first: Any, reader: fx.Node | None) -> bool:
        target: Any = reader.target if reader else None
        broadcasts = torch.Tag.pointwise in getattr(target, "tags", ())
        if first is None and reader and target is torch.ops.gate8.layer.default:
            first = 0  # which is what a recurrent layer takes for a state that is left out
            fits = isinstance(custom_ops.layer_of(str(reader.args[0])), Recurrence)
        elif isinstance(first, fx.Node):
            own, other = current.meta["val"], first.meta["val"]
            pairs = list(zip(own.shape[::-1], other.shape[::-1], strict=False))
            fits = own.dtype == other.dtype and len(pairs) == len(other.shape)
            fits &= all(b in (a, 1) for a, b in pairs) if broadcasts else own.shape == other.shape
        else:
            is_exact = type(first) is int or current.meta["val"].dtype.is_floating_point
            fits = broadcasts and type(first) in (int, float) and is_exact
        if fits and current in self.starts:
            return self.match(self.starts[current], first, None)
        self.starts[current] = first
        return fits

    def _match_nodes(self, own: fx.Node, first: fx.Node) -> bool:
        if own is first or (own, first) in self._compared:
            return True
        self._compared.add((own, first))
        if own.target != first.target or own.op == "placeholder":
            return False
        if own.op == "get_attr":
            a, b = own.meta["tensor"], first.meta["tensor"]
            return a.dtype == b.dtype and torch.equal(a, b)
        args = first.args
        is_swapped = own.target in _COMMUTATIVE and not own.kwargs and type(args[1]) in (int, float)
        if is_swapped and own.args[0] in self._currents and isinstance(own.args[1], fx.Node):
            args = args[::-1]  # PyTorch records `0 + x` as `x + 0`
        self.pending += [(own.args, args, own), (own.kwargs, first.kwargs, own)]
        return _sample_types(own) == _sample_types(first)

    def _match_formulas(self, own: Formula, first: Any) -> bool:
        """Symbols that the two steps have each read for themselves are paired in order."""
        mine, theirs = own.symbols - {self._step}, symbols_in([first])
        ours, others = (
            sorted(only, key=lambda symbol: symbol.serial)
            for only in (mine - theirs, theirs - mine)
        )
        renamed: dict[Any, Any] = dict(zip(ours, others, strict=False))
        for symbol, other in renamed.items():
            self.pending.append((tuple(symbol.source), tuple(other.source), None))
        try:
            at_first = substitute(own, {self._step: 0} | renamed)
        except (ArithmeticError, ValueError):
            return False
        return type(at_first) is type(first) and bool(at_first == first)
