"""Small graphs of each layer in each precision, made with NumPy alone.

They make up the pinned files in tests/files, and seed the fuzzer. Run this file to write the pinned
file of a new format version; never rewrite one that has been released.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import gate8
from gate8.graph import Graph, Int4, Node, Port

PINNED = Path(__file__).parents[1] / "files"
WIDTH, TOKENS = 8, 12


@dataclass(frozen=True)
class Precision:
    weights: int
    activations: int
    static: bool = False
    balanced: bool = False


PRECISIONS = {
    "float": Precision(32, 32),
    "dynamic": Precision(8, 8),
    "static": Precision(8, 8, static=True, balanced=True),
    "int4": Precision(4, 8),
    "int16": Precision(16, 16),
    "mixed": Precision(8, 16, static=True),
    "weight_only": Precision(8, 32),
}


def block_mask(random, shape, density):
    """True in about that share of a weight's blocks of 16 outputs by 4 inputs."""
    outputs, inputs = shape[0], int(np.prod(shape[1:]))
    kept = random.random((-(-outputs // 16), -(-inputs // 4))) < density
    return kept.repeat(16, 0).repeat(4, 1)[:outputs, :inputs].reshape(shape)


class Builder:
    """Adds layers with seeded weights to one graph."""

    def __init__(self):
        self.graph = Graph(
            [
                Port("x", "float32", ("batch", "steps", WIDTH), example=(2, 5, WIDTH)),
                Port("tokens", "int64", ("batch", "steps"), example=(2, 5)),
                Port("lengths", "int64", ("batch",), optional=True, example=(2,)),
            ]
        )
        self.random = np.random.default_rng(0)
        self.precision = PRECISIONS["float"]
        self.prefix = ""

    def constant(self, value):
        name = f"c{len(self.graph.constants)}"
        self.graph.constants[name] = value
        return name

    def floats(self, shape, low=-0.5, high=0.5):
        return self.constant(self.random.uniform(low, high, shape).astype(np.float32))

    def node(self, op, inputs, outputs=1, guard="", **attributes):
        name = f"{self.prefix}{op.lower()}{len(self.graph.nodes)}"
        results = [f"{name}.{index}" for index in range(outputs)]
        self.graph.nodes.append(Node(op, list(inputs), results, attributes, name, guard))
        return results[0] if outputs == 1 else results

    def layer(self, op, inputs, outputs=1, **attributes):
        return self.node(op, inputs, outputs, activations=self.precision.activations, **attributes)

    def product(self, *shape, bias=True, depth=None, density=1):
        """The slots of one product. `depth` is 0 for a table, whose rows are not summed."""
        bits, channels = self.precision.weights, shape[0]
        depth = int(np.prod(shape[1:])) if depth is None else depth
        slots = ["", "", self.floats(channels) if bias else "", "", ""]
        if bits == 32:
            return [self.floats(shape), *slots[1:]]
        most = {4: 7, 8: 127, 16: 127 * 256}[bits]
        weight = self.random.integers(-most, most + 1, shape).astype(f"int{max(bits, 8)}")
        if density < 1:
            weight *= block_mask(self.random, shape, density)
        if bits == 4:
            halves = weight.ravel().view(np.uint8) & 15
            weight = Int4(halves[::2] | halves[1::2] << 4, shape)
        slots[:2] = self.constant(weight), self.floats(channels, 0.3 / most, 0.5 / most)
        if self.precision.static and depth:
            quantizer = [0.02, -3] if self.precision.activations == 8 else [1e-4, 0]
            slots[3] = self.constant(np.array(quantizer, np.float32))
        if self.precision.balanced and depth:
            slots[4] = self.floats(depth, 0.5, 1.5)
        return slots

    def recurrent_products(self, gates, projected=False):
        third = self.product(WIDTH, WIDTH, bias=False) if projected else [""] * 5
        return [*self.product(gates * WIDTH, WIDTH), *self.product(gates * WIDTH, WIDTH), *third]

    def state(self, name, following, initial=""):
        port = Port(name, "float32", ("batch", WIDTH), next=following, initial=initial)
        self.graph.states.append(port)

    def output(self, name, value, dtype="float32"):
        self.graph.outputs.append(Port(name, dtype, value=value))


def linear(b):
    return b.layer("Linear", ["x", *b.product(6, WIDTH)])


def conv(b):
    x = b.node("Transpose", ["x"], perm=[0, 2, 1])
    y = b.layer("Conv", [x, *b.product(4, 3, WIDTH)], pads=[2, 0], pad_mode="edge")
    return b.node("Relu", [y])


def conv_2d(b):
    x = b.node("Unsqueeze", ["x", b.constant(np.array([1]))])
    return b.layer("Conv", [x, *b.product(2, 3, 3, 1)], pads=[1, 1, 1, 1], strides=[1, 2])


def depthwise(b):
    x = b.node("Transpose", ["x"], perm=[0, 2, 1])
    return b.layer("Conv", [x, *b.product(WIDTH, 3, 1, depth=0)], pads=[1, 1], group=WIDTH)


def conv_transpose(b):
    x = b.node("Transpose", ["x"], perm=[0, 2, 1])
    return b.layer("ConvTranspose", [x, *b.product(2, 3, WIDTH, depth=WIDTH)], strides=[2])


def gru(b):
    products = [*b.recurrent_products(3), *b.recurrent_products(3)]
    inputs = ["x", "lengths", "", "", *products]
    return b.layer("GRU", inputs, batch_first=1, direction="bidirectional")


def lstm(b):
    inputs = ["x", "lengths", "", "", *b.recurrent_products(4, projected=True)]
    return b.layer("LSTM", inputs, 3, batch_first=1)[2]


def rnn(b):
    inputs = ["x", "", "", "", *b.recurrent_products(1)]
    return b.layer("RNN", inputs, batch_first=1, direction="reverse", nonlinearity="relu")


def cells(b):
    first, second, third, cell = (f"{b.prefix}{name}" for name in ("gru", "rnn", "lstm", "cell"))
    x = b.node("Gather", ["x", b.constant(np.array(0, np.int32))], axis=1)
    x = b.layer("GRUCell", [x, "", first, "", *b.recurrent_products(3)])
    b.state(first, x, initial=b.floats((1, WIDTH)))
    x = b.layer("RNNCell", [x, "", second, "", *b.recurrent_products(1)])
    b.state(second, x)
    x, next_cell = b.layer("LSTMCell", [x, "", third, cell, *b.recurrent_products(4)], 2)
    b.state(third, x)
    b.state(cell, next_cell)
    return x


def embedding(b):
    return b.layer("Embedding", ["tokens", *b.product(TOKENS, 4, bias=False, depth=0)])


# The embedding is last, so that a bad token fails a run after the new state has been computed.
LAYERS = [linear, conv, conv_2d, depthwise, conv_transpose, gru, lstm, rnn, cells, embedding]


def branch(b):
    """Guards, a bool constant, a float attribute and an integer output."""
    shape = b.node("Shape", ["x"])
    steps = b.node("Gather", [shape, b.constant(np.array(1))])
    long = b.node("Greater", [steps, b.constant(np.array(2))])
    short = b.node("Xor", [long, b.constant(np.array(True))])
    halves = b.node("LeakyRelu", ["x"], guard=long, alpha=0.25), b.node("Tanh", ["x"], guard=short)
    b.output("shape", shape, "int64")
    return b.node("If", [long, *halves])


def pruned(b):
    """Wide enough for the sparse kernels, with partial blocks on both edges. It keeps state."""
    wide = b.layer("Linear", ["x", *b.product(70, WIDTH)])
    y = b.layer("Linear", [wide, *b.product(44, 70, density=0.25)])
    y = b.layer("Linear", [y, *b.product(WIDTH, 44)])
    total = f"{b.prefix}total"
    added = b.node("ReduceSum", [y, b.constant(np.array([1]))], keepdims=0)
    b.state(total, b.node("Add", [total, added]))
    return b.graph.states[-1].next


def build(layers=LAYERS, precisions=PRECISIONS):
    """A graph with one output for each layer in each precision."""
    builder = Builder()
    for layer in layers:
        for name in precisions:
            builder.precision, builder.prefix = PRECISIONS[name], f"{name}."
            builder.output(f"{name}.{layer.__name__}", layer(builder))
    return builder


def everything():
    builder = build()
    builder.prefix = ""
    builder.output("branch", branch(builder))
    return builder.graph


def model(layers=LAYERS, precisions=("dynamic",)):
    return gate8.Model(build(layers, precisions).graph.build())


def inputs(batch=2, steps=5, seed=0):
    random = np.random.default_rng(seed)
    return {
        "x": random.standard_normal((batch, steps, WIDTH)).astype(np.float32),
        "tokens": random.integers(0, TOKENS, (batch, steps)),
        "lengths": steps - np.arange(batch) % steps,
    }


def pin(stem, graph):
    """Writes the model, its state after one call, and a second call's inputs and outputs."""
    pinned = gate8.Model(graph.build())
    stream, second = pinned.stream(), inputs(steps=3, seed=1)
    stream.run(inputs())
    pinned.save(PINNED / f"{stem}.g8")
    (PINNED / f"{stem}.state").write_bytes(stream.save_state())
    np.savez_compressed(PINNED / f"{stem}.npz", **second, **stream.run(second))


if __name__ == "__main__":
    pin(sys.argv[1], build([pruned], ["dynamic", "static", "int4", "int16"]).graph)
