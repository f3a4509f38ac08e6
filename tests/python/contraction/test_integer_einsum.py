"""`gate8.einsum`."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import gate8
import oracle
from comparing import assert_same_bits, snr_db
from einsum_problems import assert_within, exact, normal, problems


@settings(max_examples=150)
@given(problems())
def test_it_takes_the_equations_that_pytorch_takes(problem):
    equation, operands = problem
    assert_within(gate8.einsum(equation, *operands), equation, operands, 0.01)


@pytest.mark.parametrize("output", ["tgh", "hgt"])
@pytest.mark.parametrize("rows, depth, columns", [(1, 8, 1), (50, 67, 19), (7, 16, 530)])
def test_its_arithmetic_is_a_dynamic_layers(kernel_set, output, rows, depth, columns):
    x, weight = normal(rows, 3, depth), normal(3, depth, columns)
    groups = [oracle.Product(*oracle.round_weights(weight[g].T, 8))(x[:, g]) for g in range(3)]
    expected = np.einsum(f"gth->{output}", np.stack(groups))
    assert_same_bits(gate8.einsum(f"tgi,gih->{output}", x, weight), expected)


def test_a_sum_too_long_for_int32_does_not_overflow():
    ones = np.ones((2, 140000), np.float32)
    np.testing.assert_allclose(gate8.einsum("ik,jk", ones, ones), 140000, rtol=1e-5)
    a, b = normal(200, 90, 3), normal(90, 200, 2)
    assert 30 < snr_db(exact("kli,lkj", a, b), gate8.einsum("kli,lkj", a, b)) < 60


def test_what_sums_nothing_is_not_rounded():
    a, b = normal(4, 9), normal(9)
    assert_same_bits(gate8.einsum("ij,j->ij", a, b), a * b)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_row_or_column_alone(bad):
    a, b = normal(5, 40), normal(40, 6)
    expected = gate8.einsum("ik,kj", a, b)
    a[1, 3] = b[7, 2] = bad
    expected[1] = expected[:, 2] = np.nan
    assert_same_bits(gate8.einsum("ik,kj", a, b), expected)


def test_threads_change_no_bit():
    a, b = normal(4, 300, 128), normal(4, 128, 100)
    alone = gate8.einsum("bik,bkj->bij", a, b)
    gate8.set_num_threads(3)
    try:
        assert_same_bits(gate8.einsum("bik,bkj->bij", a, b), alone)
    finally:
        gate8.set_num_threads(1)


def test_empty_operands_give_empty_or_zero_results():
    assert gate8.einsum("ik,kj", normal(0, 3), normal(3, 2)).shape == (0, 2)
    assert gate8.einsum("ik,kj", normal(2, 0), normal(0, 1)).tolist() == [[0], [0]]


def test_tensors_give_a_tensor_in_any_layout_and_float_type():
    a, b = normal(6, 20), normal(20, 5)
    expected = gate8.einsum("ik,kj", a, b)
    transposed = torch.tensor(a.T.copy()).T
    for operands in [
        (transposed, b),
        (a.astype(float), torch.tensor(b).double()),
        ([transposed, b],),
    ]:
        actual = gate8.einsum("ik,kj", *operands)
        assert isinstance(actual, torch.Tensor)
        assert_same_bits(actual.numpy(), expected)


def test_gradients_are_those_of_the_float_product():
    a, b = (torch.tensor(x, requires_grad=True) for x in (normal(6, 20), normal(20, 5)))
    upstream = torch.tensor(normal(6, 5))
    actual = torch.autograd.grad(gate8.einsum("ik,kj", a, b), (a, b), upstream)
    torch.testing.assert_close(actual, (upstream @ b.T, a.T @ upstream))


def test_a_model_that_calls_it_exports_with_the_same_bits():
    class Scores(torch.nn.Module):
        def forward(self, queries, keys):
            return gate8.einsum("bid,bjd->bij", queries, keys)

    exported = gate8.export(Scores(), (torch.randn(2, 3, 16), torch.randn(2, 5, 16)))
    inputs = normal(4, 7, 16), normal(4, 9, 16)
    assert_same_bits(exported(*inputs), gate8.einsum("bid,bjd->bij", *inputs))


@pytest.mark.parametrize(
    "arguments, message",
    [
        (("ij,jk", normal(2, 3), normal(4, 5)), r"einsum\('ij,jk'\): .*index j has size 4"),
        (("ij,jk->il", normal(2, 3), normal(3, 5)), "output's index l"),
        (("ij", normal(2, 3)), "two operands, not 1"),
        (("i,i", np.arange(3), normal(3)), "first operand.* must be float32, not int64"),
        (("i,i", normal(3), None), "second operand"),
        ((normal(3), normal(3), normal(3)), "an equation first"),
        (("i,i", torch.empty(3, device="meta"), normal(3)), "runs on the CPU"),
    ],
)
def test_a_bad_call_says_what_is_wrong(arguments, message):
    with pytest.raises(gate8.Error, match=message):
        gate8.einsum(*arguments)


def test_arrays_do_not_load_pytorch():
    code = "import sys, gate8; gate8.einsum('i,i', [1.0], [2.0]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
