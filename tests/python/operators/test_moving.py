"""Operators that move elements, against NumPy, at the edges that ONNX's own tests leave out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import gate8
from node_graphs import floats, run_op

DTYPES = st.sampled_from([np.float32, np.int64, np.int32, np.uint8])


@st.composite
def tensors(draw, min_side=0):
    shape = draw(array_shapes(max_dims=4, min_side=min_side, max_side=11))
    return np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(draw(DTYPES))


def for_each_axis(data, x, numbers):
    return [data.draw(numbers) for _ in x.shape]


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@settings(max_examples=100)
@given(tensors(), st.data())
def test_slices_take_any_ends_and_steps(x, data):
    ends = for_each_axis(data, x, st.integers(-13, 13) | st.sampled_from([2**63 - 1, -(2**63)]))
    starts = [data.draw(st.integers(-size, 13)) for size in x.shape]
    steps = for_each_axis(data, x, st.sampled_from([1, 1, 2, 3, -1, -2, 2**63 - 1, -(2**63)]))
    expected = x[tuple(map(slice, starts, ends, steps))]
    assert_equal(run_op("Slice", x, starts, ends, None, steps), expected)


@settings(max_examples=100)
@given(tensors(min_side=1), st.sampled_from(["constant", "reflect", "edge", "wrap"]), st.data())
def test_pads_may_crop_and_may_be_longer_than_the_input(x, mode, data):
    before = [data.draw(st.integers(-((size - 1) // 2), 14)) for size in x.shape]
    after = [data.draw(st.integers(-((size - 1) // 2), 14)) for size in x.shape]
    expected = x
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        size = x.shape[axis] + min(first, 0) + min(last, 0)
        at = np.arange(-max(first, 0), size + max(last, 0))
        period = max(2 * size - 2, 1)
        source = {"wrap": at % size, "reflect": np.minimum(at % period, -at % period)}
        expected = expected.take(source.get(mode, at.clip(0, size - 1)) - min(first, 0), axis)
        if mode == "constant":
            expected.swapaxes(0, axis)[(at < 0) | (at >= size)] = 0
    assert_equal(run_op("Pad", x, before + after, mode=mode), expected)


@pytest.mark.parametrize(("size", "pads"), [(0, [1, 2]), (3, [-5, 5]), (3, [5, -5])])
def test_a_pad_that_keeps_nothing_is_all_constant(size, pads):
    assert run_op("Pad", floats(size), pads, 7.0).tolist() == [7, 7, 7]


@given(tensors(), st.data())
def test_transposes_tiles_and_splits_follow_numpy(x, data):
    order = data.draw(st.permutations(range(x.ndim)))
    assert_equal(run_op("Transpose", x, perm=order), x.transpose(order))
    repeats = for_each_axis(data, x, st.integers(0, 3))
    assert_equal(run_op("Tile", x, repeats), np.tile(x, repeats))
    axis = order[0]
    cut = data.draw(st.integers(0, x.shape[axis]))
    parts = run_op("Split", x, [cut, x.shape[axis] - cut], outputs=2, axis=axis)
    assert_equal(parts[1], np.split(x, [cut], axis)[1])
    assert_equal(run_op("Concat", *parts, axis=axis), x)


@pytest.mark.parametrize("indices", [[1, 2], [-2, -1], [-1, 0], [2, 0], 3])
def test_a_gather_gives_the_same_whether_its_indices_are_known_or_not(indices):
    x = floats(4, 3)
    assert_equal(run_op("Gather", x, indices), x[indices])
    assert_equal(run_op("Gather", x, np.array(indices, np.int32)), x[indices])


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Gather", (floats(4), np.array([4])), r"index 4 .* \[-4, 3\]"),
        ("GatherND", (floats(2, 3), np.array([[0, -4]])), "index -4"),
        ("ScatterElements", (floats(2), np.array([2]), floats(1)), "index 2"),
        ("ScatterND", (floats(2, 3), [[0]], floats(3)), r"updates must have shape \(1, 3\)"),
        ("Slice", (floats(4), [0], [4], [0], [0]), "step"),
        ("Reshape", (floats(2, 3), [4, -1]), r"\(2, 3\) cannot become"),
        ("Expand", (floats(1), [2**20, 2**20]), "past the limit"),
        ("Tile", (floats(2), [2**62]), "past the limit"),
        ("Add", (floats(2), floats(3)), "do not broadcast"),
        ("Add", (floats(2), np.array([1, 2])), "must be float32"),
        ("Squeeze", (floats(2, 1), [0]), "cannot be squeezed"),
        ("ReduceSum", (floats(2, 1), [0, -2]), "named twice"),
        ("Range", (0, 5, 0), "step"),
    ],
)
def test_a_bad_input_is_an_error_that_names_the_node(op, inputs, message):
    with pytest.raises(gate8.Error, match=f"{op}.*{message}"):
        run_op(op, *inputs)
