"""Fake quantization in torch operations: floats that hold what the integers would stand for."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gate8._core import ACTIVATION16_MAX, SCALE_FLOOR, WEIGHT_LIMITS
from gate8.torch.internals import eager


class _Substitute(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, source: Tensor, value: Tensor, passes: Tensor | None) -> Tensor:
        context.passes = passes
        return value.detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return gradient if context.passes is None else gradient * context.passes, None, None


_substitute = eager.direct_apply(_Substitute)


def straight_through(source: Tensor, value: Tensor, passes: Tensor | None = None) -> Tensor:
    """`value`, whose gradient goes to `source` unchanged wherever `passes` is true."""
    if not (source.requires_grad and torch.is_grad_enabled()):
        return value
    result: Tensor = _substitute(source, value, passes)
    return result


def round_weight(weight: Tensor, bits: int) -> Tensor:
    """Rounds to nearest, with a scale for each index of the first axis."""
    if bits == 32:
        return weight
    largest = weight.abs().amax(tuple(range(1, weight.dim())), keepdim=True)
    scale = (largest / WEIGHT_LIMITS[bits]).clamp_min(SCALE_FLOOR)
    return (weight / scale).round_().mul_(scale)


@dataclass(frozen=True)
class Activations:
    """How the rows that enter one product are rounded. 32 bits leaves them as they are."""

    bits: int
    static: tuple[float, float] | None = None  # the scale and zero point; None: those of each row
    balance: Tensor | None = field(default=None, compare=False)  # by channel; it comes first

    def span(self) -> tuple[float, float]:
        """What the least and the greatest integer stand for. The scale is static."""
        assert self.static is not None
        (scale, zero_point), (least, greatest) = self.static, self._integers()
        return (least - zero_point) * scale, (greatest - zero_point) * scale

    def balanced(self, x: Tensor, axis: int = -1) -> Tensor:
        """`x` as it is rounded. Its channels lie along `axis`."""
        return x if self.balance is None else x * self._factors(x, axis)

    def bounds(self) -> tuple[float, float]:
        """What lies beyond these, once balanced, is clipped."""
        if self.static is None:
            return -math.inf, math.inf
        (scale, zero_point), (least, greatest) = self.static, self._integers()
        return (least - zero_point - 0.5) * scale, (greatest - zero_point + 0.5) * scale

    def unclipped(self, x: Tensor, axis: int = -1) -> Tensor | None:
        """Where gradients pass; None for everywhere."""
        if self.static is None:
            return None
        (low, high), x = self.bounds(), self.balanced(x.detach(), axis)
        return (x >= low).logical_and_(x <= high)

    def values(self, x: Tensor, axis: int = -1) -> Tensor:
        """`x` rounded, with no gradient. A row lies along `axis`."""
        x = x.detach()
        if self.bits == 32 or not x.numel():
            return x
        (least, greatest), x = self._integers(), self.balanced(x, axis)
        scale, zero_point = self.static or self._dynamic(x, axis)
        x = (x / scale).round_().clamp_(least - zero_point, greatest - zero_point).mul_(scale)
        return x if self.balance is None else x.div_(self._factors(x, axis))

    def __call__(self, x: Tensor, axis: int = -1) -> Tensor:
        """`x` rounded, with a gradient that passes straight through."""
        if self.bits == 32:
            return x
        return straight_through(
            x, self.values(x, axis), self.unclipped(x, axis) if x.requires_grad else None
        )

    def _factors(self, x: Tensor, axis: int) -> Tensor:
        """The groups of a convolution share one balance."""
        assert self.balance is not None
        factors = self.balance.repeat(x.shape[axis] // len(self.balance))
        return factors.view(-1, *[1] * (x.dim() - 1 - axis % x.dim()))

    def _integers(self) -> tuple[int, int]:
        return (-128, 127) if self.bits == 8 else (-ACTIVATION16_MAX, ACTIVATION16_MAX)

    def _dynamic(self, x: Tensor, axis: int) -> tuple[Any, Any]:
        low = x.amin(axis, keepdim=True).clamp_max_(0)
        high = x.amax(axis, keepdim=True).clamp_min_(0)
        if self.bits == 16:
            return (torch.maximum(-low, high) / ACTIVATION16_MAX).clamp_min_(SCALE_FLOOR), 0
        scale = ((high - low) / 255).clamp_min_(SCALE_FLOOR)
        return scale, (-low / scale).round_() - 128
