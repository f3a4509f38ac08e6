"""Train an LSTM on unsorted packed batches, and evaluate a converted copy after every epoch."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence

import gate8


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(18, 16, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(16, 1))

    def forward(self, series: PackedSequence) -> Tensor:
        _, (hidden, _) = self.lstm(series)
        logits: Tensor = self.head(hidden[0])
        return logits

    def evaluate(self, series: PackedSequence) -> Tensor:
        return self.forward(series).sigmoid()


def batch(size: int) -> tuple[PackedSequence, Tensor]:
    """Series of any length, in which the positive ones have a small offset."""
    labels, lengths = torch.randint(2, (size, 1)).float(), torch.randint(4, 15, (size,)).tolist()
    series = [torch.randn(n, 18) + 0.4 * label for n, label in zip(lengths, labels, strict=True)]
    return pack_sequence(series, enforce_sorted=False), labels


torch.manual_seed(0)
student = gate8.prepare_qat(Detector())
optimizer = torch.optim.Adam(student.parameters(), 0.01)
held_out, truth = batch(200)
for epoch in range(4):
    for _ in range(12):
        series, labels = batch(32)
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(student(series), labels)
        loss.backward()
        optimizer.step()
    scores = gate8.convert(student).evaluate(held_out)  # student stays as it is
    print(f"epoch {epoch}: accuracy in int8 {(scores.round() == truth).float().mean():.1%}")
