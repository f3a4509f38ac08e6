"""A graph that is fused at load gives the bits of its nodes, run one at a time."""

from functools import partial

import numpy as np
import pytest

import gate8
from bench.published import NETWORKS
from comparing import assert_same_bits
from gate8.graph import Graph, Port, operators
from node_graphs import Sketch, floats


def assert_fusing_changes_nothing(sketch, *results):
    apart = sketch.apart()
    for name, fused in zip(results, sketch.run(*results), strict=True):
        assert_same_bits(fused, apart[name])


def move(sketch, random, name, shape):
    """Applies a random moving operator, or now and then one that ends the web."""
    axis = int(random.integers(len(shape)))
    size = shape[axis]
    start = int(random.integers(size))
    ends = [start], [size], [axis], [int(random.integers(1, 3))]
    pads = random.integers(0, 3, 2).tolist(), random.choice([None, 0.5]), [axis]
    mode = str(random.choice(["constant", "reflect", "edge"]))
    choices = [
        lambda: sketch.node("Transpose", name, perm=random.permutation(len(shape)).tolist()),
        lambda: sketch.node("Slice", name, *ends),
        lambda: sketch.node("Slice", name, [-1], [-size - 1], [axis], [-1]),
        lambda: sketch.node("Pad", name, *pads, mode=mode),
        lambda: sketch.node("Concat", name, sketch.node("Neg", name), axis=axis),
        lambda: sketch.node("Concat", floats(*shape), name, axis=axis),
        lambda: sketch.node("Gather", name, random.integers(-size, size, 5), axis=axis),
        lambda: sketch.node("ScatterND", name, [[-1]], sketch.input(floats(1, *shape[1:]))),
        lambda: sketch.node("ScatterND", name, [[0]], floats(1, *shape[1:]), reduction="add"),
        lambda: sketch.node("Reshape", name, random.permutation(shape)),
        lambda: sketch.node("Split", name, [start, size - start], outputs=2, axis=axis)[1],
        lambda: sketch.node("Tile", name, [1 + (at == axis) for at in range(len(shape))]),
        lambda: sketch.node("Abs", name),
    ]
    return choices[random.integers(len(choices))]()


@pytest.mark.parametrize("seed", range(60))
def test_webs_of_moving_nodes(seed):
    random, sketch = np.random.default_rng(seed), Sketch()
    names = [sketch.input(floats(*random.integers(1, 10, random.integers(1, 5))))]
    for _ in range(12):
        name = str(random.choice(names[-2:]))
        names.append(move(sketch, random, name, sketch.apart()[name].shape))
    assert_fusing_changes_nothing(sketch, names[-1], *random.choice(names, 3))


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("seed", range(30))
def test_chains_of_arithmetic(seed, free):
    unary = ["Neg", "Relu", "Abs", "Tanh", "Sigmoid", "Gelu", "Mish", "Round", "HardSwish"]
    binary = ["Add", "Sub", "Mul", "Div", "Max", "PRelu"]
    random, sketch = np.random.default_rng(seed), Sketch(free)
    full = np.array([2, random.choice([3, 90]), random.choice([5, 33, 1100])])
    names = [sketch.input(floats(*np.where(random.random(3) < 0.6, full, 1))) for _ in range(10)]
    for _ in range(25):
        last, other = names[-1], str(random.choice(names))
        choices = [
            (random.choice(unary), last),
            (random.choice(binary), last, other),
            (random.choice(binary), other, last),
            (random.choice(binary), 1.5, last),
            ("Pow", last, 2.0),
            ("Clip", last, None, 3.0),
        ]
        op, *inputs = choices[random.integers(len(choices))]
        names.append(sketch.node(str(op), *inputs))
    assert_fusing_changes_nothing(sketch, names[-1], str(random.choice(names)))


def test_integer_arithmetic_stays_integer():
    sketch = Sketch(free=True)
    whole = sketch.node("Cast", sketch.input(floats(9) * 100), to=7)
    quotient = sketch.node("Div", sketch.node("Mul", whole, whole), 7)
    mean = sketch.node("ReduceMean", sketch.node("Mul", quotient, quotient))
    assert_fusing_changes_nothing(sketch, mean)


def per_channel(sketch, op, y, spatial):
    return sketch.node(op, y, floats(8, *[1] * spatial))


EPILOGUES = {
    "norm": lambda s, y, _: s.node("BatchNormalization", y, *abs(floats(4, 8))),
    "scale": lambda s, y, spatial: per_channel(s, "Mul", y, spatial),
    "shift": lambda s, y, spatial: per_channel(s, "Add", y, spatial),
    "position": lambda s, y, _: s.node("Add", y, floats(8)),
    "relu": lambda s, y, _: s.node("Relu", y),
    "leaky": lambda s, y, _: s.node("LeakyRelu", y, alpha=0.3),
    "prelu": lambda s, y, spatial: per_channel(s, "PRelu", y, spatial),
    "last": lambda s, y, spatial: s.node("Transpose", y, perm=[0, *range(2, 2 + spatial), 1]),
    "conv": lambda s, y, spatial: s.node("Conv", y, floats(8, *[3] * spatial, 8)),
}


@pytest.mark.parametrize(
    ("op", "spatial", "group"), [("Conv", 1, 1), ("Conv", 2, 8), ("ConvTranspose", 2, 2)]
)
@pytest.mark.parametrize(
    "tail",
    [
        "norm relu last",
        "scale shift prelu",
        "shift leaky conv conv",
        "relu norm",
        "position",
        "scale",
    ],
)
def test_what_surrounds_a_convolution(op, spatial, group, tail):
    sketch = Sketch(free=True)
    x = floats(2, *[8] * spatial, 8)
    x[1, 0] = np.nan
    y = sketch.node("Transpose", sketch.input(x), perm=[0, 1 + spatial, *range(1, 1 + spatial)])
    weight = floats(8, *[3] * spatial, 8 // group)
    y = sketch.node(op, y, weight, None, floats(8), group=group, pads=[1] * 2 * spatial)
    for name in tail.split():
        y = EPILOGUES[name](sketch, y, spatial)
    assert_fusing_changes_nothing(sketch, y)


def follow(sketch, random, name, twin, shape):
    """Applies a random operator that may stand between convolutions. `twin` has the same shape."""
    rank, axis = len(shape), int(random.integers(-len(shape), len(shape)))
    size, pads = shape[axis], random.integers(0, 2, 2 * rank).tolist()
    along = [size, *[1] * (rank - 1 - axis % rank)]
    cast_like = partial(sketch.node, "CastLike", floats(3))
    choices = [
        lambda: sketch.node("Add", name, twin),
        lambda: sketch.node("Mul", floats(*along), name),
        lambda: sketch.node("Clip", name, None, 0.5),
        lambda: sketch.node("CastLike", name, floats(1, 1, 1, 1, 2)),
        lambda: sketch.node("Where", sketch.node("Less", name, 0.0), twin, name),
        lambda: sketch.node("Slice", name, [size // 3], [size], [axis]),
        lambda: sketch.node("Slice", name, [0, shape[1] // 2], [9, 99]),
        lambda: sketch.node("Pad", name, pads, mode="edge"),
        lambda: sketch.node("Pad", name, [2, 0], 0.5, [axis]),
        lambda: sketch.node("Concat", name, twin, axis=axis),
        lambda: sketch.node("Split", name, [size // 2, -(-size // 2)], outputs=2, axis=axis)[1],
    ]
    needs_the_layout = [
        lambda: sketch.node("Add", name, floats(*shape[1:])),
        lambda: sketch.node("Add", name, sketch.input(floats(*shape))),
        lambda: sketch.node("Concat", name, floats(*shape), axis=axis),
        lambda: sketch.node("Softmax", name, axis=axis),
        lambda: sketch.node("Add", name, sketch.node("Slice", cast_like(name), [1], [2], [0])),
    ]
    chosen = needs_the_layout if random.random() < 0.1 else choices
    return chosen[random.integers(len(chosen))]()


@pytest.mark.parametrize("seed", range(80))
def test_what_lies_between_convolutions(seed):
    random, sketch = np.random.default_rng(seed), Sketch(free=seed % 4 > 0)
    spatial = int(random.integers(1, 3))
    last, back = [0, *range(2, 2 + spatial), 1], [0, 1 + spatial, *range(1, 1 + spatial)]
    y = sketch.input(floats(2, *random.choice([1, 3, 5], 1 + spatial)))

    def cross_an_end(y, perm):
        if random.random() < 0.3:
            return sketch.node("Transpose", y, perm=perm)
        weight = floats(random.choice([1, 4, 6]), *[3] * spatial, sketch.apart()[y].shape[1])
        op = str(random.choice(["Conv", "ConvTranspose"]))
        return sketch.node(op, y, weight, pads=[1] * 2 * spatial)

    for _ in range(2):
        y = cross_an_end(y, back)
        for _ in range(3):
            y = follow(sketch, random, y, sketch.node("Tanh", y), sketch.apart()[y].shape)
    also_an_output = [y] if seed % 10 == 0 else []
    assert_fusing_changes_nothing(sketch, cross_an_end(y, last), *also_an_output)


@pytest.mark.parametrize("result", [0, 1])
def test_a_recurrent_layer_between_transposes(result):
    sketch = Sketch(free=True)
    x = sketch.node("Transpose", sketch.input(floats(5, 4, 3)), perm=[2, 0, 1])
    x = sketch.node("Transpose", x, perm=[1, 0, 2])
    x = sketch.node("Transpose", sketch.node("Tanh", x), perm=[1, 0, 2])
    products = floats(6, 4), None, None, None, None, floats(6, 2)
    y, hidden = sketch.node("GRU", x, None, None, None, *products, outputs=2)
    y = sketch.node("Transpose", y, perm=[1, 0, 2])
    assert_fusing_changes_nothing(sketch, *[y, hidden][result:])


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("axes", [[-1], [-2, -1], [2], [1], [0, 2]])
def test_a_normalization_that_is_spelled_out(axes, centred, free):
    sketch = Sketch(free)
    x = sketch.input(floats(3, 5, 37) + 2)
    if centred:
        x = sketch.node("Sub", x, sketch.node("ReduceMean", x, axes))
    variance = sketch.node("ReduceMean", sketch.node("Pow", x, 2.0), axes)
    y = sketch.node("Div", x, sketch.node("Sqrt", sketch.node("Add", variance, 1e-3)))
    assert_fusing_changes_nothing(sketch, sketch.node("Mul", y, floats(37)))


def test_a_chain_on_an_input_that_is_left_out_is_left_out_too():
    sketch = Sketch()
    x, bound = sketch.input(floats(5)), sketch.input(np.array(0.25, np.float32))
    y = sketch.node("Clip", x, sketch.node("Neg", sketch.node("Add", bound, 0.25)))
    sketch.graph.inputs[1].optional = True
    engine = sketch.build(y)
    assert_same_bits(engine.run(floats(5), sketch.feed[bound])[0], floats(5).clip(-0.5))
    assert_same_bits(engine.run(floats(5), None)[0], floats(5))


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.name)
def test_the_published_models(data, network):
    graph = Graph.of(gate8.quantize(data / network.file, **network.options).engine)
    sketch = Sketch()
    sketch.graph = Graph(graph.inputs, constants=graph.constants, nodes=graph.nodes)
    sketch.graph.inputs += [Port(s.name, s.dtype, s.shape, s.value) for s in graph.states]
    for port in sketch.graph.inputs:
        shape = [size if isinstance(size, int) else 1 for size in port.shape]
        sketch.feed[port.value] = floats(*([1, 576] if shape == [1, 1] else shape))
    results = [port.value for port in graph.outputs] + [port.next for port in graph.states]
    assert_fusing_changes_nothing(sketch, *results)


def test_no_file_can_name_an_operator_that_fusing_makes():
    for op in ("Arithmetic", "Rearrange", "Standardize", "ReduceMeanSquare"):
        assert op not in operators()
        sketch = Sketch()
        with pytest.raises(gate8.Error, match=op):
            sketch.run(sketch.node(op, sketch.input(floats(2))))
