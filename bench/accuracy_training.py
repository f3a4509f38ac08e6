"""The price of 4-bit and sparse weights on a hard task, after quantization-aware training.

python -m bench.accuracy_training [--steps N]
"""

import argparse
import os
import random
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import gate8
from bench.accuracy_tasks import g2p, pronunciations

BATCH = 64
OPEN, CLOSE, PADDING = 2, 3, 0


def _loss(model: Any, words: list[str], entries: dict[str, list[int]]) -> Tensor:
    """The decoder is given each right phone, and predicts the next."""
    phones = pad_sequence([torch.tensor([OPEN, *entries[word], CLOSE]) for word in words])
    states = [model.encode(words)]
    for step in model.phones(phones[:-1]):
        states.append(model.decoder(step, states[-1]))
    logits = model.head(torch.cat(states[1:]))
    return nn.functional.cross_entropy(logits, phones[1:].flatten(), ignore_index=PADDING)


def _train(model: nn.Module, entries: dict[str, list[int]], steps: int, rate: float) -> None:
    words = [word for place, word in enumerate(entries) if place % 40]  # the others are scored
    optimizer = torch.optim.Adam(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    draw = random.Random(0)
    for _ in range(steps):
        optimizer.zero_grad()
        _loss(model, draw.sample(words, BATCH), entries).backward()
        optimizer.step()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    steps = parser.parse_args().steps
    data = Path(
        os.environ.get("GATE8_DATA") or parser.error("set GATE8_DATA: see docs/internals/data.md")
    )
    torch.set_num_threads(1)
    task, entries = g2p(data, data), pronunciations(data)
    rows: dict[str, tuple[dict[str, Any], float]] = {
        "`weights=4`": ({"weights": 4}, 2e-4),
        "`sparsity=0.66`": ({"sparsity": 0.66, "sparsity_steps": steps // 2}, 3e-3),
    }
    print(f"| g2p | {task.measure} | size |\n| --- | --- | --- |")
    print(f"| float | {task.evaluate(task.model).score:.2f} | 100% |")
    for name, (options, rate) in rows.items():
        student = gate8.prepare_qat(task.model, scheme="dynamic", **options)
        _train(student.train(), entries, steps, rate)
        small = gate8.convert(student)
        report = gate8.report(small)
        size = report.bytes / report.float_bytes
        print(f"| {name} | {task.evaluate(small).score:.2f} | {size:.0%} |", flush=True)


if __name__ == "__main__":
    main()
