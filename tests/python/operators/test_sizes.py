"""Require, SizeFormula and the wide CumSum, in gate8 and as written to ONNX."""

import math

import numpy as np
import onnxruntime
import pytest
import torch

import gate8
from gate8.graph import Graph, Node, Port
from gate8.graph.size_formula import Step, bits_of


def on_the_length(nodes, result, dtype, **constants):
    """A model in which `nodes` may read "n", the length of its input."""
    size = [Node("Size", ["x"], ["n"])]
    ports = [Port("x", "float32", ("time",))], [Port("y", dtype, None, result)]
    return gate8.Model(Graph(*ports, [], constants, size + nodes).build(simplify=True))


def in_onnx_runtime(model, tmp_path):
    model.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    return lambda x: session.run(None, {"x": x})


def formula(program, dtype):
    node = Node("SizeFormula", ["n"], ["result"], {"program": program, "dtype": dtype})
    return on_the_length([node], "result", dtype)


def times(number):
    return [Step.INPUT, 0, Step.NUMBER, bits_of(number), Step.MUL]


@pytest.mark.parametrize(
    ("program", "dtype", "expected"),
    [
        ([*times(0.3), Step.CEIL], "int64", lambda n: math.ceil(n * 0.3)),
        ([*times(-0.7), Step.FLOOR], "int64", lambda n: math.floor(n * -0.7)),
        ([*times(-0.7), Step.TRUNC], "int64", lambda n: int(n * -0.7)),
        ([*times(0.5), Step.ROUND], "int64", lambda n: round(n * 0.5)),
        ([*times(0.1), Step.NUMBER, bits_of(0.3), Step.LE], "bool", lambda n: n * 0.1 <= 0.3),
        (
            [*times(0.01), Step.SQRT, Step.NUMBER, bits_of(2.0**58), Step.MUL],
            "int64",
            lambda n: int(math.sqrt(n * 0.01) * 2.0**58),
        ),
    ],
)
def test_a_formula_has_pythons_value(program, dtype, expected, tmp_path):
    model = formula(program, dtype)
    written = in_onnx_runtime(model, tmp_path)
    for length in range(500):
        x = np.zeros(length, np.float32)
        assert model(x) == written(x)[0] == expected(length)


@pytest.mark.parametrize(
    "program", [[Step.ADD], [Step.INPUT], [Step.INPUT, 1], [99], times(1) * 2, times(math.inf)]
)
def test_a_malformed_formula_is_refused(program):
    with pytest.raises(gate8.Error, match="SizeFormula"):
        formula(program, "int64")(np.zeros(3, np.float32))


def test_a_requirement_survives_every_form_though_nothing_reads_it(tmp_path):
    nodes = [
        Node("Less", ["n", "limit"], ["short"]),
        Node("Require", ["short"], ["checked"], {"message": "net.py:7: too long"}),
        Node("Relu", ["x"], ["result"]),
    ]
    on_the_length(nodes, "result", "float32", limit=np.array(5)).save(tmp_path / "model.g8")
    model = gate8.load(tmp_path / "model.g8")
    written, short, long = in_onnx_runtime(model, tmp_path), np.ones(4, "f"), np.ones(5, "f")
    assert np.array_equal(model(short), short) and np.array_equal(written(short)[0], short)
    with pytest.raises(gate8.Error, match=r"net\.py:7: too long"):
        model(long)
    with pytest.raises(Exception, match=r"net\.py:7: too long"):
        written(long)
    model.export_c(tmp_path / "short", shapes={"x": (4,)})
    with pytest.raises(gate8.Error, match=r"net\.py:7: too long"):
        model.export_c(tmp_path / "long", shapes={"x": (5,)})


def test_a_wide_running_sum_has_pytorchs_bits_and_can_be_continued(tmp_path):
    node = Node("CumSum", ["x", "axis"], ["sums", "total"], {"wide": 1})
    outputs = [Port("sums", "float32"), Port("total", "float32")]
    graph = Graph([Port("x", "float32", ("time", 2))], outputs, [], {"axis": np.array(0)}, [node])
    model = gate8.Model(graph.build())
    x = np.random.default_rng(0).random((50_000, 2), np.float32)
    expected = torch.from_numpy(x).cumsum(0).numpy()
    for run in (model, in_onnx_runtime(model, tmp_path)):
        first, total = run(x[:30_000])
        second, _ = run(np.concatenate([total, x[30_000:]]))
        assert np.array_equal(np.concatenate([first, second[3:]]), expected)
