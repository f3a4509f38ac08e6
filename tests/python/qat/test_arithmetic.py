"""QAT computes what ships, and its gradients are those of autograd."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import PackedSequence

import gate8
from bench.cases import CASES, packed_batch, tensors_in
from comparing import assert_same_bits, snr_db
from gate8.torch.qat import simulate
from torch_layers import FAMILIES, options

pytestmark = pytest.mark.filterwarnings("ignore::gate8.QuantizationWarning")


DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def moved(value, device):
    if isinstance(value, torch.Tensor | PackedSequence):
        return value.to(device)
    return value and tuple(moved(part, device) for part in value)


def gradients(model, inputs):
    """Of a fixed random projection of all outputs, for every parameter and float input."""
    leaves = dict(model.named_parameters())

    def leaf(value):
        if isinstance(value, PackedSequence):
            return PackedSequence(leaf(value.data), *value[1:])
        if isinstance(value, tuple):
            return tuple(map(leaf, value))
        if value is None or not value.is_floating_point():
            return value
        return leaves.setdefault(f"input {len(leaves)}", value.clone().requires_grad_())

    generator = torch.Generator().manual_seed(0)
    outputs = tensors_in(model(*leaf(inputs)))
    loss = sum((y.cpu() * torch.randn(y.shape, generator=generator)).sum() for y in outputs)
    return dict(zip(leaves, torch.autograd.grad(loss, list(leaves.values())), strict=True))


def least_snr_db(expected, actual):
    assert expected.keys() == actual.keys()
    return min(snr_db(expected[name], actual[name]) for name in expected)


@pytest.mark.parametrize("family", FAMILIES)
@given(data=st.data(), options=options)
def test_eval_mode_and_conversion_give_equal_bits(family, data, options):
    example = data.draw(FAMILIES[family])
    student = gate8.prepare_qat(example.layer, **options)
    optimizer = torch.optim.Adam(student.parameters(), 0.01)
    for inputs in example.calibration()[:2]:
        tensors_in(student(*inputs))[0].square().sum().backward()
        optimizer.step()
    small, inputs = gate8.convert(student), example.inputs()
    assert_same_bits(small(*inputs), student.eval()(*inputs))
    with torch.no_grad():
        assert_same_bits(small(*inputs), student(*inputs))


@pytest.mark.parametrize("options", [{}, {"weights": 4}, {"overrides": {nn.Linear: "float"}}])
@pytest.mark.parametrize("case", CASES[:5], ids=str)
def test_whole_models_and_their_conversions_give_equal_bits(case, options):
    student = gate8.prepare_qat(case.build(), **options)
    for inputs in case.calibration(2):
        student(*inputs)
    inputs = case.inputs()
    assert_same_bits(gate8.convert(student)(*inputs), student.eval()(*inputs))


@pytest.mark.parametrize("family", FAMILIES)
@given(data=st.data())
def test_gradients_at_16_bits_are_those_of_the_float_layer(family, data):
    example = data.draw(FAMILIES[family])
    inputs = example.inputs()
    student = gate8.prepare_qat(example.layer, scheme="dynamic", weights=16, activations=16)
    assert least_snr_db(gradients(example.layer, inputs), gradients(student, inputs)) > 55


class PlainRecurrence(nn.Module):
    """A GRU or an LSTM out of PyTorch's own fake quantization, with a converted layer's scales."""

    def __init__(self, layer, converted):
        super().__init__()
        self.is_gru, self.scales = layer.mode == "GRU", converted.state_dict()
        names = ("weight_ih_l0", "weight_hh_l0")
        self.rounded = {name: getattr(converted, name).clone() for name in names}
        for name, parameter in layer.named_parameters():
            self.register_parameter(name, copy.deepcopy(parameter))

    def product(self, x, side):
        weight, name = getattr(self, f"weight_{side}_l0"), f"weight_{side}_l0"
        scale, zero_point = self.scales[f"{name}_quantizer"].tolist()
        balance = self.scales.get(f"{name}_balance", 1)
        x = torch.fake_quantize_per_tensor_affine(x * balance, scale, int(zero_point), -128, 127)
        x = x / balance
        weight = weight + (self.rounded[name] - weight).detach()
        return x @ weight.T + getattr(self, f"bias_{side}_l0")

    def forward(self, x, state):
        h, c = (state[0], None) if self.is_gru else (state[0][0], state[1][0])
        outputs = []
        for frame in x:
            a, b = self.product(frame, "ih"), self.product(h, "hh")
            if self.is_gru:
                (r, z, _), (*_, n), (*_, m) = (t.chunk(3, 1) for t in ((a + b).sigmoid(), a, b))
                h = (1 - z) * torch.tanh(n + r * m) + z * h
            else:
                i, f, g, o = (a + b).chunk(4, 1)
                c = f.sigmoid() * c + i.sigmoid() * g.tanh()
                h = o.sigmoid() * c.tanh()
            outputs.append(h)
        return torch.stack(outputs), h[None] if self.is_gru else (h[None], c[None])


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_gradients_with_clipping_are_those_of_a_plain_reference(kind, bits, kernel_set):
    layer, x, state = kind(12, 20), torch.randn(9, 4, 12), torch.randn(2, 1, 4, 20)
    inputs = x, state[0] if kind is nn.GRU else tuple(state)
    student = gate8.prepare_qat(layer, [x / 2], weights=bits, scheme="static").eval()
    plain = PlainRecurrence(layer, gate8.convert(student))
    assert snr_db(plain(*inputs), student(*inputs)) > 55
    expected = gradients(plain, inputs)
    assert (expected["input 4"] == 0).any()  # some of the input is clipped
    assert least_snr_db(expected, gradients(student, inputs)) > 50


def test_gradients_with_a_balance_are_those_of_a_plain_reference():
    sizes = torch.logspace(0, -2, 20)
    layer, x = nn.GRU(20, 20), torch.randn(30, 4, 20) * sizes
    with torch.no_grad():  # so that inputs and hidden units differ widely, and all matter
        for name, parameter in layer.named_parameters():
            parameter[40:] *= sizes[:, None] if "weight" in name else sizes
            parameter /= sizes if "weight" in name else 1
    student = gate8.prepare_qat(layer, [x], scheme="static").eval()
    plain = PlainRecurrence(layer, gate8.convert(student))
    assert {"weight_ih_l0_balance", "weight_hh_l0_balance"} <= set(plain.scales)
    inputs = 4 * x[:5], 2 * torch.randn(1, 4, 20) * sizes
    expected = gradients(plain, inputs)
    assert (expected["input 4"] == 0).any()
    assert least_snr_db(expected, gradients(student, inputs)) > 50


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
@given(data=st.data(), options=options)
def test_path_for_other_devices_is_close_to_the_c_path(family, device, data, options):
    example = data.draw(FAMILIES[family])
    fused = gate8.prepare_qat(example.layer, example.calibration(), **options)
    simulated, inputs = copy.deepcopy(fused).to(device), example.inputs()
    simulate(simulated)
    assert snr_db(fused(*inputs), moved(simulated(*moved(inputs, device)), "cpu")) > 35
    for ours, theirs in zip(fused.buffers(), simulated.buffers(), strict=True):
        torch.testing.assert_close(ours, theirs.cpu(), atol=0.02, rtol=0.02)
    expected = tuple(gradients(fused, inputs).values())
    actual = tuple(gradients(simulated, moved(inputs, device)).values())
    assert snr_db(expected, moved(actual, "cpu")) > 25


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES[:5] + CASES[-1:], ids=str)
def test_model_trains_on_other_devices_and_converts_for_the_cpu(case, device):
    batches = [moved(inputs, device) for inputs in case.calibration(4)]
    student = gate8.prepare_qat(case.build().to(device), batches)
    simulate(student)
    optimizer = torch.optim.SGD(student.parameters(), 1e-3)
    before = [parameter.detach().clone() for parameter in student.parameters()]
    with torch.autocast(device, torch.bfloat16):
        loss = tensors_in(student(*batches[0]))[0].square().mean()
    loss.backward()
    optimizer.step()
    assert not all(map(torch.equal, before, student.parameters()))
    small = gate8.convert(student)
    expected = moved(student.eval()(*batches[1]), "cpu")
    assert snr_db(expected, small(*moved(batches[1], "cpu"))) > 35


def test_second_derivative_needs_the_path_for_other_devices():
    layer, x = nn.GRU(8, 8), torch.randn(4, 2, 8, requires_grad=True)
    student = gate8.prepare_qat(layer, scheme="dynamic")

    def penalty_gradient(model):
        (slope,) = torch.autograd.grad(model(x)[0].square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(model.parameters()))

    with pytest.raises(gate8.Error, match="^GRU.*simulate"):
        penalty_gradient(student)
    simulate(student)
    assert snr_db(penalty_gradient(layer), penalty_gradient(student)) > 25


def test_long_backward_pass_fades_to_zero_and_not_to_subnormals():
    x = torch.randn(400, 1, 8, requires_grad=True)
    gate8.prepare_qat(nn.GRU(8, 8))(x)[1].sum().backward()
    sizes = x.grad.abs()
    assert sizes[0].max() == 0
    assert sizes[sizes > 0].min() > torch.finfo(torch.float32).tiny


@pytest.mark.parametrize("layer", [nn.GRU(9, 11, bidirectional=True), nn.LSTM(9, 11, proj_size=8)])
def test_gradients_do_not_depend_on_the_threads(layer):
    inputs = (packed_batch(9, tuple(range(1, 15))),)
    student = gate8.prepare_qat(layer, [inputs]).eval()
    expected = gradients(student, inputs)
    gate8.set_num_threads(3)
    try:
        assert_same_bits(list(expected.values()), list(gradients(student, inputs).values()))
    finally:
        gate8.set_num_threads(1)
