"""Replacements, while tracing, for functions that would turn a free size into a plain number."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gate8.containers import leaves
from gate8.torch.internals.size_node import SYMBOLIC

_LIBRARY = torch.library.Library("gate8", "FRAGMENT")
_LIBRARY.define("operator(str op, str attributes, Tensor x, SymInt[] sizes) -> Tensor")


@torch.library.impl(_LIBRARY, "operator", "CPU")
def _pool(op: str, attributes: str, x: Tensor, sizes: Sequence[int]) -> Any:
    """Stands for a pooling node of gate8's whose result has these sizes. `attributes` is JSON."""
    given, axes = json.loads(attributes), x.ndim - 2
    if op.startswith("Adaptive"):
        kind = "max" if op == "AdaptiveMaxPool" else "avg"
        return getattr(functional, f"adaptive_{kind}_pool{axes}d")(x, sizes[2:])
    window = given["kernel_shape"], given["strides"], given["pads"][:axes]
    ceil_mode = bool(given["ceil_mode"])
    if op == "MaxPool":
        return getattr(functional, f"max_pool{axes}d")(x, *window, given["dilations"], ceil_mode)
    counts_padding = bool(given["count_include_pad"])
    return getattr(functional, f"avg_pool{axes}d")(x, *window, ceil_mode, counts_padding)


_LIBRARY.define(
    "istft(Tensor input, int n_fft, int? hop_length=None, int? win_length=None, "
    "Tensor? window=None, bool center=True, bool normalized=False, bool? onesided=None, "
    "SymInt? length=None, bool return_complex=False) -> Tensor"
)
torch.library.impl(_LIBRARY, "istft", "CPU")(torch.istft)  # its own `length` cannot be free


def _each(setting: Any, axes: int) -> list[Any]:
    values = list(setting) if isinstance(setting, Sequence) else [setting]
    return values * (axes // len(values))


def _node(op: str, x: Tensor, sizes: Sequence[Any], **attributes: Any) -> Tensor:
    """Pools the last axes to `sizes`, with or without a batch axis."""
    if x.ndim == len(sizes) + 1:
        return _node(op, x.unsqueeze(0), sizes, **attributes)[0]
    pooled: Tensor = torch.ops.gate8.operator(op, json.dumps(attributes), x, [*x.shape[:2], *sizes])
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


def _cosine_window(
    alpha: float, length: Any, periodic: bool = True, *shape: float, **options: Any
) -> Any:
    """Hann's or Hamming's window."""
    if type(length) is not torch.SymInt or shape or options.keys() & {"alpha", "beta"}:
        return NotImplemented
    size: Any = length
    period = size if periodic else torch.sym_max(size - 1, 1)
    window = alpha - (1 - alpha) * (torch.arange(size) * (2 * math.pi / period)).cos()
    return window.masked_fill(torch.full((), length == 1), 1)


def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Any:
    if dim is None:
        return NotImplemented
    input, indices = input.movedim(dim, -1), indices.movedim(dim, -1)
    common = torch.broadcast_shapes(input.shape[:-1], indices.shape[:-1])
    return input.expand(*common, -1).gather(-1, indices.expand(*common, -1)).movedim(-1, dim)


def tensor_of(data: Any, dtype: torch.dtype | None = None, *_rest: Any, **_options: Any) -> Any:
    """`torch.tensor` of nested lists that hold free sizes or tensors."""
    items = [item for _, item in leaves(data)]
    if isinstance(data, Tensor) or not any(isinstance(x, (Tensor, *SYMBOLIC)) for x in items):
        return NotImplemented

    def build(part: Any) -> Tensor:
        if isinstance(part, list | tuple):
            return torch.stack([build(item) for item in part])
        scalar = part.reshape(()) if isinstance(part, Tensor) else torch.full((), part, dtype=dtype)
        return scalar.to(dtype or scalar.dtype)

    return build(data)


def _new_tensor(like: Tensor, data: Any, dtype: torch.dtype | None = None, **_options: Any) -> Any:
    return tensor_of(data, dtype or like.dtype)


_POOLS: dict[str, Callable[..., Any]] = {
    "adaptive_avg_pool": partial(_adaptive_pool, "AdaptiveAveragePool"),
    "adaptive_max_pool": partial(_adaptive_pool, "AdaptiveMaxPool"),
    "avg_pool": _average_pool,
    "lp_pool": _power_pool,
    "max_pool": _max_pool,
}
POOLS: dict[str, Callable[..., Any]] = {
    f"{name}{axes}d": partial(pool, axes) for name, pool in _POOLS.items() for axes in (1, 2, 3)
}
# By the name of PyTorch's function. One that returns NotImplemented leaves the call to PyTorch.
TRACEABLE_FUNCTIONS = dict(POOLS)
TRACEABLE_FUNCTIONS.update(hann_window=partial(_cosine_window, 0.5))
TRACEABLE_FUNCTIONS.update(hamming_window=partial(_cosine_window, 0.54))
TRACEABLE_FUNCTIONS.update(
    istft=torch.ops.gate8.istft, linspace=_linspace, take_along_dim=_take_along_dim
)
TRACEABLE_FUNCTIONS.update(as_tensor=tensor_of, new_tensor=_new_tensor, tensor=tensor_of)
