"""What is left of a front end's graph once it is simplified."""

import numpy as np
import pytest

import gate8
from gate8.graph import Graph
from node_graphs import ExampleGraph, floats


def simplified(example, *results):
    """The simpler graph, once its results have been checked."""
    engine, expected = example.build(*results, simplify=True), example.apart()
    for name, actual in zip(results, engine.run(*example.feed.values()), strict=True):
        np.testing.assert_allclose(actual, expected[name], atol=1e-5)
    return Graph.of(engine)


def ops(graph):
    return [node.op for node in graph.nodes]


def branches(example, condition, then, otherwise):
    """A flat If whose branches the two functions write."""
    outer = example.guard
    guards = example.node("Identity", condition), example.node("Not", condition)
    results = []
    for example.guard, write in zip(guards, (then, otherwise), strict=True):
        results.append(write())
    example.guard = outer
    return example.node("If", condition, *results)


def test_constants_fixed_shapes_and_idle_nodes_fold_away():
    example = ExampleGraph()
    x = example.node("Identity", example.input(floats(2, 6)))
    shape = example.node("Concat", example.node("Shape", x, end=1), [-1], axis=0)
    y = example.node("Add", example.node("Reshape", x, shape), example.node("Exp", floats(6)))
    assert ops(simplified(example, y)) == ["Add"]


def test_a_fixed_size_folds_beside_free_ones():
    example = ExampleGraph()
    sizes = example.node("Shape", example.input(floats(2, 6)))
    example.graph.inputs[0].shape = ("batch", 6)
    assert ops(simplified(example, example.node("Gather", sizes, 1))) == []
    assert ops(simplified(example, example.node("Gather", sizes, 0))) == ["Shape", "Gather"]


@pytest.mark.parametrize(("truth", "kept"), [(True, "Neg"), (False, "Abs")])
def test_a_known_condition_leaves_one_branch(truth, kept):
    example = ExampleGraph(free=True)
    x = example.input(floats(3))
    y = branches(example, truth, lambda: example.node("Neg", x), lambda: example.node("Abs", x))
    assert [(node.op, node.guard) for node in simplified(example, y).nodes] == [(kept, "")]


@pytest.mark.parametrize("truth", [True, False])
def test_weights_fold_inside_an_open_branch(truth):
    example = ExampleGraph(free=True)
    x = example.input(floats(2, 4))

    def layer():
        return example.node("Linear", x, example.node("Slice", floats(9, 4), [2], [6]))

    y = branches(example, example.input(np.array(truth)), layer, lambda: example.node("Neg", x))
    graph = simplified(example, y)
    (linear,) = (node for node in graph.nodes if node.op == "Linear")
    assert linear.guard
    assert np.array_equal(graph.constants[linear.inputs[1]], floats(9, 4)[2:6])


def test_a_branch_that_cannot_run_stays_off_with_its_outer_branch():
    example = ExampleGraph(free=True)
    x = example.input(floats(3))

    def inner():
        return branches(example, True, lambda: example.node("Squeeze", x, [0]), lambda: x)

    y = branches(example, example.input(np.array(False)), inner, lambda: example.node("Neg", x))
    assert "Squeeze" in ops(simplified(example, y))


def test_tied_weights_are_stored_once_and_layers_keep_their_names():
    example = ExampleGraph(free=True)
    x = example.input(floats(2, 4))
    twins = [example.node("Linear", x, floats(4, 4)) for _ in range(2)]
    graph = simplified(example, *twins)
    assert [node.name for node in graph.nodes] == ["Linear0", "Linear1"]
    assert len(graph.constants) == 1


def test_a_layer_on_a_constant_stays_a_layer():
    example = ExampleGraph()
    y = example.node("Relu", example.node("Linear", floats(2, 4), floats(3, 4)))
    assert ops(simplified(example, y)) == ["Linear", "Relu"]


def test_a_constant_much_larger_than_its_recipe_is_not_stored():
    example = ExampleGraph()
    ramp = example.node("Cast", example.node("Range", 0, 5000, 1), to=1)
    graph = simplified(example, example.node("Add", example.input(floats(5000)), ramp))
    assert sum(constant.nbytes for constant in graph.constants.values()) < 100


def test_an_output_of_a_branch_that_is_never_taken_is_an_error():
    example = ExampleGraph()
    y = example.node("Neg", example.input(floats(3)))
    example.build(y)
    example.graph.nodes[0].guard = example.value(False)
    with pytest.raises(gate8.Error, match="y0.*never taken"):
        example.graph.build(simplify=True)
