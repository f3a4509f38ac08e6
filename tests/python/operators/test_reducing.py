"""Reductions, normalizations, pools and resizing: their values, and the order of their sums."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from torch.nn import functional

from comparing import assert_same_bits
from node_graphs import floats, run_op


def documented_sum(x):
    """Along the last axis: 16 partial sums, then halves."""
    partial = np.zeros((*x.shape[:-1], 16), np.float32)
    for index in range(x.shape[-1]):
        partial[..., index % 16] += x[..., index]
    for half in (8, 4, 2, 1):
        partial = partial[..., :half] + partial[..., half:]
    return partial[..., 0]


def assert_as_torch(actual, expected):
    np.testing.assert_allclose(actual, expected.numpy(), rtol=2e-5, atol=5e-6)


@given(array_shapes(max_dims=4, min_side=0, max_side=19), st.data())
def test_a_sum_takes_the_documented_order_along_any_axes(kernel_set, shape, data):
    x = floats(*shape)
    axes = sorted(data.draw(st.sets(st.integers(0, x.ndim - 1), min_size=1)))
    lines = np.moveaxis(x, axes, range(-len(axes), 0))
    lines = lines.reshape(*lines.shape[: -len(axes)], np.prod(np.take(shape, axes)))
    assert_same_bits(run_op("ReduceSum", x, axes, keepdims=0), documented_sum(lines))
    whole = np.asarray(x * 100).astype(np.int64)
    assert np.array_equal(run_op("ReduceSum", whole, axes), whole.sum(tuple(axes), keepdims=True))


@pytest.mark.parametrize(
    "op", ["Softmax", "LogSoftmax", "LpNormalization", "ReduceMean", "ReduceLogSumExp"]
)
def test_one_frame_has_the_bits_that_it_has_in_a_clip(op):
    def over_channels(x):
        return run_op(op, x, [1]) if op.startswith("Reduce") else run_op(op, x, axis=1)

    x = floats(3, 70, 90) * 5
    assert_same_bits(over_channels(x[1:2, :, 37:38].copy()), over_channels(x)[1:2, :, 37:38])


def test_a_nan_shows_in_its_own_line_alone():
    x = floats(3, 21)
    x[1, 18] = np.nan
    for op in ("ReduceMax", "ReduceMin", "ReduceSum"):
        assert np.isnan(run_op(op, x, [1], keepdims=0)).tolist() == [False, True, False]
    assert np.isnan(run_op("Softmax", x)).all(1).tolist() == [False, True, False]
    assert np.array_equal(run_op("ArgMax", x, axis=1, keepdims=0), x.argmax(1))
    assert np.array_equal(run_op("ArgMin", x.T.copy(), keepdims=0), x.argmin(1))


def test_softmax_takes_masks_ties_and_near_certainty():
    x = np.float32([[0, -np.inf, -1], [3, 3, 3], [0, -17, -30], [1e30, 0, -1e30]])
    exact = torch.from_numpy(x).double()
    np.testing.assert_allclose(run_op("Softmax", x), exact.softmax(1), rtol=4e-7)
    np.testing.assert_allclose(run_op("LogSoftmax", x), exact.log_softmax(1), rtol=4e-7)


@pytest.mark.parametrize("shape", [(3, 6, 5), (70, 6, 40), (2, 6, 5000)])
def test_normalizations_follow_pytorch(shape):
    x = floats(*shape) + 3
    tensor = torch.from_numpy(x)
    scale, bias = floats(2, shape[-1])
    expected = functional.layer_norm(tensor, shape[-1:], *map(torch.from_numpy, (scale, bias)))
    assert_as_torch(run_op("LayerNormalization", x, scale, bias), expected)
    scale, bias = floats(2, 6)
    expected = functional.group_norm(tensor, 2, *map(torch.from_numpy, (scale, bias)))
    assert_as_torch(run_op("GroupNormalization", x, scale, bias, num_groups=2), expected)


@given(st.integers(1, 40), st.booleans(), st.data())
def test_top_k_is_a_stable_sort(count, largest, data):
    x = np.round(floats(2, count, 3) * 2)
    kept = data.draw(st.integers(0, count))
    order = np.argsort(-x if largest else x, 1, kind="stable")[:, :kept]
    values, indices = run_op("TopK", x, [kept], outputs=2, axis=1, largest=int(largest))
    assert np.array_equal(indices, order)
    assert np.array_equal(values, np.take_along_axis(x, order, 1))


@settings(max_examples=60)
@given(st.integers(1, 3), st.booleans(), st.booleans(), st.data())
def test_pools_follow_pytorch(axes, ceil, padding_counts, data):
    def each(low, high):
        return [data.draw(st.integers(low, high)) for _ in range(axes)]

    x = floats(2, 17, *each(7, 11))
    kernel, strides, dilations = each(1, 4), each(1, 3), each(1, 2)
    pads = [data.draw(st.integers(0, size // 2)) for size in kernel]
    window = {"kernel_shape": kernel, "strides": strides, "pads": pads * 2, "ceil_mode": int(ceil)}
    common = torch.from_numpy(x), kernel, strides, pads
    largest, where = getattr(functional, f"max_pool{axes}d")(*common, dilations, ceil, True)
    assert_same_bits(run_op("MaxPool", x, dilations=dilations, **window), largest.numpy())
    _, indices = run_op("MaxPool", x, outputs=2, dilations=dilations, **window)
    assert np.array_equal(indices % x[0, 0].size, where)
    assert_same_bits(x.reshape(-1)[indices], largest.numpy())
    mean = getattr(functional, f"avg_pool{axes}d")(*common, ceil, padding_counts)
    assert_as_torch(run_op("AveragePool", x, count_include_pad=int(padding_counts), **window), mean)

    sizes = each(1, 13)
    for op, name in ("AdaptiveMaxPool", "max"), ("AdaptiveAveragePool", "avg"):
        expected = getattr(functional, f"adaptive_{name}_pool{axes}d")(common[0], sizes)
        assert_as_torch(run_op(op, x, output_shape=sizes), expected)


@pytest.mark.parametrize("stride", [1, 2, 3, 9])
@pytest.mark.parametrize("plane", [(700,), (90, 150), (5, 40, 36)], ids=str)
def test_pools_of_long_lines_follow_pytorch(plane, stride):
    x, axes = floats(2, 3, *plane), len(plane)
    x.flat[::997] = np.nan
    window = {"kernel_shape": [3] * axes, "strides": [stride] * axes, "pads": [1] * 2 * axes}
    largest = getattr(functional, f"max_pool{axes}d")(torch.from_numpy(x), 3, stride, 1)
    assert_same_bits(run_op("MaxPool", x, **window), largest.numpy())
    mean = getattr(functional, f"avg_pool{axes}d")(torch.from_numpy(x), 3, stride, 1)
    np.testing.assert_allclose(
        run_op("AveragePool", x, count_include_pad=1, **window), mean, atol=1e-6
    )


@given(st.integers(1, 20), st.integers(1, 20), st.booleans())
def test_linear_resizing_follows_pytorch(height, width, corners):
    x = floats(2, 3, 7, 6)
    expected = functional.interpolate(
        torch.from_numpy(x), (height, width), mode="bilinear", align_corners=corners
    )
    how = {"coordinate_transformation_mode": "align_corners" if corners else "half_pixel"}
    resized = run_op("Resize", x, None, None, [2, 3, height, width], mode="linear", **how)
    np.testing.assert_allclose(resized, expected, atol=5e-6)
