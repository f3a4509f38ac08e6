"""The float MatMul and Einsum operators."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gate8
from comparing import assert_same_bits
from einsum_problems import assert_within, exact, graph_of, normal, problems
from gate8.graph import Node


def run(op, operands, **attributes):
    names = [f"x{index}" for index in range(len(operands))]
    graph = graph_of([Node(op, names, ["y"], attributes, "product")], dict.fromkeys(names))
    return graph.build().run(*operands)[0]


@settings(max_examples=150)
@given(st.integers(1, 4).flatmap(problems))
def test_einsum_agrees_with_pytorch(problem):
    equation, operands = problem
    assert_within(run("Einsum", operands, equation=equation), equation, operands, 1e-5)


@pytest.mark.parametrize(
    "left, right",
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 1, 7, 5), (3, 5, 20)),
        ((3, 0), (0, 4)),
        ((0, 3), (3, 4)),
        ((70, 33), (33, 300)),
    ],
)
def test_matmul_agrees_with_numpy(left, right):
    a, b = normal(*left), normal(*right, seed=1)
    np.testing.assert_allclose(run("MatMul", [a, b]), a @ b, atol=1e-4, strict=True)


@pytest.mark.parametrize("left", ["ikl", "kli", "kil"])
@pytest.mark.parametrize("right", ["klj", "jlk"])
@pytest.mark.parametrize("output", ["ij", "ji"])
@pytest.mark.parametrize("rows, columns", [(1, 1), (2, 37), (50, 3), (53, 5), (50, 270)])
def test_every_method_adds_in_the_one_order(kernel_set, left, right, output, rows, columns):
    a, b = normal(rows, 3, 7), normal(3, 7, columns)
    expected = np.zeros((rows, columns), np.float32)
    for k, l in np.ndindex(3, 7):  # noqa: E741
        expected += a[:, k, l, None] * b[k, l]
    operands = [np.einsum(f"ikl->{left}", a), np.einsum(f"klj->{right}", b)]
    actual = run("Einsum", operands, equation=f"{left},{right}->{output}")
    assert_same_bits(actual, expected if output == "ij" else expected.T)


def test_threads_change_no_bit():
    operands = [normal(3, 200, 150), normal(150, 300)]
    alone = run("MatMul", operands)
    gate8.set_num_threads(3)
    try:
        assert_same_bits(run("MatMul", operands), alone)
    finally:
        gate8.set_num_threads(1)


def test_a_sum_longer_than_a_block_is_whole():
    operands = [normal(70000, 5), normal(70000, 20)]
    actual = run("Einsum", operands, equation="ki,kj")
    np.testing.assert_allclose(actual, exact("ki,kj", *operands), atol=0.05)


def test_moving_elements_keeps_their_bits():
    x = np.array([[-0.0, np.inf, 1e-42], [np.nan, 0.0, -1.0]], np.float32)
    assert run("Einsum", [x], equation="ij->ji").tobytes() == x.T.tobytes()


@pytest.mark.parametrize(
    "equation, shapes, message",
    [
        ("ij,jk", [(2, 3), (4, 5)], "index j has size 4 here and 3 elsewhere"),
        ("ii", [(1, 3)], "index i has size 3 here and 1 elsewhere"),
        ("...,...", [(2,), (3,)], "size 3 cannot be broadcast with 2"),
        ("ij", [(2,)], "has 1 axes, and the equation gives it 2"),
        ("i,j", [(2,)], "for 2 operands, not 1"),
        ("i->j", [(2,)], "output's index j"),
        ("i->ii", [(2,)], "output's index i"),
        ("i->i->i", [(2,)], "only one output"),
        ("......", [(2,)], "only one ellipsis"),
        ("i.", [(2,)], "only letters"),
        ("abcde,fghij", [(1,) * 5] * 2, "limit of 8 axes"),
        ("abcde,fghij,abcde,fghij->", [(1,) * 5] * 4, "limit of 8 axes"),
        ("ij,ij->", [(70000, 1), (1, 70000)], "past the limit"),
    ],
)
def test_a_bad_equation_is_refused_by_name(equation, shapes, message):
    with pytest.raises(gate8.Error, match=f"product.*{message}"):
        run("Einsum", [normal(*shape) for shape in shapes], equation=equation)


@pytest.mark.parametrize("left, right", [((2, 1), (3, 4)), ((), (3,)), ((2, 3), (4,))])
def test_matmul_does_not_broadcast_its_sum(left, right):
    with pytest.raises(gate8.Error, match="cannot be multiplied"):
        run("MatMul", [normal(*left), normal(*right)])
