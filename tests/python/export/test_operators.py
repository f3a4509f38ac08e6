"""Each family of PyTorch's operators, at sizes other than the example's, against PyTorch."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import gate8
from exporting import Net, assert_agrees, shapes_of

WEIGHTS = torch.linspace(-1, 1, 48).cos().reshape(8, 6) - 0.7


def arithmetic(_, x, lengths):
    positive, whole = x.abs() + 0.5, lengths * 3 - 7
    return [
        x + 2, 2 - x, x * x[:, :1], x / positive, 1 / positive, -x, torch.add(x, x, alpha=3),
        x**2, x**3, positive**0.5, positive**-1.5, 2**x, x.square(), x % 0.7, x.fmod(0.7),
        x // 0.7, x.floor(), x.ceil(), x.round(), x.trunc(), x.sign(), x.sin(), x.cos(),
        x.exp(), x.expm1(), positive.log(), positive.log1p(), positive.log10(), positive.log2(),
        positive.sqrt(), positive.rsqrt(), x.erf(), x.atan(), torch.atan2(x, x.flip(2)),
        x.clamp(-0.5, 0.5), x.clamp(min=0), x.clamp(max=x[:, :1]), torch.max(x, -x),
        whole // 2, whole % 3, whole / 2, torch.div(whole, 2, rounding_mode="trunc"),
        whole.abs().clamp(max=3), whole.float(), x.long(), (x > 0).int() + 1, x.double().float(),
        x.round(decimals=1), x.hypot(positive), torch.bucketize(x, torch.tensor([-1.0, 0, 1])),
    ]  # fmt: skip


def python_on_sizes(_, x, lengths):
    steps = x.size(1)
    return [
        x * (len(x) // 2), x / steps, x * steps**-0.5, x / math.sqrt(steps), x / np.sqrt(steps),
        x * float(steps), x[:, : int(steps * 0.5) + 1], x[:, : min(steps, 3)], x * (steps % 3),
        x[:, : math.ceil(steps / 2)], torch.arange(max(lengths)), x[:, : int(lengths.max())],
    ]  # fmt: skip


def composites(_, x, __):
    """PyTorch decomposes these."""
    return [
        (x / x.round()).nan_to_num(), torch.eye(x.size(1)), torch.hstack([x, x]),
        functional.cosine_similarity(x, x.flip(1), -1), x.diff(dim=2), x.argsort(-1), x.tile(2),
        torch.tensordot(x, WEIGHTS, ([2], [1])), torch.outer(x[0, 0], x[0, :, 0]),
        *torch.var_mean(x, -1), *torch.std_mean(x, -1, keepdim=True),
    ]  # fmt: skip


def logic(_, x, lengths):
    high, low = x > 0.3, x <= -0.3
    odd = x / x.round()
    return [
        high & low, high | low, high ^ low, ~high, high * low, high + low, high == low,
        x != x.flip(1), lengths >= 2, lengths < 2.5, high.any(1), high.all(-1), high.sum(1),
        torch.where(high, x, 0), x.masked_fill(low, -math.inf), torch.where(low, 1.0, -1.0),
        odd.isinf(), odd.isnan(), odd.isfinite(), x * high,
    ]  # fmt: skip


def activations(net, x, _):
    plain = (
        "relu relu6 elu selu celu gelu silu mish softplus softsign hardswish hardsigmoid hardtanh "
        "leaky_relu logsigmoid tanhshrink glu sigmoid tanh softshrink hardshrink rrelu normalize"
    )
    return [
        *(getattr(functional, name)(3 * x) for name in plain.split()),
        functional.gelu(x, approximate="tanh"), functional.softplus(x, 2, 1), x.softmax(1),
        functional.threshold(x, 0.1, 5), x.log_softmax(-1), net.prelu(x.mT),
        functional.softmin(x, 0), functional.dropout(x, 0.5, net.training),
    ]  # fmt: skip


def reductions(_, x, lengths):
    return [
        x.sum(), x.sum((0, 2)), x.mean(1, keepdim=True), x.prod(-1), x.amax((1, 2)), x.max(),
        *x.max(1), *x.min(-1, keepdim=True), x.argmax(), x.argmin(1), x.logsumexp(1),
        x.var(-1), x.std((1, 2), unbiased=False), x.std(),
        x.norm(), x.norm(1, -1), x.norm(3, 1),
        x.norm(math.inf, -1), x.cumsum(1), lengths.cumsum(0), lengths.max(),
        *x.topk(2), *x.sort(1, descending=True), *x.median(1), *x.kthvalue(2, keepdim=True),
        x.cumprod(1), torch.cdist(x, x[:, :1] + 1),
    ]  # fmt: skip


def shapes(_, x, lengths):
    batch, steps, _ = x.shape
    return [
        x.view(batch, -1), x.reshape(-1, 3, 2), x.flatten(0, 1), x.unflatten(-1, (2, -1)),
        x.permute(2, 0, 1), x.mT, x[0].T, x.movedim(0, -1), x[..., None], x[..., :1].squeeze(-1),
        x[:, :1].expand(-1, steps, -1), x[:1].expand_as(x), x.repeat(2, 1, 2, 1),
        x.repeat_interleave(2, 1), torch.cat([x, x[:, :1]], 1), torch.stack([x, -x], -1),
        *x.chunk(2, -1), *x.chunk(4, 2), *x.split(4, -1), *x.split([1, 5], 2), *x.unbind(-1),
        x.flip(0, 1), x.roll(1, 1), x.roll((-2, 1), (1, 2)), x.roll(3), x.unfold(2, 3, 2),
        functional.pad(x, (0, 0, 2, 0)).unfold(1, 3, 1), functional.pad(x, (1, -2), value=3),
        *(functional.pad(x, (2, 1), mode) for mode in ("reflect", "replicate", "circular")),
        functional.pad(x, (0, 0, 0, -steps % 4)), x.new_zeros(batch, 2), torch.ones_like(x),
        torch.full((steps, 2), 1.5), torch.arange(steps), torch.arange(0, steps, 0.5),
        torch.ones(steps, steps).triu(1), x.tril(),
        torch.linspace(0, 1, steps + 1), torch.tensor([steps, batch]),
        functional.one_hot(lengths % 3, 3),
        x.diagonal(1, 1, 2),
    ]  # fmt: skip


def indexing(_, x, lengths):
    rows, last, picks = torch.arange(len(x)), lengths - 1, torch.tensor([4, 0, -1])
    cube = x.unflatten(2, (2, 3))
    return [
        x[:, -1], x[:, 1:], x[:, :-1], x[:, ::2], x[..., 1:5:3], x[:, -3:], x.narrow(2, -3, 2),
        x[rows, last], x[..., picks], x[:, :, [0, 2]], x[rows, :, last % 6], x[:, last[0]],
        cube[:, :, last % 2, last % 3], x[:, x.size(1) // 2], x.index_select(1, last),
        x.gather(1, last.view(-1, 1, 1).expand(-1, 1, 6)), x[..., WEIGHTS[0] > 0],
        x.scatter(2, x.argmax(2, keepdim=True), 9.0), x.scatter_add(2, (x > 0).long(), x),
        x.index_add(2, picks[:2], x[..., :2]), x.take_along_dim(x.sort(2)[1], 2),
    ]  # fmt: skip


def writes_in_place(_, x, lengths):
    shifted, strided, masked, picked, grid = (x.clone() for _ in range(5))
    shifted[:, 1:] = x[:, :-1]
    shifted[:, 0] += 1
    shifted[:, -1, 2:4].mul_(2)
    shifted[:, 1:-1] = 0.5
    strided[..., ::2] = x[..., 1::2]
    masked[x > 0] = 0
    masked[lengths > 2] = 1
    picked[torch.arange(len(x)), lengths - 1] = 7
    picked[..., [0, 3]] = x[..., :2]
    grid.transpose(0, 1)[0].zero_()
    grid.view(-1, 6)[:, 1].fill_(3)
    grid.relu_().masked_fill_(x < -1, 2).clamp_(max=2.5)
    made = torch.zeros(len(x), 4)
    made[:, :2] = x[:, 0, :2]
    return shifted, strided, masked, picked, grid, made


def products(net, x, _):
    signal = x.mT
    return [
        x @ WEIGHTS.T, x @ x.mT, torch.bmm(x.mT, x), x @ WEIGHTS[0], WEIGHTS @ signal,
        functional.linear(x, net.weight, net.weight[:, 0]), functional.linear(x, x[0]),
        torch.einsum("bti,bsi->bts", x, x), torch.einsum("...i, oi -> ...o", x, net.weight),
        torch.addmm(x[0, :, :1], x[0], WEIGHTS.T, alpha=2), net.bilinear(x, x),
        functional.embedding((x > 0).long(), net.weight),
        functional.conv1d(signal, net.weight.view(4, 3, 4), padding="same", groups=2),
        functional.conv1d(signal[0], net.weight.view(4, 6, 2), WEIGHTS[0, :4], 2, 1),
        functional.conv2d(x[:, None], net.weight.view(8, 1, 3, 2), padding=(2, 0), dilation=(2, 1)),
        functional.conv_transpose1d(signal, net.weight.view(6, 2, 4), None, 2, 1, 1, groups=2),
    ]  # fmt: skip


def normalisation(net, x, _):
    signal = torch.cat([x, x.square()], 1).mT
    return [
        net.layer(x), functional.layer_norm(x, (6,)), functional.layer_norm(x, x.shape[1:]),
        net.rms(x), net.group(signal), functional.instance_norm(signal),
        functional.batch_norm(signal, WEIGHTS[0], WEIGHTS[1].abs(), WEIGHTS[2]),
        functional.batch_norm(signal, None, None, training=True),
    ]  # fmt: skip


def pooling(_, x, __):
    signal = functional.pad(x.mT, (3, 0))
    image = signal[:, None]
    return [
        functional.max_pool1d(signal, 2), functional.max_pool1d(signal, 3, 2, 1, ceil_mode=True),
        functional.avg_pool1d(signal, 3, 1, 1),
        functional.avg_pool1d(signal[0], 2, ceil_mode=True),
        functional.avg_pool2d(image, 3, 2, 1, count_include_pad=False),
        nn.MaxPool2d((2, 1))(image),
        functional.max_pool1d(signal, signal.size(2)),
        functional.avg_pool2d(image, image.shape[2:]),
        functional.adaptive_avg_pool1d(signal, 1), functional.adaptive_max_pool1d(signal, 3),
        functional.adaptive_avg_pool2d(image, (1, None)), nn.AdaptiveAvgPool2d((4, 2))(image),
        functional.lp_pool1d(signal, 2, 3),
        functional.interpolate(signal, scale_factor=2),
        functional.interpolate(signal, x.size(1), mode="linear"),
        functional.interpolate(image, scale_factor=(1, 3), mode="bilinear", align_corners=True),
    ]  # fmt: skip


def attention(net, x, lengths):
    padding = torch.arange(x.size(1)) >= lengths[:, None]
    causal = nn.Transformer.generate_square_subsequent_mask(x.size(1))
    heads = x.unflatten(2, (2, 3)).transpose(1, 2)
    attend = functional.scaled_dot_product_attention
    return [
        *net.attention(x, x, x, key_padding_mask=padding * -1e4),
        net.encoder(x, causal),
        attend(heads, heads, heads, is_causal=True),
        attend(heads, heads[:, :1], heads[:, 1:], enable_gqa=True, scale=0.3),
        attend(x, x, x, ~padding[:, None] & ~padding[..., None]),
    ]  # fmt: skip


def with_random_weights(module):
    for parameter in module.parameters():
        nn.init.normal_(parameter, 0.2, 0.3)
    return module


FAMILIES = {
    arithmetic: dict,
    python_on_sizes: dict,
    composites: dict,
    logic: dict,
    activations: lambda: {"prelu": nn.PReLU(6)},
    reductions: dict,
    shapes: dict,
    indexing: dict,
    writes_in_place: dict,
    products: lambda: {"weight": nn.Parameter(WEIGHTS.clone()), "bilinear": nn.Bilinear(6, 6, 3)},
    normalisation: lambda: {
        "layer": nn.LayerNorm(6),
        "rms": nn.RMSNorm(6),
        "group": nn.GroupNorm(2, 6),
    },
    pooling: dict,
    attention: lambda: {
        "attention": nn.MultiheadAttention(6, 2, batch_first=True),
        "encoder": nn.TransformerEncoderLayer(6, 2, 8, batch_first=True),
    },
}


def inputs(batch, steps):
    return torch.randn(batch, steps, 6), torch.randint(1, steps + 1, (batch,))


@pytest.mark.filterwarnings("error::gate8.QuantizationWarning", "ignore:Using padding='same'")
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_operators_agree_with_pytorch_at_any_batch_and_length(family):
    module = with_random_weights(Net(family, **FAMILIES[family]()))
    exported = gate8.export(module, inputs(1, 1))
    assert shapes_of(exported.inputs)["x"][:2].count(1) == 0
    for batch, steps in [(1, 1), (3, 10), (2, 7), (4, 2)]:
        assert_agrees(exported, module, *inputs(batch, steps), tolerance=1e-4)
