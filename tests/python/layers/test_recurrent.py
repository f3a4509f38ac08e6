"""Recurrent layers against the oracle, PyTorch and the promises of docs/reference/numerics.md."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gate8
import oracle
from comparing import assert_same_bits
from products import FLOAT, Precision, floats, generators, layer, precisions, product, spoil

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INPUTS = {"x": "float32", "lengths": "int64", "hidden": "float32", "cell": "float32"}
KINDS = ["GRU", "GRU, reset first", "LSTM", "LSTM, projected", "tanh", "relu"]
kinds = st.sampled_from(KINDS)


@dataclass
class Recurrent:
    kind: str
    products: list  # by direction
    engine: object

    @staticmethod
    def make(rng, kind, precision, direction="forward", sizes=None, suffix="", **attributes):
        kind, _, third = kind.partition(", ")
        inputs, width = sizes or rng.integers(1, 40, 2)
        gates = {"GRU": 3, "LSTM": 4}.get(kind, 1)
        hidden = max(1, width // 2) if third == "projected" else width
        shapes = [(gates * width, inputs), ((gates - (third == "reset first")) * width, hidden)]
        shapes += [(hidden, width)] if third else []
        products = [
            [
                product(rng, shape, precision, bias=i < 2 or gates == 3)
                for i, shape in enumerate(shapes)
            ]
            for _ in range(2 if direction == "bidirectional" else 1)
        ]
        attributes |= {"nonlinearity": kind} if gates == 1 else {}
        attributes |= {} if suffix else {"direction": direction}
        slots = [one for each in products for one in [*each, None][:3]]
        outputs = (3 if kind == "LSTM" else 2) - bool(suffix)
        op = ("RNN" if gates == 1 else kind) + suffix
        return Recurrent(kind, products, layer(op, INPUTS, slots, precision, outputs, **attributes))

    def inputs(self, rng, steps, batch):
        """x, and an initial hidden state and cell that reach past [-1, 1]."""
        first, second = (one.weight.shape for one in self.products[0][:2])
        hidden = floats(rng, len(self.products), batch, second[1])
        cell = floats(rng, len(self.products), batch, first[0] // 4, size=30)
        return floats(rng, steps, batch, first[1]), hidden, cell if self.kind == "LSTM" else None

    def run(self, x, hidden=None, cell=None, lengths=None):
        return [*self.engine.run(x, lengths, hidden, cell), None][:3]


def assert_all_same(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        if other is not None:
            assert_same_bits(one, other)


def pick(arrays, index):
    return [None if array is None else array[index] for array in arrays]


@settings(max_examples=80)
@given(generators, kinds, precisions, st.sampled_from(["forward", "reverse", "bidirectional"]))
def test_a_layer_gives_the_oracles_bits(kernel_set, rng, kind, precision, direction):
    rnn = Recurrent.make(rng, kind, precision, direction)
    x, *state = rnn.inputs(rng, rng.integers(1, 7), rng.choice([1, 2, 5, 9, 19, 70]))
    if x.shape[1] > 4:
        spoil(rng, x), spoil(rng, state[0])
    results = []
    for index, products in enumerate(rnn.products):
        order = slice(None, None, -1 if index or direction == "reverse" else 1)
        y, hidden, cell = oracle.sequence(rnn.kind, products, x[order], *pick(state, index))
        results.append((y[order], hidden, cell))
    y, hidden, cell = zip(*results, strict=True)
    expected = np.concatenate(y, -1), np.stack(hidden), None if cell[0] is None else np.stack(cell)
    assert_all_same(rnn.run(x, *state), expected)


@given(
    generators, st.sampled_from(["GRU", "LSTM"]), st.booleans(), st.booleans(), st.integers(0, 1)
)
def test_a_small_layer_gives_the_same_bits_across_the_batch(
    kernel_set, rng, kind, static, balanced, batch_first
):
    """Without lengths it runs with a sequence to each lane; with them, by rows."""
    precision, sizes = Precision(8, 8, static, balanced), (rng.integers(8, 65), rng.integers(8, 33))
    rnn = Recurrent.make(rng, kind, precision, "bidirectional", sizes, batch_first=batch_first)
    x, *state = rnn.inputs(rng, 5, rng.choice([7, 16, 30, 64, 75]))
    lengths = np.full(x.shape[1], 5)
    x, state[0] = spoil(rng, x).swapaxes(0, batch_first), spoil(rng, state[0])
    assert_all_same(rnn.run(x, *state), rnn.run(x, *state, lengths))


@given(generators, kinds, precisions)
def test_a_cell_is_one_step_of_its_layer(rng, kind, precision):
    cell = Recurrent.make(rng, kind, precision, suffix="Cell")
    x, *state = pick(cell.inputs(rng, 1, 3), 0)
    expected = oracle.step(cell.kind, cell.products[0], x, *state)
    assert_all_same(cell.run(x, *state)[:2], expected)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "GRU, reset first"])
def test_a_float_layer_agrees_with_pytorch(kind):
    rng = np.random.default_rng(0)
    rnn = Recurrent.make(rng, kind, FLOAT, "bidirectional", (10, 22))
    options = {"LSTM, projected": {"proj_size": 11}, "relu": {"nonlinearity": "relu"}}.get(kind, {})
    reference = getattr(torch.nn, rnn.kind, torch.nn.RNN)(10, 22, bidirectional=True, **options)
    for suffix, products in zip(["l0", "l0_reverse"], rnn.products, strict=True):
        for side, one in zip(["ih", "hh", "hr"], products, strict=False):
            getattr(reference, f"weight_{side}_{suffix}").data = torch.tensor(one.weight)
            if one.bias is not None:
                getattr(reference, f"bias_{side}_{suffix}").data = torch.tensor(one.bias)
    x = floats(rng, 30, 4, 10)
    np.testing.assert_allclose(rnn.run(x)[0], reference(torch.tensor(x))[0].detach(), atol=1e-5)


@given(generators, kinds, precisions)
def test_a_sequence_gives_the_same_bits_alone_and_in_any_batch(rng, kind, precision):
    rnn = Recurrent.make(rng, kind, precision, "bidirectional")
    x, *state = rnn.inputs(rng, 9, rng.choice([3, 40, 70]))
    lengths = rng.integers(0, 10, x.shape[1])
    x[np.arange(9)[:, None] >= lengths] = np.nan
    y, *final = rnn.run(x, *state, lengths)
    for row in rng.integers(len(lengths), size=4):
        mine, length = np.s_[:, row : row + 1], lengths[row]
        alone = rnn.run(x[mine][:length], *pick(state, mine))
        assert_all_same([y[mine][:length], *pick(final, mine)], alone)
        assert not y[mine][length:].any()


@given(generators, kinds, precisions)
def test_chunks_of_any_size_give_the_bits_of_the_whole(rng, kind, precision):
    rnn = Recurrent.make(rng, kind, precision)
    x, *state = rnn.inputs(rng, 150, rng.integers(1, 4))
    whole, parts = rnn.run(x, *state), []
    for chunk in np.split(x, np.sort(rng.integers(150, size=5))):
        y, *state = rnn.run(chunk, *state)
        parts.append(y)
    assert_all_same([np.concatenate(parts), *state], whole)


def test_batch_first_changes_only_the_layout():
    plain, turned = (
        Recurrent.make(
            np.random.default_rng(1), "LSTM", Precision(), "bidirectional", batch_first=flag
        )
        for flag in (0, 1)
    )
    x, *state = plain.inputs(np.random.default_rng(2), 5, 3)
    y, *final = turned.run(x.swapaxes(0, 1), *state, [5, 2, 4])
    assert_all_same([y.swapaxes(0, 1), *final], plain.run(x, *state, [5, 2, 4]))


@pytest.mark.parametrize("precision", [FLOAT, Precision()])
def test_silence_takes_the_state_to_exactly_zero(precision):
    rng = np.random.default_rng(0)
    weights = [product(rng, (48, 16), precision, bias=False) for _ in range(2)]
    engine = layer("GRU", INPUTS, weights, precision)
    (y,) = engine.run(np.full((900, 1, 16), 1e-39, np.float32), None, floats(rng, 1, 1, 16), None)
    assert y[0].all()
    assert not y[-1].any()
    assert np.abs(y[y != 0]).min() >= 2.0**-40


@pytest.mark.parametrize(
    ("function", "exact", "error", "limits"),
    [
        (oracle.fast_tanh, np.tanh, 3e-6, (-1, 1)),
        (oracle.tanh, np.tanh, 2e-7, (-1, 1)),
        (oracle.fast_sigmoid, lambda x: 1 / (1 + np.exp(-x)), 2e-6, (0, 1)),
        (oracle.sigmoid, lambda x: 1 / (1 + np.exp(-x)), 2e-7, (0, 1)),
    ],
)
def test_gates_keep_their_stated_error_and_saturate_exactly(function, exact, error, limits):
    near_the_clamp = np.arange(*np.float32([6, 7]).view(np.int32), dtype=np.int32).view(np.float32)
    x = np.concatenate([np.linspace(-100, 100, 500_001), np.linspace(-4, 4, 500_001)])
    x = np.concatenate([x.astype(np.float32), near_the_clamp, -2 * near_the_clamp])
    y = function(x)
    assert np.abs(y - exact(x.astype(np.float64))).max() < error
    assert (y.min(), y.max()) == limits
    assert tuple(function(np.float32([-np.inf, np.inf]))) == limits


def test_wrong_lengths_and_state_are_named():
    rng = np.random.default_rng(0)
    rnn = Recurrent.make(rng, "GRU", Precision(), sizes=(8, 8))
    x, hidden, _ = rnn.inputs(rng, 4, 2)
    with pytest.raises(gate8.Error, match=r"layer.*length 5 .*\[0, 4\]"):
        rnn.run(x, lengths=[4, 5])
    with pytest.raises(
        gate8.Error, match=r"hidden state must have shape \(1, 2, 8\), not \(1, 1, 8\)"
    ):
        rnn.run(x, hidden[:, :1])
