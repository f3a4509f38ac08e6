"""The integers of a sparse weight in a `state_dict`, which holds only the blocks that are kept.

They keep their key, and become uint8 of shape (1, n): the bits of a weight, and then the mask and
the blocks of a sparse tensor in a .g8 file. Dense integers never have that dtype with two axes.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gate8 import _core
from gate8.graph import Slot
from gate8.torch import storage
from gate8.torch.abstract_layer import AbstractLayer


def compress(layer: AbstractLayer, checkpoint: dict[str, Any], prefix: str) -> None:
    """For a checkpoint that the layer has just written to."""
    for weight, key, integers in _integers(layer, checkpoint, prefix):
        if integers.is_meta or layer.tied_layers:  # a tied weight is stored once, as it is
            continue
        bits = storage.weight_bits(layer, weight)
        dense = integers.numpy(force=True).tobytes()
        if sparse := _core.sparsity.compress(dense, bits, *_matrix_shape(layer, weight)):
            checkpoint[key] = torch.frombuffer(bytearray([bits]) + sparse, dtype=torch.uint8)[None]


def expand(layer: AbstractLayer, checkpoint: dict[str, Any], prefix: str) -> None:
    """For a checkpoint that the layer is about to read."""
    for weight, key, integers in _integers(layer, checkpoint, prefix):
        if integers.dtype != torch.uint8 or integers.dim() != 2:
            continue
        data, dense = integers.numpy(force=True).tobytes(), None
        if data and data[0] in (4, 8, 16):
            dense = _core.sparsity.expand(data[1:], data[0], *_matrix_shape(layer, weight))
        if dense is None:
            raise layer.layer_error(
                f"the checkpoint's sparse {weight} does not fit. Load one that this model saved."
            )
        shape = (-1,) if data[0] == 4 else storage.stored_shape(layer, weight)
        checkpoint[key] = torch.from_numpy(dense).view(shape)


def _integers(
    layer: AbstractLayer, checkpoint: dict[str, Any], prefix: str
) -> Iterator[tuple[str, str, Tensor]]:
    for weight in layer.weight_shapes:
        key = prefix + storage.name_of(layer, weight, Slot.WEIGHT)
        if isinstance(integers := checkpoint.get(key), Tensor):
            yield weight, key, integers


def _matrix_shape(layer: AbstractLayer, weight: str) -> tuple[int, int]:
    outputs, *inputs = storage.stored_shape(layer, weight)
    return outputs, math.prod(inputs)
