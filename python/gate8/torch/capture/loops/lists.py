"""Lists of tensors whose length is free: what `unbind` gives, and what a loop appends to."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Protocol, Self

import torch
from torch import Tensor

from gate8.torch.internals.size_node import expression_of


class Host(Protocol):
    """The tracer of loops, as a list sees it."""

    def refuse(self, size: Any, reason: str) -> NoReturn: ...

    def iterate(self, items: "Items") -> Iterator[Any]: ...


@dataclass(frozen=True)
class Items:
    """Something to loop over, whose count is free."""

    host: Host
    count: Any  # a SymInt
    at: Callable[[Any], Any]  # the item at a step's number
    tensors: tuple[Tensor, ...] = ()  # that the items are views of
    is_strided: bool = False  # each item moves on by more than one frame

    def __iter__(self) -> Iterator[Any]:
        return self.host.iterate(self)

    def __len__(self) -> int:
        return int(self.count)

    def __reversed__(self) -> "Items":
        return replace(self, at=lambda i: self.at(self.count - 1 - i))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return reversed(self) if index == slice(None, None, -1) else list(self)[index]
        if not -self.count <= index < self.count:
            raise IndexError("index out of range")
        return self.at(index + self.count if index < 0 else index)


@dataclass(frozen=True)
class Slices:
    """A part of a list: the slices of a tensor along one axis."""

    tensor: Tensor
    axis: int = 0


@dataclass
class OpenStep:
    """A list while a loop's body, which stands for many steps, adds to it."""

    earlier: Any  # how many such steps have come before
    carry: Callable[[Tensor], Tensor]  # what the body reads in place of the first step's tensor
    added: Tensor | None = None
    at_front: bool = False
    latest: Tensor | None = None  # from `carry`, if the body has read the last step's result
    latest_at_front: bool = False
    was_counted: bool = False  # on the assumption that each step adds one item


class Placeholder:
    """All that a `TracedList` holds as far as C code can see. It brings PyTorch's calls to us."""

    def __init__(self, owner: "TracedList") -> None:
        self.owner = owner
        self.holders: list[list[Any]] = [owner]  # a copy or a slice of these is not the same list

    @classmethod
    def __torch_function__(cls, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        given, *rest = args or [kwargs.pop("tensors", None)]
        whole = traced_list_in(given)
        if whole is not None and name in _JOINS and "out" not in kwargs:
            return _JOINS[name](whole, *rest, *kwargs.values())
        nested = (list.__iter__(x) if isinstance(x, list) else _each(x) for x in (given, *rest))
        [own, *_] = [item for items in nested for item in items if isinstance(item, cls)]
        reason = f"torch.{name} gets a loop's results, which only stack and cat take whole"
        return own.owner.refuse(reason)


def _each(value: Any) -> Iterable[Any]:
    return value if isinstance(value, tuple) else [value]


def traced_list_in(value: object) -> "TracedList | None":
    """The list itself, or the one that a plain list now stands for."""
    if not isinstance(value, list) or list.__len__(value) != 1:
        return None
    item = list.__getitem__(value, 0)
    is_whole = isinstance(item, Placeholder) and any(value is x for x in item.holders)
    return item.owner if is_whole else None


class TracedList(list[Any]):
    """A list of single tensors and of `Slices`. Whatever it cannot do at any length, it refuses."""

    def __init__(self, host: Host, parts: Iterable[Tensor | Slices]) -> None:
        self.placeholder = Placeholder(self)
        super().__init__([self.placeholder])
        self.host, self.parts = host, list(parts)
        self.changes = 0
        self.open: OpenStep | None = None

    def stand_for(self, plain: list[Any]) -> None:
        """Empties a plain list that code out of our reach still holds, and answers for it."""
        plain[:] = [self.placeholder]
        self.placeholder.holders.append(plain)

    def refuse(self, reason: str) -> NoReturn:
        self.host.refuse(self.length, reason)

    @property
    def length(self) -> Any:
        """A SymInt, unless it is fixed."""
        sizes = (x.tensor.shape[x.axis] if isinstance(x, Slices) else 1 for x in self.parts)
        if not self.open:
            return sum(sizes)
        self.open.was_counted = True
        return sum(sizes, self.open.earlier + int(self.open.added is not None))

    def tensors(self) -> list[Tensor]:
        return [part.tensor if isinstance(part, Slices) else part for part in self.parts]

    def items(self) -> Items:
        whole = self._joined()
        tensor, axis = whole.tensor, whole.axis
        return Items(self.host, self.length, lambda i: tensor.select(axis, i), (tensor,))

    def stack(self, dim: int = 0) -> Tensor:
        whole = self._joined()
        dim %= whole.tensor.ndim
        return (
            whole.tensor if dim == whole.axis else whole.tensor.movedim(whole.axis, dim)
        ).clone()

    def cat(self, dim: int = 0) -> Tensor:
        pieces = []
        for part in self._closed_parts():
            if isinstance(part, Slices):
                at = dim % (part.tensor.ndim - 1)
                steps = part.tensor if part.axis == at else part.tensor.movedim(part.axis, at)
                is_single = expression_of(steps.shape[at + 1]) == 1
                part = steps.squeeze(at + 1) if is_single else steps.flatten(at, at + 1)
            pieces.append(part)
        return torch.cat(pieces, dim) if len(pieces) > 1 else pieces[0].clone()

    def _closed_parts(self) -> list[Tensor | Slices]:
        if self.open:
            self.refuse("a step reads results from before the last step")
        return self.parts

    def _joined(self) -> Slices:
        parts = self._closed_parts()
        if len(parts) == 1 and isinstance(parts[0], Slices):
            return parts[0]
        rows = [x.tensor.movedim(x.axis, 0) if isinstance(x, Slices) else x[None] for x in parts]
        return Slices(torch.cat(rows))

    def _add(self, item: Any, at_front: bool) -> None:
        if not isinstance(item, Tensor):
            self.refuse(f"a list of a loop's results holds a {type(item).__name__}")
        self.changes += 1
        if not self.open:
            self.parts.insert(0 if at_front else len(self.parts), item)
        elif self.open.added is None:
            self.open.added, self.open.at_front = item, at_front
        else:
            self.refuse("a step adds to one list more than once")

    def _newest(self, step: OpenStep, at_front: bool) -> Tensor:
        if step.added is not None and step.at_front == at_front:
            return step.added
        edge = self.parts[0 if at_front else -1] if self.parts else None
        if step.latest is None and isinstance(edge, Tensor):
            step.latest, step.latest_at_front = step.carry(edge), at_front
        if step.latest is None or step.latest_at_front != at_front:
            self.refuse("a step reads results from before the last step")
        return step.latest

    def __getitem__(self, index: Any) -> Any:
        if self.open and not isinstance(index, slice):
            if expression_of(index) == 0:
                return self._newest(self.open, at_front=True)
            if expression_of(index) == -1 or expression_of(self.length - index) == 1:
                return self._newest(self.open, at_front=False)
        whole = self._joined()
        if not isinstance(index, slice):
            return whole.tensor.select(whole.axis, index)
        if index == slice(None, None, -1):
            return TracedList(self.host, [Slices(whole.tensor.flip(whole.axis), whole.axis)])
        taken = whole.tensor[(*[slice(None)] * whole.axis, index)]
        return TracedList(self.host, [Slices(taken, whole.axis)])

    def append(self, item: Any, /) -> None:
        self._add(item, at_front=False)

    def insert(self, index: Any, item: Any, /) -> None:
        if expression_of(index) != 0:
            self.refuse("a result is inserted in the middle of a list")
        self._add(item, at_front=True)

    def extend(self, items: Iterable[Any], /) -> None:
        if (other := traced_list_in(items)) is not None and not self.open:
            self.parts += other._closed_parts()
            self.changes += 1
            return
        for item in items:
            self.append(item)

    def reverse(self) -> None:
        self.parts = self[::-1].parts
        self.changes += 1

    def copy(self) -> "TracedList":
        return TracedList(self.host, self._closed_parts())

    def __iadd__(self, items: Iterable[Any], /) -> Self:  # type: ignore[misc]
        self.extend(items)
        return self

    def __add__(self, items: Any, /) -> "TracedList":
        return self.copy().__iadd__(items)

    def __radd__(self, items: Any, /) -> "TracedList":
        return TracedList(self.host, []).__iadd__(items).__iadd__(self)

    def __iter__(self) -> Iterator[Any]:
        return self.host.iterate(self.items())

    def __reversed__(self) -> Any:
        return reversed(self.items())

    def __len__(self) -> int:
        return int(self.length)

    def __bool__(self) -> bool:
        return bool(self.length > 0)

    def __repr__(self) -> str:
        return f"<a list of {self.length} tensors>"

    def _unsupported(self, *_arguments: Any, **_named: Any) -> NoReturn:
        self.refuse("a loop's results are searched, replaced or removed one by one")

    clear = count = index = pop = remove = sort = _unsupported
    __contains__ = __delitem__ = __setitem__ = __eq__ = __ne__ = _unsupported
    __imul__ = __mul__ = __rmul__ = _unsupported


_JOINS: dict[str, Callable[..., Tensor]] = {
    "stack": TracedList.stack,
    **dict.fromkeys(("cat", "concat", "concatenate"), TracedList.cat),
}
