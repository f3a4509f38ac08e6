"""Writes the fuzzer's first corpus to a folder: small models that run, and cover every operator."""

import sys
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx.backend.test.case.node import collect_testcases

import gate8
import loop_graphs
import sample_graphs
from gate8.graph import Graph, Node, Port, operators
from gate8.onnx.reader import read

LARGEST_FILE, MOST_PER_OPERATOR = 8192, 5
X = np.ones((2, 4, 3), np.float32)

# Operators that ONNX's tests do not reach, and that take more than floats of one shape.
OTHERS = {
    "AdaptiveAveragePool": ([X], {"output_shape": [2]}),
    "AdaptiveMaxPool": ([X], {"output_shape": [2]}),
    "ConstantOfShape": ([np.array([2, 3])], {}),
    "DFT": ([np.ones((2, 14), np.float32), np.array(14)], {"onesided": 1}),
    "Filterbank": ([X, X[0, 0, :3]], {"bands": [0, 2, 1, 1]}),
    "Frames": ([X, np.array(2), np.array(1)], {}),
    "StreamPad": ([X, np.array([1, 2])], {"axis": 2, "lag": 2, "mode": "reflect"}),
    "Require": ([np.array(True)], {"message": "too long"}),
    "SizeFormula": ([X[0, 0, 0]], {"program": [0, 0, 0, 0, 9, 6, 3]}),
    "OverlapAdd": ([X, np.array(2)], {}),
    "EmbeddingBag": ([np.array([[0, 1], [3, 2]]), X[0]], {"mode": "mean"}),
    "IntegerEinsum": ([X, X], {"equation": "bij,bkj->bik"}),
}


def with_inputs(graph, arrays):
    """Small integers and scalars become constants, since they decide shapes."""
    ports, inputs = [], []
    makes_shape = any(node.op in ("Range", "ConstantOfShape") for node in graph.nodes)
    for port, array in zip(graph.inputs, map(np.asarray, arrays), strict=True):
        if makes_shape or (inputs and (array.dtype.kind != "f" or array.ndim < 2)):
            graph.constants[port.value] = array.astype(port.dtype)
        else:
            ports.append(replace(port, shape=array.shape, example=array.shape))
            inputs.append(array)
    graph.inputs = ports
    return graph, inputs


def single_nodes():
    for name, operator in operators().items():
        arrays, attributes = OTHERS.get(name, ([X] * operator.inputs, {}))
        ports = [Port(f"x{index}", array.dtype.name) for index, array in enumerate(arrays)]
        node = Node(name, [port.name for port in ports], ["y"], attributes)
        result = Port("y", {"Require": "bool", "SizeFormula": "int64"}.get(name, "float32"))
        graph, inputs = with_inputs(Graph(ports, [result], nodes=[node]), arrays)
        if name == "EmbeddingBag":
            graph.constants["x1"] = inputs.pop()
            graph.inputs.pop()
        yield name, graph, inputs


def onnx_tests():
    for case in collect_testcases(None):
        arrays = case.data_sets[0][0] if case.data_sets else [None]
        if all(isinstance(array, np.ndarray | np.generic) and array.size < 999 for array in arrays):
            with suppress(gate8.Error, ValueError):
                yield case.name, *with_inputs(read(case.model, None, None), arrays)


def layers():
    builders = {"branch": sample_graphs.build([])}
    builders["branch"].output("y", sample_graphs.branch(builders["branch"]))
    for layer in [*sample_graphs.LAYERS, sample_graphs.pruned, fusable, region]:
        for name in sample_graphs.PRECISIONS:
            builders[f"{name}_{layer.__name__}"] = sample_graphs.build([layer], [name])
    for name, builder in builders.items():
        yield name, builder.graph, list(sample_graphs.inputs().values())
    for name, example in loop_graphs.EXAMPLES.items():
        yield f"loop_{name}", example.graph(), [sample_graphs.inputs()["x"]]


def as_stream(graph):
    """With a batch of one on the first axis, which run_streams may or may not be able to join."""

    def narrowed(port):
        if not port.shape:
            return port
        example = port.example and (1, *port.example[1:])
        return replace(port, shape=("batch", *port.shape[1:]), example=example)

    return replace(graph, inputs=list(map(narrowed, graph.inputs)))


def with_free_time(graph, axis):
    """With one axis of every input free, for the streaming pass to take as time."""

    def widened(port):
        if len(port.shape or ()) <= axis:
            return port
        return replace(port, shape=(*port.shape[:axis], "time", *port.shape[axis + 1 :]))

    outputs = [replace(port, shape=None) for port in graph.outputs]
    return replace(graph, inputs=list(map(widened, graph.inputs)), outputs=outputs)


def save_for_carry(graph, folder, name):
    """The forms that stream, before and after the pass."""
    for axis in (1, 2):
        with suppress(gate8.Error):
            clips = gate8.Model(with_free_time(graph, axis).build())
            streams = gate8.load(clips.to_bytes(), carry=True)
            if streams.states:
                clips.save(folder / f"{name}_time_{axis}.g8")
                streams.save(folder / f"{name}_carried_{axis}.g8")


def fusable(b):
    """A convolution with all that its epilogue can take in, and a chain of arithmetic."""
    statistics = [b.floats(2, 0.5, 1.5) for _ in range(4)]
    y = b.node("BatchNormalization", [sample_graphs.conv_2d(b), *statistics])
    y = b.node("Transpose", [b.node("PRelu", [y, b.floats((2, 1, 1))])], perm=[0, 2, 3, 1])
    return b.node("Mul", [y, b.node("Sigmoid", [b.node("Add", [y, b.floats(2)])])])


def region(b):
    """Each kind of node through which the channels stay last."""
    y = b.node("Pad", [sample_graphs.conv_2d(b), b.constant(np.array([0, 0, 1, 0] * 2))])
    first, second = b.node("Split", [y], outputs=2, axis=1)
    y = b.node("Concat", [b.node("Mul", [first, second]), y], axis=1)
    y = b.node("Slice", [y, *(b.constant(np.array([at])) for at in (1, 3, 1))])
    return b.layer("Conv", [b.node("Add", [y, b.floats((2, 1, 1))]), *b.product(2, 1, 1, 2)])


def malformed():
    """Odd models that load, and over which the passes must not read out of bounds."""
    x, y = Port("x", "float32", (1, "time"), example=(1, 4)), Port("y", "float32")
    nodes = [Node("Require", ["nothing"], ["checked"]), Node("Relu", ["x"], ["y"])]
    yield "empty_condition", Graph([x], [y], constants={"nothing": np.zeros(0, bool)}, nodes=nodes)
    nodes = [Node("Shape", ["x"], ["shape"], {"end": 1}), Node("Expand", ["shape"] * 2, ["ones"])]
    yield "shape_as_data", Graph([x], [y], nodes=[*nodes, Node("Relu", ["x"], ["y"])])


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, graph in malformed():
        gate8.Model(graph.build()).save(folder / f"{name}.g8")
    seen, covered = Counter(), set()
    for source in layers, onnx_tests, single_nodes:
        for name, graph, inputs in source():
            kind = frozenset(node.op for node in graph.nodes)
            settings = kind, str([node.attributes for node in graph.nodes])
            novel = not seen[settings] and seen[kind] < MOST_PER_OPERATOR
            if source is layers or (novel and source is onnx_tests) or not kind <= covered:
                with suppress(gate8.Error):
                    model = gate8.Model(graph.build())
                    model.engine.run(*inputs)
                    if len(model.to_bytes()) <= LARGEST_FILE:
                        (folder / f"{name}.g8").write_bytes(model.to_bytes())
                        if kind - covered or source is layers:
                            gate8.Model(as_stream(graph).build()).save(folder / f"{name}_stream.g8")
                            save_for_carry(graph, folder, name)
                        seen.update([kind, settings])
                        covered |= kind
    if missing := set(operators()) - covered:
        sys.exit(f"no seed runs {', '.join(sorted(missing))}: add to OTHERS in {__file__}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]))
