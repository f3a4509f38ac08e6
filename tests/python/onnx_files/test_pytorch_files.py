"""Files as PyTorch's two exporters write them, at old and new opsets."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import gate8

pytestmark = pytest.mark.filterwarnings("ignore")


class Reader(nn.Module):
    """Like a line reader for OCR: convolutions and pooling, then an LSTM in both directions."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Hardswish(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.LeakyReLU(), nn.AvgPool2d((2, 1))),
        )
        self.excite = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.lstm = nn.LSTM(16, 12, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(24, 11)

    def forward(self, x):
        x = self.features(x)
        x = (x * self.excite(x)).flatten(1, 2).transpose(1, 2)
        return self.head(self.lstm(x)[0]).log_softmax(-1)


class Denoiser(nn.Module):
    """An encoder, a GRU and a decoder, with a mask on the input."""

    def __init__(self):
        super().__init__()
        self.encode = nn.Conv1d(8, 16, 4, stride=2)
        self.slope, self.norm, self.gru = nn.PReLU(16), nn.LayerNorm(16), nn.GRU(16, 16)
        self.decode = nn.ConvTranspose1d(16, 8, 2, stride=2, groups=2)

    def forward(self, x):
        y = functional.pad(torch.log(x**2 + 1).clamp(max=1.5), (2, 0), mode="reflect")
        y = self.gru(self.norm(self.slope(self.encode(y)).permute(2, 0, 1)))[0]
        return x * self.decode(functional.elu(y).permute(1, 2, 0)).sigmoid()


class Tagger(nn.Module):
    """An embedding, a GRU in both directions, and attention over its steps."""

    def __init__(self):
        super().__init__()
        self.words, self.gru = nn.Embedding(30, 12), nn.GRU(12, 8, 1, True, True, 0, True)
        self.score, self.head = nn.Linear(16, 1), nn.Linear(16, 5)

    def forward(self, x):
        steps = self.gru(self.words(x))[0]
        weights = self.score(steps.tanh()).softmax(1)
        return self.head(functional.gelu(weights.transpose(1, 2) @ steps).squeeze(1))


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(9, 10, batch_first=True, bidirectional=True)

    def forward(self, x, lengths):
        steps, (last, _) = self.lstm(pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        return pad_packed_sequence(steps, batch_first=True)[0], last


# For each: an input of a batch size and a length, the length's axis, and the layers' kinds.
NETWORKS = {
    Reader: (lambda b, n: torch.randn(b, 1, 8, n), 3, ["Conv"] * 3 + ["LSTM"] * 2),
    Denoiser: (lambda b, n: torch.randn(b, 8, n), 2, ["Conv", "GRU", "ConvTranspose"]),
    Tagger: (lambda b, n: torch.randint(30, (b, n)), 1, ["Embedding", "GRU"]),
}


def check(path, module, inputs):
    with torch.no_grad():
        expected = module(*inputs)
    expected = expected if isinstance(expected, tuple) else (expected,)
    for model, tolerance in ((gate8.load(path), 2e-5), (gate8.quantize(path, strict=True), 0.05)):
        for one, other in zip(model.run(inputs).values(), expected, strict=True):
            np.testing.assert_allclose(one, other.numpy(), atol=tolerance)


@pytest.mark.parametrize(("opset", "folds"), [(9, True), (11, False), (13, True), (20, True)])
@pytest.mark.parametrize("network", NETWORKS)
def test_the_torchscript_exporter(tmp_path, network, opset, folds):
    (make, axis, kinds), module, path = NETWORKS[network], network().eval(), tmp_path / "net.onnx"
    torch.onnx.export(
        module,
        (make(1, 12),),
        path,
        dynamo=False,
        opset_version=opset,
        do_constant_folding=folds,
        input_names=["x"],
        dynamic_axes={"x": {0: "batch", axis: "length"}},
    )
    check(path, module, (make(3, 20),))
    assert [layer.kind for layer in gate8.report(gate8.load(path)).layers][: len(kinds)] == kinds


@pytest.mark.parametrize(("network", "opset"), [(Reader, 18), (Denoiser, 23)])
def test_the_dynamo_exporter(tmp_path, network, opset):
    (make, _, kinds), module, path = NETWORKS[network], network().eval(), tmp_path / "net.onnx"
    torch.onnx.export(module, (make(2, 12),), path, dynamo=True, opset_version=opset, verbose=False)
    check(path, module, (make(2, 12),))
    assert [layer.kind for layer in gate8.report(gate8.load(path)).layers][: len(kinds)] == kinds


def test_a_packed_batch_becomes_sequence_lengths(tmp_path):
    module, path = Packed().eval(), tmp_path / "net.onnx"
    axes = {"x": {0: "batch", 1: "length"}, "lengths": {0: "batch"}}
    example = (torch.randn(2, 4, 9), torch.tensor([2, 4]))
    torch.onnx.export(module, example, path, dynamo=False, input_names=[*axes], dynamic_axes=axes)
    check(path, module, (torch.randn(3, 7, 9), torch.tensor([3, 7, 5])))
