"""Loop and Scan as exporters write them, against ONNX Runtime and PyTorch."""

import io

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import Tensor, nn

import gate8
from comparing import assert_same_bits, snr_db
from gate8.graph import Graph
from gate8.graph.loops import LoopBegin, LoopEnd
from onnx_models import assert_close, assert_reads_as_ort, exported, floats, run_ort

WEIGHTS = {"w": floats(8, 8, scale=0.3), "r": floats(8, 8, scale=0.31), "h0": floats(2, 8)}
NUMBERS = """int64 zero = {0}, int64 one = {1}, int64 three = {3}, int32 start = {0},
    int32 stride = {1}, bool yes = {1}, float half = {0.5}, int64[1] first = {0},
    int64[1] wide = {3}, int64 endless = {9223372036854775807}"""


def parsed(nodes, inputs="float[t, 2, 8] x", outputs="float[] y"):
    """The nodes may use the weights, the numbers, and `length`, the size of x's first axis."""
    proto = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        net ({inputs}) => ({outputs}) <{NUMBERS}> {{
            sizes = Shape(x)
            length = Gather(sizes, zero)
            {nodes} }}""")
    proto.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in WEIGHTS.items())
    return proto


def assert_right_at_any_length(proto, lengths=(4, 9), **more):
    for length in lengths:
        loaded = assert_reads_as_ort(proto, {"x": floats(length, 2, 8), **more})
    return loaded


def loop_of(model):
    nodes = {one.op: one for one in Graph.of(model.engine).nodes}
    return LoopBegin.of(nodes["LoopBegin"]), LoopEnd.of(nodes["LoopEnd"])


STEP = "a = MatMul(frame, w) b = MatMul(h, r) c = Add(a, b) next = Softsign(c) item = Neg(next)"


def stepping(take, count="length", start="yes", again="again = Identity(more)", **ports):
    """A loop whose body gets its `frame` in the way `take`."""
    return parsed(
        f"""last, y = Loop({count}, {start}, h0) <body = body (int64 i, bool more, float[] h)
            => (bool again, float[] next, float[] item) {{ {take} {STEP} {again} }}>""",
        outputs="float[] y, float[] last",
        **ports,
    )


AS_KERAS_WRITES = """
    bound = Cast<to = 1>(length)
    nought = Cast<to = 1>(zero)
    starts = Less(nought, bound)
    n, last, w_out, y = Loop(length, starts, start, h0, w) <body = body
        (int64 i, bool more, int32 time, float[] h, float[] kernel)
     => (bool again, int32 later, float[] next, float[] kernel, float[] item) {
        frame = Gather(x, time)
        a = Gemm(frame, kernel) b = MatMul(h, r) c = Add(a, b) next = Softsign(c)
        item = Identity(next)
        later = Add(time, stride)
        f = Cast<to = 1>(later) g = Cast<to = 1>(i)
        p = Less(f, bound) q = Less(g, bound)
        again = And(p, q) }>"""


def test_carried_weights_and_a_second_counter_leave_a_plain_loop_over_time():
    proto = parsed(AS_KERAS_WRITES, outputs="float[] y, int32 n")
    begin, end = loop_of(assert_right_at_any_length(proto))
    assert (begin.count, begin.limit, end.go_on, len(begin.sequences)) == ("", "", "", 1)
    assert [layer.weights for layer in gate8.report(gate8.quantize(proto, strict=True)).layers] == [
        8,
        8,
    ]


@pytest.mark.parametrize(
    "take",
    [
        "frame = Gather(x, i)",
        "back = Sub(length, i) at = Sub(back, one) frame = Gather(x, at)",
        "minus = Sub(zero, one) at = Sub(minus, i) frame = Gather(x, at)",
        "at = Unsqueeze(i, first) kept = Gather(x, at) frame = Squeeze(kept, first)",
        "at = Unsqueeze(i, first) to = Add(at, one) s = Slice(x, at, to) frame = Squeeze(s, first)",
        """odd = Mod(i, three) at = Unsqueeze(odd, first) to = Add(at, one)
           s = Slice(x, at, to, first) frame = Squeeze(s, first)""",
        """at = Unsqueeze(i, first) pair = Concat<axis = 0>(at, first) starts = Max(pair, zero)
           ends = Add(pair, three) axes = Constant<value_ints = [0, 1]>()
           strides = Constant<value_ints = [9, 1]>()
           s = Slice(x, starts, ends, axes, strides) frame = Squeeze(s, first)""",
    ],
)
@pytest.mark.parametrize("count", ["length", "three"])
def test_a_frame_may_be_taken_in_any_way_for_all_or_some_of_the_steps(take, count):
    assert_right_at_any_length(stepping(take, count))


def test_a_loop_behind_another_one_is_plain_too():
    second = """back = Transpose<perm = [1, 0, 2]>(inner) again = Transpose<perm = [1, 0, 2]>(back)
        shape = Shape(back) count = Gather(shape, one)
        y = Loop(count, yes) <body = b (int64 j, bool on) => (bool on, float[] out) {
            row = Gather(again, j) out = Cos(row) }>"""
    first = AS_KERAS_WRITES.replace("w_out, y", "w_out, inner").replace("again", "go")
    begin, _ = loop_of(assert_right_at_any_length(parsed(first + second)))
    assert not begin.count


def test_a_window_may_move_by_more_than_a_frame():
    take = """i1 = Unsqueeze(i, first) two = Add(one, one) at = Mul(i1, two) to = Add(at, wide)
        s = Slice(x, at, to, first) frame = ReduceMean<axes = [0], keepdims = 0>(s)"""
    assert_right_at_any_length(stepping(take, "three"), (7, 12))


@pytest.mark.parametrize("test", ["Less(i, three)", "LessOrEqual(i, one)", "Greater(zero, i)"])
@pytest.mark.parametrize("count", ["length", "endless"])
def test_a_condition_on_the_step_alone_becomes_a_count(test, count):
    proto = stepping("frame = Gather(x, i)", count, again=f"again = {test}")
    _, end = loop_of(assert_right_at_any_length(proto))
    assert not end.go_on


STOPS = "low = ReduceMin<keepdims = 0>(frame) again = Greater(low, floor)"


@pytest.mark.parametrize(("floor", "steps"), [(-99, 9), (-3.5, 5), (0, 1)])
def test_a_stop_that_depends_on_data_cuts_the_outputs_short(floor, steps):
    proto = stepping("frame = Gather(x, i)", again=STOPS, inputs="float[t, 2, 8] x, float floor")
    falling = floats(9, 2, 8, scale=0.01) - np.arange(9, dtype=np.float32)[:, None, None]
    feed = {"x": falling, "floor": np.array(floor, np.float32)}
    y, _ = assert_reads_as_ort(proto, feed)(**feed)
    assert len(y) == steps


@pytest.mark.parametrize("go", [True, False])
def test_a_while_loop_needs_no_count_and_may_never_start(go):
    nodes = """y = Loop(endless, go, x) <body = body (int64 i, bool more, float[] h)
        => (bool again, float[] next) {
        next = Mul(h, half) top = ReduceMax<keepdims = 0>(next) again = Greater(top, half) }>"""
    assert_right_at_any_length(parsed(nodes, "float[t, 2, 8] x, bool go"), go=np.array(go))


def test_a_branch_may_depend_on_the_step_and_loops_nest():
    take = """row = Gather(x, i) is_first = Equal(i, zero)
        frame = If(is_first) <then_branch = a () => (float[] p) { p = Neg(row) },
            else_branch = b () => (float[] q) {
                q = Loop(three, yes, row) <body = inner (int64 j, bool on, float[] v)
                    => (bool on, float[] u) { other = Gather(x, j) u = Add(v, other) }> }>"""
    assert_right_at_any_length(stepping(take))


@pytest.mark.parametrize("directions", ["[0]", "[1]"])
def test_scan_runs_along_any_axis_in_either_direction(directions):
    nodes = f"""swapped = Transpose<perm = [1, 0, 2]>(x)
        last, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            scan_input_directions = {directions}, scan_output_directions = [1],
            body = body (float[] h, float[] frame) => (float[] next, float[] item) {{ {STEP} }}
        >(h0, swapped)"""
    assert_right_at_any_length(parsed(nodes, outputs="float[] y, float[] last"))


@pytest.mark.parametrize(
    ("proto", "words"),
    [
        (stepping("frame = Gather(x, zero)", "endless"), "it never ends"),
        (
            stepping("frame = Gather(x, i)", "endless", again=STOPS.replace("floor", "half")),
            "trip count",
        ),
        (stepping("frame = NonZero(x)"), "NonZero: unsupported"),
        (parsed("y = Loop(three, yes, x)"), "Loop: malformed"),
    ],
)
def test_a_loop_that_cannot_be_read_is_told_why(proto, words):
    with pytest.raises(gate8.Error, match=words):
        gate8.load(proto)


@pytest.mark.parametrize(
    "nodes",
    [
        "s = SplitToSequence<axis = -1>(x) y = SequenceAt(s, three)",
        """s = SplitToSequence<keepdims = 0>(x) n = SequenceLength(s) k = Sub(n, one)
           y = SequenceAt(s, k)""",
        """s = SplitToSequence<axis = 1>(x) u = SequenceInsert(s, x)
           y = ConcatFromSequence<axis = 1>(u)""",
        """a = Neg(x) b = Abs(x) s = SequenceConstruct(x, a) u = SequenceInsert(s, b, one)
           y = ConcatFromSequence<axis = -2, new_axis = 1>(u)""",
        """pair = Constant<value_ints = [1, 1]>() s = SplitToSequence<axis = 1>(x, pair)
           y = SequenceAt(s, one)""",
    ],
)
def test_a_sequence_inside_the_model_is_taken_apart(nodes):
    assert_right_at_any_length(parsed(nodes))


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.input, self.hidden = nn.Linear(8, 8), nn.Linear(8, 8)

    def step(self, frame: Tensor, h: Tensor) -> Tensor:
        return torch.sin(self.input(frame) + self.hidden(h))


class Stacking(Scripted):
    def forward(self, x: Tensor) -> Tensor:
        h, outputs = torch.zeros(x.size(0), 8), []
        for t in range(x.size(1)):
            h = self.step(x[:, t], h)
            outputs.append(h)
        return torch.stack(outputs, 1)


class Unbinding(Scripted):
    def forward(self, x: Tensor) -> Tensor:
        frames, h = x.unbind(1), torch.zeros(x.size(0), 8)
        outputs = [h]
        for t in range(len(frames)):
            h = self.step(frames[t], h)
            outputs += [h]
        return torch.cat(outputs, -1)


class Writing(Scripted):
    def forward(self, x: Tensor) -> Tensor:
        h, outputs = torch.zeros(x.size(0), 8), torch.zeros_like(x)
        for t in range(x.size(1) - 1, -1, -1):
            h = self.step(x[:, t, :], h)
            outputs[:, t] = h
        return outputs


class Prepending(Scripted):
    def forward(self, x: Tensor) -> Tensor:
        h = torch.zeros(x.size(0), 8)
        outputs = [h]
        for t in range(x.size(1) - 1, -1, -1):
            h = self.step(x[:, t], h)
            outputs.insert(0, h)
        return torch.stack(outputs, 1)


class Growing(Scripted):
    def forward(self, x: Tensor) -> Tensor:
        h, outputs = torch.zeros(x.size(0), 8), x[:, :1]
        for t in range(x.size(1)):
            h = self.step(x[:, t], h)
            outputs = torch.cat([outputs, h.unsqueeze(1)], 1)
        return outputs


class Narrowing(Scripted):
    def forward(self, x: Tensor) -> Tensor:
        h, t = torch.zeros(x.size(0), 1, 8), 0
        while t < x.size(1):
            h = self.step(x[:, t : t + 1], h)
            t += 1
        return h


@pytest.mark.parametrize("kind", [Stacking, Unbinding, Writing, Prepending, Growing, Narrowing])
def test_a_loop_from_torchscript_runs_at_any_length_and_is_quantized(kind):
    torch.manual_seed(0)
    network, file = kind(), io.BytesIO()
    ports = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 1: "time"}}}
    torch.onnx.export(torch.jit.script(network), torch.ones(2, 3, 8), file, dynamo=False, **ports)
    proto = onnx.load_from_string(file.getvalue())
    loaded, quantized = gate8.load(proto), gate8.quantize(proto, strict=True)
    assert [layer.weights for layer in gate8.report(quantized).layers] == [8, 8]
    for x in (floats(1, 1, 8), floats(3, 7, 8)):
        expected = network(torch.tensor(x)).detach().numpy()
        assert_close([loaded(x)], [expected])
        assert snr_db(expected, quantized(x)) > 30


@pytest.mark.parametrize("name", ["gru", "lstm_masked", "lstm_relu"])
def test_what_keras_wrote_loads_and_is_quantized(data, name):
    proto, x = onnx.load(data / f"keras/{name}.onnx"), floats(3, 50, 16)
    if name == "lstm_masked":
        x = (x[..., 0] * 300).clip(0, 999).astype(np.int32)
    assert_reads_as_ort(proto, {"x": x})
    quantized = gate8.quantize(proto, strict=True)
    assert {layer.weights for layer in gate8.report(quantized).layers} == {8}
    assert snr_db(run_ort(proto, {"x": x})[0], quantized(x)) > 25


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_the_exact_form_is_read_back_with_the_same_bits(kind):
    torch.manual_seed(0)
    x = floats(6, 2, 300)
    quantized = gate8.export(gate8.quantize(kind(300, 12, bidirectional=True)), torch.tensor(x))
    assert_same_bits(gate8.load(exported(quantized, exact=True))(x), quantized(x))


def test_a_loop_that_gate8_wrote_is_read_back():
    loaded, x = gate8.load(parsed(AS_KERAS_WRITES)), floats(5, 2, 8)
    assert_close([gate8.load(exported(loaded))(x)], [loaded(x)])
