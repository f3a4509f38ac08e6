"""GRU, LSTM and RNN against ONNX Runtime, with what ONNX's own tests leave out."""

import itertools

import numpy as np
import pytest

import gate8
from comparing import snr_db
from onnx_models import assert_close, assert_reads_as_ort, floats, model, node, run_ort

GATES = {"GRU": 3, "LSTM": 4, "RNN": 1}
STEPS, BATCH, FEATURES, WIDTH = 6, 4, 9, 10

VARIANTS = [
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1}),
    ("LSTM", {}),
    ("LSTM", {"input_forget": 1}),
    ("RNN", {}),
]


def layer(op, direction="forward", given=("B", "lengths", "state"), more=None, **attributes):
    """A model of one layer, and inputs for it. `given` picks the optional inputs."""
    count, rows = 2 if direction == "bidirectional" else 1, GATES[op] * WIDTH
    weights = {
        "W": floats(count, rows, FEATURES, scale=0.3),
        "R": floats(count, rows, WIDTH, scale=0.3),
    }
    feed = {"x": floats(STEPS, BATCH, FEATURES)}
    if "B" in given:
        weights["B"] = floats(count, 2 * rows)
    if "lengths" in given:
        feed["lengths"] = np.array([3, STEPS, 1, 4], np.int32)
    parts = ["h", "c"] if op == "LSTM" else ["h"]
    if "state" in given:
        feed |= {part: floats(count, BATCH, WIDTH, scale=1 + at) for at, part in enumerate(parts)}
    weights |= more or {}
    names = ["x", "W", "R", "B", "lengths", *parts, *(more or ())]
    inputs = [name if name in feed or name in weights else "" for name in names]
    outputs = ["y", *(f"last_{part}" for part in parts)]
    attributes |= {"direction": direction, "hidden_size": WIDTH}
    return model([node(op, inputs, outputs, "rnn", **attributes)], feed, outputs, weights), feed


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "attributes"), VARIANTS, ids=str)
def test_every_choice_of_optional_inputs_matches_onnx_runtime(op, attributes, direction):
    for count in range(4):
        for given in itertools.combinations(("B", "lengths", "state"), count):
            assert_reads_as_ort(*layer(op, direction, given, **attributes))


@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("settings", [{}, {"clip": 1.0}], ids=["layer", "loop"])
def test_batch_first_layout_is_the_transpose_of_the_usual_one(op, direction, settings):
    usual, feed = layer(op, direction, **settings)
    y, *finals = run_ort(usual, feed)
    swapped = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in feed.items()}
    proto, _ = layer(op, direction, layout=1, **settings)
    for value in proto.graph.input:
        value.type.tensor_type.ClearField("shape")
    expected = [y.transpose(2, 0, 1, 3), *(final.swapaxes(0, 1) for final in finals)]
    assert_close(gate8.load(proto)(**swapped), expected)


def test_activations_that_the_kernels_have_are_taken():
    assert_reads_as_ort(*layer("RNN", "bidirectional", activations=["Relu", "Relu"]))
    assert_reads_as_ort(*layer("LSTM", activations=["Sigmoid", "Tanh", "Tanh"]))


def test_peepholes_of_zero_are_no_peepholes():
    assert_reads_as_ort(*layer("LSTM", more={"P": np.zeros((1, 3 * WIDTH), np.float32)}))


def test_a_layer_may_give_its_final_state_alone():
    proto, feed = layer("LSTM")
    proto.graph.node[0].output[0] = proto.graph.node[0].output[1] = ""
    del proto.graph.output[:2]
    assert_reads_as_ort(proto, feed)


UNUSUAL = [
    ("GRU", {"clip": 0.8}),
    ("GRU", {"activations": ["HardSigmoid", "Softsign"], "linear_before_reset": 1}),
    ("LSTM", {"activations": ["Sigmoid", "Relu", "Relu"]}),
    ("LSTM", {"clip": 0.7, "input_forget": 1}),
    ("LSTM", {"peepholes": True, "clip": 2.0}),
    (
        "LSTM",
        {
            "activations": ["HardSigmoid", "Tanh", "ScaledTanh"],
            "activation_alpha": [0.3, 1.5],
            "activation_beta": [0.4, 0.6],
        },
    ),
    ("RNN", {"activations": ["LeakyRelu"], "activation_alpha": [0.2]}),
    ("RNN", {"activations": ["Affine"], "activation_alpha": [0.5], "activation_beta": [0.1]}),
]


def unusual_layer(op, settings, direction, *given):
    count = 2 if direction == "bidirectional" else 1
    settings = {key: x * count if isinstance(x, list) else x for key, x in settings.items()}
    if settings.pop("peepholes", False):
        settings["more"] = {"P": floats(count, 3 * WIDTH)}
    return layer(op, direction, *given, **settings)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "settings"), UNUSUAL, ids=str)
def test_other_activations_clip_and_peepholes_match_onnx_runtime(op, settings, direction):
    for given in ((), ("B", "state"), ("B", "lengths", "state")):
        proto, feed = unusual_layer(op, settings, direction, given)
        assert_reads_as_ort(proto, feed)
    quantized = gate8.quantize(proto, [feed], strict=True)
    assert [(one.name, one.kind, one.weights) for one in gate8.report(quantized).layers] == [
        ("rnn", op, 8)
    ]
    assert snr_db(run_ort(proto, feed)[0], quantized.run(feed)["y"]) > 25


@pytest.mark.parametrize(
    ("op", "settings", "words"),
    [
        ("GRU", {"activations": ["Bent", "Tanh"]}, "activation Bent"),
        ("LSTM", {"activations": ["Relu"]}, "needs 3 activations"),
        ("RNN", {"direction": "sideways"}, "direction"),
    ],
)
def test_what_onnx_does_not_define_is_refused_with_the_nodes_name(op, settings, words):
    with pytest.raises(gate8.Error, match=rf"{op}: .*{words}.*\(rnn\)"):
        gate8.load(layer(op, **settings)[0])


@pytest.mark.parametrize(("op", "attributes"), VARIANTS, ids=str)
def test_each_layer_is_quantized_under_its_own_name(op, attributes):
    proto, feed = layer(op, "bidirectional", **attributes)
    quantized = gate8.quantize(proto, strict=True)
    (record,) = gate8.report(quantized).layers
    assert (record.name, record.kind, record.scheme) == ("rnn", op, "dynamic")
    assert_close(quantized.run(feed).values(), run_ort(proto, feed), 0.06)
