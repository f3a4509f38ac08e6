"""Quantize a GRU statically whose caller passes the state in and takes it back."""

import torch
from torch import Tensor, nn

import gate8


class Filter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(22, 22, batch_first=True)
        self.head = nn.Linear(22, 22)

    def forward(self, frame: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        steps, hidden = self.gru(frame, hidden)
        return self.head(steps), hidden

    def init_hidden(self) -> Tensor:
        return next(self.parameters()).new_zeros(1, 1, self.gru.hidden_size)


def run(model: Filter, frames: Tensor) -> Tensor:
    hidden, outputs = model.init_hidden(), []
    for frame in frames:
        output, hidden = model(frame, hidden)
        outputs.append(output)
    return torch.cat(outputs)


torch.manual_seed(0)
model = Filter().eval()
recorded, unseen = torch.randn(2, 200, 1, 1, 22)

# A function calibrates by driving the model as the application does, so the states are real ones.
small = gate8.quantize(model, lambda observing: run(observing, recorded))

print(gate8.report(small))
with torch.no_grad():
    print(f"mean error: {(run(small, unseen) - run(model, unseen)).abs().mean():.4f}")
