"""How the range of a product's inputs follows the data. A range of (0, 0) has seen nothing yet."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from gate8.calibration.quantizer import static_quantizer

Range = tuple[float, float]
EMPTY = (0.0, 0.0)

# Clipping costs more than a range that is a little wide, so a bound moves out faster than in.
_GROWTH = 0.25
_SHRINKAGE = 0.02
# These many calls are all covered in full: a range that is built on less is a guess.
_FIRST_CALLS = 32
# A call with fewer rows says less about the range, as one frame of a stream does, and counts less.
_FULL_ROWS = 32
# One wild batch counts as no more than this many times the range.
_WILDEST = 2.0
# The quantizer takes bounds of this many bits, so that most calls need no new engine.
_BOUND_BITS = 6


def extremes(tensors: Sequence[Tensor]) -> Range | None:
    """The range of these and zero; None if any value is not finite."""
    bounds = [float(bound) for x in tensors if x.numel() for bound in torch.aminmax(x.detach())]
    return (min([0.0, *bounds]), max([0.0, *bounds])) if math.isfinite(sum(bounds)) else None


def follow(known: Range, observed: Range, rows: int, calls: int) -> Range:
    """The range after one more call. `calls` counts those so far."""
    if EMPTY in (known, observed):
        return min(known[0], observed[0]), max(known[1], observed[1])
    wildest = _WILDEST * (known[1] - known[0])
    growth = _GROWTH if calls > _FIRST_CALLS else 1.0
    shrinkage = _SHRINKAGE * min(1.0, rows / _FULL_ROWS)

    def move(size: float, target: float) -> float:
        return size + (min(target, wildest) - size) * (growth if target > size else shrinkage)

    return -move(-known[0], -observed[0]), move(known[1], observed[1])


def quantizer(known: Range, bits: int) -> tuple[float, float] | None:
    """The scale and zero point for a range; None if it has seen nothing."""
    if known == EMPTY:
        return None
    _, exponent = math.frexp(max(-known[0], known[1]))
    unit = math.ldexp(1.0, exponent - _BOUND_BITS)
    return _quantizer(math.floor(known[0] / unit) * unit, math.ceil(known[1] / unit) * unit, bits)


@lru_cache(maxsize=4096)
def _quantizer(low: float, high: float, bits: int) -> tuple[float, float]:
    scale, zero_point = static_quantizer(low, high, bits).tolist()
    return scale, zero_point
