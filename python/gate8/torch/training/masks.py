"""Which blocks of a weight QAT keeps: `qat_mask_n`, for the layer's weight at position `n`.

A mask has one number for each block of the operator's layout, 1 if it is kept. It is float, so that
averaging checkpoints does it no harm.
"""

import torch
from torch import Tensor
from torch.nn import functional

from gate8 import _core
from gate8.torch.abstract_layer import AbstractLayer
from gate8.torch.internals import eager

CALLS = "qat_pruning_calls"  # of the model in train mode; the first pruned layer holds it
_OUTPUTS, _INPUTS = _core.sparsity.BLOCK_OUTPUTS, _core.sparsity.BLOCK_INPUTS


def mask_name(layer: AbstractLayer, weight: str) -> str:
    return f"qat_mask_{list(layer.weight_shapes).index(weight)}"


def buffer_names(layer: AbstractLayer) -> list[str]:
    """Those that pruning has given the layer."""
    names = [CALLS, *(mask_name(layer, weight) for weight in layer.weight_shapes)]
    return [name for name in names if name in eager.own_buffers(layer)]


def block_energies(stored: Tensor) -> Tensor:
    """The sum of squares in each block, in a mask's shape."""
    squares = stored.flatten(1).double().square()
    outputs, inputs = squares.shape
    squares = functional.pad(squares, (0, -inputs % _INPUTS, 0, -outputs % _OUTPUTS))
    return squares.reshape(-1, _OUTPUTS, squares.shape[1] // _INPUTS, _INPUTS).sum((1, 3))


def apply(mask: Tensor | None, stored: Tensor) -> Tensor:
    """The weight with zeros in the blocks that are pruned."""
    if mask is None:
        return stored
    blocks = mask.to(stored.device) > 0.5
    kept = blocks.repeat_interleave(_OUTPUTS, 0).repeat_interleave(_INPUTS, 1)
    return torch.where(kept[: len(stored), : stored[0].numel()].reshape(stored.shape), stored, 0)
