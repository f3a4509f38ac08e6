"""The rules for the shapes of products, windows and transforms: see `shape_rules.py`."""

from collections.abc import Sequence
from typing import Any

from gate8.nn_module import wrapped_of
from gate8.torch.capture import formulas
from gate8.torch.capture.formulas import Size, product, value_of
from gate8.torch.capture.program import TensorType, flatten
from gate8.torch.capture.shape_rules import (
    RuleContext,
    Shape,
    broadcast,
    expand,
    shape_rule,
    transposed,
    window_count,
    with_size,
)


@shape_rule("bmm matmul mm mv")
def matmul(c: RuleContext, a: TensorType, b: TensorType) -> Shape:
    c.sizes.check_equal(a.shape[-1], b.shape[-2:][0])
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    return [*broadcast(c, a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns]


@shape_rule("addmm baddbmm")
def add_product(c: RuleContext, bias: TensorType, a: TensorType, b: TensorType, *_: Any) -> Shape:
    return expand(c, bias, matmul(c, a, b))


@shape_rule("linear")
def linear(c: RuleContext, x: TensorType, weight: TensorType, *_rest: Any) -> Shape:
    c.sizes.check_equal(x.shape[-1], weight.shape[-1])
    return [*x.shape[:-1], *weight.shape[:-1]]


@shape_rule("bilinear")
def bilinear(c: RuleContext, a: TensorType, b: TensorType, weight: TensorType, *_: Any) -> Shape:
    c.sizes.check_equal(a.shape[-1], weight.shape[1])
    c.sizes.check_equal(b.shape[-1], weight.shape[2])
    return [*broadcast(c, a.shape[:-1], b.shape[:-1]), weight.shape[0]]


@shape_rule("cdist")
def distances(c: RuleContext, a: TensorType, b: TensorType, *_rest: Any) -> Shape:
    return matmul(c, a, TensorType(tuple(transposed(c, b)), b.dtype))


@shape_rule("einsum")
def einsum(c: RuleContext, equation: str, operands: Sequence[TensorType], *_rest: Any) -> Shape:
    terms, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, Shape] = {}
    for term, operand in zip(terms.split(","), operands, strict=True):
        shape = list(operand.shape)
        for letter in term:
            count = len(operand.shape) - len(term) + 1 if letter == "." else 1
            sizes[letter] = broadcast(c, sizes.get(letter, []), shape[:count])
            del shape[:count]
    if not arrow:
        result = "." + "".join(sorted(x for x in sizes if x != "." and terms.count(x) == 1))
    return [size for letter in result for size in sizes.get(letter, [])]


@shape_rule("scaled_dot_product_attention")
def attention(
    c: RuleContext, query: TensorType, key: TensorType, value: TensorType, *_: Any
) -> Shape:
    c.sizes.check_equal(query.shape[-1], key.shape[-1])
    c.sizes.check_equal(key.shape[-2], value.shape[-2])
    shared = [
        (*x.shape[:-3], 1) if c.keywords["enable_gqa"] else x.shape[:-2] for x in (key, value)
    ]
    leading = broadcast(c, query.shape[:-2], *shared)
    if mask := c.keywords["attn_mask"]:
        expand(c, mask, [*leading, query.shape[-2], key.shape[-2]])
    return [*leading, query.shape[-2], value.shape[-1]]


@shape_rule("conv1d conv2d conv_transpose1d conv_transpose2d convolution")
def convolved(c: RuleContext, x: TensorType, weight: TensorType, *_rest: Any) -> Shape:
    settings, axes = c.keywords, len(weight.shape) - 2
    is_transposed = settings.get("transposed", "output_padding" in settings)
    groups, padding = settings["groups"], settings["padding"]
    inputs = weight.shape[0] if is_transposed else weight.shape[1] * groups
    c.sizes.check_equal(x.shape[-axes - 1], inputs)
    shape = [*x.shape[: -axes - 1], weight.shape[1] * groups if is_transposed else weight.shape[0]]
    for axis in range(-axes, 0):
        stride, gap = (_along(settings[name], axis) for name in ("stride", "dilation"))
        size, span = x.shape[axis], (weight.shape[axis] - 1) * gap + 1
        pad = 0 if isinstance(padding, str) else 2 * _along(padding, axis)
        if is_transposed:
            shape.append(
                (size - 1) * stride + span - pad + _along(settings["output_padding"], axis)
            )
        else:
            shape.append(size if padding == "same" else window_count(size + pad, span, stride))
    return shape


def _along(setting: Sequence[Size], axis: int) -> Size:
    return setting[axis if len(setting) > 1 else 0]


@shape_rule("""
    upsample_bilinear2d.vec upsample_linear1d.vec upsample_nearest1d.vec upsample_nearest2d.vec
""")
def resized(c: RuleContext, x: TensorType, sizes: Shape | None, *_rest: Any) -> Shape:
    """`rewrites.resample` leaves only whole factors."""
    factors = zip(x.shape[2:], c.keywords["scale_factors"] or (), strict=False)
    return [*x.shape[:2], *(sizes or [size * int(factor) for size, factor in factors])]


@shape_rule("gate8.operator")
def as_stated(c: RuleContext, *_arguments: Any) -> Shape:
    for size in c.keywords["sizes"][2:]:
        formulas.assume_at_least(size, 1)
    return list(c.keywords["sizes"])


@shape_rule("gate8.model")
def as_declared(c: RuleContext, key: str, arguments: Sequence[TensorType | None]) -> Any:
    """A size that the model's ports do not tie to an input's is read from the result."""
    signature = wrapped_of(key).signature
    named: dict[object, Size] = {}
    for spec, x in zip((*signature.inputs, *signature.states), arguments, strict=True):
        for declared, size in zip(spec.shape or (), x.shape if x else (), strict=False):
            if declared is not None:
                wanted = declared if isinstance(declared, int) else named.setdefault(declared, size)
                c.sizes.check_equal(size, wanted)
    given = flatten([x.shape for x in arguments if x])
    if not formulas.symbols_in(map(formulas.resolve, given)):
        return tuple(map(list, c.results))
    return tuple(
        [size if isinstance(size, int) else named.get(size) for size in spec.shape]
        if spec.shape is not None
        else [None] * len(result)
        for spec, result in zip((*signature.outputs, *signature.states), c.results, strict=True)
    )


@shape_rule("gate8.fit_length")
def fitted(_c: RuleContext, x: TensorType, axis: int, length: Size) -> Shape:
    formulas.assume_at_least(length, 1)
    return with_size(x.shape, axis, length)


# Transforms.


@shape_rule("view_as_real view_as_real_copy")
def as_pairs(_c: RuleContext, x: TensorType) -> Shape:
    return [*x.shape, 2]


@shape_rule("view_as_complex view_as_complex_copy")
def from_pairs(c: RuleContext, x: TensorType) -> Shape:
    c.sizes.check_equal(x.shape[-1], 2)
    return list(x.shape[:-1])


@shape_rule("fft_fft fft_ifft")
def complex_transform(_c: RuleContext, x: TensorType, n: Size | None, dim: int, *_: Any) -> Shape:
    return with_size(x.shape, dim, n or x.shape[dim])


@shape_rule("fft_ihfft fft_rfft")
def half_spectrum(_c: RuleContext, x: TensorType, n: Size | None, dim: int, *_: Any) -> Shape:
    return with_size(x.shape, dim, (n or x.shape[dim]) // 2 + 1)


@shape_rule("fft_hfft fft_irfft")
def real_signal(_c: RuleContext, x: TensorType, n: Size | None, dim: int, *_: Any) -> Shape:
    return with_size(x.shape, dim, n or 2 * (x.shape[dim] - 1))


@shape_rule("stft")
def spectrogram(c: RuleContext, x: TensorType, length: int, hop: int | None, *_: Any) -> Shape:
    padding = 2 * (length // 2) if c.keywords.get("center") else 0
    frames = window_count(x.shape[-1] + padding, length, hop or length // 4)
    return with_size([*x.shape[:-1], *c.results[0][len(x.shape) - 1 :]], len(x.shape), frames)


@shape_rule("gate8.istft istft")
def signal(c: RuleContext, x: TensorType, length: int, hop: int | None, *_: Any) -> Shape:
    c.sizes.check_equal(x.shape[-2], value_of(x.shape[-2]))
    padding = 2 * (length // 2) if c.keywords["center"] else 0
    samples = (x.shape[-1] - 1) * (hop or length // 4) + length - padding
    return [*x.shape[:-2], c.keywords["length"] or samples]


def _window_counts(c: RuleContext, image: Sequence[Size]) -> Shape:
    names = ("kernel_size", "dilation", "padding", "stride")
    settings = ([_along(c.keywords[name], axis) for name in names] for axis in (0, 1))
    return [
        window_count(size + 2 * pad, (taps - 1) * gap + 1, stride)
        for size, (taps, gap, pad, stride) in zip(image, settings, strict=True)
    ]


@shape_rule("im2col")
def columns(c: RuleContext, x: TensorType, kernel: Shape, *_rest: Any) -> Shape:
    taps = _along(kernel, 0) * _along(kernel, 1)
    return [*x.shape[:-3], x.shape[-3] * taps, product(_window_counts(c, x.shape[-2:]))]


@shape_rule("col2im")
def image(_c: RuleContext, x: TensorType, size: Shape, kernel: Shape, *_rest: Any) -> Shape:
    taps = _along(kernel, 0) * _along(kernel, 1)
    return [*x.shape[:-2], x.shape[-2] // taps, _along(size, 0), _along(size, 1)]
