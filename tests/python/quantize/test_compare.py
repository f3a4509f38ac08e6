"""`gate8.compare` gives the figures that a user would get by hand, and shows them safely."""

import copy
import json
import math
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
import torch
from torch import nn

import gate8
from bench.cases import CASES, GruClassifier, StatefulCell
from comparing import snr_db
from gate8.calibration.attribution import attribute
from gate8.graph import Slot
from small_graphs import chain, normal, slots_of, streaming_gru


@pytest.fixture
def classifier():
    return GruClassifier(12, 16).eval().requires_grad_(False)


def test_figures_of_a_module_are_those_found_by_hand(classifier):
    x = torch.randn(4, 30, 12)
    quantized = gate8.quantize(classifier, overrides={"head": {"weights": 4}})
    result = gate8.compare(classifier, quantized, x)
    expected = classifier(x)
    by_hand = [snr_db(*pair) for pair in zip(expected, quantized(x), strict=True)]
    assert result.snr_db == pytest.approx({f"output_{i}": by_hand[i] for i in range(3)})
    gru, head = result.layers
    assert gru.snr_db == pytest.approx(by_hand[1], abs=0.01)
    own = snr_db(expected[0], quantized.head(expected[2][-1]))
    assert (head.snr_db, head.output_snr_db) == pytest.approx((own, own), abs=0.01)
    assert head.output_snr_db < gru.output_snr_db - 10


def test_figures_of_a_graph_are_those_found_by_hand():
    first, second, rows = normal(16, 16), normal(16, 16, seed=1), normal(200, 16)
    model = chain(first, second)
    quantized = gate8.quantize(model, rows / 2, scheme="static")
    layer = gate8.compare(model, quantized, rows).layers[0]
    alone = gate8.quantize(model, rows / 2, scheme="static", overrides={"fc1": "float"})
    assert layer.output_snr_db == pytest.approx(snr_db(model(rows), alone(rows)))
    own = snr_db(chain(first)(rows), gate8.quantize(chain(first), rows / 2, scheme="static")(rows))
    assert layer.snr_db == pytest.approx(own)
    scale, zero_point = slots_of(quantized)[Slot.QUANTIZER]
    steps = np.round(rows / scale) + zero_point
    assert layer.clipped == pytest.approx(np.mean((steps < -128) | (steps > 127)), abs=1e-3)
    assert layer.clipped > 0.03


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_layer_of_every_case_is_measured(case):
    model, data = case.build(), case.calibration(3)
    quantized = gate8.quantize(model, data)
    result = gate8.compare(model, quantized, iter(data))
    assert model.training
    assert [one.name for one in result.layers] == [
        one.name for one in gate8.report(quantized).layers
    ]
    assert 25 < min(result.snr_db.values()) < 90
    assert all(one.output_snr_db > 25 for one in result.layers)


def test_a_deep_model_takes_few_runs_and_its_worst_layers_are_measured_alone():
    weights = [np.linalg.qr(normal(16, 16, seed=seed))[0] for seed in range(60)]
    model, rows, runs = chain(*weights, bias=False), normal(100, 16), []
    quantized = gate8.quantize(model, overrides={"fc17": {"weights": 4}, "fc44": {"weights": 4}})
    grouped = gate8.compare(model, quantized, lambda one: runs.append(one(rows)))
    alone = gate8.compare(model, quantized, rows, max_runs=None)
    assert len(runs) < 20 and "~" in str(grouped) and "~" not in str(alone)
    for ours, exact in zip(grouped.layers, alone.layers, strict=True):
        assert ours.output_snr_db == pytest.approx(
            exact.output_snr_db, abs=6 if ours.is_estimated else 1e-6
        )
    assert not grouped.layers[17].is_estimated and not grouped.layers[44].is_estimated
    with pytest.raises(gate8.Error, match="max_runs must be"):
        gate8.compare(model, quantized, rows, max_runs=0)


def test_a_layer_whose_own_error_is_ordinary_is_found_by_its_effect():
    harm = dict.fromkeys(map(str, range(100)), 1.0) | {"61": 500.0}

    def measure(names):
        return np.array([sum(harm[name] for name in names)])

    blame = attribute(dict.fromkeys(harm, 1.0), measure, 12)
    assert max(blame, key=lambda name: blame[name].errors.max()) == "61"
    assert blame["61"].is_measured and blame["61"].errors == 500


def test_neither_model_loses_its_state():
    model = StatefulCell(width=16)
    quantized = gate8.quantize(model)
    gate8.compare(model, quantized, list(torch.randn(5, 1, 16)))
    assert not model.hidden.any() and not quantized.hidden.any()


def test_an_exported_model_compares_as_its_module_does(classifier):
    data = list(torch.randn(2, 4, 9, 12))
    quantized = gate8.quantize(classifier, data)
    inside = gate8.compare(classifier, quantized, data)
    exported = gate8.compare(classifier, gate8.export(quantized, (data[0],)), data)
    assert exported.snr_db == pytest.approx(inside.snr_db)
    for ours, theirs in zip(exported.layers, inside.layers, strict=True):
        assert ours.output_snr_db == pytest.approx(theirs.output_snr_db, abs=0.1)


def test_a_model_in_training_compares_as_its_conversion(classifier):
    x = torch.randn(4, 9, 12)
    student = gate8.prepare_qat(classifier, x)
    converted = gate8.compare(classifier, gate8.convert(student), x)
    assert gate8.compare(classifier, student, x) == converted


def test_drift_follows_the_calls_of_a_stream():
    model, frames = streaming_gru(), normal(1000, 1, 16)
    quantized = gate8.quantize(model, list(frames[:200]))
    frames[500:] *= 6
    (drift,) = gate8.compare(model, quantized, list(frames)).drift
    assert (drift.unit, drift.starts) == ("call", list(range(0, 1000, 4)))
    expected, actual = (np.array(list(map(one.stream(), frames))) for one in (model, quantized))
    assert drift.snr_db[-1] == pytest.approx(snr_db(expected[-4:], actual[-4:]))
    first, last = drift.ends_db()
    assert last < first - 10


def test_a_function_is_handed_a_whole_model():
    model, frames = streaming_gru(), normal(6, 1, 16)

    def drive(given):
        assert gate8.load(given.to_bytes()).inputs == model.inputs
        assert len(gate8.report(given).layers) == len(gate8.report(model).layers)
        stream = copy.copy(given).stream()
        stream(frames[0])
        saved = stream.save_state()
        for frame in frames[1:]:
            stream.restore_state(saved)
            stream(frame)

    def by_hand(given):
        stream = given.stream()
        return np.array([stream(frames[0]), *(stream.copy()(frame) for frame in frames[1:])])

    quantized = gate8.quantize(model, drive)
    assert {layer.scheme for layer in gate8.report(quantized).layers} == {"static"}
    (found,) = gate8.compare(model, quantized, drive).snr_db.values()
    assert found == pytest.approx(snr_db(by_hand(model), by_hand(quantized)))


@pytest.mark.parametrize("batch_first", [True, False])
def test_drift_follows_the_steps_of_sequences(batch_first):
    model, x = nn.GRU(8, 8, batch_first=batch_first).requires_grad_(False), torch.randn(20, 30, 8)
    quantized = gate8.quantize(model)
    (drift,) = gate8.compare(model, quantized, x).drift
    steps = (one(x)[0].unbind(int(batch_first)) for one in (model, quantized))
    assert (drift.output, drift.unit) == ("output_0", "step")
    assert drift.snr_db == pytest.approx(list(map(snr_db, *steps)))


def test_equal_models_are_exact_and_nan_is_the_worst(classifier):
    x = torch.randn(2, 5, 12)
    same = gate8.compare(classifier, classifier, x)
    assert set(same.snr_db.values()) == {math.inf} and "exact" in str(same)
    assert json.loads(json.dumps(same.as_dict(), allow_nan=False))["snr_db"]["output_0"] == "inf"
    broken = copy.deepcopy(classifier)
    broken.head.bias[0] = math.nan
    result = gate8.compare(classifier, broken, [x, x])
    assert result.snr_db["output_0"] == -math.inf and "<svg" in result._repr_html_()


def test_the_page_stands_alone_and_names_stay_text(tmp_path):
    name = '<script>alert("&")</script> $x$'
    model = nn.Sequential()
    model.add_module(name, nn.Linear(16, 16))
    result = gate8.compare(model, gate8.quantize(model), list(torch.randn(5, 3, 16)))
    result.save(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text("utf-8")
    assert not any(word in text for word in ("<script", "src=", "href=", "url("))
    tree = ElementTree.fromstring(result._repr_html_())
    assert len(tree.findall("svg")) == 2 and result._repr_html_() in text
    assert name in [cell.text for cell in tree.iter("td")]
    assert name in [label.text for label in tree.iter("text")]
    assert name in str(result)


def test_what_cannot_be_compared_is_refused(classifier, tmp_path):
    model, rows = chain(normal(8, 8)), normal(3, 8)
    with pytest.raises(gate8.Error, match="only with a module"):
        gate8.compare(model, classifier, rows)
    with pytest.raises(gate8.Error, match="data is empty"):
        gate8.compare(model, model, [])
    with pytest.raises(gate8.Error, match="no outputs to measure"):
        gate8.compare(model, model, lambda _: None)
    with pytest.raises(gate8.Error, match=r"y has shape \(3, 8\) in the reference, but \(3, 9\)"):
        gate8.compare(model, chain(normal(9, 8)), rows)
    with pytest.raises(gate8.Error, match="nowhere"):
        gate8.compare(model, model, rows).save(tmp_path / "nowhere" / "report.html")
