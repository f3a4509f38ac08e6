"""How the axes of a weight and its partner map onto a layer's matrix and rows."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from string import ascii_lowercase

import torch
from torch import Tensor

# Narrower rows of a table would spend as much on scales as they save.
_LEAST_ROW = 8


@dataclass(frozen=True)
class Window:
    """The settings of a convolution, with an entry for each of its axes."""

    stride: tuple[int, ...]
    padding: tuple[int, ...] | str
    dilation: tuple[int, ...]
    groups: int
    output_padding: tuple[int, ...] | None  # None unless it is transposed


@dataclass(frozen=True)
class Layout:
    """The roles of a weight's axes, by letters. With nothing `summed`, the weight is a table."""

    shape: tuple[int, ...]
    term: str
    groups: str = ""  # on the partner and the result too
    channels: str = ""  # on the result too
    summed: str = ""  # on the partner too
    window: Window | None = None  # for a convolution, which takes the weight as it is

    def sizes(self, letters: str) -> list[int]:
        return [self.shape[self.term.index(letter)] for letter in letters]

    @cached_property
    def shared_sizes(self) -> tuple[int, ...]:
        """What a partner's rows must end in."""
        return tuple(self.sizes(self.groups + self.summed))

    @cached_property
    def group_count(self) -> int:
        """0 for a weight without groups."""
        return math.prod(self.sizes(self.groups)) if self.groups else 0

    @cached_property
    def matrix_shape(self) -> tuple[int, int]:
        if self.summed:
            outputs = math.prod(self.sizes(self.groups + self.channels))
            return outputs, math.prod(self.sizes(self.summed))
        elements = math.prod(self.shape)
        rows = self.shape[0] if elements // self.shape[0] >= _LEAST_ROW else 1
        return rows, elements // rows

    def to_matrix(self, weight: Tensor) -> Tensor:
        """A view, if the weight already lies that way."""
        if self.window is not None:
            return weight
        if self.summed:
            weight = rearrange(weight, self.term, self.groups + self.channels + self.summed)
        return weight.reshape(self.matrix_shape)


@dataclass(frozen=True)
class Pairing:
    """One product of a weight and a partner, in the letters of their equation."""

    layout: Layout
    free: str  # the partner's axes that only the result has too
    groups: str
    channels: str
    summed: str

    @property
    def rows(self) -> str:
        return self.free + self.groups + self.summed

    @property
    def result(self) -> str:
        return self.free + self.groups + self.channels


def table_layout(shape: tuple[int, ...]) -> Layout:
    return Layout(shape, ascii_lowercase[: len(shape)])


@lru_cache(maxsize=1024)
def pair(term: str, shape: tuple[int, ...], partner: str, kept: str, broadcasts: bool) -> Pairing:
    """`kept` is what later products or the output need. Sums broadcast only in an einsum."""
    own = dict.fromkeys(
        letter
        for letter, size in zip(term, shape, strict=True)
        if size > 1 or letter not in partner or not (broadcasts or letter in kept)
    )
    groups = "".join(letter for letter in own if letter in partner and letter in kept)
    channels = "".join(letter for letter in own if letter not in partner and letter in kept)
    summed = "".join(letter for letter in own if letter in partner and letter not in kept)
    free = "".join(one for one in dict.fromkeys(partner) if one in kept and one not in groups)
    # The layout's letters depend on the weight alone, so partners of any rank share a layer.
    plain = str.maketrans(dict(zip(dict.fromkeys(term), ascii_lowercase, strict=False)))
    letters = [part.translate(plain) for part in (term, groups, channels, summed)]
    layout = Layout(shape, letters[0], letters[1], letters[2], letters[3])
    return Pairing(layout, free, groups, channels, summed)


def rearrange(tensor: Tensor, term: str, wanted: str) -> Tensor:
    """An einsum of one operand, as a view where it only permutes."""
    if term == wanted:
        return tensor
    if len(term) == len(wanted):
        return tensor.permute(_permutation(term, wanted))
    return torch.einsum(f"{term}->{wanted}", tensor)


@lru_cache(maxsize=1024)
def _permutation(term: str, wanted: str) -> tuple[int, ...]:
    return tuple(term.index(letter) for letter in wanted)
