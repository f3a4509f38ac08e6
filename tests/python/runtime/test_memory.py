"""What a loaded model, an idle stream, a large table, `compare` and the search cost in memory."""

import platform
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import gate8
from comparing import assert_same_bits
from gate8.calibration import blocks

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

GROWTH = """
import mmap, sys, numpy as np
from gate8 import load
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE
before = resident()
model = load(sys.argv[1])
loaded, frame = resident(), np.ones((1, 1, 64), np.float32)
streams = [model.stream() for _ in range(int(sys.argv[2]))]
for stream in streams:
    stream(frame)
print(loaded - before, resident() - loaded)
"""


def growth(path, streams=0):
    """The bytes by which a fresh process grows: from loading, and from that many streams."""
    printed = subprocess.check_output([sys.executable, "-c", GROWTH, path, str(streams)])
    return map(int, printed.split())


PEAK = """
import ctypes, gc, sys, torch, gate8
from torch import nn
def status(key):
    return 1024 * next(int(x.split()[1]) for x in open("/proc/self/status") if x.startswith(key))
def job(layers, width):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(layers)))
    for layer in model:
        nn.init.normal_(layer.weight, std=width**-0.5)
    data = list(torch.randn(4, 12, width))
    if sys.argv[1] == "graph":
        model = gate8.export(model, (data[0],))
    if sys.argv[2] == "search":
        return lambda: gate8.quantize(model, data, min_snr_db=27)
    quantized = gate8.quantize(model)
    return lambda: gate8.compare(model, quantized, data)
job(2, 32)()  # for the imports
run = job(32, 512)
gc.collect()
ctypes.CDLL(None).malloc_trim(0)
with open("/proc/self/clear_refs", "w") as file:
    file.write("5")  # resets the peak
before = status("VmRSS")
run()
print((status("VmHWM") - before) / (32 * 512 * 512 * 4))
"""


class Mixed(nn.Module):
    """Every way in which a weight is packed, and one that a lookup reads too."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(70, 32)
        self.convolutions = nn.Sequential(
            nn.Conv1d(32, 48, 3, groups=2),
            nn.Conv1d(48, 48, 3, groups=48),
            nn.ConvTranspose1d(48, 40, 4, stride=2),
            nn.ConvTranspose1d(40, 72, 3),
        )
        self.lstm = nn.LSTM(72, 40, proj_size=16, bidirectional=True, batch_first=True)
        self.head = nn.Linear(32, 70)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.lstm(self.convolutions(self.table(tokens).mT).mT)[0])


@pytest.mark.parametrize("bits", [4, 8, 16, None])
def test_a_loaded_model_gives_its_weights_back(bits, tmp_path):
    torch.manual_seed(0)
    tokens = torch.randint(70, (2, 9))
    made = gate8.export(gate8.quantize(Mixed(), weights=bits) if bits else Mixed(), (tokens,))
    loaded = gate8.load(made.to_bytes())
    assert loaded.to_bytes() == made.to_bytes()
    assert str(gate8.report(loaded)) == str(gate8.report(made))
    assert_same_bits(loaded(tokens), made(tokens))
    if not bits:
        first, second = (gate8.quantize(one, [tokens.numpy()]) for one in (loaded, made))
        assert first.to_bytes() == second.to_bytes()


def test_a_loaded_model_streams_exports_and_batches(tmp_path):
    torch.manual_seed(0)
    gru, frames = nn.GRU(64, 48, batch_first=True), torch.randn(5, 1, 3, 64)
    made = gate8.export(gate8.quantize(gru), (frames[0],), carry=True)
    loaded = gate8.load(gate8.export(gate8.quantize(gru), (frames[0],)).to_bytes(), carry=True)
    loaded = gate8.load(loaded.to_bytes())
    together = loaded.run_streams([loaded.stream() for _ in frames], frames.numpy())
    for outputs, frame in zip(together, frames, strict=True):
        assert_same_bits(next(iter(outputs.values())), made(frame)[0])
    for name, model in ("made", made), ("loaded", gate8.load(made.to_bytes())):
        model.export_onnx(tmp_path / f"{name}.onnx")
        model.export_c(tmp_path / name)
    for file in ("{}.onnx", "{}/net.c"):
        first, second = (tmp_path / file.format(name) for name in ("made", "loaded"))
        assert first.read_bytes() == second.read_bytes()


@on_linux
@pytest.mark.parametrize("width", [256, 1024])
def test_a_loaded_model_takes_little_more_than_its_file(width, tmp_path):
    layers = nn.Sequential(*(nn.Linear(width, width) for _ in range(2**22 // width**2)))
    gate8.export(gate8.quantize(layers), (torch.ones(1, width),)).save(tmp_path / "net.g8")
    loading, _ = growth(tmp_path / "net.g8")
    assert loading < 1.3 * (tmp_path / "net.g8").stat().st_size + 1e6


@on_linux
def test_an_idle_stream_holds_little_more_than_its_state(tmp_path):
    gru = gate8.quantize(nn.GRU(64, 128, 2, batch_first=True))  # 1 KB of state
    gate8.export(gru, (torch.ones(1, 3, 64),), carry=True).save(tmp_path / "net.g8")
    _, streams = growth(tmp_path / "net.g8", 3000)
    assert streams / 3000 < 6000


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads /proc, and trims the heap")
@pytest.mark.parametrize(
    ("kind", "job", "sizes"),
    [
        ("module", "compare", 2),
        ("module", "search", 2),
        ("graph", "search", 2),
        ("graph", "compare", 4),  # each engine that Python builds has its own float weights, twice
    ],
)
def test_the_peak_is_a_few_times_the_float_models_size(kind, job, sizes):
    assert float(subprocess.check_output([sys.executable, "-c", PEAK, kind, job])) < sizes


@pytest.mark.parametrize("bits", [4, 8, 16, "float"])
@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_a_table_quantized_in_blocks_is_the_same(kind, bits, monkeypatch):
    table = nn.Sequential(kind(101, 7, padding_idx=99))
    options = {"overrides": {"0": bits}} if bits == "float" else {"weights": bits}
    whole = gate8.quantize(table, **options).state_dict()
    monkeypatch.setattr(blocks, "BLOCK_FLOATS", 75)
    parts = gate8.quantize(table, **options).state_dict()
    assert list(parts) == list(whole)
    for name, tensor in whole.items():
        assert np.array_equal(parts[name], tensor)
