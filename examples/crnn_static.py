"""Quantize convolution, BatchNorm, ReLU and LSTM statically: no stubs, and nothing to fuse."""

import torch
from torch import Tensor, nn

import gate8


class Recognizer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(80, 128, 5, padding=2), nn.BatchNorm1d(128), nn.ReLU())
        self.lstm = nn.LSTM(128, 64, batch_first=True)
        self.head = nn.Linear(64, 500)

    def forward(self, spectra: Tensor) -> Tensor:
        steps, _ = self.lstm(self.front(spectra.transpose(1, 2)).transpose(1, 2))
        logits: Tensor = self.head(steps)
        return logits


torch.manual_seed(0)
model = Recognizer().eval()
calibration = [torch.randn(1, 300, 80) for _ in range(4)]  # use real clips here

small = gate8.quantize(model, calibration)

print(gate8.report(small))
print(gate8.compare(model, small, [torch.randn(1, 300, 80)]))
