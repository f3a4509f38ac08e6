"""A graph that is fused at load gives the bits of its nodes, run one at a time."""

from functools import partial

import numpy as np
import pytest

import gate8
from bench.published import NETWORKS
from comparing import assert_same_bits
from gate8.graph import Graph, Port, operators
from node_graphs import ExampleGraph, floats


def assert_fusing_changes_nothing(example, *results):
    apart = example.apart()
    for name, fused in zip(results, example.run(*results), strict=True):
        assert_same_bits(fused, apart[name])


def move(example, random, name, shape):
    """Applies a random moving operator, or now and then one that ends the web."""
    axis = int(random.integers(len(shape)))
    size = shape[axis]
    start = int(random.integers(size))
    ends = [start], [size], [axis], [int(random.integers(1, 3))]
    pads = random.integers(0, 3, 2).tolist(), random.choice([None, 0.5]), [axis]
    mode = str(random.choice(["constant", "reflect", "edge"]))
    choices = [
        lambda: example.node("Transpose", name, perm=random.permutation(len(shape)).tolist()),
        lambda: example.node("Slice", name, *ends),
        lambda: example.node("Slice", name, [-1], [-size - 1], [axis], [-1]),
        lambda: example.node("Pad", name, *pads, mode=mode),
        lambda: example.node("Concat", name, example.node("Neg", name), axis=axis),
        lambda: example.node("Concat", floats(*shape), name, axis=axis),
        lambda: example.node("Gather", name, random.integers(-size, size, 5), axis=axis),
        lambda: example.node("ScatterND", name, [[-1]], example.input(floats(1, *shape[1:]))),
        lambda: example.node("ScatterND", name, [[0]], floats(1, *shape[1:]), reduction="add"),
        lambda: example.node("Reshape", name, random.permutation(shape)),
        lambda: example.node("Split", name, [start, size - start], outputs=2, axis=axis)[1],
        lambda: example.node("Tile", name, [1 + (at == axis) for at in range(len(shape))]),
        lambda: example.node("Abs", name),
    ]
    return choices[random.integers(len(choices))]()


@pytest.mark.parametrize("seed", range(60))
def test_webs_of_moving_nodes(seed):
    random, example = np.random.default_rng(seed), ExampleGraph()
    names = [example.input(floats(*random.integers(1, 10, random.integers(1, 5))))]
    for _ in range(12):
        name = str(random.choice(names[-2:]))
        names.append(move(example, random, name, example.apart()[name].shape))
    assert_fusing_changes_nothing(example, names[-1], *random.choice(names, 3))


@pytest.mark.parametrize("seed", range(40))
def test_slices_of_a_concat_of_free_shapes_read_its_parts(seed):
    random, example = np.random.default_rng(seed), ExampleGraph(free=True)
    shape = random.integers(1, 6, random.integers(1, 4))
    axis, count = int(random.integers(len(shape))), random.integers(2, 5)
    parts = [
        floats(*np.where(np.arange(len(shape)) == axis, size, shape))
        for size in random.integers(0, 6, count)
    ]
    joined = example.node("Concat", *map(example.input, parts), axis=axis - len(shape))
    if seed % 2:
        joined = example.node("Transpose", joined, perm=list(range(len(shape))))
    if seed % 3:
        joined = example.node("Slice", joined, [0], [2**63 - 1], [-1])
    step = int(random.choice([1, 1, 1, 2, -1]))
    slices = []
    for _ in range(3):
        axes = random.permutation(len(shape))[: random.integers(1, 3)].tolist()
        starts, ends = random.integers(-9, 4, len(axes)), random.integers(-2, 14, len(axes))
        slices.append(example.node("Slice", joined, starts, ends, axes, [step] * len(axes)))
    assert_fusing_changes_nothing(example, *slices)
    profile = gate8.Model(example.build(*slices)).profile(example.feed, seconds=0.001)
    assert step != 1 or "Concat" not in [node.operator for node in profile.nodes]


@pytest.mark.parametrize("check", ["Transpose", "Slice"])
def test_a_slice_of_a_concat_still_refuses_a_rank_that_the_nodes_between_refuse(check):
    example = ExampleGraph(free=True)
    joined = example.node(
        "Concat", example.input(floats(2, 3)), example.input(floats(2, 3)), axis=0
    )
    if check == "Transpose":
        joined = example.node("Transpose", joined, perm=[0, 1, 2])
    else:
        joined = example.node("Slice", joined, [0], [2**63 - 1], [2])
    with pytest.raises(gate8.Error, match="axes|axis 2"):
        example.run(example.node("Slice", joined, [1], [3], [0]))


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("seed", range(30))
def test_chains_of_arithmetic(seed, free):
    unary = ["Neg", "Relu", "Abs", "Tanh", "Sigmoid", "Gelu", "Mish", "Round", "HardSwish"]
    binary = ["Add", "Sub", "Mul", "Div", "Max", "PRelu"]
    random, example = np.random.default_rng(seed), ExampleGraph(free)
    full = np.array([2, random.choice([3, 90]), random.choice([5, 33, 1100])])
    names = [example.input(floats(*np.where(random.random(3) < 0.6, full, 1))) for _ in range(10)]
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
        names.append(example.node(str(op), *inputs))
    assert_fusing_changes_nothing(example, names[-1], str(random.choice(names)))


def test_integer_arithmetic_stays_integer():
    example = ExampleGraph(free=True)
    whole = example.node("Cast", example.input(floats(9) * 100), to=7)
    quotient = example.node("Div", example.node("Mul", whole, whole), 7)
    mean = example.node("ReduceMean", example.node("Mul", quotient, quotient))
    assert_fusing_changes_nothing(example, mean)


def per_channel(example, op, y, spatial):
    return example.node(op, y, floats(8, *[1] * spatial))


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
    example = ExampleGraph(free=True)
    x = floats(2, *[8] * spatial, 8)
    x[1, 0] = np.nan
    y = example.node("Transpose", example.input(x), perm=[0, 1 + spatial, *range(1, 1 + spatial)])
    weight = floats(8, *[3] * spatial, 8 // group)
    y = example.node(op, y, weight, None, floats(8), group=group, pads=[1] * 2 * spatial)
    for name in tail.split():
        y = EPILOGUES[name](example, y, spatial)
    assert_fusing_changes_nothing(example, y)


def follow(example, random, name, twin, shape):
    """Applies a random operator that may stand between convolutions. `twin` has the same shape."""
    rank, axis = len(shape), int(random.integers(-len(shape), len(shape)))
    size, pads = shape[axis], random.integers(0, 2, 2 * rank).tolist()
    along = [size, *[1] * (rank - 1 - axis % rank)]
    cast_like = partial(example.node, "CastLike", floats(3))
    choices = [
        lambda: example.node("Add", name, twin),
        lambda: example.node("Mul", floats(*along), name),
        lambda: example.node("Clip", name, None, 0.5),
        lambda: example.node("CastLike", name, floats(1, 1, 1, 1, 2)),
        lambda: example.node("Where", example.node("Less", name, 0.0), twin, name),
        lambda: example.node("Slice", name, [size // 3], [size], [axis]),
        lambda: example.node("Slice", name, [0, shape[1] // 2], [9, 99]),
        lambda: example.node("Pad", name, pads, mode="edge"),
        lambda: example.node("Pad", name, [2, 0], 0.5, [axis]),
        lambda: example.node("Concat", name, twin, axis=axis),
        lambda: example.node("Split", name, [size // 2, -(-size // 2)], outputs=2, axis=axis)[1],
    ]
    needs_the_layout = [
        lambda: example.node("Add", name, floats(*shape[1:])),
        lambda: example.node("Add", name, example.input(floats(*shape))),
        lambda: example.node("Concat", name, floats(*shape), axis=axis),
        lambda: example.node("Softmax", name, axis=axis),
        lambda: example.node("Add", name, example.node("Slice", cast_like(name), [1], [2], [0])),
    ]
    chosen = needs_the_layout if random.random() < 0.1 else choices
    return chosen[random.integers(len(chosen))]()


@pytest.mark.parametrize("seed", range(80))
def test_what_lies_between_convolutions(seed):
    random, example = np.random.default_rng(seed), ExampleGraph(free=seed % 4 > 0)
    spatial = int(random.integers(1, 3))
    last, back = [0, *range(2, 2 + spatial), 1], [0, 1 + spatial, *range(1, 1 + spatial)]
    y = example.input(floats(2, *random.choice([1, 3, 5], 1 + spatial)))

    def cross_an_end(y, perm):
        if random.random() < 0.3:
            return example.node("Transpose", y, perm=perm)
        weight = floats(random.choice([1, 4, 6]), *[3] * spatial, example.apart()[y].shape[1])
        op = str(random.choice(["Conv", "ConvTranspose"]))
        return example.node(op, y, weight, pads=[1] * 2 * spatial)

    for _ in range(2):
        y = cross_an_end(y, back)
        for _ in range(3):
            y = follow(example, random, y, example.node("Tanh", y), example.apart()[y].shape)
    also_an_output = [y] if seed % 10 == 0 else []
    assert_fusing_changes_nothing(example, cross_an_end(y, last), *also_an_output)


@pytest.mark.parametrize("result", [0, 1])
def test_a_recurrent_layer_between_transposes(result):
    example = ExampleGraph(free=True)
    x = example.node("Transpose", example.input(floats(5, 4, 3)), perm=[2, 0, 1])
    x = example.node("Transpose", x, perm=[1, 0, 2])
    x = example.node("Transpose", example.node("Tanh", x), perm=[1, 0, 2])
    products = floats(6, 4), None, None, None, None, floats(6, 2)
    y, hidden = example.node("GRU", x, None, None, None, *products, outputs=2)
    y = example.node("Transpose", y, perm=[1, 0, 2])
    assert_fusing_changes_nothing(example, *[y, hidden][result:])


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("axes", [[-1], [-2, -1], [2], [1], [0, 2]])
def test_a_normalization_that_is_spelled_out(axes, centred, free):
    example = ExampleGraph(free)
    x = example.input(floats(3, 5, 37) + 2)
    if centred:
        x = example.node("Sub", x, example.node("ReduceMean", x, axes))
    variance = example.node("ReduceMean", example.node("Pow", x, 2.0), axes)
    y = example.node("Div", x, example.node("Sqrt", example.node("Add", variance, 1e-3)))
    assert_fusing_changes_nothing(example, example.node("Mul", y, floats(37)))


def test_a_chain_on_an_input_that_is_left_out_is_left_out_too():
    example = ExampleGraph()
    x, bound = example.input(floats(5)), example.input(np.array(0.25, np.float32))
    y = example.node("Clip", x, example.node("Neg", example.node("Add", bound, 0.25)))
    example.graph.inputs[1].optional = True
    engine = example.build(y)
    assert_same_bits(engine.run(floats(5), example.feed[bound])[0], floats(5).clip(-0.5))
    assert_same_bits(engine.run(floats(5), None)[0], floats(5))


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.name)
def test_the_published_models(data, network):
    graph = Graph.of(gate8.quantize(data / network.file, **network.options).engine)
    example = ExampleGraph()
    example.graph = Graph(graph.inputs, constants=graph.constants, nodes=graph.nodes)
    example.graph.inputs += [Port(s.name, s.dtype, s.shape, s.value) for s in graph.states]
    for port in example.graph.inputs:
        shape = [size if isinstance(size, int) else 1 for size in port.shape]
        example.feed[port.value] = floats(*([1, 576] if shape == [1, 1] else shape))
    results = [port.value for port in graph.outputs] + [port.next for port in graph.states]
    assert_fusing_changes_nothing(example, *results)


def test_no_file_can_name_an_operator_that_fusing_makes():
    for op in ("Arithmetic", "Rearrange", "Standardize", "ReduceMeanSquare"):
        assert op not in operators()
        example = ExampleGraph()
        with pytest.raises(gate8.Error, match=op):
            example.run(example.node(op, example.input(floats(2))))
