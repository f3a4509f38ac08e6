"""Small float models made straight from graphs, and data for them."""

import numpy as np

import gate8
from gate8.graph import Graph, Node, Port, Slot


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def chain(*weights, bias=True):
    """Linear layers "fc0", "fc1", ... in a row. Layers given one array share it."""
    graph = Graph([Port("x", "float32", (None, weights[0].shape[1]))])
    value = "x"
    for index, weight in enumerate(weights):
        first = next(place for place, other in enumerate(weights) if other is weight)
        graph.constants[f"w{first}"] = weight
        graph.constants[f"b{first}"] = normal(len(weight), seed=first) / 10
        inputs = [value, f"w{first}", "", f"b{first}" if bias else ""]
        value = f"y{index}"
        graph.nodes.append(Node("Linear", inputs, [value], name=f"fc{index}"))
    graph.outputs.append(Port("y", "float32", value=value))
    return gate8.Model(graph.build())


def streaming_gru(width=16):
    """A GRU cell "cell" whose hidden state is the model's state, and a Linear layer "head"."""
    weights = {"wi": normal(3 * width, width), "wh": normal(3 * width, width, seed=1)}
    weights["wo"] = normal(width, width, seed=2)
    inputs = ["x", "", "h", "", "wi", *[""] * (len(Slot) - 1), "wh"]
    graph = Graph(
        [Port("x", "float32", (1, width))],
        [Port("y", "float32")],
        [Port("h", "float32", (1, width), next="next")],
        {name: weight / np.float32(width**0.5) for name, weight in weights.items()},
        [
            Node("GRUCell", inputs, ["next"], name="cell"),
            Node("Linear", ["next", "wo"], ["y"], name="head"),
        ],
    )
    return gate8.Model(graph.build())


def slots_of(model, node=0):
    """The constants of a node's first product, by `Slot`; None where there is none."""
    graph = Graph.of(model.engine)
    _, names = next(graph.nodes[node].products())
    return [graph.constants.get(name) for name in names]
