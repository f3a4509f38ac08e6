"""docs/reference/numerics.md in NumPy. It shares no code with gate8, and gives the same bits."""

from dataclasses import dataclass
from itertools import product as every

import numpy as np

F = np.float32
FLOOR = F(2.0**-48)
LIMITS = {4: 7, 8: 127, 16: 32512}


def flush(x):
    return np.where(np.abs(x) < F(2.0**-40), F(0), x)


def clean(x):
    return np.where(np.isfinite(x), flush(x), F("nan"))


def fast_tanh(x):
    x = np.clip(x, F(-6.9556637), F(6.9556637))
    s = x * x
    top = (((s + F(606.0784)) * s + F(33469.92)) * s + F(273664.22)) * x
    return top / (((F(37.155) * s + F(5685.652)) * s + F(124685.086)) * s + F(273666.34))


def fast_sigmoid(x):
    return fast_tanh(x * F(0.5)) * F(0.5) + F(0.5)


def split_exp(x):
    n = np.round(x * F(1.44269504))
    r = (x - n * F(0.693359375)) + n * F(2.12194440e-4)
    series = F(1) / F(5040)
    for divisor in (720, 120, 24, 6, 2):
        series = series * r + F(1) / F(divisor)
    return series * r * r + r, np.ldexp(F(1), np.nan_to_num(n).astype(np.int32))


def sigmoid(x):
    p, power = split_exp(np.clip(F(0) - x, F(-20), F(87)))
    return np.where(x < -87, F(0), F(1) / ((p + F(1)) * power + F(1)))


def tanh(x):
    p, power = split_exp(np.minimum(np.abs(x), F(10)) * F(-2))
    m = p * power + (power - F(1))
    return np.copysign(m / (m + F(2)), x)


def round_weights(weight, bits):
    """The integers, and a scale for each channel."""
    rows = weight.reshape(len(weight), -1)
    scale = np.maximum(np.abs(rows).max(1) / F(LIMITS[bits]), FLOOR)
    return np.round(rows / scale[:, None]).astype(np.int64).reshape(weight.shape), scale


@dataclass
class Product:
    """`weight` holds integers if there is a `scale`. `static` is a scale and a zero point."""

    weight: np.ndarray
    scale: np.ndarray | None = None
    bias: np.ndarray | None = None
    activations: int = 8
    static: tuple | None = None
    balance: np.ndarray | None = None

    def __call__(self, x, channels=slice(None), weight_only=False):
        """Rows `x` times the weights of those output channels."""
        weight = self.weight[channels].reshape(-1, x.shape[-1])
        repeats = len(weight) // len(self.weight[channels])
        bias = F(0) if self.bias is None else self.bias[channels]
        if self.scale is None:
            return in_order(x, weight) + bias
        scale = self.scale[channels].repeat(repeats)
        x = clean(x) if self.balance is None else clean(x) * self.balance
        if weight_only or x.shape[-1] < 8:
            return in_order(x, weight.astype(F) * scale[:, None]) + bias
        steps, row_scale = self.quantize(flush(x))
        return ((steps @ weight.T).astype(F) * row_scale) * scale + bias

    def quantize(self, x):
        """Each row's integers less its zero point, and its scale."""
        finite = np.isfinite(x).all(-1, keepdims=True)
        x = np.where(finite, x, F(0))
        high, low = (np.maximum(side.max(-1, keepdims=True), F(0)) for side in (x, -x))
        if self.static:
            scale, zero_point = F(self.static[0]), F(self.static[1])
        elif self.activations == 8:
            scale = np.maximum(high * (F(1) / F(255)) + low * (F(1) / F(255)), FLOOR)
            zero_point = np.round(low * (F(1) / scale)) - F(128)
        else:
            scale = np.maximum(np.maximum(high, low) * (F(1) / F(32767)), FLOOR)
            zero_point = F(0)
        bounds = (-128, 127) if self.activations == 8 else (-32767, 32767)
        integers = np.clip(np.round(x * (F(1) / scale)) + zero_point, *bounds)
        return (integers - zero_point).astype(np.int64), np.where(finite, scale, F("nan"))


def in_order(x, weight):
    total = np.zeros((*x.shape[:-1], len(weight)), F)
    for i in range(x.shape[-1]):
        total = total + x[..., i, None] * weight[:, i]
    return total


def step(kind, products, x, h, c=None):
    """One step of "GRU", "LSTM", "tanh" or "relu". Returns the hidden state and the cell."""
    squash, gate = (tanh, sigmoid) if products[1].scale is None else (fast_tanh, fast_sigmoid)
    from_x, from_h = products[0](clean(x)), products[1](clean(h))
    if kind == "LSTM":
        i, f, g, o = np.split(from_x + from_h, 4, -1)
        c = flush(gate(f) * c + gate(i) * squash(g))
        h = flush(gate(o) * squash(c))
        return (flush(products[2](h)) if len(products) == 3 else h), c
    if kind == "GRU":
        width = h.shape[-1]
        r, z = np.split(gate(from_x[..., : 2 * width] + from_h[..., : 2 * width]), 2, -1)
        rest = products[2](flush(r * h)) if len(products) == 3 else r * from_h[..., 2 * width :]
        return flush((F(1) - z) * squash(from_x[..., 2 * width :] + rest) + z * h), None
    total = from_x + from_h
    return flush(squash(total) if kind == "tanh" else np.maximum(total, F(0))), None


def sequence(kind, products, x, h, c=None):
    """One direction over `x`, time first. Returns y, the hidden state and the cell."""
    h, c = clean(h), None if c is None else clean(c)
    y = np.zeros((len(x), *h.shape), F)
    for time, frame in enumerate(x):
        h, c = step(kind, products, frame, h, c)
        y[time] = h
    return y, h, c


def conv2d(product, x, strides, dilations, pads, groups, mode="constant"):
    """x is [N, C, H, W], the weight [O, KH, KW, C / groups], pads (top, left, bottom, right)."""
    outputs, *kernel, channels = product.weight.shape
    x = np.pad(x, [(0, 0), (0, 0), (pads[0], pads[2]), (pads[1], pads[3])], mode)
    extent = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, extent, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    parts, each = [], outputs // groups
    for group in range(groups):
        rows = windows[:, group * channels : (group + 1) * channels].transpose(0, 2, 3, 4, 5, 1)
        rows = rows.reshape(*rows.shape[:3], np.prod(kernel) * channels)
        parts.append(
            product(rows, slice(group * each, (group + 1) * each), groups > 1 and channels == 1)
        )
    return np.concatenate(parts, -1).transpose(0, 3, 1, 2)


def conv_transpose2d(product, x, strides, dilations, pads, groups):
    outputs, *kernel, channels = product.weight.shape
    unbiased = Product(**{**vars(product), "bias": None})
    size = [(x.shape[2 + i] - 1) * strides[i] + (kernel[i] - 1) * dilations[i] + 1 for i in (0, 1)]
    y, each = np.zeros((len(x), outputs, *size), F), outputs // groups
    for group, row, column in every(range(groups), range(x.shape[2]), range(x.shape[3])):
        mine = slice(group * each, (group + 1) * each)
        given = unbiased(
            x[:, group * channels : (group + 1) * channels, row, column],
            mine,
            groups > 1 and channels == 1,
        )
        reached = y[:, mine, row * strides[0] :: dilations[0], column * strides[1] :: dilations[1]]
        reached[:, :, : kernel[0], : kernel[1]] += given.reshape(len(x), each, *kernel)
    y = y[:, :, pads[0] : size[0] - pads[2], pads[1] : size[1] - pads[3]]
    return y if product.bias is None else y + product.bias[:, None, None]
