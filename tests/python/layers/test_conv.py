"""Convolutions against the oracle, and the oracle against PyTorch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import gate8
import oracle
from comparing import assert_same_bits
from products import (
    FLOAT,
    Precision,
    floats,
    generators,
    layer,
    precisions,
    product,
    pruned_precisions,
    spoil,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X = {"x": "float32"}
MODES = {"zeros": "constant", "reflect": "reflect", "edge": "edge", "wrap": "wrap"}


def geometry(rng, precision, transposed):
    """Weights, an input, and strides, dilations, pads and groups."""
    groups = int(rng.choice([1, 1, 2, 19]))
    inputs, outputs = (1, rng.choice([1, 1, 2])) if groups == 19 else rng.integers(1, 20, 2)
    kernel, dilations = rng.integers(1, 4, 2), rng.integers(1, 4, 2).tolist()
    strides = rng.choice([1, 1, 1, 2, 3], 2).tolist()
    if groups == 19:
        precision = Precision(precision.weights, precision.activations, precision.static)
    shape = (groups * outputs, *kernel, inputs)
    weights = product(rng, shape, precision, depth=inputs if transposed else None)
    x = floats(
        rng, rng.integers(1, 4), groups * inputs, rng.integers(7, 10), rng.choice([7, 12, 120])
    )
    return weights, x, (strides, dilations, rng.integers(0, 4, 4).tolist(), groups)


def run(op, weights, x, settings, precision, **more):
    """The layer's output; it must be the same with the channels last."""
    named = dict(zip(["strides", "dilations", "pads", "group"], settings, strict=True)) | more
    (y,) = layer(op, X, [weights], precision, **named).run(x)
    turned = layer(op, X, [weights], precision, channels_last_in=1, channels_last_out=1, **named)
    assert_same_bits(np.moveaxis(turned.run(np.moveaxis(x, 1, -1))[0], -1, 1), y)
    return y


@settings(max_examples=60)
@given(generators, precisions, st.sampled_from(list(MODES)))
def test_conv_gives_the_oracles_bits(kernel_set, rng, precision, mode):
    weights, x, settings = geometry(rng, precision, False)
    expected = oracle.conv2d(weights, spoil(rng, x), *settings, MODES[mode])
    assert_same_bits(run("Conv", weights, x, settings, precision, pad_mode=mode), expected)


@settings(max_examples=12)
@given(generators, pruned_precisions, st.booleans())
def test_pruned_convolutions_give_the_oracles_bits(kernel_set, rng, precision, transposed):
    weights = product(rng, (48, 1, 3, 68), precision, depth=68 if transposed else None)
    x, settings = floats(rng, 1, 68, 2, 21), ([1, 2], [1, 1], [0, 1, 0, 1], 1)
    expected = (oracle.conv_transpose2d if transposed else oracle.conv2d)(weights, x, *settings)
    op = "ConvTranspose" if transposed else "Conv"
    assert_same_bits(run(op, weights, x, settings, precision), expected)


# Channels in and out, the kernel, strides, dilations, pads, groups, and the input's plane.
SHAPES = {
    "one input channel": (1, 32, (3, 3), (1, 1), (1, 1), (1, 1, 1, 1), 1, (40, 130)),
    "a strided picture": (3, 16, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), 1, (21, 75)),
    "one output channel": (24, 1, (1, 5), (1, 1), (1, 1), (0, 2, 0, 2), 1, (1, 3000)),
    "a channel multiplier": (1, 2, (1, 9), (1, 3), (1, 1), (0, 4, 0, 0), 6, (1, 200)),
    "depthwise down a column": (1, 1, (20, 1), (1, 1), (1, 1), (19, 0, 0, 0), 40, (39, 1)),
    "depthwise and tall": (1, 1, (5, 5), (2, 1), (1, 1), (2, 2, 2, 2), 136, (12, 70)),
    "depthwise and flat": (1, 1, (5, 3), (1, 1), (2, 1), (9, 1, 9, 1), 20, (2, 20)),
    "strided down a column": (9, 20, (3, 1), (4, 1), (2, 1), (3, 0, 1, 0), 1, (90, 1)),
    "narrow": (24, 40, (3, 1), (1, 1), (2, 1), (2, 0, 1, 0), 1, (50, 3)),
    "a wide dilation": (32, 40, (1, 3), (1, 1), (1, 64), (0, 128, 0, 0), 1, (1, 140)),
    "a wide dilation, thin": (6, 6, (2, 3), (1, 2), (9, 40), (5, 40, 4, 40), 2, (11, 90)),
    "many lines": (32, 24, (3, 3), (1, 1), (1, 1), (1, 1, 1, 1), 1, (45, 33)),
    "no padding": (40, 72, (2, 3), (1, 2), (1, 1), (0, 0, 0, 0), 2, (5, 230)),
    "pointwise": (20, 50, (1, 1), (1, 1), (1, 1), (0, 0, 0, 0), 1, (13, 17)),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_every_way_to_cut_a_convolution_gives_the_oracles_bits(shape):
    inputs, outputs, kernel, *settings, plane = shape
    rng, groups = np.random.default_rng(inputs), settings[-1]
    x = spoil(rng, floats(rng, 2, groups * inputs, *plane))
    x[1, :, :, plane[1] // 2 :] *= np.float32(1e-12)  # where flushing decides the integers
    cases = (Precision(), "zeros"), (Precision(static=True), "edge"), (FLOAT, "zeros")
    for precision, mode in cases:
        weights = product(rng, (groups * outputs, *kernel, inputs), precision)
        expected = oracle.conv2d(weights, x, *settings, MODES[mode])
        assert_same_bits(run("Conv", weights, x, settings, precision, pad_mode=mode), expected)


@settings(max_examples=50)
@given(generators, precisions)
def test_transposed_conv_gives_the_oracles_bits(kernel_set, rng, precision):
    weights, x, settings = geometry(rng, precision, True)
    x = spoil(rng, x if settings[3] == 1 else x[..., :7])
    expected = oracle.conv_transpose2d(weights, x, *settings)
    assert_same_bits(run("ConvTranspose", weights, x, settings, precision), expected)


@given(generators)
def test_float_conv_agrees_with_pytorch(rng):
    weights, x, settings = geometry(rng, FLOAT, False)
    strides, dilations, (top, left, bottom, right), groups = settings
    expected = functional.conv2d(
        functional.pad(torch.tensor(x), (left, right, top, bottom)),
        torch.tensor(weights.weight).permute(0, 3, 1, 2),
        *(torch.tensor(weights.bias), strides, 0, dilations, groups),
    )
    np.testing.assert_allclose(run("Conv", weights, x, settings, FLOAT), expected, atol=1e-5)


@given(generators)
def test_float_transposed_conv_agrees_with_pytorch(rng):
    weights, x, (strides, dilations, pads, groups) = geometry(rng, FLOAT, True)
    extra = [int(rng.integers(max(pair))) for pair in zip(strides, dilations, strict=True)]
    weight = torch.tensor(weights.weight).unflatten(0, (groups, -1)).permute(0, 4, 1, 2, 3)
    expected = functional.conv_transpose2d(
        *(torch.tensor(x), weight.flatten(0, 1), torch.tensor(weights.bias)),
        *(strides, pads[:2], extra, groups, dilations),
    )
    settings = (strides, dilations, pads[:2] * 2, groups)
    actual = run("ConvTranspose", weights, x, settings, FLOAT, output_padding=extra)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@given(generators, precisions)
def test_a_window_does_not_depend_on_its_neighbours_or_batch(rng, precision):
    engine = layer("Conv", X, [product(rng, (7, 3, 5), precision)], precision)
    x = floats(rng, 3, 5, 200) * np.geomspace(1e-3, 10, 200, dtype=np.float32)
    start = int(rng.integers(190))
    (part,) = engine.run(x[1:2, :, start : start + 10])
    assert_same_bits(part, engine.run(x)[0][1:2, :, start : start + 8])


def test_an_input_shorter_than_the_kernel_is_named():
    engine = layer("Conv", X, [product(np.random.default_rng(0), (2, 5, 3), FLOAT)], FLOAT)
    with pytest.raises(gate8.Error, match=r"layer.*\(1, 3, 4\) is too short"):
        engine.run(np.zeros((1, 3, 4), np.float32))
    assert engine.run(np.zeros((0, 3, 6), np.float32))[0].shape == (0, 2, 2)
