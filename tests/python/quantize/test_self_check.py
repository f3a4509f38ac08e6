"""With data, `quantize` measures its result, keeps static scales where they do well, and warns."""

import copy
import pickle
import re

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

import gate8
from comparing import snr_db
from small_graphs import chain, normal, streaming_gru

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")


def schemes(model):
    return [layer.scheme for layer in gate8.report(model).layers]


def linear(weight):
    module = nn.Sequential(nn.Linear(*weight.shape[::-1], bias=False)).requires_grad_(False)
    module[0].weight.copy_(torch.tensor(weight))
    return module


both_kinds = pytest.mark.parametrize("make", [linear, chain], ids=["module", "graph"])


@both_kinds
def test_easy_data_stays_static_and_the_report_has_the_snr_of_other_data(make):
    model, data, other = make(normal(16, 32)), normal(8, 200, 32), torch.randn(2000, 32)
    quantized = gate8.quantize(model, list(data))
    report = gate8.report(quantized)
    (measured,) = report.snr_db.values()
    assert schemes(quantized) == ["static"] and report.layers[0].reason is None
    assert measured == pytest.approx(snr_db(model(other), quantized(other)), abs=1.5)
    assert f"{measured:.1f} dB" in str(report) and f"{measured:.1f} dB" in report._repr_html_()
    asked = gate8.quantize(model, list(data), scheme="static")
    assert snr_db(asked(other), quantized(other)) > 200


def growing(rows):
    return rows * np.geomspace(1, 30, len(rows), dtype=np.float32)[:, None]


def loud_early(rows):
    rows[200:220] *= 8
    return rows


@both_kinds
@pytest.mark.parametrize("shape", [growing, loud_early])
@pytest.mark.parametrize(
    "form",
    [
        lambda rows: rows,
        lambda rows: iter(np.split(rows, 8)),
        lambda rows: lambda model: [model(row[None]) for row in torch.tensor(rows)],
    ],
    ids=["one call", "generator", "function"],
)
def test_ranges_that_the_later_or_the_loudest_data_breaks_become_dynamic(make, shape, form):
    model, rows = make(normal(16, 32)), shape(normal(800, 32))
    quantized = gate8.quantize(model, form(rows))
    report, louder = gate8.report(quantized), torch.tensor(3 * rows)
    assert schemes(quantized) == ["dynamic"] and "static scales" in report.layers[0].reason
    assert "With static scales throughout" in str(report)
    assert snr_db(model(louder), quantized(louder)) > 35


class TwoSensors(nn.Module):
    def __init__(self):
        super().__init__()
        self.steady, self.bursty = nn.Linear(32, 16), nn.Linear(32, 16)

    def forward(self, x):
        return self.steady(x[:, :32]), self.bursty(x[:, 32:])


def two_sensors():
    rows = normal(1600, 64)
    rows[:, 32:] = growing(rows[:, 32:])
    return TwoSensors(), np.split(rows, 8)


def test_only_the_layer_at_fault_becomes_dynamic():
    assert schemes(gate8.quantize(*two_sensors())) == ["static", "dynamic"]


@pytest.mark.parametrize(
    "options", [{"scheme": "static"}, {"overrides": {"bursty": {"scheme": "static"}}}]
)
def test_a_scheme_that_was_given_stays_and_warns(options):
    with pytest.warns(gate8.QuantizationWarning, match='output_1 .* bursty does .*"dynamic"'):
        quantized = gate8.quantize(*two_sensors(), **options)
    assert schemes(quantized) == ["static", "static"]
    assert 'scheme="dynamic" would gain' in str(gate8.report(quantized))


def test_static_scales_that_are_no_worse_stay():
    rows = list(normal(8, 200, 32) + normal(8, 200, 1))
    quantized = gate8.quantize(chain(normal(16, 32)), rows, weights=4)
    assert schemes(quantized) == ["static"] and gate8.report(quantized).snr_db["y"] < 33


def test_good_static_scales_stay_and_the_report_says_what_dynamic_ones_gain():
    rows = normal(4000, 64) * np.where(np.arange(4000) % 4, 0.1, 1).astype(np.float32)[:, None]
    quantized = gate8.quantize(chain(normal(16, 64)), np.split(rows, 8), weights=16)
    assert schemes(quantized) == ["static"]
    assert re.search(r'scheme="dynamic" would gain \d+ dB', str(gate8.report(quantized)))


def test_a_ruined_model_names_its_guilty_layer_and_the_cures_work():
    """The middle layer takes small differences of large inputs."""
    middle = normal(32, 32, seed=1)
    model = chain(np.eye(32, dtype=np.float32), middle - middle.mean(1, keepdims=True), bias=False)
    rows = list(normal(8, 100, 32) + 100)
    with pytest.warns(gate8.QuantizationWarning, match=r"poor.* y lies \d+\.\d dB") as caught:
        gate8.quantize(model, rows, overrides={"fc0": {"weights": 16, "activations": 16}})
    assert "fc1 does most" in str(caught[0].message) and "min_snr_db=30" in str(caught[0].message)
    assert caught[0].filename == __file__
    assert snr_db(model(rows[0]), gate8.quantize(model, rows, min_snr_db=30)(rows[0])) >= 30


class Root(nn.Module):
    """The root of a layer's rounding error, plus a shift."""

    def __init__(self, shift):
        super().__init__()
        self.fc, self.shift = linear(np.eye(16, dtype=np.float32)), shift

    def forward(self, x):
        return (self.fc(x) - x + self.shift).sqrt()


@pytest.mark.parametrize(("shift", "message"), [(1e-4, "poor.*NaN.* fc.0 "), (-1, "in float too")])
def test_any_nan_is_warned_of(shift, message):
    with pytest.warns(gate8.QuantizationWarning, match=message):
        gate8.quantize(Root(shift), list(torch.randn(4, 50, 16)))


def test_a_model_that_the_held_back_calls_flatter_is_measured_on_more():
    """Static scales drown the quiet calls, none of which is held back."""
    calls = normal(12, 100, 32)
    calls[1:9] /= 300
    quantized = gate8.quantize(chain(normal(16, 32), normal(16, 16), bias=False), list(calls))
    assert schemes(quantized) == ["dynamic", "dynamic"]


class Threshold(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = linear(np.eye(16, dtype=np.float32))

    def forward(self, x):
        return ((self.fc(x) - x).abs() < 0.012).float()


def test_an_output_that_moves_in_jumps_is_warned_of():
    with pytest.warns(gate8.QuantizationWarning, match="output_0 moves in jumps"):
        quantized = gate8.quantize(Threshold(), list(normal(4, 100, 16)))
    assert schemes(quantized) == ["dynamic"] and "luck" in str(gate8.report(quantized))


def test_one_frame_is_too_little_to_judge():
    model, frame = streaming_gru(), normal(1, 16)
    with pytest.warns(gate8.QuantizationWarning, match="1 row, too little to judge"):
        report = gate8.report(gate8.quantize(model, [frame]))
    assert not report.snr_db and "not measured, as no layer got more than 1 row" in str(report)
    assert "not measured" in str(gate8.report(gate8.quantize(model, [frame], scheme="dynamic")))
    few = str(gate8.report(gate8.quantize(model, list(normal(20, 1, 16)))))
    assert "on the calibration data" in few and "too little to judge" in few


def test_a_file_that_grows_is_warned_of(tmp_path):
    nodes = [helper.make_node("Tile", ["seed", "counts"], ["w"])]
    nodes.append(helper.make_node("MatMul", ["x", "w"], ["y"], "wide"))
    constants = {"seed": normal(64, 4), "counts": np.array([1, 64])}
    x, y = (helper.make_tensor_value_info(name, 1, [None, None]) for name in "xy")
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "g", [x], [y], tensors)), tmp_path / "a.onnx"
    )
    with pytest.warns(gate8.QuantizationWarning, match="bytes, and the original.* wide is the"):
        gate8.quantize(tmp_path / "a.onnx", normal(400, 64))


def test_a_layer_that_grows_is_named():
    sizes = np.geomspace(1, 1e3, 64, dtype=np.float32)
    model = chain(normal(1, 64) / sizes)
    with pytest.warns(gate8.QuantizationWarning, match='fc0 grows most.*"fc0": "float"'):
        gate8.quantize(model, normal(2000, 64) * sizes)


def test_the_measurement_stays_with_the_weights_that_it_is_of():
    model = linear(normal(16, 32))
    quantized = gate8.quantize(model, normal(400, 32))
    measured = gate8.report(quantized).snr_db
    for other in (copy.deepcopy(quantized), pickle.loads(pickle.dumps(quantized))):
        assert gate8.report(other).snr_db == measured != {}
    quantized.load_state_dict(gate8.quantize(model, weights=4).state_dict())
    assert "not measured" in str(gate8.report(quantized))


class Noisy(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.fc, self.draw = nn.Linear(32, 16), draw

    def forward(self, x):
        return self.fc(x) + self.draw()


def test_a_model_that_draws_random_numbers_is_judged_on_the_same_draws():
    model, data = Noisy(lambda: torch.randn(16)), list(torch.randn(4, 100, 32))
    before = torch.get_rng_state()
    assert min(gate8.report(gate8.quantize(model, data)).snr_db.values()) > 35
    after = torch.get_rng_state()
    torch.set_rng_state(before)
    list(map(model, data))
    assert torch.equal(torch.get_rng_state(), after)


def test_a_model_that_never_repeats_itself_is_not_called_poor():
    draws = iter(range(1000))
    with pytest.warns(gate8.QuantizationWarning, match="could not be checked.*does not repeat"):
        gate8.quantize(Noisy(lambda: 100.0 * next(draws)), list(torch.randn(4, 100, 32)))


class Prepared(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(32, 16)

    def forward(self, x):
        return self.fc(x) * self.gain


def test_a_function_that_prepares_the_model_is_run_again():
    batches = torch.randn(4, 100, 32)

    def drive(model):
        model.gain = 2
        list(map(model, batches))

    assert min(gate8.report(gate8.quantize(Prepared(), drive)).snr_db.values()) > 35


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(32, 32), nn.Linear(32, 32)

    def decode(self, hidden):
        said = [0]
        for _ in range(60):
            hidden = self.cell(5 * torch.eye(32)[said[-1:]], hidden)
            said.append(int(self.head(hidden).argmax()))
        return said


def test_a_decoder_is_judged_only_until_a_choice_differs():
    model, starts = Decoder(), torch.randn(12, 1, 32)

    def drive(one):
        return list(map(one.decode, starts))

    quantized = gate8.quantize(model, drive, overrides={"head": {"weights": 4}})
    assert drive(quantized) != drive(model)
    assert gate8.compare(model, quantized, drive).snr_db["head"] > 20


def test_the_check_at_most_triples_the_calls():
    model, calls = linear(normal(16, 32)), []
    model[0].register_forward_hook(lambda *_: calls.append(None))
    gate8.quantize(model, list(normal(64, 10, 32)))
    assert 64 < len(calls) < 3 * 64
