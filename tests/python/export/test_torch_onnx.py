"""`torch.onnx.export` of a quantized module writes the default form of `export_onnx`."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import gate8
from comparing import snr_db
from exporting import Net

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


class Tagger(Net):
    """PyTorch 2.9 cannot export a size that is free in both a named input and one of `*args`."""

    def forward(self, x, hidden):
        return self.function(self, x, hidden)


def tags(net, tokens, hidden):
    x = net.conv(net.table(tokens).mT).mT
    steps, hidden = net.gru(x, hidden)
    state = None
    for step in range(4):
        state = net.cell(steps[:, step], state)
    return net.head(net.lstm(steps)[0]) + state[0][:, None, :10] @ net.mix, hidden


def tagger():
    torch.manual_seed(0)
    return Tagger(
        tags,
        table=nn.Embedding(50, 64),
        conv=nn.Conv1d(64, 64, 3, padding=1),
        gru=nn.GRU(64, 64, batch_first=True),
        cell=nn.LSTMCell(64, 128),
        lstm=nn.LSTM(64, 32, 2, batch_first=True, bidirectional=True),
        head=nn.Linear(64, 10),
        mix=nn.Parameter(torch.randn(10, 10)),
    )


def inputs(batch, length):
    return torch.randint(50, (batch, length)), torch.randn(1, batch, 64)


def run(path, arrays):
    session = onnxruntime.InferenceSession(path)
    return session.run(
        None, {x.name: y.numpy() for x, y in zip(session.get_inputs(), arrays, strict=True)}
    )


def test_the_file_keeps_its_integer_weights_and_its_free_sizes(tmp_path):
    module, theirs, ours = tagger(), tmp_path / "theirs.onnx", tmp_path / "ours.onnx"
    quantized = gate8.quantize(module)
    quantized(*inputs(2, 9))
    free = torch.export.Dim.DYNAMIC
    shapes = {"x": {0: free, 1: free}, "hidden": {1: free}}
    options = {"dynamic_shapes": shapes, "external_data": False}
    torch.onnx.export(quantized, inputs(2, 9), theirs, verbose=False, **options)
    gate8.export(quantized, inputs(2, 9)).export_onnx(ours)
    other = inputs(3, 30)
    for got, wanted in zip(run(theirs, other), run(ours, other), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)
    assert snr_db(module(*other)[0], run(theirs, other)[0]) > 30
    float_bytes = sum(weight.nbytes for weight in module.parameters())
    assert theirs.stat().st_size < 0.45 * float_bytes


def test_4_bit_weights_ask_for_a_newer_opset(tmp_path):
    quantized = gate8.quantize(nn.Linear(64, 64).eval(), weights=4)
    x, path = torch.randn(2, 64), tmp_path / "net.onnx"
    with pytest.raises(torch.onnx.OnnxExporterError, match="opset_version=21"):
        torch.onnx.export(quantized, (x,), path, verbose=False)
    torch.onnx.export(quantized, (x,), path, verbose=False, opset_version=21)
    assert snr_db(quantized(x), run(path, [x])[0]) > 30
