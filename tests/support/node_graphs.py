"""Graphs written node by node, and a way to run them in which no pass can join two nodes."""

import numpy as np

from gate8.graph import Graph, Node, Port


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def run_op(op, *inputs, outputs=1, **attributes):
    """One operator's result. Arrays are the graph's inputs, all else constants; None is absent."""
    example = ExampleGraph()
    given = [example.input(x) if isinstance(x, np.ndarray) else x for x in inputs]
    results = example.node(op, *given, outputs=outputs, **attributes)
    arrays = example.run(*np.atleast_1d(results))
    return arrays[0] if outputs == 1 else arrays


class ExampleGraph:
    """A graph with example inputs. Values are names; anything else becomes a constant."""

    def __init__(self, free=False):
        self.graph, self.feed, self.free, self.guard = Graph(), {}, free, ""

    def input(self, array):
        name = f"x{len(self.feed)}"
        self.feed[name] = array
        shape = (None,) * array.ndim if self.free else array.shape
        self.graph.inputs.append(Port(name, array.dtype.name, shape))
        return name

    def value(self, given):
        if given is None or isinstance(given, str):
            return given or ""
        array = np.asarray(given)
        if not isinstance(given, np.ndarray) and array.dtype == np.float64:
            array = array.astype(np.float32 if array.size else np.int64)
        name = f"c{len(self.graph.constants)}"
        self.graph.constants[name] = array
        return name

    def node(self, op, *inputs, outputs=1, **attributes):
        name = f"{op}{len(self.graph.nodes)}"
        results = [f"{name}.{index}" for index in range(outputs)]
        values = [self.value(x) for x in inputs]
        self.graph.nodes.append(Node(op, values, results, attributes, name, self.guard))
        return results[0] if outputs == 1 else results

    def build(self, *results, simplify=False):
        """The engine whose outputs are these values."""
        values = self.apart()
        self.graph.outputs = [
            Port(f"y{index}", values[name].dtype.name, value=str(name))
            for index, name in enumerate(results)
        ]
        return self.graph.build(simplify=simplify)

    def run(self, *results, simplify=False):
        return self.build(*results, simplify=simplify).run(*self.feed.values())

    def apart(self):
        """Every value, from running each node as a graph of its own."""
        values = {**self.graph.constants, **self.feed}
        for node in self.graph.nodes:
            if not node.guard or values.get(node.guard, False):
                values.update(zip(node.outputs, self._alone(node, values), strict=True))
        return values

    def _alone(self, node, values):
        inputs = [name if name in values else "" for name in node.inputs]
        fed = [name for name in dict.fromkeys(inputs) if name and name not in self.graph.constants]
        graph = Graph(
            [Port(name, values[name].dtype.name) for name in fed],
            [Port(name, _dtype_of(node, name, values)) for name in node.outputs],
            constants=self.graph.constants,
            nodes=[Node(node.op, inputs, node.outputs, node.attributes, node.name)],
        )
        return graph.build().run(*(values[name] for name in fed))


_CASTS = {1: "float32", 2: "uint8", 3: "int8", 6: "int32", 7: "int64", 9: "bool"}


def _dtype_of(node, output, values):
    if node.op == "Cast":
        return _CASTS[node.attributes["to"]]
    if node.op.startswith(("Equal", "Less", "Greater", "Is")):
        return "bool"
    ranks = node.op in ("TopK", "MaxPool") and output != node.outputs[0]
    if ranks or node.op in ("Shape", "Size", "ArgMax", "ArgMin"):
        return "int64"
    present = [name for name in node.inputs if name in values]
    return values[present[-1 if node.op in ("Where", "If", "OneHot") else 0]].dtype.name
