"""Comparisons, masks and casts of many elements against NumPy, and one-hot rows as lookups."""

import numpy as np
import pytest

import gate8
from comparing import assert_same_bits
from gate8.graph import Graph
from node_graphs import ExampleGraph, floats, run_op

SHAPE_PAIRS = [
    ((3, 1100), (3, 1100)),
    ((1300,), ()),
    ((2, 70, 1), (1, 1, 257)),
    ((4, 1, 7), (4, 200, 1)),
    ((3, 1, 1), (3, 5, 600)),
    ((5, 1, 1, 1), (5, 2, 1, 9)),
]


def numbers(shape, dtype, seed):
    values = np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)
    if dtype == "float32":
        values = np.where(values == 2, np.float32("nan"), values)
    return np.asarray(values)


@pytest.mark.parametrize("shapes", SHAPE_PAIRS, ids=str)
def test_masks_follow_numpy(shapes):
    comparisons = {"Equal": np.equal, "Greater": np.greater, "LessOrEqual": np.less_equal}
    for dtype in "float32", "int32", "int64":
        a, b = (numbers(shape, dtype, seed) for seed, shape in enumerate(shapes))
        for op, function in comparisons.items():
            assert_same_bits(run_op(op, a, b), function(a, b))
        assert_same_bits(run_op("Cast", a, to=1), a.astype(np.float32))
    a, b = (numbers(shape, "bool", seed) for seed, shape in enumerate(shapes))
    assert_same_bits(run_op("And", a, b), a & b)
    assert_same_bits(run_op("Or", a, b), a | b)
    assert_same_bits(run_op("Not", a), ~a)
    assert_same_bits(run_op("Cast", a, to=1), a.astype(np.float32))
    yes, no = np.asarray(-0.0 * floats(*shapes[1])), numbers(shapes[0], "float32", 3)
    assert_same_bits(run_op("Where", a, yes, no), np.where(a, yes, no))
    assert_same_bits(run_op("Where", b, no, yes), np.where(b, no, yes))


INDICES = np.array([[0, 5, 11, 12, 400], [-1, -12, -13, -400, 3]])


def by_operator(example, dtype):
    return example.node("OneHot", example.input(INDICES.astype(dtype)), 12, [0.0, 1.0])


def by_comparison(example, dtype, first=0):
    indices = example.node("Unsqueeze", example.input(INDICES.astype(dtype)), [-1])
    matches = example.node("Equal", indices, np.arange(first, first + 12, dtype=dtype))
    return example.node("Cast", matches, to=1)


def operators_after_simplifying(example, rows):
    y = example.node("Add", example.node("MatMul", rows, floats(12, 40)), floats(40))
    engine = example.build(y, simplify=True)
    assert_same_bits(gate8.Model(engine)(*example.feed.values()), example.apart()[y])
    return {node.op for node in Graph.of(engine).nodes}


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("make_rows", [by_operator, by_comparison])
def test_one_hot_rows_times_a_matrix_are_looked_up(make_rows, dtype):
    example = ExampleGraph(free=True)
    found = operators_after_simplifying(example, make_rows(example, dtype))
    assert "Embedding" in found
    assert "Linear" not in found


def test_rows_that_only_resemble_one_hots_are_multiplied():
    example = ExampleGraph()
    assert "Linear" in operators_after_simplifying(
        example, by_comparison(example, "int64", first=1)
    )
    example = ExampleGraph(free=True)
    matches = example.node("Equal", example.input(np.arange(24).reshape(2, 12)), np.arange(12))
    assert "Linear" in operators_after_simplifying(example, example.node("Cast", matches, to=1))
