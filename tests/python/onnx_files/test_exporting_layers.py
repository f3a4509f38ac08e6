"""Each kind of layer in both export forms, in every precision, run by ONNX Runtime."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest

import gate8
from bench.published import ort_session
from gate8.graph import Graph, Node, Port, Slot, operators
from onnx_models import assert_close, exported, floats, run_ort

GATES = {"GRU": 3, "LSTM": 4, "RNN": 1}


@dataclass(frozen=True)
class Layer:
    """One node, the shape of each product's weight, and its other inputs by position."""

    label: str
    op: str
    weights: dict[int, tuple[int, ...]]
    inputs: dict[int, np.ndarray]
    attributes: dict = field(default_factory=dict)
    outputs: int = 1
    unbiased: tuple[int, ...] = ()

    @property
    def feed(self):
        return {f"in{index}": array for index, array in self.inputs.items()}

    def build(self):
        first = operators()[self.op].first_product
        names, constants = {index: f"in{index}" for index in self.inputs}, {}
        for product, shape in self.weights.items():
            at, scale = first + product * len(Slot), (1 + product / 10) / np.prod(shape[1:]) ** 0.5
            constants[names.setdefault(at, f"w{product}")] = floats(*shape, scale=scale)
            if product not in self.unbiased:
                bias = floats(shape[0], scale=scale)
                constants[names.setdefault(at + Slot.BIAS, f"b{product}")] = bias
        inputs = [names.get(index, "") for index in range(max(names) + 1)]
        outputs = [f"out{index}" for index in range(self.outputs)]
        node = Node(self.op, inputs, outputs, dict(self.attributes), "layer")
        ports = [Port(name, x.dtype.name, (None,) * x.ndim) for name, x in self.feed.items()]
        graph = Graph(ports, [Port(name, "float32") for name in outputs], [], constants, [node])
        results = graph.build().shapes(*self.feed.values())
        for port, (_, shape) in zip(graph.outputs, results, strict=True):
            port.shape = (None,) * len(shape)
        return gate8.Model(graph.build())


def recurrent(label, op, features=9, width=11, third=0, state=True, lengths=True, **attributes):
    """`third` is the width of an LSTM's projection, or for a GRU says that it resets first."""
    kind, is_cell = op.removesuffix("Cell"), op.endswith("Cell")
    count, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * width
    carried = third if third and kind == "LSTM" else width
    weights = {}
    for first in range(0, 3 * count, 3):
        weights[first], weights[first + 1] = (rows, features), (rows, carried)
        if third:
            weights[first + 2] = (carried, width)
        if third and kind == "GRU":
            weights[first + 1] = (2 * width, width)
    leading, steps = ((4,), (4,)) if is_cell else ((count, 4), (6, 4))
    inputs = {0: floats(*steps[:: -1 if attributes.get("batch_first") else 1], features)}
    if lengths and not is_cell:
        inputs[1] = np.array([3, 6, 0, 5])
    if state:
        inputs[2] = floats(*leading, carried, scale=0.8)
    if state and kind == "LSTM":
        inputs[3] = floats(*leading, width, scale=2)
    outputs = (2 if kind == "LSTM" else 1) + (not is_cell)
    return Layer(label, op, weights, inputs, attributes, outputs, (2, 5) if kind == "LSTM" else ())


def single(label, op, weight, x, **attributes):
    x = x if isinstance(x, np.ndarray) else floats(*x)
    unbiased = (0,) if op.startswith("Embedding") or "bare" in label else ()
    return Layer(label, op, {0: weight}, {0: x}, attributes, 1, unbiased)


def bag(label, more=None, **attributes):
    indices = np.array([[3, 0, 6], [2, 2, 2], [6, 2, 1]])
    layer = single(
        label, "EmbeddingBag", (7, 5), indices.ravel() if more else indices, **attributes
    )
    return replace(layer, inputs=layer.inputs | (more or {}))


BOTH = {"direction": "bidirectional"}
LAYERS = [
    single("linear", "Linear", (7, 33), (2, 3, 33)),
    single("linear-large", "Linear", (64, 128), (3, 128)),
    single("linear-bare-vector", "Linear", (5, 16), (16,)),
    single("linear-shallow", "Linear", (9, 5), (4, 5)),
    single("linear-groups", "Linear", (12, 10), (2, 5, 3, 10), groups=3),
    single("conv1d", "Conv", (6, 3, 5), (2, 5, 17), strides=2, dilations=2, pads=[3, 1]),
    single("conv1d-bare-point", "Conv", (6, 1, 9), (2, 9, 5)),
    single("conv2d", "Conv", (6, 3, 2, 4), (2, 4, 7, 9), strides=[1, 2], pads=[1, 0, 2, 1]),
    single("conv2d-groups", "Conv", (6, 2, 3, 2), (2, 6, 5, 8), group=3, dilations=[2, 1]),
    single("conv2d-depthwise", "Conv", (8, 3, 3, 1), (2, 4, 5, 6), group=4, pads=[1] * 4),
    single("conv2d-one-channel", "Conv", (4, 3, 3, 1), (2, 1, 5, 6)),
    single("conv-shallow", "Conv", (4, 3, 2), (2, 2, 9), pads=[1, 1]),
    single("conv-same-upper", "Conv", (4, 4, 3), (1, 3, 11), auto_pad="SAME_UPPER", strides=2),
    single("conv-same-lower", "Conv", (4, 4, 3), (1, 3, 11), auto_pad="SAME_LOWER", strides=2),
    *(
        single(f"conv-{mode}", "Conv", (4, 3, 3), (2, 3, 8), pads=[2, 1], pad_mode=mode)
        for mode in ("reflect", "edge", "wrap")
    ),
    single("up1d", "ConvTranspose", (5, 4, 9), (2, 9, 6), strides=2, pads=[1, 2]),
    single("up1d-gaps", "ConvTranspose", (5, 2, 8), (2, 8, 4), strides=3, output_padding=2),
    single("up1d-same", "ConvTranspose", (3, 5, 8), (1, 8, 4), strides=2, auto_pad="SAME_UPPER"),
    single("up1d-shape", "ConvTranspose", (3, 5, 8), (1, 8, 4), strides=2, output_shape=8),
    single("up2d", "ConvTranspose", (6, 3, 2, 8), (2, 16, 3, 4), group=2, dilations=[2, 1]),
    single("up2d-depthwise", "ConvTranspose", (4, 3, 3, 1), (2, 4, 3, 5), group=4, pads=[1] * 4),
    single("embedding", "Embedding", (7, 5), np.array([[6, 0], [2, 2]])),
    single("embedding-wrap", "Embedding", (7, 5), np.array([-1, 3], np.int32), wrap=1),
    bag("bag-sum", {6: np.array([0, 4, 4]), 7: floats(9)}, mode="sum"),
    bag("bag-mean", mode="mean", padding_idx=2),
    bag("bag-max", {6: np.array([0, 2, 2, 7])}, mode="max", include_last_offset=1),
    recurrent("gru", "GRU", state=False, lengths=False, batch_first=1),
    recurrent("gru-both", "GRU", **BOTH),
    recurrent("gru-resets-first", "GRU", third=1, direction="reverse"),
    recurrent("gru-shallow", "GRU", features=3, width=4, **BOTH),
    recurrent("lstm", "LSTM", state=False),
    recurrent("lstm-both", "LSTM", batch_first=1, **BOTH),
    recurrent("lstm-projected", "LSTM", third=8, **BOTH),
    recurrent("lstm-projected-whole", "LSTM", third=8, lengths=False, direction="reverse"),
    recurrent("rnn", "RNN", **BOTH),
    recurrent("rnn-relu", "RNN", nonlinearity="relu"),
    recurrent("gru-cell", "GRUCell"),
    recurrent("lstm-cell", "LSTMCell"),
    recurrent("rnn-cell", "RNNCell", state=False),
]

# Options, whether the layer is calibrated, and how close float activations keep it.
PRECISIONS = {
    "dynamic": ({}, False, 0.05),
    "static": ({}, True, 0.15),
    "w4": ({"weights": 4}, False, 0.05),
    "w16": ({"weights": 16}, False, 0.05),
    "a16": ({"activations": 16}, True, 0.1),
    "w16a16": ({"weights": 16, "activations": 16}, False, 3e-4),
}

each_layer = pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.label)


def quantized(layer, precision):
    options, calibrated, _ = PRECISIONS[precision]
    return gate8.quantize(layer.build(), [layer.feed] if calibrated else None, **options)


def balanced(layer):
    """The dynamic layer with a balance on each product that takes one."""
    graph = Graph.of(quantized(layer, "dynamic").engine)
    (node,), first = graph.nodes, operators()[layer.op].first_product
    for index, shape in layer.weights.items():
        at = first + index * len(Slot) + Slot.BALANCE
        depth = shape[-1] if layer.op == "ConvTranspose" else np.prod(shape[1:])
        node.inputs += [""] * (at + 1 - len(node.inputs))
        node.inputs[at] = f"balance{index}"
        graph.constants[node.inputs[at]] = np.exp(floats(depth, scale=0.3 + index / 10))
    return gate8.Model(graph.build())


def agree(model, feed, exact, tolerance):
    assert_close(run_ort(exported(model, exact), feed), model.run(feed).values(), tolerance)


@each_layer
@pytest.mark.filterwarnings("ignore::gate8.QuantizationWarning")
def test_the_exact_form_gives_our_bits_in_every_precision(layer):
    for precision in PRECISIONS:
        agree(quantized(layer, precision), layer.feed, True, 0)


@each_layer
@pytest.mark.filterwarnings("ignore::gate8.QuantizationWarning")
def test_the_default_form_differs_only_by_its_float_activations_and_reads_back(layer):
    for precision in ("static", "w4", "w16a16"):  # one for each type of weight
        model, tolerance = quantized(layer, precision), PRECISIONS[precision][2]
        proto = exported(model)
        results = run_ort(proto, layer.feed)
        assert_close(results, model.run(layer.feed).values(), tolerance)
        assert_close(gate8.load(proto).run(layer.feed).values(), results, 2e-5)


@each_layer
@pytest.mark.parametrize("exact", [False, True], ids=["default", "exact"])
def test_a_float_layer_agrees_to_rounding(layer, exact):
    agree(layer.build(), layer.feed, exact, 1e-5)


@pytest.mark.parametrize(
    "layer",
    [
        layer
        for layer in LAYERS
        if not any(w in layer.label for w in ("embed", "bag", "shal", "depth"))
    ],
    ids=lambda layer: layer.label,
)
def test_a_balanced_layer_keeps_its_balance(layer):
    agree(balanced(layer), layer.feed, True, 0)
    agree(balanced(layer), layer.feed, False, 0.08)


@pytest.mark.parametrize("precision", ["dynamic", "static", "w16a16"])
@pytest.mark.parametrize("label", ["linear", "conv1d", "up1d", "gru-both", "lstm", "rnn-relu"])
def test_the_exact_form_gives_our_bits_on_awkward_values(label, precision):
    (layer,) = (layer for layer in LAYERS if layer.label == label)
    model, x = quantized(layer, precision), layer.feed["in0"]
    session = ort_session(exported(model, True).SerializeToString())
    spoiled = [x.copy() for _ in range(3)]
    for copy, value in zip(spoiled, (np.nan, np.inf, -np.inf), strict=True):
        copy[1, 1, 2] = value
    for awkward in (x * 0, x * 1e-13, x * 3e-12, x * 1e4, x * 1e30, abs(x), -abs(x), *spoiled):
        feed = {**layer.feed, "in0": awkward}
        assert_close(session.run(None, feed), model.run(feed).values(), 0)


def test_the_exact_form_does_not_saturate_at_the_ends_of_both_ranges():
    weight = np.float32([[1] * 4096, [-1] * 4096, [1, -1] * 2048])
    node = Node("Linear", ["x", "w"], ["y"], name="layer")
    graph = Graph(
        [Port("x", "float32", (3, 4096))], [Port("y", "float32")], [], {"w": weight}, [node]
    )
    agree(gate8.quantize(gate8.Model(graph.build())), {"x": weight}, True, 0)
