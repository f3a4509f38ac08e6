"""Quantizes a GRU with the installed package."""

import sys
from pathlib import Path

import torch

import gate8

assert Path(gate8.__file__).is_relative_to(sys.prefix), "not the installed package"
torch.manual_seed(0)
model, x = torch.nn.GRU(16, 32).eval(), torch.randn(20, 2, 16)
quantized = gate8.quantize(model, [x])
assert [layer.scheme for layer in gate8.report(quantized).layers] == ["static"]
with torch.no_grad():
    torch.testing.assert_close(quantized(x), model(x), atol=0.05, rtol=0)
