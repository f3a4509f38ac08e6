"""Train a GRU for int8. The model uses both the GRU's outputs and its final state."""

import torch
from torch import Tensor, nn

import gate8


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(16, 32, num_layers=2, batch_first=True)
        self.head = nn.Linear(64, 2)

    def forward(self, x: Tensor) -> Tensor:
        outputs, state = self.gru(x)
        logits: Tensor = self.head(torch.cat([outputs.mean(1), state[-1]], 1))
        return logits


def batch(size: int) -> tuple[Tensor, Tensor]:
    """Noise that drifts upwards or downwards."""
    labels = torch.randint(2, (size,))
    drift = (labels[:, None, None] - 0.5) * torch.linspace(0, 1, 12)[:, None]
    return torch.randn(size, 12, 16) + drift, labels


torch.manual_seed(0)
student = gate8.prepare_qat(Classifier())
optimizer = torch.optim.Adam(student.parameters(), 0.01)
for _ in range(30):
    x, labels = batch(32)
    optimizer.zero_grad()
    nn.functional.cross_entropy(student(x), labels).backward()
    optimizer.step()

small = gate8.convert(student)
x, labels = batch(200)
print(gate8.report(small))
print(f"accuracy: {(small(x).argmax(1) == labels).float().mean():.1%}")
print("the same bits as in training:", torch.equal(small(x), student.eval()(x)))
