"""Packed sequences while tracing: `data` holds the padded batch, with one row for each step.

So whatever a model does to `data` row by row is traced as it stands. The lengths are found again
through `batch_sizes`, which every rebuilt `PackedSequence` passes on.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn
from torch.nn.utils.rnn import PackedSequence

from gate8.errors import Error
from gate8.torch.capture.call_hooks import replaced_in_this_thread
from gate8.torch.internals import eager
from gate8.torch.layers.recurrent import Sequences


@dataclass(frozen=True)
class _Batch:
    batch_sizes: Tensor  # keeps its id taken
    lengths: Tensor
    shape: tuple[Any, Any]  # the first two sizes of the padded batch
    batch_first: bool


class _Tracing(threading.local):
    batches: dict[int, _Batch] | None = None


_TRACING = _Tracing()


class TracedLengths:
    """What `tolist()` or `numpy()` gives for traced lengths: good for packing, and nothing else."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __len__(self) -> int:
        return len(self.tensor)

    def __getitem__(self, index: Any) -> Any:
        return self.tensor[index].item()

    def __iter__(self) -> Iterator[Any]:
        return (length.item() for length in self.tensor)


def _batch_of(packed: PackedSequence) -> _Batch:
    batch = (_TRACING.batches or {}).get(id(packed.batch_sizes))
    if batch is None:
        raise Error(
            "this PackedSequence cannot be traced. Make it with pack_padded_sequence, or pass on "
            "the batch_sizes of one that was."
        )
    return batch


def _pack(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    lengths = lengths.tensor if isinstance(lengths, TracedLengths) else lengths
    lengths = (lengths if isinstance(lengths, Tensor) else torch.tensor(lengths)).long()
    eager.assume_equal(lengths.shape[0], input.shape[0 if batch_first else 1])
    steps = torch.arange(input.shape[1 if batch_first else 0])
    batch_sizes = (steps[:, None] < lengths).sum(1)
    assert _TRACING.batches is not None
    shape = input.shape[0], input.shape[1]
    _TRACING.batches[id(batch_sizes)] = _Batch(batch_sizes, lengths, shape, batch_first)
    return PackedSequence(input.flatten(0, 1), batch_sizes)


def _padded(batch_first: bool, packed: PackedSequence) -> tuple[Tensor, Tensor]:
    """With whatever `data` holds past each sequence's end."""
    batch = _batch_of(packed)
    padded = packed.data.reshape(*batch.shape, *packed.data.shape[1:])
    return padded if batch.batch_first == batch_first else padded.transpose(0, 1), batch.lengths


def _repacked(batch_first: bool, padded: Tensor, like: PackedSequence) -> PackedSequence:
    padded = padded if _batch_of(like).batch_first == batch_first else padded.transpose(0, 1)
    return PackedSequence(padded.flatten(0, 1), like.batch_sizes)


def _unpack(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: Any = None,
) -> tuple[Tensor, Tensor]:
    padded, lengths = _padded(batch_first, sequence)
    axis = int(batch_first)
    steps = lengths.max().item() if total_length is None else total_length
    padded = torch.ops.gate8.fit_length(padded, axis, steps)
    inside = torch.arange(steps).unsqueeze(1 - axis) < lengths.unsqueeze(axis)
    inside = inside[(..., *[None] * (padded.ndim - 2))]
    return padded.masked_fill(~inside, padding_value), lengths


_LIBRARY = torch.library.Library("gate8", "FRAGMENT")
_LIBRARY.define("fit_length(Tensor x, int axis, SymInt length) -> Tensor")


@torch.library.impl(_LIBRARY, "fit_length", "CPU")
def _fit_length(x: Tensor, axis: int, length: int) -> Tensor:
    """Cuts or pads one axis, with no assumption about which of the two it will be."""
    pads = [0, 0] * (x.ndim - 1 - axis) + [0, length - x.shape[axis]]
    return nn.functional.pad(x, pads).clone()


def take_traced_sequences(model: nn.Module) -> None:
    """Change a copy's recurrent layers, for good, to take packed sequences in this form."""
    for layer in model.modules():
        if isinstance(layer, Sequences):
            vars(layer).update(
                unpack_sequences=partial(_padded, layer.batch_first),
                repack_sequences=partial(_repacked, layer.batch_first),
            )


@contextmanager
def traced_packing() -> Iterator[None]:
    """Let packing and unpacking be traced in this thread."""
    replacements: dict[Any, Any] = {
        rnn.pack_padded_sequence: _pack,
        rnn.pad_packed_sequence: _unpack,
    }
    _TRACING.batches = {}
    try:
        with replaced_in_this_thread(replacements):
            yield
    finally:
        _TRACING.batches = None
