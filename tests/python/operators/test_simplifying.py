"""What is left of a front end's graph once it is simplified."""

import numpy as np
import pytest

import gate8
from gate8.graph import Graph
from node_graphs import Sketch, floats


def simplified(sketch, *results):
    """The simpler graph, once its results have been checked."""
    engine, expected = sketch.build(*results, simplify=True), sketch.apart()
    for name, actual in zip(results, engine.run(*sketch.feed.values()), strict=True):
        np.testing.assert_allclose(actual, expected[name], atol=1e-5)
    return Graph.of(engine)


def ops(graph):
    return [node.op for node in graph.nodes]


def branches(sketch, condition, then, otherwise):
    """A flat If whose branches the two functions write."""
    outer = sketch.guard
    guards = sketch.node("Identity", condition), sketch.node("Not", condition)
    results = []
    for sketch.guard, write in zip(guards, (then, otherwise), strict=True):
        results.append(write())
    sketch.guard = outer
    return sketch.node("If", condition, *results)


def test_constants_fixed_shapes_and_idle_nodes_fold_away():
    sketch = Sketch()
    x = sketch.node("Identity", sketch.input(floats(2, 6)))
    shape = sketch.node("Concat", sketch.node("Shape", x, end=1), [-1], axis=0)
    y = sketch.node("Add", sketch.node("Reshape", x, shape), sketch.node("Exp", floats(6)))
    assert ops(simplified(sketch, y)) == ["Add"]


def test_a_fixed_size_folds_beside_free_ones():
    sketch = Sketch()
    sizes = sketch.node("Shape", sketch.input(floats(2, 6)))
    sketch.graph.inputs[0].shape = ("batch", 6)
    assert ops(simplified(sketch, sketch.node("Gather", sizes, 1))) == []
    assert ops(simplified(sketch, sketch.node("Gather", sizes, 0))) == ["Shape", "Gather"]


@pytest.mark.parametrize(("truth", "kept"), [(True, "Neg"), (False, "Abs")])
def test_a_known_condition_leaves_one_branch(truth, kept):
    sketch = Sketch(free=True)
    x = sketch.input(floats(3))
    y = branches(sketch, truth, lambda: sketch.node("Neg", x), lambda: sketch.node("Abs", x))
    assert [(node.op, node.guard) for node in simplified(sketch, y).nodes] == [(kept, "")]


@pytest.mark.parametrize("truth", [True, False])
def test_weights_fold_inside_an_open_branch(truth):
    sketch = Sketch(free=True)
    x = sketch.input(floats(2, 4))

    def layer():
        return sketch.node("Linear", x, sketch.node("Slice", floats(9, 4), [2], [6]))

    y = branches(sketch, sketch.input(np.array(truth)), layer, lambda: sketch.node("Neg", x))
    graph = simplified(sketch, y)
    (linear,) = (node for node in graph.nodes if node.op == "Linear")
    assert linear.guard
    assert np.array_equal(graph.constants[linear.inputs[1]], floats(9, 4)[2:6])


def test_a_branch_that_cannot_run_stays_off_with_its_outer_branch():
    sketch = Sketch(free=True)
    x = sketch.input(floats(3))

    def inner():
        return branches(sketch, True, lambda: sketch.node("Squeeze", x, [0]), lambda: x)

    y = branches(sketch, sketch.input(np.array(False)), inner, lambda: sketch.node("Neg", x))
    assert "Squeeze" in ops(simplified(sketch, y))


def test_tied_weights_are_stored_once_and_layers_keep_their_names():
    sketch = Sketch(free=True)
    x = sketch.input(floats(2, 4))
    twins = [sketch.node("Linear", x, floats(4, 4)) for _ in range(2)]
    graph = simplified(sketch, *twins)
    assert [node.name for node in graph.nodes] == ["Linear0", "Linear1"]
    assert len(graph.constants) == 1


def test_a_layer_on_a_constant_stays_a_layer():
    sketch = Sketch()
    y = sketch.node("Relu", sketch.node("Linear", floats(2, 4), floats(3, 4)))
    assert ops(simplified(sketch, y)) == ["Linear", "Relu"]


def test_a_constant_much_larger_than_its_recipe_is_not_stored():
    sketch = Sketch()
    ramp = sketch.node("Cast", sketch.node("Range", 0, 5000, 1), to=1)
    graph = simplified(sketch, sketch.node("Add", sketch.input(floats(5000)), ramp))
    assert sum(constant.nbytes for constant in graph.constants.values()) < 100


def test_an_output_of_a_branch_that_is_never_taken_is_an_error():
    sketch = Sketch()
    y = sketch.node("Neg", sketch.input(floats(3)))
    sketch.build(y)
    sketch.graph.nodes[0].guard = sketch.value(False)
    with pytest.raises(gate8.Error, match="y0.*never taken"):
        sketch.graph.build(simplify=True)
