"""The six cases run unchanged in every scheme."""

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

import gate8
from bench.cases import CASES, Crnn, GruWithHidden, PackedClassifier, tensors_in
from comparing import assert_same_bits, snr_db

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")


def quantized(model, scheme, calibration):
    if scheme != "qat":
        return gate8.quantize(model, calibration if scheme == "static" else None)
    student = gate8.prepare_qat(model)
    optimizer = torch.optim.SGD(student.parameters(), 1e-4)
    sum(tensors_in(student(*inputs))[0].square().mean() for inputs in calibration).backward()
    optimizer.step()
    model.load_state_dict(student.state_dict(), strict=False)
    for name in {"hidden", "memory"} & set(vars(student)):
        setattr(model, name, getattr(student, name))
    return gate8.convert(student)


@pytest.mark.parametrize("scheme", ["dynamic", "static", "qat"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_case_follows_its_float_model_with_no_layer_left_in_float(case, scheme):
    model = case.build().eval()
    calibration = case.calibration(16)
    small = quantized(model, scheme, calibration)
    assert type(small) is type(model)
    assert not small.training
    with torch.no_grad():
        expected, actual = ([one(*x) for x in calibration[-4:]] for one in (model, small))
    assert 25 < snr_db(expected, actual) < 90
    schemes = {layer.name: layer.scheme for layer in gate8.report(small).layers}
    if case.name == "fwfm":
        assert schemes.pop("linear_terms") == "float"  # a scale for each row would add bytes
        assert "float" not in schemes.values()
    else:
        assert set(schemes.values()) == {"dynamic" if scheme == "dynamic" else "static"}


def test_full_size_crnn_shrinks_to_a_quarter():
    model, x = Crnn().eval(), torch.randn(1, 300, 80)
    small = gate8.quantize(model)
    with torch.no_grad():
        assert snr_db(model(x), small(x)) > 35
    saved, in_float = (sum(t.nbytes for t in m.state_dict().values()) for m in (small, model))
    assert saved < 0.26 * in_float


@pytest.mark.parametrize("bias", [True, False])
def test_first_parameter_still_makes_a_float_state(bias):
    model = GruWithHidden()
    model.gru = torch.nn.GRU(22, 22, bias=bias)
    assert_same_bits(torch.zeros(1, 3, 22), gate8.quantize(model).init_hidden(3))


def test_packed_classifier_learns_while_it_is_converted_every_epoch():
    def batch():
        labels = torch.randint(2, (16, 1)).float()
        series = [torch.randn(int(torch.randint(3, 9, ())), 18) + y - 0.5 for y in labels]
        return pack_sequence(series, enforce_sorted=False), labels

    student = gate8.prepare_qat(PackedClassifier())
    optimizer = torch.optim.Adam(student.parameters(), 0.01)
    for _ in range(4):
        for inputs, labels in (batch() for _ in range(8)):
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(student(inputs), labels).backward()
            optimizer.step()
        inputs, labels = batch()
        scores = gate8.convert(student).evaluate(inputs)
        assert student.training
    assert torch.equal(scores.round(), labels)
    assert_same_bits(student.eval().evaluate(inputs), scores)
