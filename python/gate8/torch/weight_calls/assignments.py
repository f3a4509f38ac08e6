"""A quantized weight that the model's code sets, as weight dropout does before each call.

The layer follows: it rounds the new values to nearest, and keeps its ranges. Values that are the
same as last time cost one comparison.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gate8.calibration.quantizer import round_weights
from gate8.graph import Int4, Slot
from gate8.torch import storage
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer

Stored = tuple[Tensor, Tensor]  # a weight's integers and scales


@dataclass(frozen=True)
class Assignment:
    """Values that a weight was set to, and what the layer holds for them."""

    floats: bytearray
    stored: Stored


def stored_now(layer: Layer, weight: str) -> Stored:
    """What the layer holds for a quantized weight."""
    integers, scale = (storage.name_of(layer, weight, slot) for slot in (Slot.WEIGHT, Slot.SCALE))
    return layer.own_tensor(integers), layer.own_tensor(scale)


def is_same(first: Stored, second: Stored) -> bool:
    """Whether they are the very same tensors."""
    return first[0] is second[0] and first[1] is second[1]


def quantized(layer: Layer, weight: str, value: object, last: Assignment | None) -> Assignment:
    """What the layer must hold for `value`: its present tensors, if those stand for it already."""
    held = stored_now(layer, weight)
    with eager.plain_tensors(), eager.untraced():
        floats = _checked(layer, weight, value)
        memory = np.ascontiguousarray(floats.numpy()).data
        if last is not None and is_same(last.stored, held) and last.floats == memory:
            return last
        matrix = storage.unbalanced(layer, weight, floats).contiguous().numpy()
        constant, scales = round_weights(matrix, storage.weight_bits(layer, weight))
        integers = constant.data if isinstance(constant, Int4) else constant
        old_integers, old_scales = (tensor.detach().numpy() for tensor in held)
    if np.array_equal(integers, old_integers) and np.array_equal(scales, old_scales):
        return Assignment(bytearray(memory), held)
    if eager.is_capturing():
        raise storage.varying_weight(layer, weight)
    with torch.inference_mode(False):
        scale = nn.Parameter(torch.from_numpy(scales), held[1].requires_grad)
        return Assignment(bytearray(memory), (torch.from_numpy(integers), scale))


def _checked(layer: Layer, weight: str, value: object) -> Tensor:
    shape = layer.weight_shapes[weight]
    if not isinstance(value, Tensor) or value.shape != shape or not value.is_cpu:
        raise layer.layer_error(f"{weight} must be set to a tensor of shape {shape} on the CPU.")
    if eager.is_capturing() and eager.is_traced(value):
        raise storage.varying_weight(layer, weight)
    return value.detach().float()
