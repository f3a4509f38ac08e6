"""A product with a constant becomes a layer that the quantizer sees."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gate8
from comparing import snr_db
from einsum_problems import assert_within, exact, graph_of, normal, problems
from gate8.graph import Graph, Node
from gate8.graph.products import products_of


def lowered(nodes, shape, constants, outputs=("y",)):
    return graph_of(nodes, {"x": shape}, constants, outputs).build(simplify=True)


def operators(engine):
    return [node.op for node in Graph.of(engine).nodes]


@settings(max_examples=200)
@given(problems(), st.booleans(), st.sampled_from(["fixed", "free", "any rank"]))
def test_any_einsum_with_a_constant_becomes_a_layer(problem, constant_first, declared):
    equation, operands = problem
    names = ["w", "x"] if constant_first else ["x", "w"]
    values = dict(zip(names, operands, strict=True))
    x, terms = values["x"], dict(zip(names, equation.split("->")[0].split(","), strict=True))
    unnamed = {name: values[name].ndim - len(terms[name].replace(".", "")) for name in names}
    if declared == "any rank" and "." in terms["x"] and unnamed["x"] < unnamed["w"]:
        declared = "fixed"  # an input of unknown rank is taken to have the weight's batch axes
    shape = {"fixed": x.shape, "free": (None,) * x.ndim, "any rank": None}[declared]
    engine = lowered(
        [Node("Einsum", names, ["y"], {"equation": equation})], shape, {"w": values["w"]}
    )
    assert len(products_of(engine)) == (values["w"].size > 1)
    assert_within(engine.run(x)[0], equation, operands, 1e-5)


@pytest.mark.parametrize("constant_first", [False, True])
@pytest.mark.parametrize("x_shape", [(6,), (6, 6), (2, 6, 6), (1, 6, 6), (3, 1, 6, 6)])
@pytest.mark.parametrize("w_shape", [(6,), (6, 6), (2, 6, 6), (1, 1, 6, 6)])
def test_any_matmul_with_a_constant_becomes_a_layer(constant_first, x_shape, w_shape):
    x, w = normal(*x_shape), normal(*w_shape, seed=1)
    node = Node("MatMul", ["w", "x"] if constant_first else ["x", "w"], ["y"])
    engine = lowered([node], x_shape, {"w": w})
    assert "MatMul" not in operators(engine) and len(products_of(engine)) == 1
    expected = w @ x if constant_first else x @ w
    np.testing.assert_allclose(engine.run(x)[0], expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("groups", [3, 16, 32])
@pytest.mark.parametrize("op", ["MatMul", "Einsum"])
def test_a_free_size_of_one_is_broadcast_to_a_weight_of_any_size(op, groups):
    x, w = normal(1, 5, 8), normal(groups, 8, 4)
    node = Node(op, ["x", "w"], ["y"], {"equation": "gti,gio->gto"} if op == "Einsum" else {})
    engine = lowered([node], (None, 5, 8), {"w": w})
    np.testing.assert_allclose(engine.run(x)[0], x @ w, atol=1e-5, strict=True)
    assert "Expand" not in operators(lowered([node], (groups, None, 8), {"w": w}))


def test_a_matrix_and_its_bias_are_one_node_for_inputs_of_any_rank():
    constants = {"w": normal(9, 4), "b": normal(4)}
    nodes = [Node("MatMul", ["x", "w"], ["p"], name="head"), Node("Add", ["b", "p"], ["y"])]
    engine = lowered(nodes, None, constants)
    assert [(node.op, node.name) for node in Graph.of(engine).nodes] == [("Linear", "head")]
    for x in (normal(9), normal(2, 3, 9)):
        expected = x @ constants["w"] + constants["b"]
        np.testing.assert_allclose(engine.run(x)[0], expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "bias, outputs, absorbed",
    [
        ((3, 4, 1), ("y",), True),
        ((4, 1), ("y",), True),
        ((), ("y",), True),
        ((4,), ("y",), False),
        ((1, 1, 4, 1), ("y",), False),
        ((4, 1), ("y", "p"), False),
    ],
)
def test_only_an_addition_along_the_channels_is_a_bias(bias, outputs, absorbed):
    x, constants = normal(4, 3, 9), {"w": normal(3, 9, 4), "b": normal(*bias)}
    product = Node("Einsum", ["x", "w"], ["p"], {"equation": "bgi,gih->ghb"})
    engine = lowered([product, Node("Add", ["p", "b"], ["y"])], x.shape, constants, outputs)
    assert ("Add" not in operators(engine)) == absorbed
    expected = exact("bgi,gih->ghb", x, constants["w"]) + constants["b"]
    np.testing.assert_allclose(engine.run(x)[0], expected, atol=1e-5)


def test_a_table_that_is_also_the_decoder_is_stored_once():
    nodes = [
        Node("Transpose", ["w"], ["columns"]),
        Node("MatMul", ["x", "columns"], ["y"]),
        Node("Einsum", ["x", "w"], ["z"], {"equation": "bi,oi->ob"}),
    ]
    engine = lowered(nodes, (None, 16), {"w": normal(40, 16)}, ("y", "z"))
    assert len({product.slots[0].id for product in products_of(engine)}) == 1


@pytest.mark.parametrize(
    "equation, scheme, activations",
    [("bgi,gi->bg", "dynamic", 8), ("bgi,gi->bgi", "weight-only", 32)],
)
def test_the_report_says_what_was_quantized(equation, scheme, activations):
    x, w = normal(5, 12, 32), normal(12, 32)
    node = Node("Einsum", ["x", "w"], ["y"], {"equation": equation}, "mix")
    model = gate8.quantize(gate8.Model(lowered([node], (None, 12, 32), {"w": w})))
    (record,) = gate8.report(model).layers
    assert (record.name, record.kind, record.scheme) == ("mix", "Einsum", scheme)
    assert (record.weights, record.activations) == (8, activations)
    assert ("no index is summed" in (record.reason or "")) == (scheme == "weight-only")
    assert 35 < snr_db(exact(equation, x, w), model(x)) < 60


@pytest.mark.parametrize("shape", [(2, 4, 3), (2, 3, 5)])
def test_an_input_that_the_einsum_would_refuse_is_still_refused(shape):
    node = Node("Einsum", ["x", "w"], ["y"], {"equation": "bij,ijk->bk"}, "mix")
    with pytest.raises(gate8.Error, match="mix"):
        lowered([node], (None, None, None), {"w": normal(3, 4, 2)}).run(normal(*shape))
