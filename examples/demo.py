"""Train a small GRU, quantize it, and compare it with float; then run it without Python."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import gate8

BANDS, STEPS, TUNES = 32, 40, 8


class TuneClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(BANDS, 128, batch_first=True)
        self.head = nn.Linear(128, TUNES)

    def forward(self, spectra: Tensor) -> Tensor:
        steps, _ = self.gru(spectra)
        logits: Tensor = self.head(steps.mean(1))
        return logits


def generate(count: int) -> tuple[Tensor, Tensor]:
    """Noisy spectra of a tone that glides up or down; the label is its speed."""
    labels = torch.randint(TUNES, (count,))
    speed = (labels[:, None] - (TUNES - 1) / 2) / 2
    pitch = BANDS * torch.rand(count, 1) + speed * torch.arange(STEPS)
    distance = (torch.arange(BANDS) - pitch[..., None] + BANDS / 2) % BANDS - BANDS / 2
    return 3 * torch.exp(-(distance**2) / 8) + torch.randn(count, STEPS, BANDS), labels


def train(steps: int = 150) -> TuneClassifier:
    model = TuneClassifier()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, steps)
    for _ in range(steps):
        spectra, labels = generate(32)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(spectra), labels).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return model.eval()


def microseconds(models: list[nn.Module], clip: Tensor) -> list[float]:
    """The median time of a call, with the models taking turns."""
    times: list[list[float]] = [[] for _ in models]
    for _ in range(10):
        for model, own in zip(models, times, strict=True):
            for _ in range(10):
                start = time.perf_counter()
                model(clip)
                own.append(1e6 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


@torch.no_grad()
def compare(models: dict[str, nn.Module]) -> None:
    spectra, labels = generate(1000)
    times = microseconds(list(models.values()), spectra[:1])
    print(f"\n{'':14}{'accuracy':>10}{'bytes':>10}{'us a clip':>11}{'speed':>8}")
    for (name, model), taken in zip(models.items(), times, strict=True):
        accuracy = (model(spectra).argmax(1) == labels).float().mean()
        size = sum(tensor.nbytes for tensor in model.state_dict().values())
        print(f"{name:14}{accuracy:10.1%}{size:10,}{taken:11.0f}{times[0] / taken:7.1f}x")
    print(f"(one thread, {gate8.isa()} kernels)\n")


@torch.no_grad()
def run_without_python(model: nn.Module, folder: Path) -> None:
    program = shutil.which("gate8-run") or shutil.which(
        "gate8-run", path=Path(sys.executable).parent
    )
    if program is None:
        sys.exit("gate8-run is not on the PATH. `pip install .` puts it beside Python.")
    clip, _ = generate(1)
    gate8.export(model, (clip,), output_names=["logits"]).save(folder / "tunes.g8")
    np.save(folder / "clip.npy", clip.numpy())
    arguments = ["tunes.g8", "clip.npy", "--output", "results"]
    print(f"Exported tunes.g8, {(folder / 'tunes.g8').stat().st_size:,} bytes.")
    print("$ gate8-run", *arguments, flush=True)
    subprocess.run([Path(program).absolute(), *arguments], cwd=folder, check=True)
    if not np.array_equal(np.load(folder / "results/logits.npy"), model(clip).numpy()):
        sys.exit("gate8-run and the module disagree.")
    print("The native program gives the same bits as the module in PyTorch.")


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    print("Training a GRU to tell gliding tones apart ...", flush=True)
    model = train()
    dynamic = gate8.quantize(model)
    static = gate8.quantize(model, [generate(32)[0] for _ in range(8)])
    print(gate8.report(static))
    compare({"float": model, "int8 dynamic": dynamic, "int8 static": static})
    with tempfile.TemporaryDirectory() as folder:
        run_without_python(static, Path(folder))


if __name__ == "__main__":
    main()
