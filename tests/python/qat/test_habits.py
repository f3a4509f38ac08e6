"""Habits that people bring from torch.ao: they work, or say what to write instead."""

import warnings

import pytest
import torch
from torch import nn
from torch.ao import quantization

import gate8
from comparing import assert_same_bits, snr_db


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(16, 16), nn.Linear(16, 16)
        self.mix = nn.Parameter(torch.randn(16, 16))

    def forward(self, x):
        return self.head(self.gru(x)[0]) @ self.mix


def ranges(student):
    return torch.cat([x for key, x in student.state_dict().items() if key.endswith("qat_ranges")])


def test_disable_observer_holds_the_ranges_until_it_is_undone():
    x = torch.randn(6, 8, 16)
    student = gate8.prepare_qat(Small(), [x])
    before = ranges(student)
    student.apply(quantization.disable_observer)(3 * x)
    assert torch.equal(ranges(student), before)
    student.apply(quantization.enable_observer)(3 * x)
    assert not torch.equal(ranges(student), before)


def test_disable_fake_quant_trains_in_float_and_still_finds_ranges():
    model, x = Small(), torch.randn(6, 8, 16)
    student = gate8.prepare_qat(model, [x / 4], weights=4)
    before = ranges(student)
    student.apply(quantization.disable_fake_quant)
    assert snr_db(model(x), student(x)) > 100
    for one in (model, student):
        one(x).square().sum().backward()
    assert snr_db(model.gru.weight_hh_l0.grad, student.gru.weight_hh_l0.grad) > 80
    assert not torch.equal(ranges(student), before)
    small = gate8.convert(student)
    assert {(one.scheme, one.weights) for one in gate8.report(small).layers} == {("static", 4)}
    assert_same_bits(small(x), student.apply(quantization.enable_fake_quant).eval()(x))
    with pytest.warns(gate8.QuantizationWarning, match="no float weights"):
        small.apply(quantization.disable_fake_quant)


def test_optimizer_from_before_prepare_qat_is_noticed_at_its_first_step():
    model, x = Small(), torch.randn(6, 8, 16)
    optimizer, student = torch.optim.SGD(model.parameters(), 0.1), gate8.prepare_qat(model)
    student(x).sum().backward()
    with pytest.warns(gate8.QuantizationWarning, match="does not train the copy"):
        optimizer.step()


def test_original_may_train_beside_its_copy():
    model, x = Small(), torch.randn(6, 8, 16)
    student = gate8.prepare_qat(model)
    (model(x) - student(x)).square().sum().backward()
    with warnings.catch_warnings(action="error"):
        for one in (model, student):
            torch.optim.SGD(one.parameters(), 0.1).step()
    assert not torch.equal(model.mix, student.mix)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("prepare", r"gate8.quantize\(model, "), ("quantize_dynamic", r"gate8.quantize\(model\)")],
)
def test_function_of_torch_ao_names_ours(name, advice):
    with pytest.raises(gate8.Error, match=advice):
        getattr(gate8, name)(Small())
    assert name not in dir(gate8)
