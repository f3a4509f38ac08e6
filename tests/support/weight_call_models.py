"""Models that pass weights to PyTorch's product functions themselves."""

import torch
from torch import nn
from torch.nn import functional

import gate8

SCHEMES = ("dynamic", "static", "qat")

# Each takes `w` [24, 32], `v` [32] and `x` [batch, 5, 32].
CALLS = {
    "linear": lambda w, v, x: functional.linear(x, w, bias=v[:24]),
    "operator": lambda w, v, x: x @ w.t(),
    "weight on the left": lambda w, v, x: w @ x.mT,
    "untransposed": lambda w, v, x: torch.matmul(x[..., :24], other=w),
    "vector": lambda w, v, x: x.matmul(v),
    "mm": lambda w, v, x: torch.mm(x[:, 0], w.T.contiguous()),
    "mv": lambda w, v, x: w.mv(x[0, 0]),
    "addmm": lambda w, v, x: torch.addmm(x[:, 1, :24], x[:, 0], w.t(), beta=2, alpha=0.5),
    "bmm expanded": lambda w, v, x: torch.bmm(x, w.t().unsqueeze(0).expand(x.size(0), -1, -1)),
    "bmm repeated": lambda w, v, x: x.bmm(v[:, None].repeat(x.shape[0], 1, 1)),
    "tensordot": lambda w, v, x: torch.tensordot(x, w, ([2], [1])),
    "groups": lambda w, v, x: torch.einsum(
        "btgi,gih->btgh", x.unflatten(-1, (2, 16)), w.view(2, 16, 24)
    ),
    "two sums": lambda w, v, x: torch.einsum(
        "...ij,hji->h...", x.unflatten(-1, (4, 8)), w.view(24, 8, 4)
    ),
    "three operands": lambda w, v, x: torch.einsum("bti,oi,bto->bt", [x, w, x[..., :24]]),
    "nothing summed": lambda w, v, x: torch.einsum("bti,ti->bti", x, w[:5]),
    "computed": lambda w, v, x: x @ (0.5 * (w.t() @ w).triu(1) + torch.diag(v.sigmoid())),
    "chunk": lambda w, v, x: x @ w.chunk(2)[1].t(),
    "in place": lambda w, v, x: x @ (w.t() @ w).fill_diagonal_(0).mul_(2),
}


class Calling(nn.Module):
    """Applies one of `CALLS`, or a function, to a layer's weight or to a bare parameter."""

    def __init__(self, call, bare):
        super().__init__()
        self.call, self.is_bare = call, bare
        self.v = nn.Parameter(torch.randn(32))
        if bare:
            self.w = nn.Parameter(torch.randn(24, 32))
        else:
            self.layer = nn.Linear(32, 24, bias=False)

    def forward(self, x):
        call = CALLS.get(self.call, self.call)
        return call(self.w if self.is_bare else self.layer.weight, self.v, x)


class TiedDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(300, 32)
        self.gru = nn.GRU(32, 32, batch_first=True)

    def forward(self, tokens):
        return functional.linear(self.gru(self.words(tokens))[0], self.words.weight)


def rows(batch=3):
    return torch.randn(batch, 5, 32)


def quantized(model, scheme, data, **options):
    options["scheme"] = "dynamic" if scheme == "dynamic" else "static"
    if scheme == "qat":
        return gate8.convert(gate8.prepare_qat(model, data, **options))
    return gate8.quantize(model, data if scheme == "static" else None, **options)


def call_records(model):
    return [record for record in gate8.report(model).layers if "weight_calls" in record.name]


def stored_bytes(model):
    return sum(tensor.nbytes for tensor in model.state_dict().values())
