"""The report lists every layer, with the bytes that it really takes."""

from dataclasses import astuple

import pytest
from torch import nn

import gate8
from small_graphs import chain, normal


@pytest.mark.parametrize(("bits", "weight_bytes"), [(4, 100), (8, 200), (16, 400)])
def test_bytes_are_weights_scales_and_biases(bits, weight_bytes):
    (layer,) = gate8.report(gate8.quantize(chain(normal(10, 20)), weights=bits)).layers
    assert astuple(layer) == ("fc0", "Linear", "dynamic", bits, 8, weight_bytes + 80, 840, None)


def test_a_float_model_is_listed_as_float():
    (layer,) = gate8.report(chain(normal(10, 20))).layers
    assert astuple(layer) == ("fc0", "Linear", "float", 32, 32, 840, 840, None)


@pytest.mark.filterwarnings("error")
def test_layers_that_cannot_gain_are_only_listed():
    model = nn.ModuleDict(
        {
            "narrow": nn.Embedding(50, 1),
            "table": nn.Embedding(50, 16),
            "depthwise": nn.Conv1d(16, 16, 9, groups=16),
            "shallow": nn.Linear(7, 16),
            "stack": nn.LSTM(2, 16, num_layers=2),
        }
    )
    layers = gate8.report(gate8.quantize(model, strict=True)).layers
    assert [(one.name, one.scheme, bool(one.reason)) for one in layers] == [
        ("narrow", "float", True),
        ("table", "weight-only", False),
        ("depthwise", "weight-only", True),
        ("shallow", "weight-only", True),
        ("stack", "dynamic", False),
    ]


def test_the_table_has_whole_names_and_a_total():
    name = "<b>[bold]" + "long" * 40
    report = gate8.report(gate8.quantize(nn.ModuleDict({name: nn.Linear(100, 100)})))
    _, _, row, total, accuracy = str(report).splitlines()
    assert row.split() == [name, "Linear", "dynamic", "8", "8", "10,800", "26.7%"]
    assert total.split() == ["total", "10,800", "26.7%"]
    assert accuracy.startswith("SNR: not measured")
    assert "&lt;b&gt;[bold]" in report._repr_html_()


def test_other_things_are_refused():
    with pytest.raises(gate8.Error, match="gate8.load first"):
        gate8.report("net.g8")
    with pytest.raises(gate8.Error, match="gate8.quantize takes a torch.nn.Module"):
        gate8.quantize({"weight": 1})
