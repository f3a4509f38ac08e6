"""Quantize a ranking model that passes a layer's weight to `torch.einsum`, in all three schemes."""

import torch
from torch import Tensor, nn

import gate8


class Ranker(nn.Module):
    """A field-weighted factorization machine."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(2000, 16)
        self.affinity = nn.Linear(39, 39, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        vectors = self.table(features)
        mixed = torch.einsum("bfd,fg->bgd", vectors, self.affinity.weight.t())
        return torch.einsum("bgd,bgd->b", mixed, vectors)


torch.manual_seed(0)
model = Ranker().eval()
*batches, unseen = torch.randint(2000, (9, 64, 39))

student = gate8.prepare_qat(model, batches)
optimizer = torch.optim.Adam(student.parameters(), 1e-5)
for features in batches:
    optimizer.zero_grad()
    nn.functional.mse_loss(student(features), model(features).detach()).backward()
    optimizer.step()

for name, small in [
    ("dynamic", gate8.quantize(model)),
    ("static", gate8.quantize(model, batches)),
    ("trained", gate8.convert(student)),
]:
    with torch.no_grad():
        error = (small(unseen) - model(unseen)).norm() / model(unseen).norm()
    print(f"{name}: {error:.2%} from float\n{gate8.report(small)}\n")
