"""Replacements, while tracing, for functions whose shape rule in PyTorch fixes a free size."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gate8.errors import Error


@torch.library.custom_op("gate8::operator", mutates_args=())
def _operator(op: str, attributes: str, x: Tensor, sizes: Sequence[int]) -> Tensor:
    """Stands for a node of gate8's whose result has these sizes. `attributes` is JSON."""
    raise Error("gate8::operator exists only in the traces of gate8.export")


@_operator.register_fake
def _shape_only(op: str, attributes: str, x: Tensor, sizes: Sequence[int]) -> Tensor:
    return x.new_empty(sizes)


def _each(setting: Any, axes: int) -> list[Any]:
    values = list(setting) if isinstance(setting, Sequence) else [setting]
    return values * (axes // len(values))


def _node(op: str, x: Tensor, sizes: Sequence[Any], **attributes: Any) -> Tensor:
    """Pools the last axes to `sizes`, with or without a batch axis."""
    if x.ndim == len(sizes) + 1:
        return _node(op, x.unsqueeze(0), sizes, **attributes)[0]
    pooled: Tensor = _operator(op, json.dumps(attributes), x, [*x.shape[:2], *sizes])
    return pooled


def _windows(
    op: str, axes: int, x: Tensor, settings: Sequence[Any], ceil_mode: bool, **attributes: int
) -> Tensor:
    """`settings` are the kernel, stride, padding and dilation, each as the user wrote it."""
    kernel, stride, padding, dilation = settings
    kernel, padding, dilation = (_each(setting, axes) for setting in (kernel, padding, dilation))
    stride = _each(stride, axes) if isinstance(stride, int) or stride else kernel
    for axis, (window, size) in enumerate(zip(kernel, x.shape[-axes:], strict=True)):
        if isinstance(window, torch.SymInt) and not padding[axis] and window == size:
            x = (x.amax if op == "MaxPool" else x.mean)(axis - axes, keepdim=True)
            kernel, stride = ([*part[:axis], 1, *part[axis + 1 :]] for part in (kernel, stride))
    kernel, stride = ([int(size) for size in part] for part in (kernel, stride))
    if kernel == stride == [1] * axes:
        return x
    sizes = []
    for size, window, step, pad, gap in zip(
        x.shape[-axes:], kernel, stride, padding, dilation, strict=True
    ):
        room = size + 2 * pad - gap * (window - 1) - 1
        # A last window that hangs over the end must still start inside the input.
        last = torch.sym_min(room + step - 1, size + pad - 1) if ceil_mode else room
        sizes.append(last // step + 1)
    placing = {"kernel_shape": kernel, "strides": stride, "dilations": dilation}
    return _node(op, x, sizes, pads=padding * 2, ceil_mode=int(ceil_mode), **placing, **attributes)


def _max_pool(
    axes: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,  # when true, PyTorch calls another function
) -> Tensor:
    return _windows("MaxPool", axes, input, (kernel_size, stride, padding, dilation), ceil_mode)


def _average_pool(
    axes: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if divisor_override is not None:
        return NotImplemented
    settings = kernel_size, stride, padding, 1
    counted = int(count_include_pad)
    return _windows("AveragePool", axes, input, settings, ceil_mode, count_include_pad=counted)


def _adaptive_pool(
    op: str, axes: int, input: Tensor, output_size: Any, return_indices: bool = False
) -> Tensor:
    sizes = _each(output_size, axes)
    if all(size is None or (isinstance(size, int) and size == 1) for size in sizes):
        whole = [axis - axes for axis, size in enumerate(sizes) if size]
        reduce = input.amax if op == "AdaptiveMaxPool" else input.mean
        return reduce(whole, keepdim=True) if whole else input
    sizes = [int(input.shape[a - axes] if size is None else size) for a, size in enumerate(sizes)]
    return _node(op, input, sizes, output_shape=sizes)


def _power_pool(
    axes: int,
    input: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> Any:
    means = _average_pool(axes, input**norm_type, kernel_size, stride, 0, ceil_mode)
    return (means * math.prod(_each(kernel_size, axes))) ** (1 / norm_type)


def _linspace(start: Any, end: Any, steps: Any, **options: Any) -> Any:
    if not any(isinstance(x, torch.SymInt | torch.SymFloat) for x in (start, end, steps)):
        return NotImplemented
    shares = torch.arange(steps) / torch.sym_max(steps - 1, 1)
    return (shares * (end - start) + start).to(options.get("dtype") or torch.float32)


def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Any:
    if dim is None:
        return NotImplemented
    input, indices = input.movedim(dim, -1), indices.movedim(dim, -1)
    common = torch.broadcast_shapes(input.shape[:-1], indices.shape[:-1])
    return input.expand(*common, -1).gather(-1, indices.expand(*common, -1)).movedim(-1, dim)


_POOLS: dict[str, Callable[..., Any]] = {
    "adaptive_avg_pool": partial(_adaptive_pool, "AdaptiveAveragePool"),
    "adaptive_max_pool": partial(_adaptive_pool, "AdaptiveMaxPool"),
    "avg_pool": _average_pool,
    "lp_pool": _power_pool,
    "max_pool": _max_pool,
}
# By the name of PyTorch's function. One that returns NotImplemented leaves the call to PyTorch.
TRACEABLE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    f"{name}{axes}d": partial(pool, axes) for name, pool in _POOLS.items() for axes in (1, 2, 3)
}
TRACEABLE_FUNCTIONS.update(linspace=_linspace, take_along_dim=_take_along_dim)
