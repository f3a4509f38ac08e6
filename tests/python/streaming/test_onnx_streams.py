"""`carry=True` and `state="auto"` on ONNX files."""

import numpy as np
import onnx
import pytest

import gate8
from bench.published import NETWORKS
from comparing import assert_same_bits, snr_db
from onnx_models import floats, run_ort
from streams import streamed

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")

WEIGHTS = {
    "w": floats(1, 24, 8, scale=0.3),
    "r": floats(1, 24, 8, scale=0.4),
    "w4": floats(1, 32, 8, scale=0.3),
    "r4": floats(1, 32, 8, scale=0.4),
    "square": floats(8, 8, scale=0.3),
    "taps": floats(8, 8, 3, scale=0.3),
    "pair": floats(8, 8, 2, scale=0.3),
}


def parse(text):
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17]> {text}')
    read = {name for node in proto.graph.node for name in node.input}
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in WEIGHTS.items() if name in read
    )
    return proto


def recogniser(length, pads):
    return parse(f"""net (float[1, 8, {length}] x) => (float[{length}, 8] y) {{
        features = Conv<pads = {pads}>(x, taps)
        steps = Transpose<perm = [2, 0, 1]>(features)
        states = GRU<hidden_size = 8>(steps, w, r)
        sizes = Constant<value_ints = [{-1 if length == "t" else length}, 8]>()
        y = Reshape(states, sizes)
    }}""")


@pytest.mark.parametrize("pads", [[2, 0], [1, 1]], ids=["causal", "centred"])
@pytest.mark.parametrize("length", ["t", 5])
def test_a_file_without_state_streams_even_if_its_length_is_fixed(length, pads):
    clip = floats(1, 8, 30)
    model = gate8.load(recogniser(length, pads), carry=True)
    assert model.outputs[0].delay == pads[1]
    expected = run_ort(recogniser("t", pads), {"x": clip})[0]
    assert snr_db(expected, streamed(model, clip, 5, axis=2, out_axis=0)) > 100


@pytest.mark.parametrize("pads", [[2, 0], [1, 1]], ids=["causal", "centred"])
def test_quantizing_and_carrying_go_in_either_order(pads):
    proto, clip = recogniser("t", pads), floats(1, 8, 30)
    first = gate8.load(gate8.quantize(proto, [clip]).to_bytes(), carry=True)
    second = gate8.quantize(proto, [clip], carry=True)
    assert_same_bits(*(streamed(m, clip, 1, axis=2, out_axis=0) for m in (first, second)))
    assert gate8.load(second.to_bytes(), carry=True).to_bytes() == second.to_bytes()
    assert gate8.compare(proto, second, [clip]).snr_db["y"] > 25


def test_a_refusal_names_the_node():
    proto = parse("net (float[1, t] x) => (float[1, t] y) { [peak] y = Softmax<axis = 1>(x) }")
    with pytest.raises(gate8.Error, match="peak.*Softmax.*future frames"):
        gate8.load(proto, carry=True)


# Every port has the shape of the others, and the outputs come in another order than the inputs.
LAYERS = """net (float[1, 1, 8] a, float[1, 1, 8] x, float[1, 1, 8] b, float[1, 1, 8] c)
    => (float[1, 1, 8] p, float[1, 1, 8] y, float[1, 1, 8] q, float[1, 1, 8] s) {
    zero = Constant<value_ints = [0]>()
    first, s, p = LSTM<hidden_size = 8>(x, w4, r4, "", "", a, b)
    between = Squeeze(first, zero)
    second, q = GRU<hidden_size = 8>(between, w, r, "", "", c)
    mask = Squeeze(second, zero)
    y = Mul(x, mask)
}"""
CACHE = """net (float[1, 8, 1] x, float[1, 8, 1] a) => (float[1, 8, 1] p, float[1, 8, 1] y) {
    p = Relu(x)
    both = Concat<axis = 2>(a, p)
    y = Conv(both, pair)
}"""
CELL = """net (float[1, 8] x, float[1, 8] a) => (float[1, 8] y, float[1, 8] p) {
    drive = MatMul(x, square)
    total = Add(drive, a)
    p = Tanh(total)
    y = MatMul(p, square)
}"""


@pytest.mark.parametrize(
    "text, pairs",
    [(LAYERS, {"a": "s", "b": "p", "c": "q"}), (CACHE, {"a": "p"}), (CELL, {"a": "p"})],
    ids=["layers", "cache", "cell"],
)
def test_state_is_found_by_structure(text, pairs):
    by_hand = gate8.load(parse(text), state=pairs)
    assert gate8.load(parse(text), state="auto").to_bytes() == by_hand.to_bytes()


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.name)
def test_the_state_of_published_networks_is_found(data, network):
    found = gate8.load(data / network.file, "auto", network.fixed)
    assert found.to_bytes() == gate8.load(data / network.file, **network.options).to_bytes()


def test_state_in_doubt_is_refused():
    with pytest.raises(gate8.Error, match="cannot tell whether.*'p'"):
        gate8.load(parse(CELL.replace("Add(drive, a)", "Add(x, a)")), state="auto")
    with pytest.raises(gate8.Error, match="finds no input.*carry=True"):
        gate8.load(recogniser("t", [2, 0]), state="auto")
    with pytest.raises(gate8.Error, match='takes "auto"'):
        gate8.load(parse(CELL), state="automatic")


def test_quantize_points_out_state_unless_it_is_told_what_to_do():
    with pytest.warns(gate8.QuantizationWarning, match='a, b, c.*state="auto"'):
        gate8.quantize(parse(LAYERS))
    assert not gate8.quantize(parse(LAYERS), state={}).states
    assert np.all(
        [spec.name in "abc" for spec in gate8.quantize(parse(LAYERS), state="auto").states]
    )
