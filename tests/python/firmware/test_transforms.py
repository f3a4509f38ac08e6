"""The transforms give the desktop's bits on emulated boards."""

import numpy as np
import pytest
import torch

import firmware_harness as harness
import gate8
from bench import published
from bench.speed.transforms import FromSamples
from exporting import Net
from node_graphs import ExampleGraph, floats


@pytest.mark.parametrize("board", [harness.M4, harness.M55], ids=str)
def test_transforms_keep_their_bits(board, tmp_path):
    example = ExampleGraph()
    x, results = example.input(floats(1, 700)), []
    for length in (480, 45, 34):  # every radix; an odd length; Bluestein's algorithm
        bins = example.node("DFT", example.node("Frames", x, length, 110), length, onesided=1)
        frames = example.node("DFT", bins, length, onesided=1, inverse=1)
        results += [bins, example.node("OverlapAdd", frames, 13)]
    results.append(example.node("DFT", bins, 18, inverse=1))
    results.append(example.node("Filterbank", frames, floats(9), bands=[0, 4, 2, 5], bins=34))
    model = gate8.Model(example.build(*results))
    model.export_c(tmp_path / "c")
    calls = [(floats(1, 700, seed=seed) * np.float32(100**seed),) for seed in range(2)]
    harness.run_stream(model, tmp_path / "c", board, calls, "-O2")


def test_a_spotter_streams_from_samples(tmp_path):
    def spot(self, wave):
        bins = torch.stft(wave, 256, 128, window=self.window, center=False, return_complex=True)
        return self.gru((bins.abs().square().mT @ self.bands + 1e-6).log())[0]

    bands = (1 - (torch.linspace(0, 17, 129)[:, None] - torch.arange(1, 17)).abs()).relu()
    gru = torch.nn.GRU(16, 32, batch_first=True)
    module = gate8.quantize(Net(spot, window=torch.hann_window(256), bands=bands, gru=gru))
    model = gate8.export(module, torch.zeros(1, 1280), carry=True)
    model.export_c(tmp_path / "c", shapes={"x": (1, 128)})
    calls = [(hop,) for hop in floats(6, 1, 128)]
    harness.run_stream(model, tmp_path / "c", harness.M4, calls, "-O2")


def test_a_published_denoiser_streams_from_samples_to_samples(data, tmp_path):
    network = published.GTCRN_STREAM
    module = FromSamples(gate8.quantize(data / network.file, **network.options))
    model = gate8.export(module, torch.zeros(1, 256))
    model.export_c(tmp_path / "c")
    hops = published.recording(data / "speech/noisy.wav")[16_000:][:1024].reshape(-1, 1, 256)
    harness.run_stream(model, tmp_path / "c", harness.M4, [(hop,) for hop in hops], "-O2")
