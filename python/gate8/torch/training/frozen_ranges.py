"""Warns of training that goes on in eval mode, where ranges stand still, while they clip."""

from collections.abc import Sequence

from torch import Tensor

from gate8.errors import warn
from gate8.torch.training.rounding import Activations

_STEPS = 2  # of the optimizer, with no call in train mode between them
_CLIPPED_SHARE = 1e-3  # of the energy of a product's inputs: 30 dB


class FrozenRangeAlarm:
    """The layers of one model share one, so that it warns once."""

    def __init__(self) -> None:
        self.has_warned = False
        self._seen: dict[str, tuple[float, int]] = {}  # a layer's sum of weights, and its changes

    def reset(self, layer_name: str) -> None:
        """The layer has run in train mode."""
        self._seen.pop(layer_name, None)

    def is_training(self, layer_name: str, weights: Sequence[Tensor]) -> bool:
        """For a call in eval mode, with gradients: whether steps have been taken in that mode.

        A layer whose own weights are frozen cannot tell, and goes by the others.
        """
        total = sum(float(weight.detach().sum()) for weight in weights)
        last, changes = self._seen.get(layer_name, (total, 0))
        self._seen[layer_name] = total, changes + (total != last)
        return any(changes >= _STEPS for _, changes in self._seen.values())

    def check(self, layer_name: str, inputs: Sequence[Tensor], rounding: Activations) -> None:
        """`inputs` have been balanced."""
        low, high = rounding.bounds()
        lost = sum(float((x - x.clamp(low, high)).square().sum()) for x in inputs)
        if self.has_warned or not lost > _CLIPPED_SHARE * sum(
            float(x.square().sum()) for x in inputs
        ):
            return
        self.has_warned = True
        warn(
            f"{layer_name}: training goes on in eval mode, where the ranges stand still, and they "
            "now clip its inputs. Call model.train() before each epoch: model.eval() changes the "
            "model itself, and gate8.convert does not need it."
        )
