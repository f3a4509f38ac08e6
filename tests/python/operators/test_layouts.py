"""Between convolutions the channels stay last, and pools move into them, with no change of bits."""

import numpy as np
import pytest

import gate8
from comparing import assert_same_bits
from node_graphs import ExampleGraph, floats


def convolve(example, random, x, channels, outputs, axes, **attributes):
    kernel = random.integers(1, 4, axes).tolist()
    weight = random.integers(-127, 128, (outputs, *kernel, channels), np.int8)
    scale = np.full(outputs, 0.01 / np.sqrt(weight[0].size), np.float32)
    pads = [size // 2 for size in kernel] * 2
    return example.node("Conv", x, weight, scale, floats(outputs), pads=pads, **attributes)


def between(example, random, x, shape):
    """A random node of those that may stand between two convolutions."""
    axes, channels = len(shape) - 2, shape[1]
    window = [int(random.integers(1, min(size, 3) + 1)) for size in shape[2:]]
    pool = str(random.choice(["MaxPool", "AveragePool"]))
    reduced = [[1], [-1], list(range(2, 2 + axes)), [1, 2]][random.integers(4)]
    reduction = str(random.choice(["ReduceMean", "ReduceMax", "ReduceL2"]))
    mode, growth = str(random.choice(["nearest", "linear"])), [0, 0] + [3] * axes
    statistics = [floats(channels, seed=seed) ** 2 for seed in range(4)]
    choices = [
        lambda: example.node(pool, x, kernel_shape=window, strides=window),
        lambda: example.node(pool, x, kernel_shape=window, strides=window),
        lambda: example.node(pool, x, kernel_shape=[2] * axes, pads=[1] * axes + [0] * axes),
        lambda: example.node("LpPool", x, kernel_shape=window),
        lambda: example.node("AdaptiveAveragePool", x, output_shape=[5] * axes),
        lambda: example.node("Mul", x, example.node("GlobalAveragePool", x)),
        lambda: example.node("Sub", x, example.node(reduction, x, reduced)),
        lambda: example.node("BatchNormalization", x, *statistics),
        lambda: example.node("Resize", x, None, [1.0, 1.0] + [1.5] * axes, mode=mode),
        lambda: example.node(
            "Resize", x, None, None, example.node("Add", example.node("Shape", x), growth)
        ),
        lambda: example.node("LeakyRelu", x),
        lambda: example.node("Relu", x),
    ]
    return choices[random.integers(len(choices))]()


@pytest.mark.parametrize("seed", range(48))
def test_random_convolutional_networks(seed):
    random, example = np.random.default_rng(seed), ExampleGraph(free=seed % 2)
    axes = int(random.integers(1, 3))
    plane = random.choice([5, 19, 40], axes) * (9 if axes == 1 else 1)
    x = example.input(floats(int(random.integers(1, 3)), int(random.choice([1, 3, 20])), *plane))
    for _ in range(3):
        outputs = int(random.choice([1, 12, 24, 40]))
        strides = random.choice([1, 1, 2], axes).tolist()
        x = convolve(
            example, random, x, example.apart()[x].shape[1], outputs, axes, strides=strides
        )
        for _ in range(2):
            x = between(example, random, x, example.apart()[x].shape)
    x = example.node("Transpose", x, perm=random.permutation(2 + axes).tolist())
    assert_same_bits(example.run(x)[0], example.apart()[x])


@pytest.mark.parametrize("seed", range(24))
def test_images_of_many_blocks(seed):
    """Inner blocks are read in place, and a thin layer pools its lines along the lanes."""
    random, example = np.random.default_rng(seed), ExampleGraph(free=True)

    def layer(x, inputs, outputs):
        kernel, stride, dilation = (random.integers(1, most, 2).tolist() for most in (5, 3, 3))
        weight = random.integers(-127, 128, (outputs, *kernel, inputs), np.int8)
        constants = (weight, floats(outputs) / 100) if seed % 4 else (floats(*weight.shape),)
        pads = random.integers(0, 4, 4).tolist()
        strides = stride if inputs > 2 else [1, 1]
        return example.node("Conv", x, *constants, pads=pads, strides=strides, dilations=dilation)

    window = [int(random.integers(2, 4)), int(random.integers(1, 4))]
    x = layer(
        example.input(floats(2, 1 + seed % 2, 130, int(random.integers(50, 200)))), 1 + seed % 2, 24
    )
    pool = "AveragePool" if seed % 3 else "MaxPool"
    x = example.node(pool, example.node("Relu", x), kernel_shape=window, strides=window)
    x = layer(layer(x, 24, 20), 20, 17)
    assert_same_bits(example.run(x)[0], example.apart()[x])


def pooled_network(length):
    random, example = np.random.default_rng(0), ExampleGraph(free=True)
    x = convolve(example, random, example.input(floats(1, 24, length)), 24, 40, 1)
    x = example.node("MaxPool", example.node("Relu", x), kernel_shape=[4], strides=[4])
    return gate8.Model(example.build(convolve(example, random, x, 40, 40, 1)))


def test_a_pool_runs_inside_the_convolution_before_it():
    nodes = pooled_network(64).profile(floats(1, 24, 64), seconds=0).nodes
    assert [node.operator for node in nodes] == ["Conv", "Conv"]


def test_an_input_too_short_for_that_pool_is_refused():
    with pytest.raises(gate8.Error, match=r"\(1, 24, 2\) is too short for the pool of 4"):
        pooled_network(64)(floats(1, 24, 2))
