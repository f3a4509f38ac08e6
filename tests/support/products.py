"""Random products for the oracle, and the one-node graphs that hold the same."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import oracle
from gate8.graph import Graph, Int4, Node, Port
from sample_graphs import block_mask


@dataclass(frozen=True)
class Precision:
    weights: int = 8  # 32 for float
    activations: int = 8
    static: bool = False
    balanced: bool = False
    density: float = 1  # the share of blocks that are not zero


FLOAT = Precision(32)
precisions = st.just(FLOAT) | st.builds(
    Precision, st.sampled_from([8, 4, 16]), st.sampled_from([8, 16]), st.booleans(), st.booleans()
)
pruned_precisions = st.builds(
    Precision,
    st.sampled_from([8, 4, 16]),
    st.sampled_from([8, 16]),
    st.booleans(),
    st.booleans(),
    st.sampled_from([0.25, 0.05, 0.5, 1]),
)
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def floats(rng, *shape, size=1.0):
    return (size * rng.standard_normal(shape)).astype(np.float32)


def spoil(rng, x):
    """Puts a few values that are no ordinary numbers into `x`."""
    odd = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-13, -1e-40, 1e-12, 1e6]
    if x.size:
        x.flat[rng.integers(x.size, size=3)] = rng.choice(odd, 3)
    return x


def product(rng, shape, precision, *, bias=True, depth=None):
    depth = depth or int(np.prod(shape[1:]))
    made = oracle.Product(floats(rng, *shape, size=depth**-0.5), activations=precision.activations)
    if precision.density < 1:
        made.weight *= block_mask(rng, shape, precision.density)
    made.bias = floats(rng, shape[0], size=0.2) if bias else None
    if precision.weights < 32:
        made.weight, made.scale = oracle.round_weights(made.weight, precision.weights)
        if precision.static:
            made.static = (0.021, -9) if precision.activations == 8 else (9e-5, 0)
        if precision.balanced and depth >= 8:
            made.balance = rng.uniform(0.5, 2, depth).astype(np.float32)
    return made


def stored(weight, bits):
    if bits != 4:
        return weight.astype({8: np.int8, 16: np.int16, 32: np.float32}[bits])
    halves = np.append(weight.ravel(), [0] * (weight.size % 2)).astype(np.int64) & 15
    return Int4((halves[::2] | halves[1::2] << 4).astype(np.uint8), weight.shape)


def layer(op, inputs, products, precision, outputs=1, **attributes):
    """An engine of one node. `inputs` gives dtypes by name; a product may be None."""
    graph = Graph(
        [Port(name, dtype, optional=name != "x") for name, dtype in inputs.items()],
        [Port(f"y{index}", "float32") for index in range(outputs)],
    )
    slots = []
    for index, one in enumerate(products):
        parts = [None] * 5
        if one:
            static = one.static and np.array(one.static, np.float32)
            parts = [
                stored(one.weight, precision.weights),
                one.scale,
                one.bias,
                static,
                one.balance,
            ]
        for slot, part in enumerate(parts):
            slots.append("" if part is None else f"{index}.{slot}")
            if part is not None:
                graph.constants[slots[-1]] = part
    attributes["activations"] = precision.activations
    results = [port.name for port in graph.outputs]
    graph.nodes.append(Node(op, [*inputs, *slots], results, attributes, "layer"))
    return graph.build()
