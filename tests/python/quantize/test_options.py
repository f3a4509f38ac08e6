"""Keywords are checked, and overrides reach the layers that they name."""

import pytest
from torch import nn

import gate8
from gate8.options import FLOAT, Layer, Options, Precision

LAYERS = [
    Layer("encoder.gru", nn.GRU),
    Layer("encoder.blocks.0", nn.Conv1d),
    Layer("head", nn.Linear, ("tied",)),
]


def assigned(layers=LAYERS, **keywords):
    return Options.parse(keywords, calibrated=True).assign(layers)


@pytest.mark.parametrize(
    ("calibrated", "training", "scheme"),
    [(False, False, "dynamic"), (True, False, "static"), (False, True, "static")],
)
def test_the_scheme_follows_the_data(calibrated, training, scheme):
    assert Options.parse({}, calibrated=calibrated, training=training).default == Precision(scheme)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("head", ["head"]),
        ("tied", ["head"]),
        ("encoder", ["encoder.gru", "encoder.blocks.0"]),
        ("*.gru", ["encoder.gru"]),
        ("encoder.blocks.[0-3]", ["encoder.blocks.0"]),
        (nn.RNNBase, ["encoder.gru"]),
    ],
)
def test_an_override_reaches_what_it_names_and_nothing_else(pattern, names):
    precisions = assigned(overrides={pattern: "float"})
    assert [name for name, precision in precisions.items() if precision == FLOAT] == names


@pytest.mark.parametrize("pattern", [nn.Conv2d, "Conv", "/net", "/net/a[0]/Conv"])
def test_a_layer_of_a_graph_goes_by_kind_scope_or_exact_name(pattern):
    layers = [Layer("/net/a[0]/Conv", "Conv"), Layer("/network/GRU", "GRU")]
    assert list(assigned(layers, overrides={pattern: "float"}).values()) == [
        FLOAT,
        Precision("static"),
    ]


def test_overrides_apply_in_order_on_top_of_the_keywords():
    overrides = {"*": "float", "encoder": {"activations": 16}, nn.GRU: {"scheme": "dynamic"}}
    assert list(assigned(weights=4, overrides=overrides).values()) == [
        Precision("dynamic", 4, 16),
        Precision("static", 4, 16),
        FLOAT,
    ]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"weight": 4}, "Did you mean weights"),
        ({"weights": 7}, "weights must be 8 or 4 or 16, not 7"),
        ({"activations": 4}, "activations must be"),
        ({"weights": "8"}, "weights must be"),
        ({"scheme": "qat"}, "scheme must be"),
        ({"strict": "yes"}, "strict must be"),
        ({"min_snr_db": "30"}, "number of decibels"),
        ({"min_snr_db": float("nan")}, "finite"),
        ({"overrides": ["head"]}, "must be a dict"),
        ({"overrides": {nn.Linear(1, 1): "float"}}, "glob of layer names or a class"),
        ({"overrides": {"head": "int8"}}, 'give "float"'),
        ({"overrides": {"head": {"bits": 8}}}, r"overrides\['head'\]: 'bits' is not an option"),
        ({"overrides": {"haed": "float"}}, "'haed' matches no layer.*'head'"),
        ({"overrides": {nn.LSTM: "float"}}, "LSTM matches no layer.*'GRU'"),
    ],
)
def test_a_wrong_option_is_named(keywords, message):
    with pytest.raises(gate8.Error, match=message):
        assigned(**keywords)


@pytest.mark.parametrize(
    "keywords",
    [{"scheme": "static"}, {"min_snr_db": 30}, {"overrides": {"*": {"scheme": "static"}}}],
)
def test_what_needs_data_says_so(keywords):
    with pytest.raises(gate8.Error, match="pass calibration inputs"):
        gate8.quantize(nn.Linear(8, 8), **keywords)


def test_the_original_cannot_be_given_up():
    with pytest.raises(gate8.Error, match="drop inplace=True"):
        gate8.quantize(nn.Linear(8, 8), inplace=True)
