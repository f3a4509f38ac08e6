"""The two ways in which tests compare results. Neither needs PyTorch.

A result is an array, a tensor, a packed sequence, or lists, tuples and dicts of them.
"""

import math

import numpy as np


def arrays_in(result):
    """Every array of a result, in order. A list of numbers counts as one array."""
    if isinstance(result, dict):
        result = list(result.values())
    if hasattr(result, "batch_sizes"):
        return arrays_in(result.data)
    if hasattr(result, "detach"):
        return [result.detach().numpy()]
    if isinstance(result, list | tuple) and not all(map(np.isscalar, result)):
        return [array for item in result for array in arrays_in(item)]
    return [np.asarray(result)]


def _pairs(first, second):
    if isinstance(first, dict):
        assert list(first) == list(second)
    pairs = list(zip(arrays_in(first), arrays_in(second), strict=True))
    assert [one.shape for one, _ in pairs] == [other.shape for _, other in pairs]
    return pairs


def snr_db(expected, actual):
    """The signal-to-noise ratio over all arrays of two results. Infinite if they are equal."""
    pairs = [(np.float64(one), np.float64(other)) for one, other in _pairs(expected, actual)]
    signal = sum(float(np.sum(one**2)) for one, _ in pairs)
    noise = sum(float(np.sum((one - other) ** 2)) for one, other in pairs)
    if not noise:
        return math.inf
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(signal / noise))


def assert_same_bits(first, second):
    """Types, shapes and values agree. All NaNs count as equal; the two zeros do not."""
    for one, other in _pairs(first, second):
        assert one.dtype == other.dtype
        np.testing.assert_array_equal(one, other)
        np.testing.assert_array_equal(np.signbit(one[one == 0]), np.signbit(other[one == 0]))
