"""One weight of a recurrent layer can have a precision of its own, in every form of the model."""

import onnxruntime
import pytest
import torch
from torch import nn

import gate8
from comparing import assert_same_bits, snr_db

MIXES = {
    "bits": {"0.weight_ih_l0": {"weights": 16}, "0.weight_hh_l1*": {"weights": 4}},
    "scheme": {"0.weight_hh_*": {"scheme": "dynamic"}},
    "activations": {"*.weight_hh_l1": {"activations": 16}},
    "float": {"0.weight_hh_l0": "float", "0.weight_ih_l1": "float"},
}


def stack(kind=nn.LSTM):
    return nn.Sequential(kind(12, 16, 2, bidirectional=True)).requires_grad_(False)


def rows(model):
    layers = gate8.report(model).layers
    return {one.name: (one.scheme, one.weights, one.activations) for one in layers}


def test_an_override_names_a_weight_and_the_report_shows_it():
    found = rows(gate8.quantize(stack(), overrides=MIXES["bits"] | MIXES["activations"]))
    assert list(found) == [f"0.{name}" for name, _ in stack()[0].named_parameters() if "w" in name]
    assert found["0.weight_ih_l0"] == ("dynamic", 16, 8)
    assert found["0.weight_ih_l0_reverse"] == ("dynamic", 8, 8)
    assert found["0.weight_hh_l1_reverse"] == ("dynamic", 4, 16)
    assert found["0.weight_ih_l1"] == ("dynamic", 8, 16)  # a level's activations go together


def test_a_glob_of_layers_matches_no_weight_and_a_wrong_weight_is_refused():
    with pytest.raises(gate8.Error, match="matches no layer"):
        gate8.quantize(stack(), overrides={"*l1": "float"})
    with pytest.raises(gate8.Error, match="'0.weight_ih_l2' matches no.*'0.weight_ih_l1'"):
        gate8.quantize(stack(), overrides={"0.weight_ih_l2": "float"})


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.filterwarnings("ignore::gate8.QuantizationWarning")
def test_a_mix_is_the_same_in_a_checkpoint_a_graph_and_onnx(kind, mix, tmp_path):
    model, x = stack(kind), torch.randn(20, 4, 12)
    options = {"scheme": "static", "overrides": MIXES[mix]}
    quantized = gate8.quantize(model, [x], **options)
    expected = quantized(x)[0]
    assert len(rows(quantized)) == 8 and snr_db(model(x)[0], expected) > 25
    loaded = gate8.quantize(stack(kind))
    loaded.load_state_dict(quantized.state_dict())
    exported = gate8.export(quantized, (x,))
    assert_same_bits([expected] * 2, [loaded(x)[0], exported(x)[0]])
    from_graph = gate8.quantize(gate8.export(model, (x,)), [x], **options)
    assert rows(exported) == rows(from_graph) == rows(quantized)
    for exact, least_db in ((True, 200), (False, 30)):
        exported.export_onnx(tmp_path / "mix.onnx", exact=exact)
        session = onnxruntime.InferenceSession(tmp_path / "mix.onnx")
        output = session.run(None, {exported.inputs[0].name: x.numpy()})[0]
        assert snr_db(expected, output) > least_db


@pytest.mark.parametrize("mix", MIXES)
def test_a_mix_trains_resumes_and_converts(mix):
    model, x = stack().requires_grad_(True), torch.randn(20, 4, 12)
    student = gate8.prepare_qat(model, [x], scheme="static", overrides=MIXES[mix])
    student(x)[0].sum().backward()
    assert all(parameter.grad.any() for parameter in student.parameters())
    resumed = gate8.prepare_qat(stack())
    resumed.load_state_dict(student.state_dict())
    converted = gate8.convert(resumed)
    assert_same_bits(student.eval()(x), converted(x))
    assert rows(converted) == rows(
        gate8.quantize(model, [x], scheme="static", overrides=MIXES[mix])
    )
