"""The user's side of the pickles and checkpoints in tests/files/pickles.

The pickles name this module, its classes and their attributes: add to it, but rename nothing.
Each output comes straight from a gate8 layer, so its bits are the same on every machine.

With a release installed, `python pinned_models.py FOLDER` writes that release's files.
"""

import pickle
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune

import gate8


class CausalConv(nn.Conv1d):
    def forward(self, x):
        return functional.conv1d(functional.pad(x, (2, 0)), self.weight, self.bias)


class EveryLayer(nn.Module):
    """One of each layer that gate8 swaps, side by side."""

    def __init__(self):
        super().__init__()
        self.on_sequences = nn.ModuleList(
            [
                nn.Linear(8, 8),
                prune.l1_unstructured(nn.Linear(8, 4), "weight", 0.5),
                nn.Conv1d(8, 4, 3),
                nn.Conv1d(8, 8, 3, groups=8, padding="same"),
                CausalConv(8, 4, 3),
                nn.ConvTranspose1d(8, 4, 3, stride=2),
                nn.BatchNorm1d(8),
                nn.SyncBatchNorm(8),
            ]
        )
        self.on_images = nn.ModuleList(
            [nn.Conv2d(8, 4, 2), nn.ConvTranspose2d(8, 2, 2), nn.BatchNorm2d(8)]
        )
        self.on_volumes = nn.BatchNorm3d(8)
        self.gru = nn.GRU(8, 8, num_layers=2)
        self.lstm = nn.LSTM(8, 8, bidirectional=True, proj_size=4)
        self.rnn = nn.RNN(8, 8, nonlinearity="relu", batch_first=True)
        self.gru_cell = nn.GRUCell(8, 8)
        self.lstm_cell = nn.LSTMCell(8, 8)
        self.rnn_cell = nn.RNNCell(8, 8, bias=False)
        self.words = nn.Embedding(10, 8, padding_idx=0)
        self.tied_words = nn.Embedding(10, 8)
        self.tied_words.weight = self.words.weight
        self.bags = nn.EmbeddingBag(10, 8)

    def forward(self, x, tokens):
        images, rows = x.unflatten(2, (2, 4)), x[0]
        return [
            *(layer(x) for layer in self.on_sequences),
            *(layer(images) for layer in self.on_images),
            self.on_volumes(images[:, :, None]),
            *(layer(x)[0] for layer in (self.gru, self.lstm, self.rnn)),
            self.gru_cell(rows),
            *self.lstm_cell(rows),
            self.rnn_cell(rows),
            *(table(tokens) for table in (self.words, self.tied_words, self.bags)),
        ]


class WeightCalls(nn.Module):
    """Passes weights to PyTorch's product functions: bare, a layer's, and computed."""

    def __init__(self):
        super().__init__()
        self.bare = nn.Parameter(torch.randn(8, 8))
        self.fields = nn.Linear(8, 8, bias=False)
        self.words = nn.Embedding(10, 8)

    def forward(self, x, tokens):
        return [
            x @ self.bare.t(),
            torch.einsum("bti,oi->bto", x, self.fields.weight),
            x @ (2 * self.fields.weight).triu(1),
            torch.einsum("btgi,gih->btgh", x.unflatten(2, (2, 4)), self.bare.view(2, 4, 8)),
            functional.linear(self.words(tokens), self.words.weight),
        ]


class Streamed(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(8, 8, batch_first=True)
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.gru(x)[0])


def random_inputs():
    return torch.randn(1, 8, 8), torch.randint(10, (2, 3))


def trained(model, data, **options):
    student = gate8.prepare_qat(model, data, **options)
    optimizer = torch.optim.SGD(student.parameters(), 0.01)
    sum(output.square().mean() for output in student(*data[0])).backward()
    optimizer.step()
    optimizer.zero_grad()
    return student.eval()


MIXED = {"*": {"weights": 16, "activations": 16}, "words": "float"}
FORMS = {
    "dynamic": lambda model, data: gate8.quantize(model),
    "static": gate8.quantize,
    "4bit": lambda model, data: gate8.quantize(model, data, weights=4),
    "mixed": lambda model, data: gate8.quantize(model, data, overrides=MIXED),
    "qat": trained,
    "converted": lambda model, data: gate8.convert(trained(model, data, weights=4)),
}
MODELS = {"layers": EveryLayer, "calls": WeightCalls}


def write_modules(folder):
    for model_name, build in MODELS.items():
        for form_name, form in FORMS.items():
            module = form(build().eval(), [random_inputs() for _ in range(8)])
            inputs = random_inputs()
            with torch.no_grad():
                outputs = [output.clone() for output in module(*inputs)]
            stem = folder / f"{model_name}-{form_name}"
            torch.save(module, f"{stem}.module.pt")
            contents = {"state_dict": module.state_dict(), "inputs": inputs, "outputs": outputs}
            torch.save(contents, f"{stem}.tensors.pt")


def write_model_and_stream(folder):
    x = torch.randn(1, 5, 8)
    model = gate8.export(gate8.quantize(Streamed(), [x]), (x,), carry=True)
    stream = model.stream()
    stream(x)
    for name, runner in (("model", model), ("stream", stream)):
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(runner))
        contents = {"inputs": (x,), "outputs": [torch.from_numpy(runner(x))]}
        torch.save(contents, folder / f"{name}.tensors.pt")


if __name__ == "__main__":
    import pinned_models  # so that the pickles name this module, not __main__

    torch.manual_seed(0)
    pinned_models.write_modules(Path(sys.argv[1]))
    pinned_models.write_model_and_stream(Path(sys.argv[1]))
