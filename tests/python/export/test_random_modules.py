"""Random modules of size arithmetic, branches, views and state: an export is right, or it refuses.

Each runs at sizes far from its example's, and PyTorch is the reference.
"""

import copy
import math
import os
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import gate8
from exporting import Net

SEEDS = range(*map(int, os.environ.get("GATE8_SEEDS", "0 30").split()))
LENGTHS = [*range(1, 14), 16, 19, 20, 21, 31, 32, 33, 50, 63, 64, 65, 99, 100, 101, 257, 1000, 3001]


def random_size(rng, depth=2):
    """A function of the batch and the length."""
    k, share = rng.choice([2, 3, 4, 7, 16]), rng.choice([0.1, 0.3, 0.5, 0.7, 1.1])
    if not depth:
        return rng.choice([lambda b, n: n] * 4 + [lambda b, n: b, lambda b, n: k])
    f, g = random_size(rng, depth - 1), random_size(rng, depth - 1)
    return rng.choice(
        [
            f,
            lambda b, n: f(b, n) + g(b, n),
            lambda b, n: f(b, n) - k,
            lambda b, n: k - f(b, n),
            lambda b, n: f(b, n) // k,
            lambda b, n: f(b, n) % k,
            lambda b, n: -f(b, n) % k,
            lambda b, n: min(f(b, n), g(b, n) + k),
            lambda b, n: max(f(b, n) - k, 1),
            lambda b, n: int(math.ceil(f(b, n) / k) * k),
            lambda b, n: math.floor((f(b, n) - 5) / k + 1),
            lambda b, n: int(f(b, n) / k),
            lambda b, n: math.ceil(f(b, n) * share),
            lambda b, n: round(f(b, n) * share),
            lambda b, n: int(math.sqrt(abs(f(b, n)))),
        ]
    )


def random_condition(rng):
    f, limit = random_size(rng, 1), rng.choice([1, 2, 5, 20, 50, 100])
    return rng.choice(
        [
            lambda b, n: f(b, n) > limit,
            lambda b, n: f(b, n) == limit,
            lambda b, n: f(b, n) % 2,
            lambda b, n: b == 1 and n == 1,
            lambda b, n: b > 2 and n > limit,
            lambda b, n: n < limit or b == 4,
            lambda b, n: n * 0.3 >= limit,
        ]
    )


def random_step(rng, may_branch=True):
    """A function of the module and a tensor [batch, 4, length], which gives another such."""
    f, g, k = random_size(rng), random_size(rng), rng.choice([2, 3, 5])
    factor, mode = rng.choice([0.5, 0.7, 1.1, 2, 3.0]), rng.choice(["nearest", "linear"])

    def size(x, function=f):
        return function(len(x), x.shape[-1])

    def write_a_slice(_, x):
        y = x.clone()
        earlier = y[:, 1]
        y[:, 1:3, : size(x)] *= 2
        return y + earlier[:, None]

    def write_through_views(_, x):
        y = x + 0
        y.transpose(1, 2)[:, ::k].add_(1)
        y.view(len(y), 2, 2, -1).chunk(2, 1)[1].mul_(-1)
        return y

    def fill_a_buffer(_, x):
        y = x.new_zeros(x.size(0), 4, x.size(2) + k)
        y[..., k:] = x
        y[..., size(x) % y.size(2)] = 1
        return y

    def remember(net, x):
        net.total = 0.5 * net.total + x.mean((0, 2))
        return x + net.total[:, None]

    def shift_a_window(net, x):
        net.window[1:] = net.window[:-1].clone()
        net.window[0] = x[0, :, -1]
        return x * net.window.sum(0)[:, None].cos()

    steps = [
        lambda _, x: x[..., : size(x)],
        lambda _, x: x[..., size(x) :],
        lambda _, x: x[..., size(x) : size(x, g) : k],
        lambda _, x: x[..., :20] + x[..., -20:],
        lambda _, x: x.narrow(2, 0, size(x)),
        lambda _, x: functional.pad(x, (1, size(x) % 9)),
        lambda _, x: functional.pad(x, (0, -x.size(2) % k)).unflatten(2, (-1, k)).amax(3),
        lambda _, x: functional.interpolate(x, scale_factor=factor, mode=mode),
        lambda _, x: functional.interpolate(x, abs(size(x)) + 1),
        lambda _, x: functional.avg_pool1d(x, k, ceil_mode=True),
        lambda _, x: torch.cat(x.tensor_split(k, 2)[::-1], 2),
        lambda _, x: torch.cat(x.chunk(k, 2)[::-1], 2),
        lambda _, x: x.roll(size(x), 2) * (1 + size(x) / 100),
        lambda _, x: x + torch.arange(x.size(-1)) / x.size(-1),
        lambda _, x: x * (torch.arange(x.size(-1)) < torch.tensor(size(x))),
        lambda _, x: x[..., : (torch.tensor(x.size(2)) / k).ceil().long()],
        lambda _, x: x + x[..., x.size(2) // 2, None],
        lambda _, x: x - x.mean(1).squeeze().sum(0).sum(0),
        lambda net, x: net.conv(x),
        lambda net, x: net.gru(x.mT)[0].mT,
        write_a_slice,
        write_through_views,
        fill_a_buffer,
        remember,
        shift_a_window,
    ]
    if not may_branch or rng.random() < 0.65:
        return rng.choice(steps)
    condition, yes = random_condition(rng), random_step(rng, False)
    no = rng.choice([lambda _, x: x, random_step(rng, False)])
    return lambda net, x: yes(net, x) if size(x, condition) else no(net, x)


def random_module(seed):
    rng = random.Random(seed)
    steps = [random_step(rng) for _ in range(rng.randint(2, 4))]

    def forward(net, x):
        for step in steps:
            x = step(net, x)
        return x

    torch.manual_seed(seed)
    layers = {"conv": nn.Conv1d(4, 4, 3, 2), "gru": nn.GRU(4, 4, batch_first=True)}
    return Net(forward, total=torch.zeros(4), window=torch.zeros(3, 4), **layers), rng


def two_calls(model, x):
    return [np.array(model(clip)) for clip in (x, -x)]


def outcomes(seed):
    """Whether the export ran, for each size that the module takes."""
    module, rng = random_module(seed)
    try:
        exported = gate8.export(module, torch.randn(rng.randint(1, 3), 4, rng.choice([1, 20, 37])))
    except gate8.Error:
        return
    for length in LENGTHS:
        x = torch.randn(rng.choice([1, 1, 2, 4, 9]), 4, length)
        try:
            expected = two_calls(copy.deepcopy(module), x)
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
            continue
        try:
            actual = two_calls(exported.stream(), x)
        except gate8.Error:
            yield False
            continue
        for wanted, got in zip(expected, actual, strict=True):
            assert wanted.shape == got.shape, f"seed {seed}, {tuple(x.shape)}"
            scale = 1 + np.abs(np.nan_to_num(wanted)).max(initial=0)
            np.testing.assert_allclose(got, wanted, 0, 1e-4 * scale, err_msg=f"seed {seed}")
        yield True


@pytest.mark.filterwarnings("ignore::gate8.QuantizationWarning")
def test_an_export_is_right_or_refuses_at_every_size():
    ran = [outcome for seed in SEEDS for outcome in outcomes(seed)]
    assert sum(ran) > 0.8 * len(ran) > 10 * len(SEEDS), "refusing must not be how it passes"
