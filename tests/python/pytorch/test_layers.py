"""A swapped layer takes and returns all that the float one does."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import gate8
from bench.cases import packed_batch, tensors_in
from comparing import assert_same_bits, snr_db
from torch_layers import FAMILIES


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("family", FAMILIES)
@given(data=st.data())
def test_layer_follows_pytorch_more_closely_with_more_bits(family, data):
    example = data.draw(FAMILIES[family])
    inputs = example.inputs()
    calibration = [inputs, *example.calibration()] if data.draw(st.booleans()) else None
    for options, least_db in [
        ({}, 28),
        ({"weights": 16, "activations": 16}, 70),
        ({"overrides": {"*": "float"}}, 110),
    ]:
        small = gate8.quantize(example.layer, calibration, **options)
        expected, actual = example.layer(*inputs), small(*inputs)
        assert isinstance(small, type(example.layer))
        assert type(actual) is type(expected)
        assert snr_db(expected, actual) > least_db
        assert_same_bits(actual, small(*inputs))  # only a later call takes the shortcut in C


def test_packed_output_keeps_the_order_of_the_input():
    batch = packed_batch(8)
    output, _ = gate8.quantize(nn.GRU(8, 8))(batch)
    for given_part, returned in zip(batch[1:], output[1:], strict=True):
        assert torch.equal(given_part, returned)


@pytest.mark.parametrize(
    ("layer", "x"),
    [
        (nn.LSTM(8, 9, 2, bidirectional=True), torch.zeros(4, 0, 8)),
        (nn.GRU(8, 9, batch_first=True), torch.zeros(0, 4, 8)),
        (nn.LSTMCell(8, 9), torch.zeros(0, 8)),
        (nn.Linear(8, 9), torch.zeros(2, 0, 8)),
        (nn.Conv1d(8, 9, 3), torch.zeros(0, 8, 5)),
        (nn.Embedding(4, 16), torch.zeros(0, 3, dtype=torch.int64)),
        (nn.BatchNorm1d(8).eval(), torch.zeros(0, 8, 5)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_empty_batch_gives_the_float_layers_shapes(layer, x):
    assert_same_bits(layer(x), gate8.quantize(layer)(x))
    with torch.enable_grad():
        student = gate8.prepare_qat(layer, scheme="dynamic").eval()
        output = tensors_in(student(x))
        assert_same_bits(tensors_in(layer(x)), output)
        output[0].sum().backward()
    assert not any(parameter.grad.any() for parameter in student.parameters())


def test_strides_and_index_width_change_no_bit():
    gru, table = gate8.quantize(nn.GRU(8, 9)), gate8.quantize(nn.Embedding(7, 16))
    x, hidden = torch.randn(16, 3, 5).permute(2, 1, 0)[..., ::2], torch.randn(9).expand(1, 3, 9)
    assert_same_bits(gru(x.contiguous(), hidden.contiguous()), gru(input=x, hx=hidden))
    negated = torch.randn(1, 1, dtype=torch.complex64).conj().imag
    line = gate8.quantize(nn.Linear(1, 4))
    assert_same_bits(line(negated.resolve_neg()), line(negated))
    indices = torch.randint(7, (4, 3)).T
    assert_same_bits(table(indices.contiguous()), table(indices.int()))


@pytest.mark.parametrize("size", [(9, 13), (10, 15), (2, 4, 10, 14)])
def test_transposed_convolution_takes_an_output_size(size):
    layer, x = nn.ConvTranspose2d(8, 4, 3, stride=(2, 3), padding=1), torch.randn(2, 8, 5, 5)
    assert snr_db(layer(x, size), gate8.quantize(layer)(x, output_size=size)) > 35


@pytest.mark.parametrize("settings", [{}, {"affine": False}, {"track_running_stats": False}])
@pytest.mark.parametrize("kind", [nn.BatchNorm1d, nn.BatchNorm2d])
def test_batch_norm_follows_pytorch_also_after_its_statistics_move(kind, settings):
    layer, x = kind(6, **settings), torch.randn(4, 6, *[5] * (1 + (kind is nn.BatchNorm2d)))
    swapped = gate8.quantize(layer)
    torch.testing.assert_close(
        gate8.convert(
            gate8.prepare_qat(nn.Sequential(layer, nn.Linear(5, 5)), overrides={"1": "float"})
        )[0](x),
        swapped(x),
    )
    for training in (False, True, False):
        torch.testing.assert_close(swapped.train(training)(x + 2), layer.train(training)(x + 2))


def test_settings_and_methods_of_a_recurrent_layer_remain():
    layer = nn.LSTM(8, 12, 2, dropout=0.5, bidirectional=True, proj_size=9)
    small = gate8.quantize(layer)
    small.flatten_parameters()
    for name in ("input_size", "hidden_size", "num_layers", "bias", "dropout", "proj_size", "mode"):
        assert getattr(small, name) == getattr(layer, name)
    assert 35 < snr_db(layer.all_weights, small.all_weights) < 90
    assert "LSTM(8, 12" in repr(small)
    assert "gate8: int8" in repr(small)


@pytest.mark.parametrize("bits", [4, 8, 16])
@pytest.mark.parametrize(
    "layer",
    [nn.Linear(9, 3), nn.Conv2d(4, 6, (2, 3), groups=2), nn.ConvTranspose1d(16, 6, 3, groups=2)],
    ids=lambda layer: type(layer).__name__,
)
def test_weight_is_still_a_tensor_within_half_a_step_of_the_float_one(layer, bits):
    weight = gate8.quantize(layer, weights=bits).weight
    assert isinstance(weight, torch.Tensor)
    assert (weight.dtype, weight.shape) == (torch.float32, layer.weight.shape)
    step = layer.weight.abs().max() / {4: 7, 8: 127, 16: 32512}[bits]
    assert 0 < (weight - layer.weight).abs().max() <= 0.51 * step


def test_changing_a_setting_or_a_bias_takes_effect():
    layer, x = nn.Conv1d(8, 4, 3), torch.randn(2, 8, 9)
    small = gate8.quantize(layer)
    small(x)
    for one in (layer, small):
        one.padding = (2,)
    assert snr_db(layer(x), small(x)) > 35
    for one in (layer, small):
        one.bias.add_(5)
    assert snr_db(layer(x), small(x)) > 35


@pytest.mark.parametrize("layer", [nn.Conv1d(19, 4, 3), nn.GRU(33, 8), nn.Linear(33, 4)], ids=str)
def test_transposed_input_changes_no_bit(layer, kernel_set):
    small, x = gate8.quantize(layer), torch.randn(6, 33, 19).transpose(1, 2)
    for view in (x, x[::2], x[1:2].expand(3, -1, -1), x[:0]):
        assert_same_bits(small(view.contiguous()), small(view))
