"""Runs a layer where the model passes its weight to the layer's own function.

A causal convolution, say, is often an `nn.Conv1d` whose `forward` calls `F.conv1d` itself. Each
function here takes PyTorch's arguments, and gives None if the layer would compute something else.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional

from gate8.torch.layers import convolution, embedding, linear
from gate8.torch.weight_calls import user_code


def _owner(weight: Tensor, *families: type) -> Any:
    """The layer whose weight this is, unchanged, if it is of one of the families."""
    origin = vars(weight).get("origin")
    if origin is None or origin.noisy:
        return None
    source = origin.sources[0]
    is_own = source.parameter is None and origin.recipe == source.origin.recipe
    return source.layer if is_own and isinstance(source.layer, families) else None


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    layer = _owner(weight, convolution.Conv1d, convolution.Conv2d)
    if layer is None or bias is not layer.bias or groups != layer.groups:
        return None
    if not user_code.is_running():
        return None
    for given, own in ((stride, layer.stride), (dilation, layer.dilation)):
        if ((given,) * len(own) if isinstance(given, int) else tuple(given)) != tuple(own):
            return None
    result: Tensor | None = layer.convolve_with(input, padding)
    return result


def _multiply(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """For a subclass's own `forward`. Any other `F.linear` is a call with its own input range."""
    layer = _owner(weight, linear.Linear)
    if layer is None or bias is not layer.bias or user_code.is_library(layer.float_class):
        return None
    return layer.run_graph(input)[0] if user_code.is_running() else None


def _look_up(input: Tensor, weight: Tensor, **settings: Any) -> Tensor | None:
    layer = _owner(weight, embedding.Embedding)
    if layer is None or any(getattr(layer, name) != value for name, value in settings.items()):
        return None
    return layer.run_graph(input)[0] if user_code.is_running() else None


RUNNERS: dict[Any, Callable[..., Tensor | None]] = {
    functional.conv1d: _convolve,
    functional.conv2d: _convolve,
    functional.embedding: _look_up,
    functional.linear: _multiply,
}
