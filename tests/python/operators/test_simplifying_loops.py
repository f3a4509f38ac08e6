"""What `g8_simplify` moves out of loops. The reference is the same graph, left as it was."""

from functools import partial
from itertools import count

import numpy as np
import pytest

import gate8
from comparing import assert_same_bits, snr_db
from gate8.graph import Graph
from gate8.graph.loops import Scanned, begin_loop
from loop_graphs import Builder
from node_graphs import floats

WIDTH = 16


class Cells(Builder):
    """Each cell takes a step's input and its states, and returns the next states."""

    def __init__(self):
        super().__init__(WIDTH)
        self.seeds = count()

    def random(self, *shape):
        return floats(*shape, seed=next(self.seeds)) / 4

    def linear(self, x, gates=1, depth=WIDTH):
        return self.op(
            "Linear", x, self.random(gates * WIDTH, depth), "", self.random(gates * WIDTH)
        )

    def parts(self, x, gates):
        return self.op("Split", x, outputs=gates, axis=1)

    def sums(self, x, h, gates=1):
        return self.op("Add", self.linear(x, gates), self.linear(h, gates))

    def rnn(self, x, h, function="Tanh"):
        return [self.op(function, self.op("Add", self.random(1, WIDTH), self.sums(x, h)))]

    def lstm_gates(self, sums, c):
        o, g, i, f = sums
        kept = self.op("Mul", c, self.op("Sigmoid", self.op("Add", f, 1.0)))
        c = self.op("Add", self.op("Mul", self.op("Sigmoid", i), self.op("Tanh", g)), kept)
        return [self.op("Mul", self.op("Tanh", c), self.op("Sigmoid", o)), c]

    def lstm(self, x, h, c):
        return self.lstm_gates(self.parts(self.sums(x, h, 4), 4), c)

    def lstm_by_gate(self, x, h, c):
        return self.lstm_gates([self.sums(x, h) for _ in range(4)], c)

    def lstm_joined(self, x, h, c):
        sums = self.linear(self.op("Concat", h, x, axis=-1), 4, 2 * WIDTH)
        return self.lstm_gates(self.parts(sums, 4), c)

    def lstm_normalized(self, x, h, c):
        sums = self.op("LayerNormalization", self.sums(x, h, 4), self.random(4 * WIDTH) + 1)
        return self.lstm_gates(self.parts(sums, 4), c)

    def gru(self, x, h):
        """As Keras writes it."""
        given, own = self.parts(self.linear(x, 3), 3), self.linear(h, 3)
        own = [self.op("Slice", own, [k * WIDTH], [(k + 1) * WIDTH], [-1]) for k in range(3)]
        z, r = (self.op("Sigmoid", self.op("Add", given[k], own[k])) for k in range(2))
        n = self.op("Tanh", self.op("Add", given[2], self.op("Mul", r, own[2])))
        return [self.op("Add", self.op("Mul", z, h), self.op("Mul", self.op("Sub", 1.0, z), n))]

    def gru_of_the_paper(self, x, h):
        """Resets before the product, and its update gate weighs the candidate."""
        z, r = (self.op("Sigmoid", part) for part in self.parts(self.sums(x, h, 2), 2))
        n = self.op("Tanh", self.sums(x, self.op("Mul", h, r)))
        return [self.op("Add", h, self.op("Mul", z, self.op("Sub", n, h)))]

    def gru_cell(self, x, h):
        first, second = ([self.random(3 * WIDTH, WIDTH), "", "", "", ""] for _ in range(2))
        return [self.op("GRUCell", x, "", h, "", *first, *second)]

    def two_cells(self, x, first, second, c):
        [first] = self.gru(self.op("Softmax", x, axis=1), first)
        second, c = self.lstm(self.op("Relu", self.linear(first)), second, c)
        return [first, second, c]

    def coupled(self, x, first, second):
        return [*self.rnn(second, first), *self.rnn(self.op("Add", x, first), second)]


def looped(cell, states, reverse=False, every_state=False, limit=None):
    b = Cells()
    initial = [b.op("Add", b.zeros(WIDTH), b.random(WIDTH)) for _ in range(states)]
    most = "" if limit is None else b.value(limit)
    loop = begin_loop(b, initial, [Scanned("x", 1, reverse)], limit=most)
    following = cell(b, loop.slices[0], *loop.current)
    items = following if every_state else [b.linear(following[0])]
    end = loop.end(following, [Scanned(item, 1) for item in items])
    return b.finish(*end.stacks, *end.final)


def layers_of(engine):
    """The products' operators, in order, with brackets round a loop's."""
    marks = {"LoopBegin": "[", "LoopEnd": "]"}
    nodes = [node for node in Graph.of(engine).nodes if node.op in marks or any(node.products())]
    return " ".join(marks.get(node.op, node.op) for node in nodes)


def assert_simplifies(graph, layers, least_db=110):
    simplified, plain = graph.build(simplify=True), graph.build()
    assert layers_of(simplified) == layers
    for x in (floats(3, 11, WIDTH), floats(1, 1, WIDTH)):
        assert snr_db(plain.run(x), simplified.run(x)) > least_db


PLAIN = {
    "tanh": (Cells.rnn, 1, "RNN"),
    "relu": (partial(Cells.rnn, function="Relu"), 1, "RNN"),
    "lstm": (Cells.lstm, 2, "LSTM"),
    "by gate": (Cells.lstm_by_gate, 2, "LSTM"),
    "joined": (Cells.lstm_joined, 2, "LSTM"),
    "gru": (Cells.gru, 1, "GRU"),
    "paper": (Cells.gru_of_the_paper, 1, "GRU"),
    "cell": (Cells.gru_cell, 1, "GRU"),
}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", PLAIN)
def test_a_plain_cell_becomes_its_layer(name, reverse):
    cell, states, layer = PLAIN[name]
    assert_simplifies(looped(cell, states, reverse), f"{layer} Linear")


@pytest.mark.parametrize("bits", [4, 8, 16])
@pytest.mark.parametrize("name", ["lstm", "by gate", "paper"])
def test_a_quantized_cell_keeps_its_integers(name, bits):
    cell, states, layer = PLAIN[name]
    small = gate8.quantize(gate8.Model(looped(cell, states).build()), weights=bits, activations=16)
    assert_simplifies(Graph.of(small.engine), f"{layer} Linear", 60)


def test_a_joined_row_is_split_only_if_its_scale_is_static():
    model = gate8.Model(looped(Cells.lstm_joined, 2).build())
    static = gate8.quantize(model, [floats(8, 20, WIDTH)], activations=16)
    assert_simplifies(Graph.of(static.engine), "LSTM Linear", 60)
    assert_simplifies(Graph.of(gate8.quantize(model).engine), "[ Linear ] Linear")


def test_cells_in_one_body_become_a_layer_each():
    graph = looped(Cells.two_cells, 3)
    graph.outputs = graph.outputs[1:]
    assert_simplifies(graph, "GRU Linear LSTM")


@pytest.mark.parametrize(
    ("graph", "layers"),
    [
        (looped(Cells.lstm_normalized, 2), "Linear [ Linear ] Linear"),
        (looped(Cells.lstm, 2, every_state=True), "Linear [ Linear ]"),
        (looped(Cells.gru, 1, limit=4), "Linear [ Linear Linear ]"),
        (looped(Cells.coupled, 2), "[ Linear Linear Linear Linear ] Linear"),
    ],
    ids=["layer norm", "cell state is read", "stops early", "coupled"],
)
def test_any_other_body_keeps_only_the_products_that_must_wait(graph, layers):
    simplified, x = graph.build(simplify=True), floats(3, 11, WIDTH)
    assert layers_of(simplified) == layers
    assert_same_bits(simplified.run(x), graph.build().run(x))


def test_an_input_product_made_before_the_loop_joins_the_layer():
    b = Cells()
    loop = begin_loop(b, [b.zeros(WIDTH)] * 2, [Scanned(b.linear("x", 4), 1)])
    sums = b.op("Add", loop.slices[0], b.linear(loop.current[0], 4))
    following = b.lstm_gates(b.parts(sums, 4), loop.current[1])
    assert_simplifies(b.finish(loop.end(following, [Scanned(following[0])]).stacks[0]), "LSTM")


def test_a_loop_that_carries_nothing_needed_goes_away():
    b = Cells()
    loop = begin_loop(b, [b.zeros(WIDTH)], [Scanned("x", 1)])
    scale = b.linear(b.op("ReduceMean", "x", [1], keepdims=0))
    halves = b.op("Split", b.op("Mul", b.linear(loop.slices[0]), scale), outputs=2, axis=1)
    item = b.op("Unsqueeze", b.op("Concat", *halves[::-1], axis=1), np.array([0]))
    end = loop.end([b.linear(loop.current[0])], [Scanned(item, -1, reverse=True)])
    assert_simplifies(b.finish(end.stacks[0]), "Linear Linear")
