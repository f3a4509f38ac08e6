"""The FFT beside PyTorch's, and the two transforms around a denoiser."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

import gate8

from .timing import Row, side_by_side

_FRAMES = 256


class _RealFft(nn.Module):
    def forward(self, frames: Tensor) -> Tensor:
        return torch.view_as_real(torch.fft.rfft(frames))


class FromSamples(nn.Module):
    """A network on spectra of 512 samples, with the STFT and its inverse around it."""

    def __init__(self, network: gate8.Model) -> None:
        super().__init__()
        self.network = network.as_module()
        self.window = torch.hann_window(512).sqrt()
        self.last_hop, self.overlap = torch.zeros(1, 256), torch.zeros(1, 256)

    def forward(self, hop: Tensor) -> Tensor:
        bins = torch.fft.rfft(torch.cat([self.last_hop, hop], 1) * self.window)
        cleaned = self.network(torch.view_as_real(bins)[:, :, None])[:, :, 0]
        frame: Tensor = torch.fft.irfft(torch.view_as_complex(cleaned)) * self.window
        finished = self.overlap + frame[:, :256]
        self.last_hop, self.overlap = hop, frame[:, 256:]
        return finished


def _real_fft(length: int, name: str) -> Row:
    frames = torch.randn(_FRAMES, length)
    ours = {"gate8": partial(gate8.export(_RealFft(), frames), frames.numpy())}
    return side_by_side(name, ours, {"torch.fft.rfft": partial(torch.fft.rfft, frames)})


def ffts(wanted: str) -> Iterator[Row]:
    rows = {f"real FFT of {n}, {_FRAMES} frames": n for n in (320, 400, 441, 512, 960, 1024)}
    return (_real_fft(length, name) for name, length in rows.items() if wanted in name)
