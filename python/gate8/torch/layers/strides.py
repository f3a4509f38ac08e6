"""The order in memory of what PyTorch's layers return, on which a later `view` may rely.

The engine's results are contiguous. An exported graph has no strides, so they stay so in a capture.
"""

from torch import Tensor

from gate8.torch.internals.eager import is_capturing


def is_channels_last(x: Tensor) -> bool:
    """Whether a convolution or BatchNorm of `x` lies with its channels innermost."""
    if x.dim() != 4 or is_capturing() or x.is_contiguous():
        return False
    batch, channels, height, width = x.stride()
    return 0 < channels < width <= height <= batch


def steps_outermost(x: Tensor) -> Tensor:
    """A tensor of (batch, steps, ...) that lies in memory as one of (steps, batch, ...) does."""
    if is_capturing() or x.shape[0] == 1:
        return x
    return x.transpose(0, 1).contiguous().transpose(0, 1)
