"""Whole models as ONNX: the six cases, branches, state, and gate8's own operators."""

import json

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional

import gate8
from bench.cases import CASES, Crnn, GruClassifier, packed_batch
from bench.published import OrtStep, ort_session, run_frames
from gate8.graph import Graph, Node, Port, operators
from gate8.onnx.writer.graph_writer import converters
from gate8.signature import Signature
from onnx_models import assert_close, exported, floats, graph, model, node, run_ort

each_form = pytest.mark.parametrize("exact", [False, True], ids=["default", "exact"])

OTHER_SIZES = {
    "gru": lambda: (torch.randn(1, 31, 20),),
    "packed": lambda: (packed_batch(18, (3, 1, 14)),),
    "crnn": lambda: (torch.randn(5, 7, 16),),
    "hidden": lambda: (torch.randn(3, 6, 22), torch.randn(1, 3, 22)),
    "fwfm": lambda: (torch.randint(200, (11, 39)),),
}


class Causal(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.lstm = torch.nn.Conv1d(8, 8, 3), torch.nn.LSTM(8, 8, batch_first=True)

    def forward(self, x):
        return self.lstm(self.conv(functional.pad(x.transpose(1, 2), (2, 0))).transpose(1, 2))[0]


def feed_of(source, inputs):
    signature = Signature(source.engine)
    return dict(
        zip(signature.input_names, map(np.asarray, signature.bind(inputs, {})), strict=True)
    )


def all_nodes(body):
    for one in body.node:
        yield one
        for attribute in one.attribute:
            yield from all_nodes(attribute.g)


@pytest.mark.parametrize(
    ("case", "scheme"),
    [(case, "dynamic") for case in CASES if "buffer" not in case.name]
    + [(case, "static") for case in CASES if "attribute" not in case.name],
    ids=str,
)
def test_each_case_runs_in_onnx_runtime_at_any_size_and_the_exact_form_has_its_bits(case, scheme):
    module = gate8.quantize(case.build().eval(), case.calibration(), scheme=scheme)
    source = gate8.export(module, case.inputs())
    for exact, tolerance in ((False, 0.25), (True, 1e-5 if case.name == "fwfm" else 0)):
        session = ort_session(exported(source, exact).SerializeToString())
        stream = gate8.Stream(source)
        state = stream.state
        for make in (case.inputs, OTHER_SIZES.get(case.name, case.inputs), case.inputs):
            inputs = make()
            results = session.run(None, feed_of(source, inputs) | state)
            expected = [*stream.run(inputs).values(), *stream.state.values()]
            assert_close(results, expected, tolerance)
            state = dict(zip(state, results[len(source.outputs) :], strict=True))


@pytest.fixture(scope="module")
def crnn():
    return gate8.export(Crnn(80, 128, 128, 500).eval(), (torch.randn(1, 50, 80),))


@each_form
@pytest.mark.parametrize(("weights", "share"), [(8, 0.28), (4, 0.16), (16, 0.53)])
def test_the_file_holds_integer_weights_and_nothing_unrolled(crnn, weights, share, exact):
    source = gate8.quantize(crnn, weights=weights)
    proto = exported(source, exact)
    assert proto.ByteSize() < share * gate8.report(source).float_bytes
    kinds = [one.op_type for one in all_nodes(proto.graph)]
    assert kinds.count("Scan" if exact else "LSTM") == 2
    if not exact:
        makers = {one.output[0]: one.op_type for one in proto.graph.node}
        lstms = [one for one in proto.graph.node if one.op_type == "LSTM"]
        assert {makers[name] for one in lstms for name in one.input[1:3]} == {"DequantizeLinear"}
    elif weights < 16:
        loops = [a.g for one in proto.graph.node for a in one.attribute if a.name == "body"]
        assert all("MatMulInteger" in [one.op_type for one in loop.node] for loop in loops)


def test_a_carried_convolution_and_lstm_stream_in_onnx_runtime_with_our_bits():
    source = gate8.export(gate8.quantize(Causal()), (torch.randn(2, 4, 8),), carry=True)
    frames = floats(5, 1, 1, 8)
    state = {spec.name: f"{spec.name}_out" for spec in source.states}
    step = OrtStep(exported(source, exact=True).SerializeToString(), state)
    assert len(state) == 3
    assert_close([run_frames(step, frames)], [run_frames(source.stream(), frames)], 0)


def test_the_default_form_reads_back_with_its_layers_names():
    source = gate8.export(gate8.quantize(GruClassifier(20, 32)), (torch.randn(2, 5, 20),))
    again, x = gate8.quantize(exported(source)), floats(3, 9, 20)
    assert [layer.name for layer in gate8.report(again).layers] == ["gru", "gru_1", "head"]
    assert_close(again(x), source(x), 0.01)


@each_form
def test_nested_branches_become_nested_ifs_that_run_only_when_taken(exact):
    def branch(*nodes):
        return graph(nodes, {}, [nodes[-1].output[0]])

    inner = node(
        "If",
        ["second"],
        ["picked"],
        then_branch=branch(node("MatMul", ["flat", "w"], ["a"])),
        else_branch=branch(node("Identity", ["flat"], ["b"])),
    )
    outer = node(
        "If",
        ["first"],
        ["y"],
        then_branch=branch(
            node("Reshape", ["x", "shape"], ["flat"]), inner
        ),  # fails on an odd size
        else_branch=branch(node("Neg", ["x"], ["c"])),
    )
    flag, weights = np.array(True), {"w": floats(8, 8), "shape": [-1, 8]}
    proto = model([outer], {"x": ("n", 4), "first": flag, "second": flag}, weights=weights)
    source = gate8.quantize(proto)
    written = exported(source, exact)
    for rows, first, second in ((4, True, True), (2, True, False), (3, False, True)):
        feed = {"x": floats(rows, 4), "first": np.array(first), "second": np.array(second)}
        assert_close(run_ort(written, feed), source.run(feed).values(), 0 if exact else 0.1)


def counter(initial):
    """Adds its input to its state, and returns that state, its input and a constant."""
    shape = ("batch", 2)
    outputs = [Port("total", "float32", shape, "next"), Port("x", "float32", shape)]
    outputs.append(Port("start", "float32", (1, 2)))
    states = [Port("sum", "float32", shape, next="next", initial="start")]
    nodes = [Node("Add", ["x", "sum"], ["next"])]
    inputs = [Port("x", "float32", shape)]
    return gate8.Model(Graph(inputs, outputs, states, {"start": initial}, nodes).build())


def test_state_becomes_inputs_and_outputs_and_the_file_says_how_it_starts():
    proto = exported(counter(np.float32([[1, 2]])))
    assert [value.name for value in proto.graph.input] == ["x", "sum"]
    assert [value.name for value in proto.graph.output] == ["total", "x_1", "start", "sum_out"]
    notes = {entry.key: json.loads(entry.value) for entry in proto.metadata_props}
    assert notes == {"gate8.state": {"sum": "sum_out"}, "gate8.initial_state": {"sum": [[1, 2]]}}
    x, state = floats(3, 2), floats(3, 2, scale=2)
    expected = [x + state, x, np.float32([[1, 2]]), x + state]
    assert_close(run_ort(proto, {"x": x, "sum": state}), expected)
    stream = gate8.load(proto, state=notes["gate8.state"]).stream()
    assert_close([stream(x)[0]], [x + np.float32([1, 2])])


def test_a_file_is_written_whole_the_same_each_time_or_not_at_all(tmp_path):
    path, source = tmp_path / "net.onnx", counter(np.zeros((1, 2), np.float32))
    source.export_onnx(path)
    before = path.read_bytes()
    onnx.checker.check_model(path, full_check=True)
    source.export_onnx(str(path))
    weight_is_input = model(
        [node("Conv", ["x", "w"], ["y"], "it")], {"x": (1, 2, 5), "w": (3, 2, 1)}
    )
    with pytest.raises(gate8.Error, match="it cannot be written.*weights are inputs.*fixed="):
        gate8.load(weight_is_input).export_onnx(path)
    with pytest.raises(gate8.Error, match="call save"):
        source.export_onnx(tmp_path / "net.g8")
    with pytest.raises(gate8.Error, match="missing"):
        source.export_onnx(tmp_path / "missing" / "net.onnx")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


@each_form
def test_every_operator_has_a_spelling(exact):
    assert set(operators()) == {"If", "LoopBegin", "LoopEnd", *converters(exact)}


X = floats(2, 3, 7, 5)
EDGES = np.float32([0, -0.0, 1e-10, -1e-6, 0.5, -0.9, 3, 80, np.inf, np.nan])
FLAGS = X[0, 0] > 0
OWN = [
    ("Log1p", [EDGES], {}, torch.log1p),
    ("Expm1", [np.append(EDGES, -EDGES)], {}, torch.expm1),
    ("Atan2", [EDGES[:8, None], np.append(EDGES[:8], -EDGES[:8])], {}, torch.atan2),
    ("Mod", [X * 9, floats(5)], {}, torch.remainder),
    *(
        (f"Adaptive{kind}Pool", [x], {"output_shape": sizes}, lambda x, f=pool, s=sizes: f(x, s))
        for kind, x, sizes, pool in (
            ("Average", X, [3, 4], functional.adaptive_avg_pool2d),
            ("Average", X[0], [8], functional.adaptive_avg_pool1d),
            ("Max", X, [4, 1], functional.adaptive_max_pool2d),
            ("Max", X[0], [3], functional.adaptive_max_pool1d),
        )
    ),
    ("Cast", [X * 9], {"to": 6}, lambda x: x.int()),
    ("Where", [FLAGS[:, :1], FLAGS, FLAGS[::-1].copy()], {}, torch.where),
    ("Reshape", [X, np.int32([6, -1])], {}, lambda x, _: x.reshape(6, -1)),
    ("Sigmoid", [np.append(EDGES, -2 * EDGES)], {}, torch.sigmoid),
    ("Tanh", [np.append(EDGES, -EDGES)], {}, torch.tanh),
]


@each_form
@pytest.mark.parametrize("case", OWN, ids=lambda case: case[0])
def test_what_onnx_lacks_or_types_more_strictly_is_spelled_with_what_it_has(case, exact):
    op, inputs, attributes, reference = case
    expected = reference(*map(torch.from_numpy, inputs)).numpy()
    feed = {f"x{index}": x for index, x in enumerate(inputs)}
    ports = [Port(name, x.dtype.name, (None,) * x.ndim) for name, x in feed.items()]
    output = Port("y", expected.dtype.name, (None,) * expected.ndim)
    source = gate8.Model(
        Graph(ports, [output], nodes=[Node(op, [*feed], ["y"], attributes)]).build()
    )
    (result,) = run_ort(exported(source, exact), feed)
    np.testing.assert_allclose(result, expected, 1e-5, 1e-7 if op in ("Mod", "Sigmoid") else 1e-30)
    if exact and op in ("Sigmoid", "Tanh"):
        assert_close([result], [source.run(feed)["y"]], 0)


def test_an_integer_einsum_becomes_a_float_one_and_the_exact_form_says_so():
    feed = {"a": floats(3, 16), "b": floats(16, 5)}
    ports = [Port(name, "float32", x.shape) for name, x in feed.items()]
    product = Node("IntegerEinsum", [*feed], ["y"], {"equation": "ij,jk->ik"}, "scores")
    source = gate8.Model(Graph(ports, [Port("y", "float32")], nodes=[product]).build())
    assert_close(run_ort(exported(source), feed), [feed["a"] @ feed["b"]])
    with pytest.warns(gate8.QuantizationWarning, match="scores.*float Einsum"):
        exported(source, exact=True)


def test_an_output_of_undeclared_rank_gets_one():
    nodes = [node("Squeeze", ["x"], ["y"])]
    proto = exported(gate8.load(model(nodes, {"x": ("n", 1, 3)})))
    assert len(proto.graph.output[0].type.tensor_type.shape.dim) == 2
