"""Element-wise operators against NumPy and PyTorch in float64: errors, edges and broadcasting."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from torch.nn import functional

import gate8
from comparing import assert_same_bits
from gate8 import _core
from node_graphs import floats, run_op

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EDGES = np.float32([0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, 17, -17, np.inf, -np.inf, np.nan])
SPREAD = np.concatenate(
    [
        np.arange(0x00800000, 0x7F800000, 20011, dtype=np.uint32).view(np.float32),
        np.linspace(0, 12, 100_001, dtype=np.float32),
    ]
)
EVERYWHERE = np.concatenate([SPREAD, -SPREAD, EDGES])


def in_torch(function):
    return lambda x: function(torch.from_numpy(x)).numpy()


def assert_within(actual, expected, relative, absolute=2e-38):
    expected = np.where(abs(expected) > np.finfo(np.float32).max, expected * np.inf, expected)
    np.testing.assert_allclose(actual, expected, rtol=relative, atol=absolute)


@pytest.mark.parametrize(
    ("op", "reference", "error"),
    [
        ("Exp", np.exp, 2e-7),
        ("Expm1", np.expm1, 3e-7),
        ("Log", np.log, 2e-7),
        ("Log1p", np.log1p, 3e-7),
        ("Erf", in_torch(torch.erf), 2e-7),
        ("Atan", np.arctan, 3e-7),
        ("Asin", np.arcsin, 5e-7),
        ("Acos", np.arccos, 5e-7),
        ("Asinh", np.arcsinh, 5e-7),
        ("Acosh", np.arccosh, 5e-7),
        ("Atanh", np.arctanh, 5e-7),
        ("Sinh", np.sinh, 5e-7),
        ("Cosh", np.cosh, 5e-7),
        ("Softplus", lambda x: np.logaddexp(x, 0), 5e-7),
        ("Elu", in_torch(functional.elu), 5e-7),
    ],
)
def test_a_function_keeps_its_stated_relative_error(op, reference, error):
    x = EVERYWHERE
    if op in ("Asinh", "Acosh"):
        x = x[~(abs(x) > 1e38) | np.isinf(x)]
    if op in ("Sinh", "Cosh"):
        x = x[~(abs(x) > 88) | (abs(x) > 90)]
    assert_within(run_op(op, x), reference(x.astype(np.float64)), error)


@pytest.mark.parametrize(("op", "reference"), [("Sin", np.sin), ("Cos", np.cos)])
def test_sine_and_cosine_hold_for_angles_of_any_size(op, reference):
    error = abs(run_op(op, EVERYWHERE) - reference(EVERYWHERE.astype(np.float64)))
    assert error[abs(EVERYWHERE) <= 65536].max() < 2e-7
    assert error[np.isfinite(EVERYWHERE)].max() < 4e-7
    assert np.isnan(run_op(op, EDGES[-3:])).all()


@pytest.mark.parametrize(
    ("op", "attributes", "reference"),
    [
        ("Gelu", {}, functional.gelu),
        ("Gelu", {"approximate": "tanh"}, lambda x: functional.gelu(x, approximate="tanh")),
        ("Selu", {}, functional.selu),
        ("Celu", {"alpha": 2.0}, lambda x: functional.celu(x, 2.0)),
        ("Celu", {"alpha": -64.0}, lambda x: functional.celu(x, -64.0)),
        ("Elu", {"alpha": -2.0}, lambda x: functional.elu(x, -2.0)),
        ("Mish", {}, functional.mish),
        ("Swish", {}, functional.silu),
        ("HardSwish", {}, functional.hardswish),
        ("HardSigmoid", {"alpha": 1 / 6}, functional.hardsigmoid),
        ("Softsign", {}, functional.softsign),
        ("LeakyRelu", {}, functional.leaky_relu),
        ("ThresholdedRelu", {}, lambda x: functional.threshold(x, 1, 0)),
        ("Relu", {}, functional.relu),
    ],
)
def test_an_activation_follows_pytorch_and_keeps_nan(op, attributes, reference):
    x = np.append(np.linspace(-100, 100, 20_001), np.nan).astype(np.float32)
    expected = in_torch(reference)(x.astype(np.float64))
    assert_within(run_op(op, x, **attributes), expected, 5e-7, 3e-7)


@pytest.mark.parametrize(
    ("op", "reference"),
    [("Floor", np.floor), ("Ceil", np.ceil), ("Round", np.rint), ("Sign", np.sign)],
)
def test_rounding_is_exact(op, reference):
    assert_same_bits(run_op(op, EVERYWHERE), reference(EVERYWHERE))


@pytest.mark.parametrize(
    ("op", "attributes", "reference"),
    [
        ("Pow", {}, np.power),
        ("Atan2", {}, np.arctan2),
        ("Min", {}, np.minimum),
        ("Max", {}, np.maximum),
        ("Mod", {"fmod": 1}, np.fmod),
        ("Mod", {}, np.mod),
    ],
)
def test_every_pair_of_edge_values_gives_what_ieee_says(op, attributes, reference):
    a, b = np.broadcast_arrays(EDGES[:, None], EDGES)
    expected = reference(a.astype(np.float64), b.astype(np.float64))
    if op == "Pow":
        expected[(a == -np.inf) & (b == 0.5)] = np.nan  # a square root, as in PyTorch
    assert_within(run_op(op, a.copy(), b.copy(), **attributes), expected, 2e-6)


@pytest.mark.parametrize("exponent", [0.3, -0.7, 1.5, 7.0, -15.0, 20.0, 33.3])
def test_a_power_keeps_its_stated_error(exponent):
    exponent = float(np.float32(exponent))
    expected = SPREAD.astype(np.float64) ** exponent
    normal = (expected > 1e-37) & (expected < 1e38)
    error = (3 + abs(exponent)) * 1e-7
    assert_within(run_op("Pow", SPREAD, exponent)[normal], expected[normal], error)


@pytest.mark.parametrize("exponent", [2.0, 0.5])
def test_a_power_has_the_same_bits_whether_its_exponent_is_known_or_not(exponent):
    fed = run_op("Pow", EVERYWHERE, np.array(exponent, np.float32))
    assert_same_bits(run_op("Pow", EVERYWHERE, exponent), fed)


def test_a_float_remainder_is_exact():
    a, b = floats(500) * np.float32(1e12), floats(500, seed=1)
    assert_same_bits(run_op("Mod", a, b, fmod=1), np.fmod(a, b))


@given(mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=9, max_dims=5))
def test_inputs_broadcast_as_in_numpy(shapes):
    a, b, c = (floats(*shape, seed=seed) for seed, shape in enumerate(shapes.input_shapes))
    assert_same_bits(run_op("Sum", a, b, c), a + b + c)
    assert_same_bits(run_op("Where", np.asarray(a > 0), b, c), np.where(a > 0, b, c))
    assert np.array_equal(run_op("Less", a, b), a < b)


@pytest.mark.parametrize("shape", [(3, 2500), (700, 5), (2, 3, 1025)])
def test_a_formula_over_many_tiles_misses_nothing(shape):
    a, b, c = floats(*shape), floats(shape[-1]), floats(*shape[:-1], 1)
    assert_same_bits(run_op("Sum", b, c, a), b + c + a)


@given(st.sampled_from([np.int32, np.int64]), st.data())
def test_integers_wrap_and_divide_towards_zero(dtype, data):
    limits = np.iinfo(dtype)
    numbers = st.sampled_from([limits.min, limits.max, -1, 1, 7, -7, 3, -3])
    a, b = (np.array(data.draw(st.lists(numbers, min_size=9, max_size=9)), dtype) for _ in "ab")
    for op, expected in ("Add", a + b), ("Sub", a - b), ("Mul", a * b), ("Mod", a % b):
        assert np.array_equal(run_op(op, a, b), expected)
    assert np.array_equal(run_op("Div", a, b), (a - np.fmod(a, b)) // b)


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_an_integer_division_by_zero_is_an_error(op):
    with pytest.raises(gate8.Error, match=f"{op}.*divisor"):
        run_op(op, np.array([4, 5]), np.array([2, 0]))


def test_a_cast_to_int64_saturates_and_turns_nan_into_zero():
    x = np.float32([-1.9, 1.9, np.nan, np.inf, -1e30])
    assert run_op("Cast", x, to=7).tolist() == [-1, 1, 0, 2**63 - 1, -(2**63)]
    assert run_op("Cast", np.float32([0, -0.0, np.nan, 0.1]), to=9).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("shape", [(5, 7), (2, 7, 300), (2, 7, 3, 4)])
def test_batch_normalization_is_one_multiply_and_one_add(shape):
    x = floats(*shape)
    scale, bias, mean, variance = (abs(floats(7, seed=seed)) for seed in range(4))
    multiplier = scale / np.sqrt(variance + np.float32(1e-5))
    expected = (x.swapaxes(1, -1) * multiplier + (bias - mean * multiplier)).swapaxes(1, -1)
    assert_same_bits(run_op("BatchNormalization", x, scale, bias, mean, variance), expected)


@pytest.mark.parametrize(
    "op", ["Ceil", "Sign", "Expm1", "Log1p", "Erf", "Sin", "Atan", "Pow", "Atan2", "Min", "PRelu"]
)
def test_every_kernel_set_gives_the_same_bits_over_all_floats(op):
    inputs = [EVERYWHERE]
    if op in ("Pow", "Atan2", "Min", "PRelu"):
        inputs.append(np.resize(np.append(EDGES, floats(21) * 9), EVERYWHERE.shape))
    results = []
    try:
        for name in _core.kernel_sets():
            _core.cap_isa(name)
            results.append(run_op(op, *inputs))
    finally:
        _core.cap_isa(None)
    for result in results[1:]:
        assert_same_bits(result, results[0])
