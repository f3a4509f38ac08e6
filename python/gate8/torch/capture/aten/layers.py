"""Products, convolutions, normalisation, attention and resampling, called as functions."""

import json
import math
from collections.abc import Sequence
from functools import partial

import torch

from gate8.graph import Attribute
from gate8.torch.capture.aten.shapes import transpose
from gate8.torch.capture.aten.table import TRANSLATORS, translates
from gate8.torch.capture.builder import Builder, Size, Unsupported, Value

_BAG_MODES = ("sum", "mean", "max")


def _layer_name(*operands: Value) -> str:
    """A call with a weight takes that weight's name, for the report."""
    return next((x.origin.removesuffix(".weight") for x in operands if x.origin), "")


def _floats(g: Builder, operands: Sequence[Value]) -> list[Value]:
    if g.dtype != torch.float32:
        raise Unsupported("on integers")
    return [g.cast(operand) for operand in operands]


@translates("matmul", "mm", "bmm", "mv", "dot")
def matmul(g: Builder, a: Value, b: Value) -> Value:
    return g.op("MatMul", *_floats(g, [a, b]), name=_layer_name(a, b))


@translates("einsum")
def einsum(g: Builder, equation: str, operands: Sequence[Value], path: object = None) -> Value:
    equation = equation.replace(" ", "")
    return g.op("Einsum", *_floats(g, operands), name=_layer_name(*operands), equation=equation)


@translates("linear")
def linear(g: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    name = _layer_name(weight, x)
    if weight.constant is None or weight.rank != 2:
        y = g.op("MatMul", x, transpose(g, weight) if weight.rank == 2 else weight, name=name)
    elif bias is not None and bias.constant is not None and bias.shape == weight.constant.shape[:1]:
        return g.op("Linear", x, weight, None, bias, name=name)
    else:
        y = g.op("Linear", x, weight, name=name)
    return y if bias is None else y + bias


@translates("bilinear")
def bilinear(g: Builder, a: Value, b: Value, weight: Value, bias: Value | None = None) -> Value:
    y = einsum(g, "...oj,...j->...o", [einsum(g, "...i,oij->...oj", [a, weight]), b])
    return y if bias is None else y + bias


@translates("addmm", "baddbmm")
def add_product(
    g: Builder, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1
) -> Value:
    y = matmul(g, a, b) if alpha == 1 else matmul(g, a, b) * alpha
    return y if beta == 0 else y + (bias if beta == 1 else bias * beta)


@translates("embedding")
def embedding(g: Builder, table: Value, indices: Value, *_training: object) -> Value:
    if table.constant is None:
        return g.op("Gather", table, indices, axis=0)
    return g.op("Embedding", indices, table, dtype=table.dtype, name=_layer_name(table))


@translates("embedding_bag")
def embedding_bag(
    g: Builder,
    table: Value,
    indices: Value,
    offsets: Value,
    _scale_gradients: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    weights: Value | None = None,
    include_last_offset: bool = False,
    padding: int | None = None,
) -> list[Value]:
    attributes: dict[str, Attribute] = {
        "mode": _BAG_MODES[mode],
        "include_last_offset": int(include_last_offset),
        "padding_idx": -1 if padding is None else padding,
    }
    inputs = [indices, table, None, None, None, None, offsets, weights]
    return g.node("EmbeddingBag", inputs, [table.dtype], attributes, _layer_name(table))


@translates("convolution")
def convolution(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] | str = (0,),
    dilation: Sequence[int] = (1,),
    transposed: bool = False,
    output_padding: Sequence[int] = (0,),
    groups: int = 1,
) -> Value:
    axes = weight.rank - 2
    if axes > 2:
        raise Unsupported("in three dimensions")
    if weight.constant is None or (bias is not None and bias.constant is None):
        raise Unsupported("with a weight or bias that is computed from the inputs")

    def each(values: Sequence[int]) -> list[int]:
        if not all(isinstance(value, int) for value in values):
            raise Unsupported("with a stride or padding that follows a free size")
        return list(values) * (axes // len(values))

    taps = weight.constant
    if isinstance(padding, str):
        spans = [(size - 1) * gap for size, gap in zip(taps.shape[2:], each(dilation), strict=True)]
        totals = spans if padding == "same" else [0] * axes
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        pads = each(padding) * 2
    attributes: dict[str, Attribute] = {
        "strides": each(stride),
        "dilations": each(dilation),
        "pads": pads,
        "group": groups,
    }
    if transposed:
        attributes["output_padding"] = each(output_padding)
        taps = taps.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    batched = x.rank == weight.rank
    inputs = [
        x if batched else g.op("Unsqueeze", x, [0]),
        g.constant(taps.movedim(1, -1), weight.origin),
        None,
        bias,
    ]
    op = "ConvTranspose" if transposed else "Conv"
    [y] = g.node(op, inputs, [x.dtype], attributes, _layer_name(weight))
    return y if batched else g.op("Squeeze", y, [0])


@translates("conv1d", "conv2d")
def forward_convolution(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] | str = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> Value:
    return convolution(g, x, weight, bias, stride, padding, dilation, groups=groups)


@translates("conv_transpose1d", "conv_transpose2d")
def transposed_convolution(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] = (0,),
    output_padding: Sequence[int] = (0,),
    groups: int = 1,
    dilation: Sequence[int] = (1,),
) -> Value:
    return convolution(g, x, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _filled(g: Builder, given: Value | None, sizes: Sequence[Size], value: float) -> Value:
    return given or g.op("Expand", g.cast(value), sizes)


@translates("layer_norm")
def layer_norm(
    g: Builder,
    x: Value,
    sizes: Sequence[Size],
    weight: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
    _cudnn: bool = True,
) -> Value:
    weight = _filled(g, weight, sizes, 1)
    return g.op("LayerNormalization", x, weight, bias, axis=-len(sizes), epsilon=float(epsilon))


@translates("rms_norm")
def rms_norm(
    g: Builder,
    x: Value,
    sizes: Sequence[Size],
    weight: Value | None = None,
    epsilon: float | None = None,
) -> Value:
    epsilon = torch.finfo(torch.float32).eps if epsilon is None else float(epsilon)
    weight = _filled(g, weight, sizes, 1)
    return g.op("RMSNormalization", x, weight, axis=-len(sizes), epsilon=epsilon)


def _affine(g: Builder, x: Value, weight: Value | None, bias: Value | None) -> list[Value]:
    channels = [g.size(x, 1)]
    return [_filled(g, weight, channels, 1), _filled(g, bias, channels, 0)]


@translates("group_norm")
def group_norm(
    g: Builder,
    x: Value,
    groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
    _cudnn: bool = True,
) -> Value:
    affine = _affine(g, x, weight, bias)
    return g.op("GroupNormalization", x, *affine, num_groups=groups, epsilon=float(epsilon))


def _channel_norm(
    over_batch: bool,
    g: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    measures: bool,
    _momentum: float,
    epsilon: float,
    _cudnn: bool,
) -> Value:
    affine = _affine(g, x, weight, bias)
    if not measures:
        return g.op("BatchNormalization", x, *affine, mean, variance, epsilon=float(epsilon))
    if not over_batch:
        return g.op("InstanceNormalization", x, *affine, epsilon=float(epsilon))
    axes = [0, *range(2, x.rank)]
    centred = x - g.op("ReduceMean", x, axes)
    variance = g.op("ReduceMean", centred * centred, axes, keepdims=0)
    zeros = _filled(g, None, [g.size(x, 1)], 0)
    return g.op("BatchNormalization", centred, *affine, zeros, variance, epsilon=float(epsilon))


@translates("_native_batch_norm_legit_no_training")
def stored_batch_norm(
    g: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    return [
        _channel_norm(True, g, x, weight, bias, mean, variance, False, momentum, epsilon, False)
    ]


@translates("scaled_dot_product_attention")
def attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: float | Value | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout:
        raise Unsupported("with dropout in eval mode")
    keys = transpose(g, key)
    if enable_gqa:
        heads = g.size(query, -3)
        shared = g.op("Range", 0, heads, 1) * g.size(key, -3) / heads
        keys, value = (g.op("Gather", x, shared, axis=-3) for x in (keys, value))
    factor = 1 / g.op("Sqrt", g.cast(g.size(query, -1))) if scale is None else g.cast(scale)
    scores = g.op("MatMul", query, keys) * factor
    if is_causal:
        rows, columns = (g.op("Range", 0, g.size(x, -2), 1) for x in (query, key))
        seen = g.test("LessOrEqual", columns, g.op("Unsqueeze", rows, [1]))
        scores = g.where(seen, scores, -math.inf)
    if mask is None:
        return g.op("MatMul", g.op("Softmax", scores, axis=-1), value)
    scores = g.where(mask, scores, -math.inf) if mask.dtype == torch.bool else scores + mask
    sees_nothing = g.test("Equal", g.op("ReduceMax", scores, [-1]), -math.inf)
    return g.op("MatMul", g.where(sees_nothing, 0, g.op("Softmax", scores, axis=-1)), value)


def _resize(
    g: Builder,
    x: Value,
    sizes: Sequence[Size] | None,
    factors: Sequence[float] | None,
    **attributes: str,
) -> Value:
    scales = g.constant(torch.tensor([1.0, 1.0, *factors])) if factors else None
    wanted = [g.size(x, 0), g.size(x, 1), *sizes] if sizes else None
    return g.node("Resize", [x, None, scales, wanted], [x.dtype], {**attributes})[0]


@translates("upsample_nearest1d.vec", "upsample_nearest2d.vec")
def resize_to_nearest(
    g: Builder, x: Value, sizes: Sequence[Size] | None, factors: Sequence[float] | None
) -> Value:
    return _resize(
        g, x, sizes, factors, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


@translates("upsample_linear1d.vec", "upsample_bilinear2d.vec")
def resize_linearly(
    g: Builder,
    x: Value,
    sizes: Sequence[Size] | None,
    align_corners: bool,
    factors: Sequence[float] | None,
) -> Value:
    placing = "align_corners" if align_corners else "half_pixel"
    return _resize(g, x, sizes, factors, mode="linear", coordinate_transformation_mode=placing)


@translates("gate8.operator")
def own_operator(g: Builder, op: str, attributes: str, x: Value, _sizes: object) -> Value:
    return g.op(op, x, **json.loads(attributes))


TRANSLATORS.update(
    batch_norm=partial(_channel_norm, True), instance_norm=partial(_channel_norm, False)
)
