"""`gate8 run` streams audio files, and calibration takes them."""

import numpy as np
import pytest
import soundfile
import torch
from onnx import helper
from torch import nn

import gate8
from comparing import assert_same_bits
from gate8.cli import main
from onnx_models import floats
from onnx_models import model as onnx_model

RATE = 8000
SAMPLES = (np.round(floats(2, 20001, scale=0.1) * 32768) / 32768).astype(np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("mono.wav", SAMPLES[0], RATE)
    soundfile.write("stereo.flac", SAMPLES.T, RATE)
    return tmp_path


def smoother(shape=("batch", 1, "time"), rate=RATE, **attributes):
    """An ONNX model that looks two samples ahead."""
    node = helper.make_node("Conv", ["x", "taps"], ["y"], pads=[2, 2], **attributes)
    proto = onnx_model([node], {"x": shape}, weights={"taps": floats(1, 1, 5, scale=0.3)})
    helper.set_model_props(proto, {"sample_rate": str(rate)})
    return proto


def assert_holds(path, expected, rate=RATE):
    samples, found_rate = soundfile.read(path, always_2d=True)
    assert (found_rate, samples.T.shape) == (rate, expected.shape)
    np.testing.assert_allclose(samples.T, expected, atol=1 / 32768)


@pytest.mark.parametrize("carry", [True, False])
@pytest.mark.parametrize("source, channels", [("mono.wav", 1), ("stereo.flac", 2)])
def test_a_recording_comes_out_whole_and_without_the_delay(source, channels, carry):
    gate8.load(smoother(), carry=carry).save("net.g8")
    assert main(["run", "net.g8", source, "-o", "out.wav"]) == 0
    assert_holds("out.wav", gate8.load(smoother())(SAMPLES[:channels, None])[:, 0])


def test_a_model_that_halves_the_frames_halves_the_rate():
    gate8.load(smoother(strides=[2]), carry=True).save("net.g8")
    assert main(["run", "net.g8", "mono.wav", "-o", "out.wav"]) == 0
    assert_holds("out.wav", gate8.load(smoother(strides=[2]))(SAMPLES[:1, None])[0], RATE // 2)


def test_a_model_of_one_hop_is_called_hop_by_hop():
    gate8.load(onnx_model([helper.make_node("Neg", ["x"], ["y"])], {"x": (1, 256)})).save("net.g8")
    assert main(["run", "net.g8", "mono.wav", "-o", "out.wav"]) == 0
    assert_holds("out.wav", -SAMPLES[:1])
    assert main(["run", "net.g8", "mono.wav", "-o", "arrays"]) == 0
    assert_same_bits(-SAMPLES[:1], np.load("arrays/y.npy"))


@pytest.mark.parametrize(
    "line, words",
    [
        ("run fast.g8 mono.wav -o out.wav", "8000 Hz, but the model is for 16000 Hz"),
        ("quantize fast.g8 --calibration mono.wav -o out.g8", "the model is for 16000 Hz"),
        ("run features.g8 mono.wav -o out.wav", "takes features"),
        ("run peak.g8 mono.wav -o out.wav", "no output of the model is a waveform"),
        ("run peak.g8 text.wav -o out.wav", "text.wav cannot be read as audio"),
        ("run peak.g8 empty.wav -o out.wav", "holds no samples"),
        ("run peak.g8 mono.wav -o mono.wav", "is an input"),
        ("run peak.g8 x.npy -o out.wav", "must be audio files too"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(folder, capsys, line, words):
    peak = helper.make_node("ReduceMax", ["x"], ["y"])
    gate8.load(smoother(rate=16000)).save("fast.g8")
    gate8.load(onnx_model([peak], {"x": (1, "time", 40)})).save("features.g8")
    gate8.load(onnx_model([peak], {"x": (1, 256)})).save("peak.g8")
    (folder / "text.wav").write_text("no sound")
    soundfile.write("empty.wav", SAMPLES[0, :0], RATE)
    assert main(line.split()) == 1
    assert words in capsys.readouterr().err
    assert not list(folder.glob("out.*"))


@pytest.mark.filterwarnings("ignore::gate8.QuantizationWarning")
def test_calibration_takes_a_folder_of_recordings(folder):
    module = nn.Sequential(nn.Conv1d(1, 16, 32, stride=16), nn.Flatten(0, 1))
    clips = [torch.tensor(clip[None]) for clip in (SAMPLES[0], *SAMPLES)]
    expected, found = (gate8.quantize(module, data, scheme="static") for data in (clips, folder))
    assert_same_bits(expected(clips[0]), found(clips[0]))
    module.sample_rate = 44100
    with pytest.raises(gate8.Error, match="mono.wav.*8000 Hz.*44100 Hz"):
        gate8.quantize(module, folder)
    assert gate8.export(module, clips[0]).metadata == {"sample_rate": "44100"}
