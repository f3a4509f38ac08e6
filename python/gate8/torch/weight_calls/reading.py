"""What `layer.weight` gives the model's own code: a tensor whose values are fetched on demand.

So asking a quantized table for its device builds no floats, and nor does a product that a call
layer serves. And it is noticed when a weight goes to TorchScript, which calls no
`__torch_function__`.
"""

from typing import Any, Protocol

import torch
from torch import Tensor

from gate8.torch.deferred import Deferred
from gate8.torch.internals import eager
from gate8.torch.weight_calls import tensors
from gate8.torch.weight_calls.origins import Origin, Tracked


class Readable(Protocol):
    """A layer's weight: see `weights.Source`."""

    origin: Origin
    leaves_python: bool

    def read(self) -> Tensor: ...

    def rounded_values(self) -> Tensor: ...


class DeferredWeight(Deferred, Tracked):
    """Stands for the values of a quantized weight, or for the parameter of a layer in QAT."""

    source: Readable
    stored: tuple[Tensor, Tensor] | None = None  # the integers and scales, when it was read
    old_values: Tensor | None = None  # once the layer has been given others

    @staticmethod
    def of(source: Readable, shape: tuple[int, ...], device: torch.device) -> "DeferredWeight":
        weight = DeferredWeight.of_shape(shape, device)
        weight.source, weight.origin = source, source.origin
        return weight

    @staticmethod
    def in_training(source: Readable, parameter: Tensor) -> Tensor:
        """One whose gradient goes to the parameter."""
        with eager.plain_tensors():
            weight: Tensor = _stand_for(parameter, source)
            return weight

    def resolve(self) -> Tensor:
        return self.source.read() if self.old_values is None else self.old_values

    def values_below_python(self) -> Tensor:
        self.source.leaves_python = True
        with eager.plain_tensors(), torch.no_grad():
            values = self.source.rounded_values() if self.old_values is None else self.old_values
            return values.detach()

    def keep_values(self) -> None:
        """The layer is about to get other integers."""
        with eager.plain_tensors():
            self.old_values = self.source.read().detach()
        self.origin = Origin(None, self.origin.sources)

    @classmethod
    def compute(cls, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return tensors.serve(function, args, kwargs)


class _StandFor(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, parameter: Tensor, source: Readable) -> Tensor:
        return DeferredWeight.of(source, tuple(parameter.shape), parameter.device)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return gradient, None


_stand_for = eager.direct_apply(_StandFor)
