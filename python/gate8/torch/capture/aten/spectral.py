"""`torch.fft`, the STFT and its inverse, and cutting into frames and adding them up again."""

from collections.abc import Sequence
from functools import partial

import torch

from gate8.torch.capture.aten import complex_values as values
from gate8.torch.capture.aten.complex_calls import translates_complex
from gate8.torch.capture.aten.complex_values import from_pairs, is_complex, pairs_of, transposed
from gate8.torch.capture.aten.shapes import pad, product
from gate8.torch.capture.aten.table import translates
from gate8.torch.capture.builder import END, Builder, Size, Value


def _quotient(g: Builder, size: Size, divisor: Size) -> Size:
    if isinstance(size, int) and isinstance(divisor, int):
        return size // divisor
    return g.op("Div", size, divisor)


def _each_part(g: Builder, x: Value, op: str, *others: Sequence[Size] | None) -> Value:
    """A linear operator, on a real or a complex tensor."""
    if not is_complex(x):
        return g.op(op, x, *others)
    return values.from_parts(g, *(g.op(op, part, *others) for part in values.parts_of(g, x)))


def _resize(g: Builder, x: Value, size: Size, wanted: Size) -> Value:
    """Cuts the end of the last axis off, or pads it with zeros."""
    if size == wanted:
        return x
    return _each_part(g, x, "Pad", [0, wanted - size], None, [-1])


def _dft(g: Builder, x: Value, length: Size, *, onesided: bool, inverse: bool) -> Value:
    """Along the last axis. An inverse divides by the length."""
    takes_reals = onesided and not inverse
    given = g.cast(x, torch.float32) if takes_reals else pairs_of(g, x)
    y = g.op("DFT", given, [length], onesided=int(onesided), inverse=int(inverse))
    return y if onesided and inverse else from_pairs(g, y)


def _scaled(g: Builder, x: Value, length: Size, exponent: float) -> Value:
    """`x * length ** exponent`."""
    if not exponent:
        return x
    if isinstance(length, int):
        return values.multiply(g, x, length**exponent)
    return values.multiply(g, x, g.op("Pow", g.cast(length, torch.float32), exponent))


def _swap_with_last(axis: int, rank: int) -> list[int]:
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    return order


def _fft_along(
    g: Builder,
    x: Value,
    lengths: Sequence[Size | None],
    dims: Sequence[int],
    norm: str | None,
    kind: str,
) -> Value:
    """`kind` is a function's name without its count of axes: "fft", "irfft", "hfft" and so on."""
    # hfft is irfft with the other sign in its exponent, and ihfft is rfft likewise.
    is_real, is_hermitian = kind not in ("fft", "ifft"), kind in ("hfft", "ihfft")
    inverse = kind.startswith("i") != is_hermitian
    divides_by = {"ortho": 0.5, "forward": 1.0}.get(norm or "backward", 0.0)
    divides_by = 1 - divides_by if kind.startswith("i") else divides_by
    rank, sizes = x.rank, g.sizes(values.real_part(g, x))
    steps = [(x.axis(dim), length, False) for dim, length in zip(dims, lengths, strict=True)]
    last = (*steps.pop()[:2], is_real)
    x = values.conjugate(g, x) if kind == "hfft" else x
    for axis, length, onesided in [*steps, last] if inverse else [last, *steps]:
        size, takes_bins = sizes[axis], onesided and inverse
        if length is None or length == -1:
            length = (size - 1) * 2 if takes_bins else size
        x = transposed(g, x, _swap_with_last(axis, rank))
        x = _resize(g, x, size, _quotient(g, length, 2) + 1 if takes_bins else length)
        x = _dft(g, x, length, onesided=onesided, inverse=inverse)
        x = _scaled(g, x, length, (1 if inverse else 0) - divides_by)
        x = transposed(g, x, _swap_with_last(axis, rank))
    return values.conjugate(g, x) if kind == "ihfft" else x


def _fft(
    kind: str, g: Builder, x: Value, n: Size | None = None, dim: int = -1, norm: str | None = None
) -> Value:
    return _fft_along(g, x, [n], [dim], norm, kind)


def _fft_of_several_axes(
    kind: str,
    usual_dims: Sequence[int] | None,
    g: Builder,
    x: Value,
    s: Sequence[Size] | None = None,
    dim: Sequence[int] | None = None,
    norm: str | None = None,
) -> Value:
    dims = dim or usual_dims or range(-len(s) if s else -x.rank, 0)
    return _fft_along(g, x, s or [None] * len(dims), dims, norm, kind)


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    translates_complex(f"fft_{_kind}")(partial(_fft, _kind))
    translates_complex(f"fft_{_kind}2")(partial(_fft_of_several_axes, _kind, (-2, -1)))
    translates_complex(f"fft_{_kind}n")(partial(_fft_of_several_axes, _kind, None))


@translates("unfold")
def frames_of(g: Builder, x: Value, dim: int, size: Size, step: Size) -> Value:
    is_last = x.shape is not None and x.axis(dim) == x.rank - 1
    return g.op("Frames", x, [size], [step], axis=-1 if is_last else dim)


def _centred_window(g: Builder, window: Value | None, size: int, length: int) -> Value:
    """A window of `size` samples, or ones, in the middle of a frame."""
    window = window or g.constant(torch.ones(size))
    before = (length - size) // 2
    return (
        window if size == length else _each_part(g, window, "Pad", [before, length - size - before])
    )


@translates_complex("stft")
def stft(
    g: Builder,
    x: Value,
    length: int,
    hop: Size | None = None,
    size: int | None = None,
    window: Value | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Value:
    """`torch.stft` pads a centred signal itself, before it calls this."""
    rank, size = x.rank, size or length
    is_real = not is_complex(x) and not is_complex(window)
    if align_to_window:
        before = (length - size) // 2
        x = _each_part(g, x, "Pad", [before, length - size - before], None, [-1])
    frames = _each_part(g, x, "Frames", [length], [hop or length // 4])
    if window is not None or size < length:
        frames = values.multiply(g, frames, _centred_window(g, window, size, length))
    bins = _dft(g, frames, length, onesided=is_real and onesided is not False, inverse=False)
    bins = _scaled(g, bins, length, -0.5 if normalized else 0)
    bins = transposed(g, bins, _swap_with_last(-2, rank + 1))
    as_complex = not is_real if return_complex is None else return_complex
    return bins if as_complex else pairs_of(g, bins)


@translates_complex("gate8.istft", "istft")
def istft(
    g: Builder,
    x: Value,
    n_fft: int,
    hop: Size | None = None,
    size: int | None = None,
    window: Value | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Size | None = None,
    return_complex: bool = False,
) -> Value:
    """Windowed frames are added up, and divided by what the squared windows add up to."""
    hop, window = hop or n_fft // 4, _centred_window(g, window, size or n_fft, n_fft)
    given, count = (g.size(values.real_part(g, x), dim) for dim in (x.rank - 2, x.rank - 1))
    bins = transposed(g, x, _swap_with_last(-2, x.rank))
    bins = bins if return_complex else _resize(g, bins, given, n_fft // 2 + 1)
    frames = _dft(g, bins, n_fft, onesided=not return_complex, inverse=True)
    frames = values.multiply(g, frames, _scaled(g, window, n_fft, 0.5 if normalized else 0))
    squares = _each_part(g, values.multiply(g, window, window), "Expand", [count, n_fft])
    start = n_fft // 2 if center else 0
    end = (-start or END) if length is None else length + start
    total, envelope = (
        _each_part(g, _each_part(g, terms, "OverlapAdd", [hop]), "Slice", [start], [end], [-1])
        for terms in (frames, squares)
    )
    y = values.divide(g, total, envelope)
    return y if length is None else _resize(g, y, g.size(values.real_part(g, y), -1), length)


def _for_both_axes(*settings: Sequence[Size]) -> list[tuple[Size, ...]]:
    return [tuple(setting[axis % len(setting)] for setting in settings) for axis in range(2)]


@translates("im2col")
def columns_of(
    g: Builder,
    x: Value,
    kernel: Sequence[Size],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    """`F.unfold`: [..., C, H, W] to [..., C * taps, places]."""
    first, sizes = x.rank - 2, g.sizes(x)
    y = pad(g, x, [padding[-1]] * 2 + [padding[0]] * 2) if any(padding) else x
    for axis, (taps, gap, step) in enumerate(_for_both_axes(kernel, dilation, stride), first):
        y = g.op("Frames", y, [(taps - 1) * gap + 1], [step], axis=axis)
        y = y if gap == 1 else g.slice(y, -1, 0, END, gap)
    y = g.transpose(y, [*range(first), first + 2, first + 3, first, first + 1])
    places = g.size(y, first + 2) * g.size(y, first + 3)
    rows = product([sizes[first - 1], kernel[0], kernel[-1]])
    return g.reshape(y, [*sizes[: first - 1], rows, places])


@translates("col2im")
def image_of(
    g: Builder,
    x: Value,
    image: Sequence[Size],
    kernel: Sequence[Size],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    """`F.fold`: an overlap-add along the height, and then one along the width."""
    axes = _for_both_axes(image, kernel, dilation, padding, stride)
    counts = [
        _quotient(g, size + margin * 2 - (taps - 1) * gap - 1, step) + 1
        for size, taps, gap, margin, step in axes
    ]
    y = g.reshape(x, [-1, kernel[0], kernel[-1], *counts])
    for order, (size, taps, gap, margin, step) in zip(
        ([0, 2, 4, 3, 1], [0, 3, 2, 1]), axes, strict=True
    ):
        y = g.transpose(y, order)
        if gap != 1:
            spread = g.op("Pad", g.op("Unsqueeze", y, [-1]), [0, gap - 1], None, [-1])
            y = g.op("Reshape", spread, [0] * (len(order) - 1) + [-1])
            y = g.slice(y, -1, 0, (taps - 1) * gap + 1)
        y = g.op("OverlapAdd", y, [step])
        y = g.slice(_resize(g, y, g.size(y, -1), size + margin), -1, margin, END)
    return g.reshape(y, [*g.sizes(x)[:-2], -1, image[0], image[-1]])
