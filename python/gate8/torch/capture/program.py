"""The recorded program: calls of ATen operators in which nothing is written in place.

Each tensor that the model handles has a `Slot`. A view's slot remembers how it was made. A write
through a view becomes a new value of the whole tensor, and other views are then taken again.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, fx

from gate8.errors import Error
from gate8.torch.capture.formulas import Formula, Size, Symbol, product, resolve
from gate8.torch.capture.locations import Location
from gate8.torch.capture.loops.steps import Step
from gate8.torch.internals import tracer

aten = torch.ops.aten

# These use no more of their first argument than its shape and type.
_READS_SHAPE_ONLY = frozenset(
    f"{prefix}{fill}{suffix}"
    for fill in ("empty", "full", "ones", "zeros")
    for prefix, suffix in (("new_", ""), ("", "_like"))
)
_RESHAPES = frozenset(
    [
        "_unsafe_view",
        "alias",
        "detach",
        "flatten",
        "reshape",
        "reshape_as",
        "squeeze",
        "unflatten",
        "unsqueeze",
        "view",
        "view_as",
    ]
)
_OWN_INVERSES = frozenset(
    ["_conj", "conj", "mT", "numpy_T", "swapaxes", "swapdims", "t", "transpose"]
)


@dataclass(frozen=True)
class TensorType:
    """What `node.meta["val"]` holds for a tensor. For several results it holds a list of them."""

    sizes: tuple[Size, ...]
    dtype: torch.dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(map(resolve, self.sizes))


@dataclass(frozen=True)
class View:
    """A call whose result lies in the memory of its first argument."""

    base: "Slot"
    operator: tracer.Operator
    args: tuple[Any, ...]  # after the first, as they stand in the program
    kwargs: Mapping[str, Any]
    results: Any  # the call's "val"
    index: int | None = None  # among several results


@dataclass(eq=False)
class Slot:
    """One tensor: its value at the traced sample, and the node that stands for it."""

    real: Tensor
    type: TensorType
    node: fx.Node | None = None  # None while it depends on constants alone
    view: View | None = None
    version: int = 0  # of a whole tensor, its writes; of a view, those that `node` has seen
    origin: str = ""  # of a constant: the parameter or buffer that it comes from
    root: "Slot" = field(init=False)  # the whole tensor

    def __post_init__(self) -> None:
        self.root = self.view.base.root if self.view else self
        self.version = self.root.version

    @property
    def is_constant(self) -> bool:
        return self.node is None and self.root.node is None


def flatten(values: Any) -> list[Any]:
    """The items of an operator's arguments or results, which nest only in sequences and dicts."""
    if isinstance(values, dict):
        values = list(values.values())
    if not isinstance(values, list | tuple):
        return [values]
    return [item for value in values for item in flatten(value)]


def map_items(values: Any, change: Callable[[Any], Any]) -> Any:
    """The same arguments with each item changed. It is several times quicker than `map_leaves`."""
    if isinstance(values, dict):
        return {name: map_items(value, change) for name, value in values.items()}
    if isinstance(values, list | tuple):
        items = [map_items(value, change) for value in values]
        return items if isinstance(values, list) else tuple(items)
    return change(values)


def symbols_of(node: fx.Node) -> set[Symbol]:
    """Those in its arguments. One that is read from a tensor has that node as its source."""
    arguments = map(resolve, flatten([node.args, node.kwargs]))
    return {symbol for x in arguments if isinstance(x, Formula) for symbol in x.symbols}


class Program:
    """Besides "val", a node's `meta` has its "location", and a constant's has its "tensor".

    It also says whether the node's value "depends_on_data", and on the sizes of which "inputs".
    """

    def __init__(self, locate: Callable[[], Location]) -> None:
        self.graph = fx.Graph()
        self.written: list[Slot] = []  # the whole tensor of each write so far
        self._locate = locate
        self._snapshots: dict[int, dict[Slot, fx.Node]] = {}  # constants in use, by storage
        self._overwritten: dict[int, Slot] = {}  # constants that now hold traced values, likewise

    def input(self, real: Tensor, sizes: Sequence[Size]) -> Slot:
        node = self.graph.placeholder("input")
        inputs = frozenset(size for size in sizes if isinstance(size, Symbol))
        kind = TensorType(tuple(sizes), real.dtype)
        node.meta.update(val=kind, depends_on_data=True, inputs=inputs)
        return Slot(real, kind, node)

    def call(
        self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], val: Any
    ) -> fx.Node:
        """Appends a node. The arguments hold nodes and formulas."""
        name = tracer.names_of(target)[0]
        node = self.graph.create_node("call_function", target, tuple(args), dict(kwargs), name)
        symbols, sources = symbols_of(node), node.all_input_nodes
        if name in _READS_SHAPE_ONLY:
            symbols |= {x for size in val.shape for x in getattr(size, "symbols", ())}
            sources = []
        is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
        node.meta.update(
            val=val,
            location=self._locate(),
            depends_on_data=is_random
            or any(symbol.depends_on_data or isinstance(symbol, Step) for symbol in symbols)
            or any(source.meta["depends_on_data"] for source in sources),
            inputs=frozenset().union(
                *(symbol.inputs for symbol in symbols), *(x.meta["inputs"] for x in sources)
            ),
        )
        return node

    def pick(self, node: fx.Node, index: int | None) -> fx.Node:
        """One of a node's several results; with None, its only one."""
        if index is None:
            return node
        return self.call(operator.getitem, (node, index), {}, node.meta["val"][index])

    def read(self, slot: Slot) -> fx.Node:
        """The node that has the tensor's present value."""
        if slot.is_constant:
            return self._snapshot(slot)
        if slot.view and (slot.node is None or slot.version != slot.root.version):
            slot.node = self._take(slot.view, self.read(slot.view.base))
            slot.version = slot.root.version
        assert slot.node is not None
        return slot.node

    def write(self, slot: Slot, node: fx.Node) -> None:
        """Gives the tensor a new value of the same type. Call it before changing `slot.real`."""
        if slot.view:
            self.write(slot.view.base, self._put(slot.view, node))
        else:
            if slot.node is None:
                self._overwritten[tracer.storage_of(slot.real)] = slot
            self.prepare_to_change(slot)
        slot.node, slot.version = node, slot.root.version

    def prepare_to_change(self, slot: Slot) -> None:
        """Keeps what the program has read of a constant that is about to be written to."""
        slot.root.version += 1
        self.written.append(slot.root)
        for node in self._snapshots.pop(tracer.storage_of(slot.real), {}).values():
            node.meta["tensor"] = node.meta["tensor"].clone()

    def require_own_memory(self, slot: Slot) -> None:
        """Refuses a tensor that was written to through an alias older than the trace."""
        if self._overwritten.get(tracer.storage_of(slot.real), slot.root) is not slot.root:
            raise Error(
                "this tensor shares memory with another that the model has written to, and a "
                "graph would keep the two apart. Keep one, and take the view in each call."
            )

    def _snapshot(self, slot: Slot) -> fx.Node:
        known = self._snapshots.setdefault(tracer.storage_of(slot.real), {})
        if slot not in known:
            known[slot] = node = self.graph.create_node("get_attr", "constant")
            node.meta.update(val=slot.type, depends_on_data=False, inputs=frozenset())
            node.meta.update(tensor=slot.real, origin=slot.origin)
        return known[slot]

    def _take(self, view: View, base: fx.Node, dtype: torch.dtype | None = None) -> fx.Node:
        results = map_items(view.results, lambda x: replace(x, dtype=dtype or x.dtype))
        node = self.call(view.operator, (base, *view.args), view.kwargs, results)
        return self.pick(node, view.index)

    def _put(self, view: View, part: fx.Node) -> fx.Node:
        """The view's base, with `part` in the view's place."""
        name, whole = tracer.names_of(view.operator)[0], view.base.type
        if name in _RESHAPES:
            return self.call(aten.reshape.default, (part, list(whole.shape)), {}, whole)
        if name in _OWN_INVERSES:
            return self.call(view.operator, (part, *view.args), {}, whole)
        if name == "permute":
            order = [axis % len(whole.shape) for axis in view.args[0]]
            inverse = sorted(range(len(order)), key=order.__getitem__)
            return self.call(view.operator, (part, inverse), {}, whole)
        if name in ("view_as_real", "view_as_complex"):
            other = aten.view_as_complex if name == "view_as_real" else aten.view_as_real
            return self.call(other.default, (part,), {}, whole)
        base = self.read(view.base)
        if name in ("slice", "select"):
            scatter = getattr(aten, f"{name}_scatter").default
            return self.call(scatter, (base, part, *view.args), view.kwargs, whole)
        if name in ("real", "imag"):
            other = aten.imag if name == "real" else aten.real
            kept = self.call(other.default, (base,), {}, view.results)
            parts = (part, kept) if name == "real" else (kept, part)
            return self.call(aten.complex.default, parts, {}, whole)
        return self._put_by_position(view, base, part)

    def _put_by_position(self, view: View, base: fx.Node, part: fx.Node) -> fx.Node:
        """Serves any view: takes it of the elements' positions, to learn where each belongs."""
        whole, count = view.base.type, product(view.base.type.shape)
        flat = TensorType((count,), whole.dtype)
        numbers = self.call(aten.arange.default, (count,), {}, replace(flat, dtype=torch.int64))
        shaped = replace(whole, dtype=torch.int64)
        numbers = self.call(aten.reshape.default, (numbers, list(whole.shape)), {}, shaped)
        positions = self._take(view, numbers, torch.int64)
        row = self.call(aten.reshape.default, (base, [count]), {}, flat)
        row = self.call(aten.index_put.default, (row, [positions], part), {}, flat)
        return self.call(aten.reshape.default, (row, list(whole.shape)), {}, whole)
