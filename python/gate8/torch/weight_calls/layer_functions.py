"""Serves the functions of layers, where the model passes them a layer's weight itself.

A causal convolution, say, is often an `nn.Conv1d` whose `forward` calls `F.conv1d`. With the
layer's own weight and settings the layer runs. Each function here takes PyTorch's arguments, and
gives None to leave the call to PyTorch.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional

from gate8.torch.deferred import WeightLike, resolved
from gate8.torch.layers import convolution, embedding, linear
from gate8.torch.weight_calls import user_code
from gate8.torch.weight_calls.layout import Layout, Window
from gate8.torch.weight_calls.origins import Tracked

# The settings of a table that change only its gradients.
_FOR_GRADIENTS = frozenset({"padding_idx", "scale_grad_by_freq", "sparse"})


def _layer_of(weight: Tensor, *families: type) -> Any:
    """The layer whose weight this is, unchanged, if it is of one of the families."""
    if not isinstance(weight, Tracked) or weight.origin.noisy:
        return None
    source = weight.origin.sources[0]
    is_own = weight.origin.recipe == source.origin.recipe
    return source.layer if is_own and isinstance(source.layer, families) else None


def _per_axis(setting: Any, axes: int) -> tuple[int, ...]:
    values = (setting,) if isinstance(setting, int) else tuple(setting)
    return values * (axes // len(values))


def _convolve(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    if not _are_fixed(stride, padding, dilation, groups):
        return None
    stride, dilation = _per_axis(stride, axes), _per_axis(dilation, axes)
    layer = _layer_of(weight, convolution.Conv1d, convolution.Conv2d)
    if layer is not None and bias is layer.bias and user_code.is_running():
        own = _per_axis(layer.stride, axes), _per_axis(layer.dilation, axes), layer.groups
        if (stride, dilation, groups) == own:
            result: Tensor | None = layer.convolve_with(input, padding)
            if result is not None:
                return result
    padding = padding if isinstance(padding, str) else _per_axis(padding, axes)
    return _call(input, weight, bias, Window(stride, padding, dilation, groups, None))


def _convolve_transposed(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor | None:
    if not _are_fixed(stride, padding, dilation, output_padding, groups):
        return None
    stride, padding, dilation, output_padding = (
        _per_axis(setting, axes) for setting in (stride, padding, dilation, output_padding)
    )
    return _call(input, weight, bias, Window(stride, padding, dilation, groups, output_padding))


def _are_fixed(*settings: Any) -> bool:
    """Whether none is a symbol or a tensor."""
    values = (x for one in settings for x in (one if isinstance(one, list | tuple) else [one]))
    return all(type(value) in (int, str) for value in values)


def _call(input: Tensor, weight: Tensor, bias: Tensor | None, window: Window) -> Tensor | None:
    """A convolution with a layer of its own, since its weight comes from that of another layer."""
    if not isinstance(weight, Tracked) or isinstance(input, Tracked):
        return None
    sources, axes = weight.origin.sources, len(window.stride)
    if weight.dim() != axes + 2 or not any(source.layer for source in sources):
        return None
    layout = Layout(tuple(weight.shape), "", window=window)
    layer = sources[0].layer_for(weight, layout, "Conv")
    if layer is None:
        return None
    result = layer.run_with(input, resolved(weight) if weight.origin.noisy else None)
    if bias is None:
        return result
    bias = bias.as_operand() if isinstance(bias, WeightLike) else bias
    return result + bias.view(-1, *[1] * axes)


def _multiply(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """For a subclass's own `forward`. Any other `F.linear` is a call with its own input range."""
    layer = _layer_of(weight, linear.Linear)
    if (
        layer is None
        or bias is not layer.bias
        or user_code.is_library(getattr(layer, "float_class", type(layer)))
    ):
        return None
    return layer.run_graph(input)[0] if user_code.is_running() else None


def _look_up(input: Tensor, weight: Tensor, **settings: Any) -> Tensor | None:
    layer = _layer_of(weight, embedding.Embedding)
    if layer is None:
        return None
    differing = {name for name, value in settings.items() if getattr(layer, name) != value}
    if differing - _FOR_GRADIENTS or (differing and not layer.is_quantized()):
        return None
    return layer.run_graph(input)[0] if user_code.is_running() else None


RUNNERS: dict[Any, Callable[..., Tensor | None]] = {
    functional.conv1d: partial(_convolve, 1),
    functional.conv2d: partial(_convolve, 2),
    functional.conv_transpose1d: partial(_convolve_transposed, 1),
    functional.conv_transpose2d: partial(_convolve_transposed, 2),
    functional.embedding: _look_up,
    functional.linear: _multiply,
}
