"""Linear and Embedding, and the arithmetic that every product shares, against the oracle."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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


@settings(max_examples=120)
@given(generators, precisions, st.integers(0, 110), st.integers(1, 90), st.integers(1, 70))
def test_linear_gives_the_oracles_bits(kernel_set, rng, precision, rows, inputs, outputs):
    weights = product(rng, (outputs, inputs), precision, bias=rows % 3 > 0)
    x = spoil(rng, floats(rng, rows, inputs))
    assert_same_bits(layer("Linear", X, [weights], precision).run(x)[0], weights(x))


@settings(max_examples=40)
@given(generators, precisions, st.integers(32, 200), st.integers(8, 32), st.integers(1, 16))
def test_many_short_rows_give_the_oracles_bits(kernel_set, rng, precision, rows, inputs, outputs):
    weights, x = product(rng, (outputs, inputs), precision), spoil(rng, floats(rng, rows, inputs))
    assert_same_bits(layer("Linear", X, [weights], precision).run(x)[0], weights(x))


@settings(max_examples=60)
@given(generators, pruned_precisions, st.integers(1, 40), st.integers(1, 2))
def test_packed_and_skipped_weights_give_the_oracles_bits(kernel_set, rng, precision, rows, groups):
    inputs, outputs = rng.integers(65, 200), rng.integers(33, 100) if groups == 1 else 48
    weights = product(rng, (groups * outputs, inputs), precision)
    x = spoil(rng, floats(rng, rows, groups, inputs))
    expected = [weights(x[:, g], slice(g * outputs, (g + 1) * outputs)) for g in range(groups)]
    engine = layer("Linear", X, [weights], precision, groups=groups)
    assert_same_bits(engine.run(x)[0], np.stack(expected, 1))


def test_4_bit_weights_may_hold_minus_8(kernel_set):
    weights = oracle.Product(np.full((48, 128), -8), np.ones(48, np.float32))
    x = -np.ones((1, 128), np.float32)
    assert_same_bits(layer("Linear", X, [weights], Precision(4)).run(x)[0], weights(x))


@given(generators, precisions, st.integers(1, 4))
def test_each_group_has_its_own_rows_and_weights(kernel_set, rng, precision, groups):
    weights, x = product(rng, (groups * 5, 12), precision), floats(rng, 2, 7, groups, 12)
    expected = [weights(x[:, :, group], slice(5 * group, 5 * group + 5)) for group in range(groups)]
    engine = layer("Linear", X, [weights], precision, groups=groups)
    assert_same_bits(engine.run(x)[0], np.stack(expected, 2))


@pytest.mark.parametrize("bits", [(8, 8), (16, 8), (8, 16), (16, 16)])
@pytest.mark.parametrize("rows", [1, 17])
def test_the_deepest_product_of_extreme_values_does_not_overflow(kernel_set, bits, rows):
    limit = oracle.LIMITS[bits[0]]
    weights = oracle.Product(
        np.array([[limit], [-limit]]).repeat(65536, 1), np.ones(2, np.float32), None, bits[1]
    )
    x = np.ones((rows, 65536), np.float32) * np.resize([1, -1], (rows, 1)).astype(np.float32)
    (y,) = layer("Linear", X, [weights], Precision(*bits)).run(x)
    np.testing.assert_allclose(y, x[:, :1] * [limit * 65536, -limit * 65536], rtol=1e-6)


@pytest.mark.parametrize("size", [0, 1e-42, 1e-13, 2e-12, 1e30, 3e38])
def test_rows_of_any_size_give_the_oracles_bits(kernel_set, size):
    rng = np.random.default_rng(0)
    weights = product(rng, (5, 20), Precision())
    x = (size * rng.uniform(-1, 1, (3, 20))).astype(np.float32)
    assert_same_bits(layer("Linear", X, [weights], Precision()).run(x)[0], weights(x))


@given(generators, precisions.filter(lambda one: one != FLOAT), st.sampled_from([3, 20]))
def test_a_nan_or_infinity_fills_its_own_row_and_no_other(kernel_set, rng, precision, inputs):
    engine = layer("Linear", X, [product(rng, (9, inputs), precision)], precision)
    x = floats(rng, 12, inputs)
    (expected,) = engine.run(x)
    x[[1, 4, 9], [0, 2, -1]] = [np.nan, np.inf, -np.inf]
    expected[[1, 4, 9]] = np.nan
    assert_same_bits(engine.run(x)[0], expected)


def test_weights_and_depths_past_their_limits_are_refused():
    ones = np.ones(1, np.float32)
    with pytest.raises(gate8.Error, match="layer.*within 127"):
        layer("Linear", X, [oracle.Product(np.full((1, 8), -128), ones)], Precision())
    with pytest.raises(gate8.Error, match="at most 65536 inputs"):
        layer("Linear", X, [oracle.Product(np.ones((1, 65537)), ones)], Precision())


def test_a_wrong_width_is_named():
    engine = layer("Linear", X, [product(np.random.default_rng(0), (3, 9), FLOAT)], FLOAT)
    with pytest.raises(gate8.Error, match=r"layer.*\(2, 8\).*must be 9"):
        engine.run(np.zeros((2, 8), np.float32))


@pytest.mark.parametrize("bits", [4, 8, 16, 32])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_embedding_scales_its_rows_and_refuses_other_indices(bits, dtype):
    table = product(np.random.default_rng(0), (11, 19), Precision(bits), bias=False)
    rows = table.weight if bits == 32 else table.weight.astype(np.float32) * table.scale[:, None]
    engine = layer("Embedding", {"x": dtype}, [table], Precision(bits))
    indices = np.array([[0, 10, 3], [3, 1, 7]], dtype)
    assert_same_bits(engine.run(indices)[0], rows[indices])
    for index in (-1, 11):
        with pytest.raises(gate8.Error, match=rf"layer.*index {index} .*\[0, 10\]"):
            engine.run(np.array([2, index], dtype))
