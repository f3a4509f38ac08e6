"""Weights that the model's own code sets: weight dropout, hypernetworks, `functional_call`."""

import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.nn import functional

import gate8
from comparing import assert_same_bits, snr_db
from weight_call_models import SCHEMES, quantized

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")
FORMS = ["attribute", "table", "absent", "parameter", "functional"]


class Dropped(nn.Module):
    """The forms in which libraries drop the recurrent weights of an LSTM."""

    def __init__(self, form):
        super().__init__()
        self.form, self.lstm = form, nn.LSTM(16, 32)
        self.raw = nn.Parameter(self.lstm.weight_hh_l0.detach().clone())
        if form in ("attribute", "absent"):
            del self.lstm.weight_hh_l0
        if form == "attribute":
            self.lstm.weight_hh_l0 = self.raw.detach().clone()

    def forward(self, x):
        weight = functional.dropout(self.raw, 0.5) if self.training else self.raw.clone()
        if self.form == "functional":
            return functional_call(self.lstm, {"weight_hh_l0": weight}, x)[0]
        if self.form == "table":
            self.lstm._parameters["weight_hh_l0"] = weight
        else:
            self.lstm.weight_hh_l0 = nn.Parameter(weight) if self.form == "parameter" else weight
        return self.lstm(x)[0]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("form", FORMS)
def test_weight_dropout_is_quantized_without_its_last_mask(form, scheme):
    model, x = Dropped(form), torch.randn(20, 4, 16)
    if form != "absent":
        model(x)
    small = quantized(model, scheme, [x])
    y = small(x)
    assert 35 < snr_db(model.eval()(x), y) < 70
    assert gate8.report(small).layers[0].scheme == scheme.replace("qat", "static")
    loaded = gate8.quantize(Dropped(form))
    loaded.load_state_dict(small.state_dict())
    assert_same_bits((y, y), (small(x), loaded(x)))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("requires_grad", [True, False])
def test_the_model_may_make_a_parameter_of_a_layers_weight(scheme, requires_grad):
    class Rewrapping(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(32, 32)

        def forward(self, x):
            made = nn.Parameter(self.fc.weight, requires_grad)
            assert type(made) is nn.Parameter and made.requires_grad == requires_grad
            return self.fc(x) + x @ made

    model, x = Rewrapping(), torch.randn(200, 32)
    assert snr_db(model(x), quantized(model, scheme, [x])(x)) > 35


@pytest.mark.parametrize("form", FORMS)
def test_weight_dropout_exports_as_integers(form):
    small, x = gate8.quantize(Dropped(form)), torch.randn(6, 2, 16)
    exported = gate8.export(small, x)
    assert [record.weights for record in gate8.report(exported).layers] == [8]
    assert_same_bits(small(x), exported(x))


@pytest.mark.parametrize("form", FORMS)
def test_weight_dropout_exports_in_float_without_its_last_mask(form):
    model, x = Dropped(form), torch.randn(6, 2, 16)
    if form != "absent":
        model(x)
    assert snr_db(gate8.export(model, x)(x), model.eval()(x)) > 100


@pytest.mark.parametrize("form", ["attribute", "table", "absent", "functional"])
def test_weight_dropout_trains(form):
    model, x = Dropped(form), torch.randn(20, 4, 16)
    student = gate8.prepare_qat(model, [x])
    for one in (model, student):
        torch.manual_seed(1)
        one(x).square().sum().backward()
    assert snr_db(model.raw.grad, student.raw.grad) > 20
    assert_same_bits(gate8.convert(student)(x), student.eval()(x))


def test_weights_that_depend_on_the_input_are_followed_and_never_frozen():
    class Hyper(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(16, 16)
            del self.layer.weight

        def forward(self, x):
            self.layer.weight = x.T @ x
            return self.layer(x)

    model, data = Hyper(), list(torch.randn(4, 8, 16))
    small = gate8.quantize(model, data[:3])
    assert gate8.report(small).layers[0].scheme == "dynamic"
    assert all(snr_db(model(x), small(x)) > 35 for x in data)
    for one in (small, model):
        with pytest.raises(gate8.Error, match="layer: the model sets weight"):
            gate8.export(one, data[0])


@torch.no_grad()
def test_functional_call_uses_the_tensors_that_it_is_given_and_puts_the_old_ones_back():
    model, other, x = nn.Linear(16, 16), nn.Linear(16, 16), torch.randn(64, 16)
    small = gate8.quantize(model, [x], weights=4, scheme="dynamic")
    before = small(x)
    shifted = functional_call(small, {"bias": small.bias + 1}, x)
    assert snr_db(before + 1, shifted) > 100
    assert snr_db(other(x), functional_call(small, dict(other.named_parameters()), x)) > 15
    assert_same_bits(before, small(x))
