"""Calibration data in the files that people keep it in, and data that may be bound wrongly."""

import warnings
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gate8

RANDOM = np.random.default_rng(0)
CLIPS = [
    RANDOM.standard_normal((1, 12, length), np.float32) * level
    for length, level in ((30, 0.1), (45, 1), (20, 5))
]
EVEN = [clip[..., :20] for clip in CLIPS]


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = nn.Conv1d(12, 8, 3)

    def forward(self, x):
        assert x.ndim == 3
        return self.conv(x)


class Gain(Filter):
    def forward(self, x, gain=None):
        return self.conv(x if gain is None else x * gain.reshape(-1, 1, 1))


class Pair(Filter):
    def forward(self, mic, far):
        return self.conv(mic + far / 100)


@pytest.fixture(scope="module")
def models():
    return Filter(), gate8.export(Filter(), torch.tensor(CLIPS[0]))


def write(path, contents):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        if path.suffix.lower() == ".pt":
            torch.save(contents, file)
        elif path.suffix.lower() == ".npy":
            np.save(file, contents)
        elif isinstance(contents, dict):
            np.savez_compressed(file, **contents)
        else:
            np.savez(file, *contents)
    return path


def mixed_folder(folder):
    write(folder / "clip_2.NPY", CLIPS[0])
    write(folder / "clip_10.npz", {"x": CLIPS[1]})
    write(folder / "more" / "clip_1.pt", torch.tensor(CLIPS[2]).double())
    (folder / "._clip_2.npy").write_bytes(b"\0")
    return folder


FILES = {
    "npz of clips": (lambda at: write(at / "a.npz", CLIPS), CLIPS),
    "npz of named clips": (
        lambda at: write(at / "A.NPZ", dict(zip("cab", CLIPS, strict=True))),
        CLIPS,
    ),
    "clips without a batch": (lambda at: write(at / "a.npz", [x[0] for x in CLIPS]), CLIPS),
    "npz of one call": (lambda at: write(at / "a.npz", {"X": CLIPS[1]}), CLIPS[1:2]),
    "npy": (lambda at: write(at / "a.npy", CLIPS[1]), CLIPS[1:2]),
    "npy of calls": (lambda at: write(at / "a.npy", np.stack(EVEN)), EVEN),
    "pt list": (lambda at: write(at / "a.PT", list(map(torch.tensor, CLIPS))), CLIPS),
    "pt dicts": (lambda at: write(at / "a.pt", [{"x": torch.tensor(x)} for x in CLIPS]), CLIPS),
    "folder": (mixed_folder, CLIPS),
}


def same_model(first, second, *more):
    inputs = [torch.tensor(x) for x in (CLIPS[1], *more)]
    return first(*inputs).tolist() == second(*inputs).tolist()


@pytest.mark.parametrize("kind", FILES)
def test_a_file_gives_the_model_that_its_clips_give(models, kind, tmp_path):
    make, clips = FILES[kind]
    path = make(tmp_path)
    for model in models:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            quantized = gate8.quantize(model, path)
        assert same_model(quantized, gate8.quantize(model, clips))
    assert str(gate8.compare(model, quantized, path)) == str(gate8.compare(model, quantized, clips))


def test_names_bind_in_any_order_and_case_and_names_that_miss_are_reported(tmp_path):
    mic, far = np.stack(EVEN), 100 * np.stack(EVEN[::-1])
    expected = gate8.quantize(Pair(), list(zip(mic, far, strict=True)))
    quantized = gate8.quantize(Pair(), write(tmp_path / "a.npz", {"Far": far, "Mic": mic}))
    assert same_model(quantized, expected, CLIPS[1])
    with pytest.warns(gate8.QuantizationWarning, match="'b', 'a' are no names.*'mic', 'far'"):
        gate8.quantize(Pair(), write(tmp_path / "a.npz", {"b": far, "a": mic}))


@pytest.mark.parametrize("labels", [np.arange(3), np.ones((3, 1, 8, 18), np.float32)])
def test_labels_in_an_archive_are_left_out_with_a_warning(labels, tmp_path):
    path = write(tmp_path / "a.npz", {"features": np.stack(EVEN), "targets": labels})
    for model in (Filter(), Gain()):
        with pytest.warns(gate8.QuantizationWarning, match="targets"):
            quantized = gate8.quantize(model, path)
        assert same_model(quantized, gate8.quantize(model, EVEN))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([(x, torch.tensor([3])) for x in CLIPS], "optional parameter 'gain'"),
        (DataLoader(TensorDataset(torch.tensor(EVEN[0]), torch.ones(1))), "parameter 'gain'"),
        ([{"x": x, "gains": torch.ones(1)} for x in CLIPS], "no 'gains'.*nothing for its 'gain'"),
    ],
)
def test_a_doubtful_binding_is_reported_once(data, words):
    with pytest.warns(gate8.QuantizationWarning, match=words) as heard:
        gate8.quantize(Gain(), data)
    assert len(heard) == 1


def test_other_files_in_a_folder_are_named(tmp_path):
    (tmp_path / "take.csv").write_bytes(b"RIFF")
    with pytest.raises(gate8.Error, match="holds no .npy.*only 'take.csv'"):
        gate8.quantize(Filter(), tmp_path)
    with pytest.warns(gate8.QuantizationWarning, match="left out 'take.csv'"):
        gate8.quantize(Filter(), mixed_folder(tmp_path))


def cut_short(path, contents):
    whole = write(path, contents).read_bytes()
    path.write_bytes(whole[: len(whole) // 2])


def garbled(path):
    whole = write(path, {"x": np.zeros((9, 1, 12, 20))}).read_bytes()
    with zipfile.ZipFile(path) as archive:
        start = archive.start_dir - archive.infolist()[0].compress_size
    path.write_bytes(whole[:start] + b"\xff" * 4 + whole[start + 4 :])


@pytest.mark.parametrize(
    ("name", "make", "words"),
    [
        ("a.npy", lambda path: cut_short(path, CLIPS[0]), "damaged or cut short"),
        ("a.npz", lambda path: cut_short(path, CLIPS), "damaged or cut short"),
        ("a.pt", lambda path: cut_short(path, torch.ones(99)), "damaged"),
        ("a.npz", garbled, "'x' is damaged"),
        ("a.npy", lambda path: write(path, np.array([[1], [2, 3]], object)), "Python objects"),
        ("a.pt", lambda path: write(path, Filter()), "more than dense tensors"),
        ("a.npz", lambda path: torch.save(torch.ones(1), path), "extension .pt"),
        ("a.csv", lambda path: path.write_text("1,2\n"), "not a .npy, .npz or .pt file"),
        ("a.npy", lambda path: path.touch(), "empty"),
        ("a.npz", lambda path: write(path, [*CLIPS, CLIPS[0][:, :5]]), "arr_3"),
    ],
)
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(name, make, words, tmp_path):
    make(tmp_path / name)
    with pytest.raises(gate8.Error, match=f"{name}.*{words}") as caught:
        gate8.quantize(Filter(), tmp_path / name)
    assert "\n" not in str(caught.value)
