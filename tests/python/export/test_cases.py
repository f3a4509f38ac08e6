"""The six cases, and a model with a loop in Python, as people would deploy them."""

import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

import gate8
from bench.cases import CASES, StatefulCell, packed_batch
from exporting import as_list, assert_agrees
from native import gate8_run

pytestmark = pytest.mark.filterwarnings("error::gate8.QuantizationWarning")

OTHER_SIZES = {
    "gru": lambda: (torch.randn(5, 31, 20),),
    "packed": lambda: (packed_batch(18, (1, 14, 3, 3, 8, 2)),),
    "crnn": lambda: (torch.randn(1, 47, 16),),
    "hidden": lambda: (torch.randn(4, 9, 22), torch.randn(1, 4, 22)),
    "fwfm": lambda: (torch.randint(200, (17, 39)),),
}


def in_scheme(case, scheme):
    module = case.build().eval()
    if scheme == "qat":
        return gate8.convert(gate8.prepare_qat(module, case.calibration(2)))
    if scheme == "float":
        return module
    with warnings.catch_warnings():  # of so little data: the export must agree with any scales
        warnings.simplefilter("ignore", gate8.QuantizationWarning)
        data = case.calibration(2) if scheme == "static" else None
        return gate8.quantize(module, data, scheme=scheme)


@pytest.mark.parametrize("scheme", ["float", "dynamic", "static", "qat"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_case_gives_the_results_of_its_module_from_a_file(case, scheme, tmp_path):
    module = in_scheme(case, scheme)
    gate8.export(module, case.inputs()).save(tmp_path / "net.g8")
    loaded, inputs = gate8.load(tmp_path / "net.g8"), OTHER_SIZES.get(case.name, case.inputs)()
    exact = scheme != "float" and case.name != "fwfm"
    assert_agrees(loaded, module, *inputs, tolerance=0 if exact else 2e-5)
    if scheme != "float":  # a layer whose weight only feeds a call is not in the file itself
        unused = {"field_weights": precisions(module).get("field_weights")}
        assert unused | precisions(loaded) == unused | precisions(module)

    assert bool(loaded.states) == ("cell" in case.name)

    if isinstance(inputs[0], PackedSequence):
        inputs = pad_packed_sequence(inputs[0], batch_first=True)
    for got, wanted in zip(gate8_run(loaded, inputs), as_list(loaded(*inputs)), strict=True):
        assert_array_equal(got, wanted)


def precisions(model):
    return {x.name: (x.scheme, x.weights, x.activations) for x in gate8.report(model).layers}


@pytest.mark.parametrize(("kind", "as_buffer", "rounds"), [("GRU", False, 100), ("LSTM", True, 2)])
def test_a_cell_matches_its_module_over_a_long_stream(kind, as_buffer, rounds, tmp_path):
    frames = torch.randn(1000, 1, 128)
    module = gate8.quantize(StatefulCell(kind, as_buffer), list(frames[:8]))
    exported = gate8.export(module, frames[0])
    stream, pairs = exported.stream(), [(frame, frame.numpy()) for frame in frames]
    for _ in range(rounds):
        assert all(stream(array).tobytes() == module(x).numpy().tobytes() for x, array in pairs)

    (tmp_path / "state").write_bytes(stream.save_state())
    [later] = gate8_run(exported, [frames[:50]], "--stream", "--load-state", tmp_path / "state")
    assert_array_equal(later, torch.stack([module(frame) for frame in frames[:50]]))


class Speller(nn.Module):
    """The g2p_en network. Token 2 ends a word's letters and starts its phones; 3 ends those."""

    def __init__(self, weights):
        super().__init__()
        self.letters, self.encoder = nn.Embedding(29, 256), nn.GRU(256, 256)
        self.phones, self.decoder = nn.Embedding(74, 256), nn.GRUCell(256, 256)
        self.head = nn.Linear(256, 74)
        saved = [weights[key] for key in sorted(weights, key=_saved_order)]
        nn.utils.vector_to_parameters(
            torch.tensor(np.hstack([*map(np.ravel, saved)])), self.parameters()
        )

    def encode(self, letters):
        return self.encoder(self.letters(letters))[1]

    def decode(self, phone, hidden):
        hidden = self.decoder(self.phones(phone), hidden)
        return self.head(hidden).argmax(1), hidden


def _saved_order(key):
    half, _, part = key.partition("_")
    parts = ["emb", "w_ih", "w_hh", "b_ih", "b_hh", "w", "b"]
    return ["enc", "dec", "fc"].index(half), parts.index(part)


def pronounce(encode, decode, word):
    hidden = encode(torch.tensor([*(ord(letter) - ord("a") + 3 for letter in word), 2]))
    phones = [2]
    while phones[-1] != 3 and len(phones) < 25:
        phone, hidden = decode(torch.tensor(phones[-1:]), hidden)
        phones.append(phone.item())
    return phones[1:-1]


def test_an_encoder_and_a_decoder_step_exported_apart_pronounce_as_the_module(data):
    trained = Speller(dict(np.load(data / "g2p/checkpoint20.npz")))
    module = gate8.quantize(trained)
    encoder = gate8.export(module, torch.tensor([2]), method="encode")
    decoder = gate8.export(module, (torch.tensor([2]), torch.zeros(1, 256)), method="decode")
    entries = (line.split() for line in (data / "cmudict/cmudict.dict").read_text().splitlines())
    words = {word: sounds for word, *sounds in entries if word.isascii() and word.isalpha()}
    chosen = list(words)[::500]
    said = [pronounce(encoder, decoder, word) for word in chosen]
    assert said == [pronounce(module.encode, module.decode, word) for word in chosen]
    right_length = [len(x) == len(words[word]) for x, word in zip(said, chosen, strict=True)]
    assert len(chosen) > 200 and np.mean(right_length) > 0.8  # so the weights are the real ones
