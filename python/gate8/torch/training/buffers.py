"""The buffers that a layer has in QAT, so that a checkpoint resumes exactly.

- `qat_precision`: the index of the scheme in `_SCHEMES`, and the bits of weights and activations;
  a row of those for each weight, if they differ;
- `qat_ranges`: the range of the inputs of each weight's product, times `qat_range_weight`;
- `qat_range_weight`: 0 before any data, and 1 after. A moving average of the model that began
  before the data has less, and dividing by it takes the first, empty ranges out of the average;
- `qat_uses`: how often, in train mode or calibration, the layer ran and its weight was read.

After calibration, the weight at position `n` also has its `Fit`, as `qat_offset_n` and
`qat_balance_n`. Pruning adds those of `masks`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gate8.options import FLOAT, Precision
from gate8.torch.abstract_layer import AbstractLayer
from gate8.torch.internals import eager
from gate8.torch.training import masks
from gate8.torch.training.ranges import Range

PRECISION, RANGES, USES = "qat_precision", "qat_ranges", "qat_uses"
RANGE_WEIGHT = "qat_range_weight"
CALLS, READS = range(2)  # in `qat_uses`
_SCHEMES = ("dynamic", "static", "float")


@dataclass(frozen=True)
class Fit:
    """What calibration adds to the rounding of one weight, in the operator's layout."""

    # Moves each weight to the integer that suits the data, so that the parameter need not change.
    offset: Tensor
    balance: Tensor | None  # multiplies each input that a sum takes, and divides its weights

    def apply(self, stored: Tensor) -> Tensor:
        """What is to be rounded. A zero stays, since it may have been pruned."""
        moved = torch.where(stored == 0, stored, stored + self.offset)
        return moved if self.balance is None else moved / self.balance_for(stored)

    def undo_balance(self, rounded: Tensor) -> Tensor:
        """The weights that the inputs in effect meet."""
        return rounded if self.balance is None else rounded * self.balance_for(rounded)

    def balance_for(self, stored: Tensor) -> Tensor:
        """In a shape that broadcasts."""
        assert self.balance is not None
        spans_taps = len(self.balance) == stored[0].numel()
        return self.balance.view(stored.shape[1:] if spans_taps else -1)

    def on_cpu(self) -> "Fit":
        return Fit(self.offset.cpu(), None if self.balance is None else self.balance.cpu())

    def channel_balance(self) -> Tensor | None:
        """One factor for each input channel: of a convolution's taps, the largest."""
        if self.balance is None:
            return None
        return self.balance.view(-1, self.offset.shape[-1]).amax(0)


def add_buffers(layer: AbstractLayer, precisions: Sequence[Precision]) -> None:
    """Those of a layer that has seen no data."""
    like = layer.own_tensor(next(iter(layer.weight_shapes))).detach()
    eager.own_buffers(layer).update(
        {
            PRECISION: _encode(precisions, like),
            RANGES: like.new_zeros(len(layer.weight_shapes), 2),
            RANGE_WEIGHT: like.new_zeros(1),
            USES: like.new_zeros(2, dtype=torch.int64),
        }
    )


def remove_buffers(layer: AbstractLayer) -> None:
    """All of them."""
    optional = *_all_fit_names(layer), *masks.buffer_names(layer)
    for name in (PRECISION, RANGES, RANGE_WEIGHT, USES, *optional):
        eager.own_buffers(layer).pop(name, None)


def count_use(layer: AbstractLayer, kind: int) -> int:
    """Adds one to the `CALLS` or the `READS`, and returns their number."""
    uses = layer.own_tensor(USES)
    counts: Any = uses.numpy() if uses.is_cpu else uses  # NumPy takes a tenth of the time
    counts[kind] += 1
    return int(counts[kind])


def read_ranges(layer: AbstractLayer) -> list[Range]:
    """For each weight."""
    held = eager.own_buffers(layer).get(RANGE_WEIGHT)  # a pickle of release 0.1 has none
    weight = (1 if held is None else held.item()) or 1
    return [(low / weight, high / weight) for low, high in layer.own_tensor(RANGES).tolist()]


def write_ranges(layer: AbstractLayer, ranges: Sequence[Range]) -> None:
    """For each weight."""
    layer.own_tensor(RANGES).copy_(torch.tensor(ranges, dtype=torch.float32, device="cpu"))
    if (weight := eager.own_buffers(layer).get(RANGE_WEIGHT)) is not None:
        weight.fill_(1)


def fit_names(position: int) -> tuple[str, str]:
    """Of the offset and the balance of the layer's weight at this position."""
    return f"qat_offset_{position}", f"qat_balance_{position}"


def follow_checkpoint(
    layer: AbstractLayer, checkpoint: dict[str, Any], prefix: str
) -> list[Precision] | None:
    """Makes the buffers and a checkpoint agree. Returns its precisions, if it has any."""
    own = eager.own_buffers(layer)
    for name in masks.buffer_names(layer):  # pruning may start from a dense checkpoint
        checkpoint.setdefault(prefix + name, own[name])
    if not any(prefix + name in checkpoint for name in (PRECISION, RANGES, USES)):
        _follow_float_checkpoint(layer, checkpoint, prefix)
        return None
    if prefix + PRECISION not in checkpoint:
        return None
    precisions = _decode(layer, checkpoint[prefix + PRECISION])
    fits = _checked_fits(layer, checkpoint, prefix)
    like = layer.own_tensor(RANGES)
    with torch.inference_mode(False):
        own[PRECISION] = _encode(precisions, like)
        own[RANGE_WEIGHT] = like.new_zeros(1)
        for name in _all_fit_names(layer):
            own.pop(name, None)
        own.update({name: like.new_zeros(saved.shape) for name, saved in fits.items()})
    if prefix + RANGE_WEIGHT not in checkpoint:  # release 0.1 wrote it
        checkpoint[prefix + RANGE_WEIGHT] = own[RANGE_WEIGHT]
    return precisions


def _follow_float_checkpoint(layer: AbstractLayer, checkpoint: dict[str, Any], prefix: str) -> None:
    """Precision, ranges and balance stay. An offset suits only the weights that it was made for."""
    own = eager.own_buffers(layer)
    for name in (PRECISION, RANGES, RANGE_WEIGHT, USES, *_all_fit_names(layer)):
        if (tensor := own.get(name)) is not None:
            checkpoint[prefix + name] = tensor
    with eager.plain_tensors():
        changes = any(
            isinstance(saved := checkpoint.get(prefix + name), Tensor)
            and not torch.equal(saved.to(parameter), parameter)
            for name, parameter in layer.named_parameters()
        )
    for position in range(len(layer.weight_shapes)) if changes else ():
        name, _ = fit_names(position)
        if (offset := own.get(name)) is not None:
            checkpoint[prefix + name] = torch.zeros_like(offset)


def _all_fit_names(layer: AbstractLayer) -> list[str]:
    return [name for position in range(len(layer.weight_shapes)) for name in fit_names(position)]


def _checked_fits(
    layer: AbstractLayer, checkpoint: dict[str, Any], prefix: str
) -> dict[str, Tensor]:
    fits: dict[str, Tensor] = {}
    for position, shape in enumerate(layer.weight_shapes.values()):
        names = fit_names(position)
        match [checkpoint.get(prefix + name) for name in names]:
            case [None, None]:
                continue
            case [Tensor() as offset, Tensor() as balance]:
                stored = layer.to_stored_layout(torch.empty(shape, device="meta"))
                depths = (stored[0].numel(),), (stored.shape[-1],)
                if offset.shape == stored.shape and balance.shape in depths:
                    fits |= dict(zip(names, (offset, balance), strict=True))
                    continue
        raise layer.layer_error(
            f"the checkpoint's {' and '.join(names)} do not fit. Load one that this model saved."
        )
    return fits


def _encode(precisions: Sequence[Precision], like: Tensor) -> Tensor:
    rows = [[_SCHEMES.index(one.scheme), one.weights, one.activations] for one in precisions]
    return like.new_tensor(rows[0] if len(set(precisions)) == 1 else rows)


def _decode(layer: AbstractLayer, code: object) -> list[Precision]:
    """The code is float, and is rounded here, so that averaging checkpoints does it no harm."""
    count = len(layer.weight_shapes)
    precisions = []
    if isinstance(code, Tensor) and code.shape in ((3,), (count, 3)):
        for numbers in code.float().round().expand(count, 3).tolist():
            match numbers:
                case [2, 32, 32]:
                    precisions.append(FLOAT)
                case [0 | 1 as scheme, 4 | 8 | 16 as weights, 8 | 16 as activations]:
                    precisions.append(
                        Precision(_SCHEMES[int(scheme)], int(weights), int(activations))
                    )
    if len(precisions) != count:
        raise layer.layer_error(
            f"the checkpoint's {PRECISION} is damaged. Load one that a QAT model saved."
        )
    return precisions
