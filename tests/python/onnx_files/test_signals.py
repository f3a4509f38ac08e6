"""ONNX's signal operators with constant sizes, as real files have them, against ONNX Runtime."""

import numpy as np
import pytest
from onnx.helper import make_node

import gate8
from comparing import snr_db
from node_graphs import floats
from onnx_models import model, run_ort


def single(op, opset, x, constants, **attributes):
    named = {f"c{index}": constant for index, constant in enumerate(constants)}
    one = make_node(op, ["x", *named], ["y"], **attributes)
    return model([one], {"x": x}, ["y"], named, opset=opset), {"x": x}


def assert_agrees(op, opset, x, constants, **attributes):
    proto, feed = single(op, opset, x, constants, **attributes)
    assert snr_db(run_ort(proto, feed)[0], gate8.load(proto)(x)) > 90


@pytest.mark.parametrize("length", [None, 8, 20])
@pytest.mark.parametrize(("parts", "onesided", "inverse"), [(1, 1, 0), (1, 0, 0), (2, 0, 1)])
def test_dft_takes_any_axis_and_length(parts, onesided, inverse, length):
    x, lengths = floats(2, 12, 10, parts), [np.int64(length)] if length else []
    settings = {"onesided": onesided, "inverse": inverse}
    assert_agrees("DFT", 17, x, lengths, **settings)
    assert_agrees("DFT", 20, x, lengths, **settings)
    assert_agrees("DFT", 17, x, lengths, axis=-2, **settings)


def test_stft_takes_a_complex_signal():
    x = floats(1, 50, 2)
    proto, _ = single("STFT", 17, x, [np.int64(5), floats(16)], onesided=0)
    frames = np.lib.stride_tricks.sliding_window_view(x @ [1, 1j], 16, axis=1)[:, ::5]
    assert (
        snr_db(np.fft.fft(frames * floats(16))[..., None].view(float), gate8.load(proto)(x)) > 120
    )


def test_col2im_adds_blocks_up():
    sizes = [np.array([7, 10]), np.array([2, 3])]
    settings = {"strides": [2, 3], "dilations": [2, 1], "pads": [1, 0, 1, 1]}
    assert_agrees("Col2Im", 18, floats(2, 12, 12), sizes, **settings)


@pytest.mark.parametrize("settings", [(40, 400, 16000, 0, 8000), (128, 1024, 22050, 27.5, 9000)])
def test_the_mel_matrix_is_onnx_runtimes(settings):
    bands, length, rate, low, high = settings
    others = [np.int64(length), np.int64(rate), np.float32(low), np.float32(high)]
    proto, feed = single("MelWeightMatrix", 17, np.array(bands), others)
    expected = run_ort(proto, feed)[0]
    np.testing.assert_allclose(gate8.load(proto, fixed={"x": bands})(), expected, atol=1e-6)
