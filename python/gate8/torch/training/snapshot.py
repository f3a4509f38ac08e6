"""A tensor as it was at one moment, with all that is computed from it between optimizer steps."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gate8 import _core
from gate8.calibration.quantizer import round_weights
from gate8.graph import Array, Constant
from gate8.torch import storage


class Snapshot:
    """`layout` takes the tensor to the operator's layout, and `bits` says how to round it.

    It is compared by content: writes through `.data`, and BatchNorm's, leave no other trace.
    """

    def __init__(self, tensor: Tensor, bits: int, layout: Callable[[Tensor], Tensor]) -> None:
        array = _dense(tensor)
        self._shape = array.shape
        self._bytes = bytearray(array.data)
        copied = np.frombuffer(self._bytes, np.float32).reshape(array.shape)
        with torch.inference_mode(False):  # a later call, with gradients, may use this snapshot
            self._floats = layout(torch.from_numpy(copied)).contiguous()
        self.constant: Constant = self._floats.numpy()
        self.scale: Array | None = None
        if bits != 32:
            self.constant, self.scale = round_weights(self._floats.numpy(), bits)

    def matches(self, tensor: Tensor) -> bool:
        return tensor.shape == self._shape and self._bytes == _dense(tensor).data

    @cached_property
    def values(self) -> Tensor:
        """The floats that `constant` stands for, in the operator's layout."""
        if self.scale is None:
            return self._floats
        integers, scale = storage.to_tensor(self.constant), torch.from_numpy(self.scale)
        with torch.inference_mode(False):
            return storage.to_floats(integers, scale, tuple(self._floats.shape))

    @cached_property
    def transposed(self) -> "_core.TransposedWeight":
        """`values`, packed for the backward pass through time."""
        return _core.training.transpose(self.values.numpy())


def _dense(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True))
