"""Random einsum problems, and small graphs around them."""

import numpy as np
import torch
from hypothesis import strategies as st

from gate8.graph import Graph, Port


@st.composite
def problems(draw, operands=2, sizes=(1, 2, 3, 5, 9, 17), letters="abcdE"):
    """An equation and operands, with repeated, summed and broadcast indices and ellipses."""
    size = {letter: draw(st.sampled_from(sizes)) for letter in letters}
    unnamed = draw(st.lists(st.sampled_from([1, 2, 3]), max_size=2))
    terms, shapes = [], []
    for _ in range(operands):
        term = draw(st.lists(st.sampled_from(letters), max_size=4))
        broadcast = draw(st.sets(st.sampled_from(letters), max_size=1))
        shape = [1 if letter in broadcast else size[letter] for letter in term]
        if draw(st.booleans()):
            at, skipped = draw(st.integers(0, len(term))), draw(st.integers(0, len(unnamed)))
            shape[at:at] = [draw(st.sampled_from([one, one, 1])) for one in unnamed[skipped:]]
            term.insert(at, "...")
        terms.append(term)
        shapes.append(shape)
    equation = ",".join("".join(term) for term in terms)
    if draw(st.integers(0, 4)):
        used = draw(st.permutations(sorted({label for term in terms for label in term})))
        equation += "->" + "".join(used[: draw(st.integers(0, len(used)))])
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    return equation, [np.asarray(random.standard_normal(shape), np.float32) for shape in shapes]


def exact(equation, *operands):
    """PyTorch's result, in float64."""
    return torch.einsum(equation, *(torch.as_tensor(x).double() for x in operands)).numpy()


def assert_within(actual, equation, operands, share):
    """Each error is at most `share` of the sum of its terms' sizes, each operand at its largest."""
    expected = exact(equation, *operands)
    largest = [np.full(x.shape, np.abs(x).max(initial=0)) for x in operands]
    assert actual.shape == expected.shape and actual.dtype == np.float32
    assert (np.abs(actual - expected) <= share * exact(equation, *largest)).all()


def graph_of(nodes, inputs, constants=None, outputs=("y",)):
    """`inputs` gives each float input's shape, or None for any rank."""
    ports = [Port(name, "float32", shape) for name, shape in inputs.items()]
    results = [Port(name, "float32") for name in outputs]
    return Graph(ports, results, constants=dict(constants or {}), nodes=list(nodes))


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)
