"""Fourier tables become FFTs, mel matrices skip their zeros, and neither is rounded."""

import numpy as np
import pytest
import torch
from onnx.helper import make_node
from torch import nn

import gate8
from comparing import assert_same_bits, snr_db
from gate8.graph import Graph
from onnx_models import floats, model, run_ort


def fourier(length, samples=None, bins=None, window=np.hanning):
    """Cosines and negated sines, each [bins, samples]."""
    samples = samples or length
    bins = np.arange(length // 2 + 1) if bins is None else bins
    table = np.exp(-2j * np.pi * np.outer(bins, np.arange(samples)) / length) * window(samples)
    return table.real, table.imag


def mel(bands=20, bins=129):
    places = np.log1p(np.linspace(0, 8, bins)) / np.log1p(8) * (bands + 1)
    return np.maximum(0, 1 - np.abs(places - np.arange(1, bands + 1)[:, None]))


COSINES, SINES = fourier(128)
BOTH = np.concatenate([COSINES, SINES])
TABLES = {
    "cosines, then sines": BOTH,
    "sines first, and positive": np.concatenate([-SINES, COSINES]),
    "in pairs": np.stack([COSINES, SINES], 1).reshape(-1, 128),
    "cosines alone": COSINES,
    "sines alone": SINES,
    "no window": np.concatenate(fourier(96, window=np.ones)),
    "without the first bin": np.concatenate([COSINES[1:], SINES[1:]]),
    "without the empty sines": np.concatenate([COSINES, SINES[1:-1]]),
    "the low bins": np.concatenate([COSINES[:40], SINES[:40]]),
    "all bins": np.concatenate(fourier(80, bins=np.arange(80))),
    "a short window": np.concatenate(fourier(256, 200)),
    "a short window in the middle": BOTH[:, 14:114],
    "an odd length": np.concatenate(fourier(101)),
    "a gain for each row": BOTH * (2 + floats(130, 1).clip(-1, 1)) * 1e-3,
    "the pseudo-inverse": np.linalg.pinv(np.concatenate(fourier(128, window=np.ones))).T,
}


def operators_of(loaded):
    return [node.op for node in Graph.of(loaded.engine).nodes]


def quantized(nodes, x, **weights):
    """The model, quantized with no options, and its SNR against ONNX Runtime in float."""
    weights = {name: np.float32(weight) for name, weight in weights.items()}
    proto = model(nodes, {"x": x}, weights=weights)
    result = gate8.load(gate8.quantize(proto).to_bytes())
    expected, actual = run_ort(proto, {"x": x})[0], result(x)
    assert expected.shape == actual.shape
    return result, snr_db(expected, actual)


def one_layer(op, x, *weights, **attributes):
    named = dict(zip("wb", weights, strict=False))
    return quantized([make_node(op, ["x", *named], ["y"], "it", **attributes)], x, **named)


def assert_is_an_fft(result, snr):
    assert operators_of(result).count("DFT") == 1
    assert snr > 110


@pytest.mark.parametrize("name", TABLES)
def test_a_fourier_table_becomes_an_fft_in_either_direction(name):
    table = TABLES[name]
    assert_is_an_fft(*one_layer("MatMul", floats(2, 3, table.shape[1]), table.T))
    assert_is_an_fft(*one_layer("MatMul", floats(2, 3, table.shape[0]), table))


@pytest.mark.parametrize(
    ("op", "x", "weight", "attributes"),
    [
        ("Conv", (2, 1, 500), BOTH[:, None], {"strides": [50], "pads": [64, 10]}),
        ("Conv", (2, 1, 300, 3), BOTH[:, None, :, None], {"strides": [64, 1]}),
        ("Conv", (2, 1, 3, 300), BOTH[:, None, None], {"strides": [1, 64]}),
        ("Conv", (2, 128, 5), BOTH[:, :, None], {}),
        ("Conv", (2, 130, 5), BOTH.T[:, :, None], {}),
        ("ConvTranspose", (2, 130, 7), BOTH[:, None], {"strides": [32]}),
        ("ConvTranspose", (2, 130, 2, 7), BOTH[:, None, None], {"pads": [0, 9, 0, 64]}),
    ],
)
def test_a_convolution_with_a_fourier_table_becomes_an_fft(op, x, weight, attributes):
    bias = floats(weight.shape[op == "ConvTranspose"])
    assert_is_an_fft(*one_layer(op, floats(*x), weight, bias, **attributes))


def test_two_layers_share_a_transform_and_keep_their_names():
    nodes = [
        make_node("Conv", ["x", "s"], ["b"], "imaginary", strides=[64]),
        make_node("Conv", ["x", "c"], ["a"], "real", strides=[64]),
        make_node("Concat", ["a", "b"], ["y"], axis=1),
    ]
    weights = {"c": np.float32(COSINES[:, None]), "s": np.float32(SINES[:, None])}
    result, snr = quantized(nodes, floats(1, 1, 640), **weights)
    assert_is_an_fft(result, snr)
    assert len(result.to_bytes()) < 3000
    layers = gate8.report(result).layers
    assert [(layer.name, layer.scheme) for layer in layers] == [
        ("imaginary", "float"),
        ("real", "float"),
    ]
    assert all("FFT" in layer.reason for layer in layers)
    proto = model(nodes, {"x": floats(1, 1, 640)}, weights=weights)
    assert gate8.quantize(proto, overrides={"real": "float"}).to_bytes() == result.to_bytes()


OTHER_SINES = {
    "a stage of 32": fourier(32, bins=np.arange(32), window=np.ones)[1],
    "a cosine transform": np.cos(np.pi / 40 * np.outer(np.arange(13), np.arange(40) + 0.5)),
    "bins of any frequency": np.concatenate(fourier(256, bins=np.geomspace(2, 100, 48))),
    "a complex stage": np.block([[COSINES, -SINES], [SINES, COSINES]]),
    "a table that training has moved": BOTH + floats(130, 128, scale=0.002),
}


@pytest.mark.parametrize("name", OTHER_SINES)
def test_other_tables_of_sines_stay_float_products(name):
    table = OTHER_SINES[name]
    result, snr = one_layer("MatMul", floats(4, table.shape[1]), table.T)
    assert "DFT" not in operators_of(result) and snr > 110
    assert "table of sines" in gate8.report(result).layers[0].reason


def test_an_override_of_its_bits_rounds_a_table():
    weights = {"w": np.float32(OTHER_SINES["a stage of 32"])}
    proto = model([make_node("MatMul", ["x", "w"], ["y"], "it")], {"x": (4, 32)}, weights=weights)
    (layer,) = gate8.report(gate8.quantize(proto, overrides={"it": {"weights": 16}})).layers
    assert layer.weights == 16


def test_learned_weights_are_not_taken_for_tables():
    smooth = floats(64, 256).cumsum(1) + floats(64, 256, scale=0.5)
    for weight in (floats(64, 8), floats(128, 128), smooth, np.eye(32), np.ones((16, 64))):
        result, _ = one_layer("MatMul", floats(2, weight.shape[1]), weight.T)
        assert gate8.report(result).layers[0].weights == 8


def test_a_mel_matrix_keeps_its_quiet_bands_and_skips_its_zeros():
    power = np.float32(floats(9, 129) ** 2 * np.geomspace(1, 1e-9, 129))
    nodes = [make_node("MatMul", ["x", "w"], ["bands"]), make_node("Log", ["bands"], ["y"])]
    result, snr = quantized(nodes, power, w=mel().T)
    assert snr > 120
    assert len(result.to_bytes()) < mel().size
    assert gate8.report(result).float_bytes == 4 * mel().size


def trained(module):
    return gate8.convert(gate8.prepare_qat(module, [torch.randn(4, 1, 640)] * 2))


@pytest.mark.parametrize("prepare", [gate8.quantize, trained])
@torch.no_grad()
def test_a_module_keeps_its_tables_in_float_and_exports_them_as_transforms(prepare):
    stft, bands = nn.Conv1d(1, 130, 128, 64, bias=False), nn.Conv1d(130, 20, 1, bias=False)
    stft.weight.copy_(torch.tensor(BOTH[:, None]))
    bands.weight.copy_(torch.tensor(mel(bins=130)[..., None]))
    module, x = nn.Sequential(stft, bands), torch.tensor(floats(2, 1, 640))
    small = prepare(module)
    assert [layer.scheme for layer in gate8.report(small).layers] == ["float", "float"]
    exported = gate8.export(small, x)
    assert {"DFT", "Filterbank"} <= set(operators_of(exported))
    assert snr_db(module(x), exported(x)) > 110
    assert_same_bits(exported(x[:1]), exported(x)[:1])
