"""Real tasks for `accuracy.py`: a float model, data to calibrate on, and a score on other data.

The four classifiers are trained here on first use, and kept in a cache folder.
"""

import csv
import io
import tarfile
import wave
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence

from bench import cases, published

Array = NDArray[Any]


@dataclass(frozen=True)
class Outcome:
    """A model's score in the task's own measure, and the outputs behind it."""

    score: float
    outputs: Array | None


@dataclass(frozen=True)
class ModuleTask:
    """`example` is an input by which the model exports to ONNX, if it does."""

    measure: str
    model: nn.Module
    calibration: Any
    evaluate: Callable[[Any], Outcome]
    example: Tensor | None = None


@dataclass(frozen=True)
class StreamTask:
    """Published networks. `evaluate` takes a fresh stream of each."""

    measure: str
    networks: Sequence[Any]
    calibration: list[Array]  # the frames of each network
    evaluate: Callable[[Sequence[Any]], Outcome]


Task = ModuleTask | StreamTask


def snr_db(expected: Array, actual: Array) -> float:
    noise = np.sum(np.square(expected - actual), dtype=np.float64)
    return float(10 * np.log10(np.sum(np.square(expected), dtype=np.float64) / noise))


@dataclass(frozen=True)
class Examples:
    inputs: Sequence[Tensor]
    labels: Sequence[int]

    def batch(self, rows: Sequence[int], join: Callable[[list[Tensor]], Any]) -> tuple[Any, Tensor]:
        labels = torch.tensor([self.labels[row] for row in rows])
        return join([self.inputs[row] for row in rows]), labels


@dataclass(frozen=True)
class Recipe:
    """How one classifier is made and fed."""

    build: Callable[[], nn.Module]
    logits: Callable[[Any], Tensor]
    epochs: int
    batch: int
    join: Callable[[list[Tensor]], Any] = torch.stack

    def task(self, training: Examples, test: Examples, weights: Path) -> ModuleTask:
        torch.manual_seed(0)
        model = self.build()
        if not weights.exists():
            self._train(model, training)
            torch.save(model.state_dict(), weights)
        model.load_state_dict(torch.load(weights))
        inputs, labels = test.batch(range(len(test.labels)), self.join)

        @torch.no_grad()
        def evaluate(candidate: Any) -> Outcome:
            logits = self.logits(candidate(inputs))
            return Outcome(100 * float((logits.argmax(1) == labels).float().mean()), logits.numpy())

        calibration = [training.batch(rows, self.join)[0] for rows in self._rows(training, 0)[:16]]
        example = calibration[0] if torch.is_tensor(calibration[0]) else None
        return ModuleTask("accuracy, %", model.eval(), calibration, evaluate, example)

    def _rows(self, examples: Examples, seed: int) -> list[list[int]]:
        order = np.random.default_rng(seed).permutation(len(examples.labels)).tolist()
        return [order[end - self.batch : end] for end in range(self.batch, len(order), self.batch)]

    def _train(self, model: nn.Module, training: Examples) -> None:
        batches = [rows for epoch in range(self.epochs) for rows in self._rows(training, epoch)]
        optimizer = torch.optim.AdamW(model.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, len(batches), pct_start=0.1)
        for rows in batches:
            inputs, labels = training.batch(rows, self.join)
            optimizer.zero_grad()
            nn.functional.cross_entropy(self.logits(model(inputs)), labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()


def _digit_features(contents: bytes) -> Tensor:
    """40 log mel bands for each 20 ms of a clip's first second, with silence before a short one."""
    with wave.open(io.BytesIO(contents)) as file:
        samples = torch.tensor(np.frombuffer(file.readframes(8000), "<i2") / 32768).float()
    samples = nn.functional.pad(samples, (8000 - len(samples), 0))
    spectrum = torch.stft(samples, 320, 160, window=torch.hann_window(320), return_complex=True)
    pitch = torch.log(1 + torch.linspace(0, 4000, 161) / 700)
    centres = torch.linspace(0, float(pitch[-1]), 42)
    bands = (1 - (pitch - centres[1:-1, None]).abs() / centres[1]).clamp(min=0)
    return torch.log10(bands @ spectrum.abs().square() + 1e-6).T / 2 + 1.5


def _digits(data: Path) -> tuple[Examples, Examples]:
    """Takes 0 to 4 are the test set, as the data set's authors define it."""
    with tarfile.open(data / "spoken-digits" / "recordings.tar.gz") as archive:
        files = ((Path(member.name).stem, archive.extractfile(member)) for member in archive)
        clips = {name: _digit_features(file.read()) for name, file in files if file}

    def part(testing: bool) -> Examples:
        names = [name for name in sorted(clips) if (int(name.split("_")[-1]) <= 4) == testing]
        return Examples([clips[name] for name in names], [int(name[0]) for name in names])

    return part(False), part(True)


def digits_gru(data: Path, cache: Path) -> Task:
    recipe = Recipe(cases.GruClassifier, lambda result: result[0], epochs=5, batch=32)
    return recipe.task(*_digits(data), cache / "digits-gru.pt")


def digits_crnn(data: Path, cache: Path) -> Task:
    recipe = Recipe(lambda: cases.Crnn(40, 96, 64, 10), lambda y: y[:, -1], epochs=6, batch=32)
    return recipe.task(*_digits(data), cache / "digits-crnn.pt")


def _pack(sequences: list[Tensor]) -> PackedSequence:
    return pack_sequence(sequences, enforce_sorted=False)


def vowels(data: Path, cache: Path) -> Task:
    def part(name: str) -> Examples:
        lines = (data / "japanese-vowels" / f"JapaneseVowels_{name}.ts").read_text().splitlines()
        records = [line.split(":") for line in lines if line and line[0] not in "#@"]
        series = [[list(map(float, band.split(","))) for band in one[:-1]] for one in records]
        return Examples([torch.tensor(one).T for one in series], [int(r[-1]) - 1 for r in records])

    recipe = Recipe(lambda: cases.PackedClassifier(12, 32, 9), lambda y: y, 80, 16, _pack)
    return recipe.task(part("TRAIN"), part("TEST"), cache / "vowels.pt")


def census(data: Path, cache: Path) -> Task:
    """Each field picks a row of one table; a number with many values picks by its quantile."""
    records = []
    for path in sorted((data / "adult").glob("*.csv")):
        with path.open(newline="") as file:
            _headings, *lines = filter(None, csv.reader(file))
        records += [[cell.strip() for cell in line] for line in lines]
    *fields, incomes = zip(*records, strict=True)
    columns, rows = [], 0
    for field in fields:
        values = np.array(field)
        if len(set(field)) > 100:
            numbers = values.astype(float)
            values = np.digitize(numbers, np.quantile(np.unique(numbers), np.arange(1, 32) / 32))
        kinds, column = np.unique(values, return_inverse=True)
        columns.append(rows + column)
        rows += len(kinds)
    inputs = list(torch.tensor(np.transpose(columns)))
    labels = [int(income.startswith(">")) for income in incomes]
    split = 32561  # the records of the data set's own training file come first
    recipe = Recipe(
        lambda: cases.Fwfm(len(fields), rows), lambda y: torch.stack([0 * y, y], 1), 2, 256
    )
    training = Examples(inputs[:split], labels[:split])
    test = Examples(inputs[split:], labels[split:])
    return recipe.task(training, test, cache / "census.pt")


class Pronouncer(nn.Module):
    """The g2p_en network, on a batch of words. Phones 2 and 3 open and close a word."""

    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.letters, self.encoder = nn.Embedding(29, 256), nn.GRU(256, 256)
        self.phones, self.decoder = nn.Embedding(74, 256), nn.GRUCell(256, 256)
        self.head = nn.Linear(256, 74)
        recurrent = ["emb", "w_ih", "w_hh", "b_ih", "b_hh"]
        keys = [f"{half}_{part}" for half in ("enc", "dec") for part in recurrent]
        with np.load(weights) as saved:
            for parameter, key in zip(self.parameters(), [*keys, "fc_w", "fc_b"], strict=True):
                parameter.data = torch.tensor(saved[key])

    def encode(self, words: list[str]) -> Any:
        spelled = [torch.tensor([*(ord(c) - ord("a") + 3 for c in word), 2]) for word in words]
        letters = self.letters(torch.cat(spelled)).split([len(one) for one in spelled])
        return self.encoder(_pack(list(letters)))[1][0]

    def forward(self, words: list[str]) -> list[list[int]]:
        hidden = self.encode(words)
        spoken: list[list[int]] = [[] for _ in words]
        speaking, phones = torch.arange(len(words)), torch.full((len(words),), 2)
        for _ in range(20):
            hidden = self.decoder(self.phones(phones), hidden)
            phones = self.head(hidden).argmax(1)
            speaking, hidden, phones = (part[phones != 3] for part in (speaking, hidden, phones))
            for word, phone in zip(speaking.tolist(), phones.tolist(), strict=True):
                spoken[word].append(phone)
            if not len(speaking):
                break
        return spoken


def pronunciations(data: Path) -> dict[str, list[int]]:
    """The words of CMUdict that are all letters, with their phones as the network numbers them."""
    entries = {}
    for line in (data / "cmudict" / "cmudict.dict").read_text().splitlines():
        word, *sounds = line.partition(" #")[0].split()
        if set(word) <= set("abcdefghijklmnopqrstuvwxyz"):
            entries[word] = sounds
    # The network's phones are the dictionary's and a bare "UW", in order, after four marks.
    phones = {one: 4 + place for place, one in enumerate(sorted({"UW"}.union(*entries.values())))}
    return {word: [phones[one] for one in sounds] for word, sounds in entries.items()}


def g2p(data: Path, _cache: Path) -> ModuleTask:
    entries = pronunciations(data)
    tuning, scored = list(entries)[1::400], list(entries)[::40]

    @torch.no_grad()
    def evaluate(candidate: Any) -> Outcome:
        said = zip(scored, candidate(scored), strict=True)
        right = [one == entries[word] for word, one in said]
        return Outcome(100 * float(np.mean(right)), None)

    model = Pronouncer(data / "g2p" / "checkpoint20.npz").eval()
    return ModuleTask("words right, %", model, lambda m: m(tuning), evaluate)


def silero(data: Path, _cache: Path) -> Task:
    system = published.SILERO
    audio = published.recording(data / system.recording)
    tuning, scored = audio[: 20 * 16000], audio[20 * 16000 :]
    speech = system.reference(data, scored) > 0.5

    def evaluate(steps: Sequence[Any]) -> Outcome:
        outputs = system.process(steps, scored)
        return Outcome(100 * float(np.mean((outputs > 0.5) == speech)), outputs)

    frames = [network.frames(data, tuning) for network in system.networks]
    return StreamTask("frames as in float, %", system.networks, frames, evaluate)


def _denoiser(system: Any, data: Path) -> Task:
    names = ("gtcrn/mix.wav", "speech/noisy.wav", "speech/clean.wav")
    tuning, noisy, clean = (published.recording(data / name) for name in names)
    clean = clean - clean.mean()

    def evaluate(steps: Sequence[Any]) -> Outcome:
        outputs = system.process(steps, noisy)
        estimate = outputs - outputs.mean()
        return Outcome(
            snr_db(np.dot(estimate, clean) / np.dot(clean, clean) * clean, estimate), outputs
        )

    frames = [network.frames(data, tuning) for network in system.networks]
    return StreamTask("SI-SNR, dB", system.networks, frames, evaluate)


TASKS: dict[str, Callable[[Path, Path], Task]] = {
    "g2p": g2p,
    "digits-gru": digits_gru,
    "digits-crnn": digits_crnn,
    "vowels": vowels,
    "census": census,
    "silero": silero,
    "dtln": lambda data, _: _denoiser(published.DTLN, data),
    "gtcrn": lambda data, _: _denoiser(published.GTCRN, data),
}
