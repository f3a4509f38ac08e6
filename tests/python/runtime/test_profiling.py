"""`Model.profile`, and inner values through the same hook."""

import numpy as np
import pytest

import gate8
from comparing import assert_same_bits
from gate8.graph.inner_values import InnerValues
from node_graphs import ExampleGraph, floats


@pytest.fixture
def example():
    made = ExampleGraph(free=True)
    weight, scale = np.ones((40, 3, 24), np.int8), np.full(40, 0.01, np.float32)
    x = made.node("Relu", made.node("Conv", made.input(floats(2, 24, 50)), weight, scale))
    flat = made.node("Flatten", x)
    made.node("Shape", made.node("Unsqueeze", x, [0]))
    made.node("Linear", made.node("Tanh", flat), floats(7, 40 * 48))
    return made


def test_a_profile_counts_each_layers_multiply_adds_under_its_name(example):
    model = gate8.Model(example.build(example.graph.nodes[-1].outputs[0]))
    profile = model.profile(example.feed, seconds=0)
    found = [(x.name, x.operator, x.output_shape, x.multiply_adds) for x in profile.nodes]
    assert found == [
        ("Conv0", "Conv", (2, 40, 48), 2 * 48 * 40 * 3 * 24),
        ("Tanh5", "Tanh", (2, 1920), 0),
        ("Linear6", "Linear", (2, 7), 2 * 7 * 1920),
    ]
    assert all(node.seconds > 0 for node in profile.nodes)
    assert 0 < profile.nodes[0].share_of_peak < 2
    assert sum(total.seconds for total in profile.operators) == pytest.approx(profile.seconds)
    assert all(word in str(profile) for word in ("Conv0", "276,480", "total", "peak"))


def test_a_profile_refuses_what_a_run_refuses(example):
    model = gate8.Model(example.build(example.graph.nodes[-1].outputs[0]))
    with pytest.raises(gate8.Error, match="Conv0.*24 channels"):
        model.profile(floats(2, 5, 50))
    with pytest.raises(gate8.Error, match="seconds must be"):
        model.profile(example.feed, seconds=float("nan"))


def test_inner_values_are_those_of_each_node_alone(example):
    """Views too, and values that are fused away or overwritten in place."""
    expected = example.apart()
    engine = example.build(example.graph.nodes[-1].outputs[0])
    (y,), values = InnerValues(engine).run(*example.feed.values())
    assert [name for name, _ in values] == [node.outputs[0] for node in example.graph.nodes]
    for name, value in values:
        assert_same_bits(value, expected[name])
    assert_same_bits(y, values[-1][1])
    _, chosen = InnerValues(engine, ["Relu1.0"]).run(*example.feed.values())
    assert [name for name, _ in chosen] == ["Relu1.0"]
