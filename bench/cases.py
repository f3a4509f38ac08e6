"""Six models of the kinds that people fail to quantize with PyTorch's own tools.

None of them knows about gate8. `CASES` pairs a small one of each with inputs for it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.quantization import DeQuantStub, QuantStub
from torch.nn.utils.rnn import PackedSequence, pack_sequence


class GruClassifier(nn.Module):
    """Case 1: uses every step of a two-layer GRU, and its final state too."""

    def __init__(self, features: int = 40, width: int = 128, classes: int = 10) -> None:
        super().__init__()
        self.gru = nn.GRU(features, width, 2, batch_first=True)
        self.head = nn.Linear(width, classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outputs, state = self.gru(x)
        logits = self.head(state[-1])
        return logits, outputs, state


class PackedClassifier(nn.Module):
    """Case 2: takes packed batches, and has a second entry point and stubs that it never calls."""

    def __init__(self, features: int = 18, width: int = 16, classes: int = 1) -> None:
        super().__init__()
        self.quant = QuantStub()
        self.lstm = nn.LSTM(features, width, batch_first=True)
        self.squeeze = torch.Tensor.squeeze
        self.head = nn.Sequential(
            nn.Dropout(0.5), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, classes)
        )
        self.dequant = DeQuantStub()

    def forward(self, batch: PackedSequence) -> Tensor:
        hidden, _ = self.lstm(batch)[1]
        logits: Tensor = self.head(self.squeeze(hidden))
        return logits

    def evaluate(self, batch: PackedSequence) -> Tensor:
        return self(batch).sigmoid()  # type: ignore[no-any-return]


class Crnn(nn.Module):
    """Case 3: two rounds of convolution, BatchNorm, ReLU and LSTM, inside stubs."""

    def __init__(
        self, features: int = 80, channels: int = 512, width: int = 256, classes: int = 5768
    ) -> None:
        super().__init__()
        self.quant = QuantStub()
        self.convs = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(inputs, channels, 5, padding=2), nn.BatchNorm1d(channels), nn.ReLU()
            )
            for inputs in (features, width)
        )
        self.lstms = nn.ModuleList(nn.LSTM(channels, width, batch_first=True) for _ in range(2))
        self.head = nn.Linear(width, classes)
        self.dequant = DeQuantStub()

    def forward(self, x: Tensor) -> Tensor:
        x = self.quant(x)
        for conv, lstm in zip(self.convs, self.lstms, strict=True):
            x = lstm(conv(x.transpose(1, 2)).transpose(1, 2))[0]
        logits: Tensor = self.dequant(self.head(x))
        return logits


class GruWithHidden(nn.Module):
    """Case 4: its state goes in and out, and the first one is made like a parameter."""

    def __init__(self, width: int = 22) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width, batch_first=True)
        self.head = nn.Linear(width, width)

    def init_hidden(self, batch: int) -> Tensor:
        like = next(self.parameters())
        return like.new_zeros(self.gru.num_layers, batch, self.gru.hidden_size)

    def forward(self, x: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        outputs, following = self.gru(x, hidden)
        return self.head(outputs), following


class Fwfm(nn.Module):
    """Case 5: a field-weighted factorization machine. It reads a Linear layer's weight."""

    def __init__(self, fields: int = 39, rows: int = 1024, width: int = 16) -> None:
        super().__init__()
        self.linear_terms = nn.Embedding(rows, 1)
        self.vectors = nn.Embedding(rows, width)
        self.field_weights = nn.Linear(fields, fields, bias=False)
        self.offset = nn.Parameter(torch.zeros(1))
        for table in (self.linear_terms, self.vectors):
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, index: Tensor) -> Tensor:
        by_field = self.vectors(index).permute(1, 0, 2)
        symmetric = 0.5 * (self.field_weights.weight + self.field_weights.weight.t())
        products = torch.einsum("fbd,gbd->fgbd", by_field, by_field)
        weighted = torch.einsum("fgbd,fg->fgbd", products, symmetric)
        between_fields = weighted.sum((0, 1)) - torch.einsum("ffbd->fbd", weighted).sum(0)
        first_order: Tensor = self.linear_terms(index).sum((1, 2))
        return self.offset + first_order + between_fields.sum(1) / 2


class StatefulCell(nn.Module):
    """Case 6: a GRU or LSTM cell that keeps its own state, in attributes or in buffers."""

    def __init__(self, kind: str = "GRU", as_buffer: bool = False, width: int = 128) -> None:
        super().__init__()
        self.kind = kind
        self.cell = {"GRU": nn.GRUCell, "LSTM": nn.LSTMCell}[kind](width, width)
        for name in ("hidden", "memory") if kind == "LSTM" else ("hidden",):
            if as_buffer:
                self.register_buffer(name, torch.zeros(1, width))
            else:
                setattr(self, name, torch.zeros(1, width))

    def forward(self, x: Tensor) -> Tensor:
        self.hidden: Tensor
        self.memory: Tensor
        if self.kind == "GRU":
            self.hidden = self.cell(x, self.hidden)
        else:
            self.hidden, self.memory = self.cell(x, (self.hidden, self.memory))
        hidden: Tensor = self.hidden
        return hidden


def packed_batch(features: int, lengths: tuple[int, ...] = (5, 9, 2, 7)) -> PackedSequence:
    """Random sequences, not sorted by length."""
    return pack_sequence([torch.randn(n, features) for n in lengths], enforce_sorted=False)


def tensors_in(result: Any) -> list[Tensor]:
    """Every tensor of a model's result, in order; of a packed sequence, its data."""
    if isinstance(result, PackedSequence):
        return [result.data]
    if isinstance(result, Tensor):
        return [result]
    return [tensor for item in result for tensor in tensors_in(item)]


@dataclass(frozen=True)
class Case:
    """`build()` makes the model, and `inputs()` a fresh tuple of its arguments."""

    name: str
    build: Callable[[], nn.Module]
    inputs: Callable[[], tuple[Any, ...]]

    def __str__(self) -> str:
        return self.name

    def calibration(self, count: int = 8) -> list[tuple[Any, ...]]:
        return [self.inputs() for _ in range(count)]


CASES = [
    Case("gru", partial(GruClassifier, 20, 32), lambda: (torch.randn(3, 12, 20),)),
    Case("packed", PackedClassifier, lambda: (packed_batch(18),)),
    Case("crnn", partial(Crnn, 16, 32, 24, 40), lambda: (torch.randn(2, 20, 16),)),
    Case("hidden", GruWithHidden, lambda: (torch.randn(1, 1, 22), torch.rand(1, 1, 22) - 0.5)),
    Case("fwfm", partial(Fwfm, rows=200), lambda: (torch.randint(200, (6, 39)),)),
    *(
        Case(
            f"{kind.lower()}-cell-{'buffer' if as_buffer else 'attribute'}",
            partial(StatefulCell, kind, as_buffer, 32),
            lambda: (torch.randn(1, 32),),
        )
        for kind in ("GRU", "LSTM")
        for as_buffer in (False, True)
    ),
]


@torch.no_grad()
def prune_at_random(module: nn.Module, density: float) -> None:
    """Keeps that share of each matrix's blocks, of 16 outputs by 4 inputs, and zeroes the rest."""
    for weight in (one for one in module.parameters() if one.dim() == 2):
        rows, columns = len(weight) // 16, weight.size(1) // 4
        kept = torch.randperm(rows * columns) < density * rows * columns
        weight.view(rows, 16, columns, 4).mul_(kept.view(rows, 1, columns, 1))
