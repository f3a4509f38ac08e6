"""`min_snr_db` reaches its goal, raises little, and says what it did."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import gate8
from bench.cases import CASES, GruWithHidden, tensors_in
from comparing import snr_db
from gate8.calibration import spool
from gate8.calibration.quantizer import Observer
from small_graphs import chain, normal, streaming_gru


def precisions(model):
    return [(one.scheme, one.weights, one.activations) for one in gate8.report(model).layers]


def bursts():
    """A layer whose range is set by loud rows that its outputs do not hear, then two more."""
    first, rows = normal(32, 32), normal(600, 32)
    rows[::20] = 1e3 * normal(30, 1)
    first[:, 1::2] = -first[:, ::2]
    return chain(first / 6, normal(32, 32, seed=1) / 6, normal(32, 32, seed=2) / 6), rows


@pytest.mark.parametrize("goal", [38, 45, 60])
def test_the_goal_holds_over_a_stream(goal):
    model, frames = streaming_gru(), list(normal(200, 1, 16))
    quantized = gate8.quantize(model, frames, min_snr_db=goal)
    expected, actual = (list(map(one.stream(), frames)) for one in (model, quantized))
    assert snr_db(expected, actual) >= goal


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_goal_holds_for_every_output_of_a_module(case):
    model, data = case.build().eval(), case.calibration(4)
    quantized = gate8.quantize(model, data, min_snr_db=55)
    with torch.no_grad():
        results = [[tensors_in(one(*item)) for item in data] for one in (model, quantized)]
    for outputs in zip(*(zip(*result, strict=True) for result in results), strict=True):
        assert 54.99 <= snr_db(*(torch.cat(output) for output in outputs)) < 120


def test_a_goal_that_is_met_already_changes_nothing():
    model, rows = chain(normal(16, 16)), normal(100, 16)
    searched = gate8.quantize(model, rows, min_snr_db=20)
    assert searched.to_bytes() == gate8.quantize(model, rows).to_bytes()


def test_only_the_guilty_layer_is_raised_and_no_further_than_it_must():
    quantized = gate8.quantize(*bursts(), min_snr_db=15)
    assert precisions(quantized) == [("dynamic", 8, 8), ("static", 8, 8), ("static", 8, 8)]
    guilty, *others = gate8.report(quantized).layers
    assert "static scales lost accuracy" in guilty.reason
    assert not any(layer.reason for layer in others)


def test_a_given_scheme_and_overrides_stay():
    model, rows = chain(normal(32, 32), normal(32, 32, seed=1), normal(8, 32)), normal(300, 32)
    overrides = {"fc1": {"weights": 8}, "fc2": "float"}
    quantized = gate8.quantize(model, rows, min_snr_db=43, scheme="static", overrides=overrides)
    assert precisions(quantized)[1:] == [("static", 8, 16), ("float", 32, 32)]
    assert precisions(quantized)[0][0] == "static"


def test_four_bit_weights_are_raised_where_they_must_be():
    model, rows = chain(normal(32, 32)), normal(300, 32)
    quantized = gate8.quantize(model, rows, weights=4, min_snr_db=30)
    assert precisions(quantized) == [("static", 8, 8)]
    reason = gate8.report(quantized).layers[0].reason
    assert "raised from static w4a8 for min_snr_db=30: alone, that left" in reason


def test_a_goal_out_of_reach_is_reported():
    model, rows = chain(normal(16, 16)), normal(100, 16)
    with pytest.warns(gate8.QuantizationWarning, match=r"out of reach.* y lies \d+\.\d dB"):
        assert precisions(gate8.quantize(model, rows, min_snr_db=200)) == [("dynamic", 16, 16)]
    with pytest.raises(gate8.Error, match="out of reach"):
        gate8.quantize(model, rows, min_snr_db=200, strict=True)


def reused_buffer(rows):
    buffer = torch.zeros(10, 16)
    for batch in rows.split(10):
        yield buffer.copy_(batch)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "form",
    [
        reused_buffer,
        lambda rows: DataLoader(rows, batch_size=10, shuffle=True),
        lambda rows: lambda model: model(rows[torch.randperm(100)]),
    ],
    ids=["generator", "shuffled", "random function"],
)
def test_data_that_never_comes_the_same_way_twice(form):
    model, rows = nn.Linear(16, 16).requires_grad_(False), torch.randn(100, 16)
    quantized = gate8.quantize(model, form(rows), min_snr_db=50)
    assert snr_db(model(rows), quantized(rows)) >= 50


def test_long_data_is_spilled(monkeypatch):
    monkeypatch.setattr(spool, "_SPOOL_BYTES", 5000)
    model, batches = chain(normal(16, 16)), normal(30, 10, 16)
    for data in (iter(batches), list(batches)):
        quantized = gate8.quantize(model, data, min_snr_db=50)
        assert snr_db(model(np.concatenate(batches)), quantized(np.concatenate(batches))) >= 50


@pytest.mark.parametrize("calls", [2, 200])
def test_keeping_a_layers_calls_in_place_of_an_observer_changes_no_bit(calls, monkeypatch):
    class Stacked(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(64, 64, 2), nn.Linear(64, 256)

        def forward(self, x):
            return self.head(self.lstm(x)[0])

    model, data = Stacked(), list(torch.randn(calls, 30, 1, 64))
    monkeypatch.setattr("gate8.torch.quantizer._RESULT_BYTES", 30_000)
    kept = gate8.quantize(model, data, min_snr_db=50)
    monkeypatch.setattr("gate8.torch.quantizer.CallKeeper", Observer)
    observed = gate8.quantize(model, data, min_snr_db=50)
    assert str(gate8.report(kept)) == str(gate8.report(observed))
    torch.testing.assert_close(kept.state_dict(), observed.state_dict(), rtol=0, atol=0)


def test_a_search_names_the_input_that_holds_nan():
    data = list(torch.randn(4, 2, 256))
    data[2][0, 0] = torch.nan
    with pytest.raises(gate8.Error, match="calibration input 2"):
        gate8.quantize(nn.Linear(256, 256), data, scheme="static", min_snr_db=30)


def test_state_that_a_function_passes_back_is_each_models_own():
    model, frames = GruWithHidden().requires_grad_(False), torch.randn(100, 1, 1, 22)

    def drive(one):
        hidden, outputs = one.init_hidden(1), []
        for frame in frames:
            y, hidden = one(frame, hidden)
            outputs.append(y)
        return torch.cat(outputs)

    quantized = gate8.quantize(model, drive, min_snr_db=48)
    closeness = snr_db(drive(model), drive(quantized))
    assert closeness >= 48
    assert gate8.compare(model, quantized, drive).snr_db["output_0"] == pytest.approx(closeness)


def test_a_method_that_returns_no_tensor_is_judged_by_its_last_layer():
    class Chooser(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = nn.Linear(16, 16), nn.Linear(16, 5)

        def choose(self, rows):
            return [int(self.head(self.body(row)).argmax()) for row in rows]

    model, rows = Chooser().requires_grad_(False), torch.randn(40, 16)
    quantized = gate8.quantize(model, lambda one: one.choose(rows), min_snr_db=60)
    assert snr_db(*(one.head(one.body(rows)) for one in (model, quantized))) >= 60


def fragile_stack():
    """Only the first weight meets inputs that span decades."""
    model = nn.Sequential(nn.LSTM(24, 48, 3)).requires_grad_(False)
    model[0].weight_ih_l0.mul_(3 * torch.randn(192, 24).mul(3).exp())
    return model, [torch.randn(30, 4, 24).mul(3).exp() / 100 for _ in range(8)]


def test_one_weight_of_a_stack_is_raised_alone_and_the_goal_holds_on_other_data():
    model, clips = fragile_stack()
    quantized = gate8.quantize(model, clips[:4], min_snr_db=22)
    layers = {one.name: one for one in gate8.report(quantized).layers}
    assert layers["0.weight_ih_l0"].weights == 16
    assert layers["0.weight_ih_l0"].reason.startswith("raised from")
    assert {one.weights for name, one in layers.items() if not name.endswith("_l0")} == {8}
    assert min(gate8.compare(model, quantized, clips[4:]).snr_db.values()) >= 22
    assert min(gate8.report(quantized).snr_db.values()) >= 22


def test_the_goal_holds_on_data_that_the_weights_were_not_rounded_for():
    """On its few calibration rows, rounding for the data looks far better than it is."""
    model, rows, other = chain(normal(32, 256) / 16), normal(48, 256), normal(500, 256, seed=3)
    fitted = snr_db(model(rows), gate8.quantize(model, rows, weights=4)(rows))
    quantized = gate8.quantize(model, list(rows[:, None]), weights=4, min_snr_db=fitted - 1)
    assert snr_db(model(other), quantized(other)) >= fitted - 1


def test_the_runs_do_not_grow_with_the_layers():
    def runs_of(count):
        weights = [np.linalg.qr(normal(16, 16, seed=seed))[0] for seed in range(count)]
        model, rows, runs = chain(*weights, bias=False), normal(400, 16), []
        goal = 44 - 10 * np.log10(count)
        quantized = gate8.quantize(model, lambda one: runs.append(one(rows)), min_snr_db=goal)
        assert snr_db(model(rows), quantized(rows)) >= goal
        assert min(precisions(quantized), key=lambda one: one[1:]) != ("dynamic", 16, 16)
        return len(runs)

    assert runs_of(100) <= 1.5 * runs_of(10)


def test_a_function_that_spends_its_data_is_replayed():
    model, rows = chain(normal(16, 16)), normal(100, 16)
    batches = iter(np.split(rows, 4))
    quantized = gate8.quantize(model, lambda one: list(map(one, batches)), min_snr_db=50)
    assert snr_db(model(rows), quantized(rows)) >= 50
