"""A tensor as it was at one moment, with all that is computed from it between optimizer steps."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gate8 import _core
from gate8.calibration.quantizer import round_weights
from gate8.graph import Array, Constant
from gate8.torch import storage
from gate8.torch.training import masks
from gate8.torch.training.buffers import Fit


class Snapshot:
    """`layout` takes the tensor to the operator's layout, and `bits` and `fit` say how to round it.

    `mask` prunes it first. It is compared by content: writes through `.data`, and BatchNorm's,
    leave no other trace.
    """

    def __init__(
        self,
        tensor: Tensor,
        bits: int,
        layout: Callable[[Tensor], Tensor],
        fit: Fit | None = None,
        mask: Tensor | None = None,
    ) -> None:
        self.fit = fit
        self._mask = _bytes_of(mask)
        self._fit = fit = fit and fit.on_cpu()
        array = _dense(tensor)
        self._shape = array.shape
        self._bytes = bytearray(array.data)
        copied = np.frombuffer(self._bytes, np.float32).reshape(array.shape)
        with _outside_inference():
            self._floats = masks.apply(mask, layout(torch.from_numpy(copied))).contiguous()
        self.constant: Constant = self._floats.numpy()
        self.scale: Array | None = None
        if bits != 32:
            fitted = fit.apply(self._floats).contiguous() if fit else self._floats
            self.constant, self.scale = round_weights(fitted.numpy(), bits)

    def matches(self, tensor: Tensor, mask: Tensor | None) -> bool:
        same_shape = tensor.shape == self._shape
        return same_shape and self._mask == _bytes_of(mask) and self._bytes == _dense(tensor).data

    @cached_property
    def values(self) -> Tensor:
        """The floats that `constant` stands for, in the operator's layout."""
        if self.scale is None:
            return self._floats
        if isinstance(self.constant, np.ndarray) and self._fit is None:  # quicker than PyTorch
            floats = self.constant * self.scale.reshape(-1, *[1] * (self.constant.ndim - 1))
            with _outside_inference():
                return torch.from_numpy(floats)
        integers, scale = storage.to_tensor(self.constant), torch.from_numpy(self.scale)
        with _outside_inference():
            rounded = storage.to_floats(integers, scale, tuple(self._floats.shape))
            return self._fit.undo_balance(rounded) if self._fit else rounded

    @cached_property
    def transposed(self) -> "_core.TransposedWeight":
        """`values`, packed for the backward pass through time."""
        return _core.training.transpose(self.values.numpy())


def _outside_inference() -> AbstractContextManager[object]:
    """A later call, with gradients, may use a snapshot's tensors."""
    return torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()


def _bytes_of(mask: Tensor | None) -> bytes | None:
    return None if mask is None else _dense(mask).tobytes()


def _dense(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True))
