"""Quantize a cell that keeps its own state, and export it for a device and for ONNX Runtime.

Usage: python stateful_cell_export.py [FOLDER]
"""

import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn

import gate8


class Smoother(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.GRUCell(128, 128)
        self.state = torch.zeros(1, 128)

    def forward(self, frame: Tensor) -> Tensor:
        state: Tensor = self.cell(frame, self.state)
        self.state = state
        return state


torch.manual_seed(0)
frames = list(torch.randn(100, 1, 128))
small = gate8.quantize(Smoother(), frames)

exported = gate8.export(small, (frames[0],))
stream = exported.stream()
same = all(torch.equal(torch.from_numpy(stream(frame)), small(frame)) for frame in frames)
print("the stream gives the module's bits:", same)

folder = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp(prefix="smoother-"))
folder.mkdir(parents=True, exist_ok=True)
exported.save(folder / "smoother.g8")
exported.export_onnx(folder / "smoother.onnx")
print("wrote smoother.g8 and smoother.onnx to", folder)
