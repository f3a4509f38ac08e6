"""The models of docs/guides/microcontrollers.md, each with a stream of inputs."""

import torch

import gate8
from bench import cases, published


def cell(**options):
    """Case 6, a GRUCell of 128, and 40 calls for it."""
    torch.manual_seed(0)
    frames = torch.randn(40, 1, 128)
    quantized = gate8.quantize(cases.StatefulCell(), **options)
    return gate8.export(quantized, (frames[0],)), [(frame,) for frame in frames.numpy()]


def lstm():
    """An LSTM of 128, frame by frame."""
    torch.manual_seed(0)
    frames = torch.randn(40, 1, 1, 128)
    model = gate8.export(gate8.quantize(torch.nn.LSTM(128, 128)), (frames[0],), carry=True)
    return model, [(frame,) for frame in frames.numpy()]


def digits(density=1):
    """The spoken-digit GRU, case 1, frame by frame. Its sizes and counts need no training."""
    torch.manual_seed(0)
    frames, module = torch.randn(40, 1, 1, 40), cases.GruClassifier()
    if density < 1:
        cases.prune_at_random(module.gru, density)
    model = gate8.export(gate8.quantize(module), (frames[0],), carry=True)
    return model, [(frame,) for frame in frames.numpy()]


def gtcrn(data, count=40):
    """GTCRN, and the frames of a recording that falls silent."""
    network = published.GTCRN_STREAM
    audio = published.recording(data / published.GTCRN.recording)[16000:][: count * 256]
    audio[-len(audio) // 4 :] = 0
    model = gate8.quantize(data / network.file, **network.options)
    return model, [(frame,) for frame in network.frames(data, audio)[:count]]


def weight_only(weights):
    """Layers that multiply floats by integer weights, in ragged sizes, and an input."""
    torch.manual_seed(0)
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(3, 47, (1, 2)),
        torch.nn.Conv2d(47, 47, 3, padding=(2, 1), dilation=(2, 1), groups=47),
        torch.nn.ConvTranspose2d(47, 47, (2, 3), padding=(0, 1), groups=47),
        torch.nn.ConvTranspose2d(47, 47, (3, 2), stride=(2, 1), groups=47),
        torch.nn.Conv2d(47, 94, (3, 1), stride=(3, 1), groups=47),
        torch.nn.Linear(7, 39),
    )
    x = torch.randn(1, 3, 3, 7)
    return gate8.export(gate8.quantize(layers, weights=weights), x), x.numpy()
