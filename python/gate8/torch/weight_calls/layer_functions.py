"""Runs a layer where the model passes its weight to the layer's own function.

A causal convolution, say, is often an `nn.Conv1d` whose `forward` calls `F.conv1d` itself. Each
function here takes PyTorch's arguments, and gives None if the layer would compute something else.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional

from gate8.torch.layers import convolution, embedding
from gate8.torch.weight_calls import recipes, user_code


def _owner(weight: Tensor, *families: type) -> Any:
    """The layer whose weight this is, unchanged, if it is of one of the families."""
    origin = vars(weight).get("origin")
    if origin is None or origin.noisy:
        return None
    source = origin.sources[0]
    is_own = source.parameter is None and origin.recipe == recipes.of_weight(source.name)
    fits = is_own and isinstance(source.layer, families)
    return source.layer if fits and user_code.is_running() else None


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
    for given, own in ((stride, layer.stride), (dilation, layer.dilation)):
        if ((given,) * len(own) if isinstance(given, int) else tuple(given)) != tuple(own):
            return None
    result: Tensor | None = layer.convolve_with(input, padding)
    return result


def _look_up(input: Tensor, weight: Tensor, **settings: Any) -> Tensor | None:
    layer = _owner(weight, embedding.Embedding)
    if layer is None or any(getattr(layer, name) != value for name, value in settings.items()):
        return None
    result: Tensor = layer.run_graph(input)[0]
    return result


RUNNERS: dict[Any, Callable[..., Tensor | None]] = {
    functional.conv1d: _convolve,
    functional.conv2d: _convolve,
    functional.embedding: _look_up,
}
