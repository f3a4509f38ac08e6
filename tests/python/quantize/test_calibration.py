"""Every form of calibration data gives the same model, and bad data gets a clear error."""

import io
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader, TensorDataset

import gate8
from gate8.graph import Slot
from small_graphs import chain, normal, slots_of, streaming_gru

BATCHES = normal(4, 5, 12)


def archive(folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return folder / "data.npz"


FORMS = {
    "array": lambda _: BATCHES.reshape(20, 12),
    "tensor": lambda _: torch.tensor(BATCHES.reshape(20, 12)),
    "float64": lambda _: list(BATCHES.astype(np.float64)),
    "generator": lambda _: (torch.tensor(batch) for batch in BATCHES),
    "tuples": lambda _: [(batch,) for batch in BATCHES],
    "labelled": lambda _: [[batch, 7] for batch in BATCHES],
    "dicts": lambda _: [{"x": batch, "label": 7} for batch in BATCHES],
    "one dict": lambda _: {"x": BATCHES.reshape(20, 12)},
    "loader": lambda _: DataLoader(
        TensorDataset(torch.tensor(BATCHES).flatten(0, 1), torch.arange(20)), batch_size=5
    ),
    "npz": lambda folder: archive(folder, x=BATCHES),
    "open npz": lambda folder: np.load(archive(folder, x=BATCHES)),
    "unnamed npz": lambda folder: str(archive(folder, arr_0=BATCHES)),
    "function": lambda _: lambda model: [model(torch.tensor(batch)) for batch in BATCHES],
}


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(12, 8)

    def forward(self, x):
        return self.fc(x)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("make", [Head, lambda: chain(normal(8, 12))], ids=["module", "graph"])
def test_every_form_of_the_same_data_gives_the_same_model(make, form, tmp_path):
    model, x = make(), torch.tensor(normal(3, 12, seed=1))
    quantized = gate8.quantize(model, FORMS[form](tmp_path))
    assert gate8.report(quantized).layers[0].scheme == "static"
    assert quantized(x).tolist() == gate8.quantize(model, list(BATCHES))(x).tolist()


def test_a_packed_sequence_is_one_input_and_not_four():
    packed = pack_sequence([torch.randn(3, 8), torch.randn(5, 8)], enforce_sorted=False)
    gru = nn.GRU(8, 8)
    bare, listed = (gate8.quantize(gru, data)(packed)[1] for data in (packed, [packed]))
    assert torch.equal(bare, listed)


def test_state_carries_from_one_input_to_the_next():
    model, frames = streaming_gru(), normal(30, 1, 16)
    stream = model.stream()
    states = np.array([(stream(frame), stream.state["h"])[1] for frame in frames])
    scale, _ = slots_of(gate8.quantize(model, list(frames), activations=16), 1)[Slot.QUANTIZER]
    assert scale == pytest.approx(4 * abs(states).max() / 32767)


def test_threads_may_share_the_observing_model():
    model, rows = chain(normal(8, 12)), normal(4, 200, 1, 12)

    def drive(observing):
        threads = [
            threading.Thread(target=lambda part=part: list(map(observing, part))) for part in rows
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    scale, _ = slots_of(gate8.quantize(model, drive, activations=16))[Slot.QUANTIZER]
    assert scale == pytest.approx(4 * abs(rows).max() / 32767)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "calibration is empty"),
        (iter(()), "calibration is empty"),
        (lambda model: None, "never ran the model"),
        (np.zeros((0, 12), np.float32), "calibration is empty"),
        (lambda: BATCHES, "call it and pass its result"),
        (7, "must be an iterable of inputs"),
        ("missing.npz", "missing.npz cannot be read"),
        ([BATCHES[0], BATCHES[1] * np.nan], r"fc0?: calibration input 1 holds .*NaN"),
        ([BATCHES[0], BATCHES[1], BATCHES[2, :, :5]], "calibration input 2"),
        (["text"], "calibration input 0"),
    ],
)
@pytest.mark.parametrize("make", [Head, lambda: chain(normal(8, 12))], ids=["module", "graph"])
def test_bad_data_is_named(make, data, message):
    with pytest.raises(gate8.Error, match=message):
        gate8.quantize(make(), data)


def test_an_archive_must_agree_on_its_calls(tmp_path):
    with pytest.raises(gate8.Error, match="first axis counts calls"):
        gate8.quantize(Head(), archive(tmp_path, x=BATCHES, y=np.zeros(3)))


def test_the_cure_for_nan_works():
    data = [BATCHES[0], BATCHES[1] * np.inf]
    quantized = gate8.quantize(Head(), data, overrides={"fc": {"scheme": "dynamic"}})
    assert quantized(torch.ones(1, 12)).isfinite().all()


def test_inputs_are_not_kept():
    model = chain(normal(8, 256))
    tracemalloc.start()
    gate8.quantize(model, (np.ones((256, 256), np.float32) for _ in range(200)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 256 * 256 * 4


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    gate8.quantize(Head(), list(BATCHES))
    assert ("Calibrating" in screen.getvalue() and "4/4" in screen.getvalue()) == terminal
    assert bool(screen.getvalue()) == terminal


def test_a_graph_is_searched_and_compared_without_pytorch():
    script = (
        f"import sys; sys.path.append({str(Path(__file__).parents[2] / 'support')!r})\n"
        "import gate8; from small_graphs import *\n"
        "m, x = chain(normal(8, 12)), normal(9, 12)\n"
        "gate8.compare(m, gate8.quantize(m, x, min_snr_db=60), x)\n"
        "assert not {'torch', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
