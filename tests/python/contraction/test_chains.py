"""Sums, diagonals and element-wise factors fold into the einsums that feed them."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gate8
from bench.cases import Fwfm
from comparing import snr_db
from einsum_problems import graph_of, normal
from gate8.graph import Graph, Node, Port

OPERATORS = ["Einsum", "Einsum", "ReduceSum", "Mul", "Transpose", "Unsqueeze", "MatMul"]


def largest_tensor(engine, *inputs):
    """The elements of the largest float value that a node of the stored graph makes."""
    graph = Graph.of(engine)
    floats = ("Einsum", "MatMul", "Mul", "Linear", "Transpose", "ReduceSum")
    graph.outputs = [Port(node.outputs[0], "float32") for node in graph.nodes if node.op in floats]
    return max(np.prod(shape) for _, shape in graph.build().shapes(*inputs))


@st.composite
def chains(draw):
    """Nodes that each take earlier values, with NumPy's result for every value."""
    values = {"x": normal(6, 6), "z": normal(6, 1, 6), "w": normal(6, 6, seed=1), "v": normal(6)}
    constants = {name: values[name] for name in "wv"}
    nodes = []
    for step in range(draw(st.integers(2, 6))):
        last = nodes[-1].outputs[0] if nodes else "x"
        first = draw(st.sampled_from([last, last, *values]))
        second, name = draw(st.sampled_from(list(values))), f"t{step}"
        a, b = values[first], values[second]
        op = draw(st.sampled_from(OPERATORS))
        inputs, attributes = [first], {}
        if op == "Einsum":
            inputs += [second] * draw(st.booleans())
            terms = [
                "".join(draw(st.sampled_from("abcd" if size > 1 else "ef")) for size in x.shape)
                for x in (a, b)[: len(inputs)]
            ]
            used = draw(st.permutations(sorted(set("".join(terms)))))
            kept = "".join(used[: draw(st.integers(len(used) // 2, len(used)))][:4])
            attributes["equation"] = f"{','.join(terms)}->{kept}"
            result = np.einsum(attributes["equation"], *(values[one] for one in inputs))
        elif op == "ReduceSum" and a.ndim:
            axes = draw(st.lists(st.integers(-a.ndim, -1), min_size=1, unique=True))
            attributes["keepdims"] = draw(st.integers(0, 1))
            constants[f"{name} axes"], inputs = np.array(axes), [first, f"{name} axes"]
            result = a.sum(tuple(axes), keepdims=bool(attributes["keepdims"]))
        elif op == "Transpose" and a.ndim:
            attributes["perm"] = draw(st.permutations(range(a.ndim)))
            result = a.transpose(attributes["perm"])
        elif op == "Unsqueeze" and a.ndim < 4:
            axis = draw(st.integers(0, a.ndim))
            constants[f"{name} axes"], inputs = np.array([axis]), [first, f"{name} axes"]
            result = np.expand_dims(a, axis)
        elif op == "MatMul" and a.ndim and b.ndim and a.shape[-1] == b.shape[-min(b.ndim, 2)]:
            inputs, result = [first, second], a @ b
        else:
            op, inputs, result = "Mul", [first, second], a * b
        nodes.append(Node(op, inputs, [name], attributes))
        values[name] = np.asarray(result)
    outputs = list(dict.fromkeys([name, draw(st.sampled_from(nodes)).outputs[0]]))
    return nodes, constants, outputs[: draw(st.integers(1, 2))], values


@settings(max_examples=250)
@given(chains(), st.sampled_from([6, None]))
def test_folding_keeps_the_value_of_any_chain(chain, size):
    nodes, constants, outputs, values = chain
    graph = graph_of(nodes, {"x": (size, 6), "z": (size, 1, 6)}, constants, outputs)
    results = graph.build(simplify=True).run(values["x"], values["z"])
    scale = max(np.abs(value).max() for value in values.values())
    for name, actual in zip(outputs, results, strict=True):
        np.testing.assert_allclose(actual, values[name], atol=1e-4 * scale, strict=True)


class Broadcasting(Fwfm):
    """The same machine, with no einsum."""

    def forward(self, index):
        vectors = self.vectors(index)
        pairs = vectors.unsqueeze(1) * vectors.unsqueeze(2)
        return (pairs * self.field_weights.weight[:, :, None]).sum((1, 2, 3))


class OneEinsum(Fwfm):
    def forward(self, index):
        vectors = self.vectors(index)
        return torch.einsum("bfd,bgd,fg->b", vectors, vectors, self.field_weights.weight)


@pytest.mark.parametrize("machine", [Fwfm, Broadcasting, OneEinsum])
@pytest.mark.parametrize("way", ["float", "module", "file"])
def test_a_factorization_machine_never_builds_its_pairs(machine, way):
    module, index = machine(rows=100).eval(), torch.randint(100, (50, 39))
    module = gate8.quantize(module) if way == "module" else module
    exported = gate8.export(module, (index[:2],))
    exported = gate8.quantize(exported) if way == "file" else exported
    assert largest_tensor(exported.engine, index) == 50 * 39 * 16
    assert snr_db(module(index), exported(index)) > (30 if way == "file" else 100)


def einsum(equation, inputs, output):
    return Node("Einsum", inputs, [output], {"equation": equation})


def test_a_trace_of_a_product_takes_no_product():
    nodes = [Node("MatMul", ["a", "b"], ["p"]), einsum("ii->", ["p"], "y")]
    engine = graph_of(nodes, {"a": (None, 8), "b": (8, None)}).build(simplify=True)
    a, b = normal(90, 8), normal(8, 90)
    assert largest_tensor(engine, a, b) == 1
    np.testing.assert_allclose(engine.run(a, b)[0], np.trace(a @ b), rtol=1e-5)


def test_many_operands_are_taken_in_the_cheapest_order():
    shapes = {"a": (200, 4), "b": (4, 200), "c": (200,)}
    engine = graph_of([einsum("ij,jk,k->i", list(shapes), "y")], shapes).build(simplify=True)
    a, b, c = (normal(*shape) for shape in shapes.values())
    assert largest_tensor(engine, a, b, c) == 200
    np.testing.assert_allclose(engine.run(a, b, c)[0], a @ b @ c, atol=1e-3)


def test_nothing_is_computed_twice_for_a_value_that_is_needed_anyway():
    nodes = [einsum("ik,jk->ij", ["a", "a"], "p"), einsum("ij->i", ["p"], "y")]
    graph = graph_of(nodes, {"a": (None, 64)}, outputs=("p", "y"))
    assert [len(node.inputs) for node in Graph.of(graph.build(simplify=True)).nodes] == [2, 1]
