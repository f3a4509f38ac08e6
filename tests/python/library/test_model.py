"""gate8.Model, its streams, and gate8.load."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_equal

import gate8
import sample_graphs
from gate8.graph import Graph, Node, Port
from sample_graphs import cells, embedding, gru, inputs


@pytest.fixture(scope="module")
def model():
    return sample_graphs.model([gru, cells, embedding])


def subtraction(shape=("n",)):
    ports = [Port(name, "float32", shape) for name in "ab"]
    graph = Graph(ports, [Port("y", "float32")], nodes=[Node("Sub", ["a", "b"], ["y"])])
    return gate8.Model(graph.build())


def running_sum():
    state = Port("total", "float32", ("n",), next="y")
    nodes = [Node("Add", ["x", "total"], ["y"])]
    graph = Graph([Port("x", "float32", ("n",))], [Port("y", "float32")], [state], nodes=nodes)
    return gate8.Model(graph.build())


def test_ports_are_described(model):
    x, _, lengths = model.inputs
    assert (x.name, x.dtype, x.shape) == ("x", np.float32, ("batch", "steps", 8))
    assert lengths.optional and lengths.dtype == "int64"
    assert [spec.shape for spec in model.states] == [("batch", 8)] * 4
    assert "x: float32[batch, steps, 8]" in repr(model)


def test_inputs_come_in_order_or_by_name():
    model, a, b = subtraction(), np.float32([5, 7]), np.float32([1, 2])
    for y in model(a, b), model(a, b=b), model(b=b, a=a), model((a, b)), model([5, 7], (1, 2)):
        assert y.tolist() == [4, 5]
    for given in (a, b), [a, b], {"a": a, "b": b}, {"b": b, "a": a}, ((a, b),):
        assert_equal(model.run(given), {"y": [4, 5]})


def test_one_input_may_be_an_array_a_tensor_or_a_list():
    x = np.float32([1, 2])
    for given in x, (x,), [x], [1, 2], x.astype(">f8"), torch.tensor(x, requires_grad=True):
        assert_equal(running_sum().run(given), {"y": x})


def test_a_packed_sequence_is_a_padded_batch_and_its_lengths():
    ports = [Port("x", "float32"), Port("x_lengths", "int64")]
    model = gate8.Model(
        Graph(ports, [Port(f"{p.name}!", p.dtype, value=p.name) for p in ports]).build()
    )
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(1), torch.ones(2)], enforce_sorted=False)
    for outputs in model(packed), model.run(packed).values(), model.run((packed,)).values():
        assert [value.tolist() for value in outputs] == [[[1, 0], [1, 1]], [1, 2]]


def test_an_optional_input_may_be_left_out(model):
    x, tokens, _ = inputs().values()
    assert_equal(model(x, tokens), model(x, tokens, [5, 5]))
    assert_equal(model.run({"x": x, "tokens": tokens}), model.run((x, tokens, None)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m(x), r"'b' is missing: the model takes a: float32\[n\]; b"),
        (lambda m, x: m.run(x), "'b' is missing"),
        (lambda m, x: m(x, x, x), "3 inputs are too many"),
        (lambda m, x: m(x, a=x), "'a' is given twice"),
        (lambda m, x: m.run({"a": x, "c": x}), "no input 'c'"),
        (lambda m, x: m(x, None), "'b'.*missing"),
        (lambda m, x: m(x, "words"), "b must be float32"),
        (lambda m, x: m(x, x[None]), "'b'.*shape"),
        (lambda m, x: gate8.Model("net.g8"), "gate8.load"),
        (lambda m, x: gate8.load(torch.nn.GRU(1, 1)), "gate8.export"),
        (lambda m, x: gate8.load("absent.g8"), "absent.g8: cannot be read"),
        (lambda m, x: gate8.load(m.to_bytes(), state={"a": "y"}), "for ONNX"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(call, message):
    with pytest.raises(gate8.Error, match=message):
        call(subtraction(), np.float32([1, 2]))


def test_a_model_starts_afresh_and_a_stream_carries_on():
    model, x = running_sum(), np.float32([1, 2])
    stream = model.stream()
    outputs = [stream(x), model(x), stream.run(x)["y"], model(x), stream(x=x)]
    assert [y[1] for y in outputs] == [2, 2, 4, 2, 6]
    stream.reset()
    assert stream([7.0]).tolist() == [7]


def test_returned_arrays_belong_to_the_caller():
    stream = running_sum().stream()
    stream([1.0])[:] = 100
    stream.state["total"][:] = 100
    given = np.float32([5])
    stream.state = {"total": given}
    given[:] = 100
    assert stream([1.0]).tolist() == [6]


def test_a_stream_without_state_warns():
    with pytest.warns(gate8.QuantizationWarning, match="carry=True") as caught:
        subtraction().stream()
    assert caught[0].filename == __file__


def through_bytes(stream):
    twin = stream.model.stream()
    twin.restore_state(stream.save_state())
    return twin


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("calls", [0, 2])
@pytest.mark.parametrize(
    "duplicate", [gate8.Stream.copy, copy.copy, copy.deepcopy, through_pickle, through_bytes]
)
def test_a_copy_of_a_stream_goes_on_alone(model, duplicate, calls):
    stream = model.stream()
    for seed in range(calls):
        stream.run(inputs(batch=3, seed=seed))
    twin = duplicate(stream)
    expected = [stream.run(inputs(batch=3)) for _ in range(2)]
    assert_equal([twin.run(inputs(batch=3)) for _ in range(2)], expected)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, through_pickle])
def test_a_copy_of_a_model_is_the_same_model(model, duplicate):
    assert_equal(duplicate(model).run(inputs()), model.run(inputs()))


def test_a_failed_call_leaves_the_state(model):
    stream = model.stream()
    stream.run(inputs())
    before, name = stream.state, model.states[-1].name
    other = running_sum().stream().save_state()
    renamed = sample_graphs.model([cells], ["static"]).stream().save_state()
    for fails, message in [
        (lambda: stream.run({**inputs(), "tokens": np.full((2, 5), 99)}), "embedding.*99"),
        (lambda: stream.run(inputs(batch=3)), "batch"),
        (lambda: setattr(stream, "state", {name: before[name]}), "is missing"),
        (lambda: setattr(stream, "state", {**before, "typo": 0}), "no state 'typo'"),
        (lambda: setattr(stream, "state", {**before, name: np.zeros(3)}), f"{name}.*shape"),
        (lambda: setattr(stream, "state", [1]), "dict"),
        (lambda: stream.restore_state(other), "another model.*1 pieces"),
        (lambda: stream.restore_state(renamed), "another model.*static.gru"),
        (lambda: stream.restore_state(other[:-1]), "truncated"),
        (lambda: stream.restore_state("state.bin"), "bytes"),
    ]:
        with pytest.raises(gate8.Error, match=message):
            fails()
        assert_equal(stream.state, before)


def test_many_streams_step_as_each_would_alone(model):
    together, alone = ([model.stream() for _ in range(3)] for _ in range(2))
    for call in range(2):
        frames = [inputs(batch=1, seed=3 * call + index) for index in range(3)]
        expected = [stream.run(frame) for stream, frame in zip(alone, frames, strict=True)]
        assert_equal(model.run_streams(together, frames), expected)
    assert model.run_streams([], []) == []
    with pytest.raises(gate8.Error, match="3 streams but 2 inputs"):
        model.run_streams(together, frames[:2])
    with pytest.raises(gate8.Error, match=r"streams\[1\] did not come from this model"):
        model.run_streams([together[0], running_sum().stream()], frames[:2])


def test_threads_share_a_model(model):
    def play(seed):
        stream = model.stream()
        frames = [inputs(1 + seed, 1 + call, seed) for call in range(20)]
        return [(stream.run(frame), model.run(frame)) for frame in frames]

    with ThreadPoolExecutor(4) as pool:
        assert_equal(list(pool.map(play, range(4))), list(map(play, range(4))))


def test_running_a_file_imports_numpy_alone(tmp_path):
    running_sum().save(tmp_path / "sum.g8")
    program = """
import sys, numpy
before = set(sys.modules)
import gate8
stream = gate8.load("sum.g8").stream()
print(stream([1.0]), stream([2.0]))
imported = {name.split(".")[0] for name in set(sys.modules) - before}
print(imported - sys.stdlib_module_names - {"numpy"})
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed == "[1.] [3.]\n{'gate8'}\n"
