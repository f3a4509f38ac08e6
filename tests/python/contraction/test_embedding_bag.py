"""The EmbeddingBag operator."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import gate8
import oracle
from einsum_problems import normal
from gate8.calibration.quantizer import quantize_engine
from gate8.graph import Graph, Node, Port
from gate8.options import Precision

TABLE = normal(12, 19)


def bag(table=TABLE, dtype="int64", **attributes):
    inputs = ["indices", "table", "", "", "", "", "offsets", "weights"]
    ports = [
        Port("indices", dtype),
        Port("offsets", dtype, optional=True),
        Port("weights", "float32", optional=True),
    ]
    node = Node("EmbeddingBag", inputs, ["y"], attributes, "bag")
    return Graph(ports, [Port("y", "float32")], constants={"table": table}, nodes=[node]).build()


@settings(max_examples=120)
@given(
    lengths=st.lists(st.integers(0, 5), min_size=1, max_size=4),
    mode=st.sampled_from(["sum", "weighted", "mean", "max"]),
    form=st.sampled_from(["rows", "offsets", "last offset"]),
    padding=st.sampled_from([None, 0, 3]),
    bits=st.sampled_from([32, 16, 8, 4]),
    dtype=st.sampled_from(["int32", "int64"]),
)
def test_it_pools_the_rounded_rows_as_pytorch_does(lengths, mode, form, padding, bits, dtype):
    shape = (len(lengths), lengths[0] + 1) if form == "rows" else (sum(lengths),)
    indices = np.random.default_rng(lengths).integers(0, 6, shape).astype(dtype)
    offsets = np.cumsum([0, *lengths]).astype(dtype)
    offsets = {"rows": None, "offsets": offsets[:-1], "last offset": offsets}[form]
    weights = normal(*shape) if mode == "weighted" else None
    settings = {
        "mode": mode.replace("weighted", "sum"),
        "include_last_offset": form == "last offset",
    }

    engine, table = (
        bag(dtype=dtype, padding_idx=-1 if padding is None else padding, **settings),
        TABLE,
    )
    if bits != 32:
        engine = quantize_engine(engine, Precision(weights=bits))
        integers, scales = oracle.round_weights(TABLE, bits)
        table = (integers * scales[:, None]).astype(np.float32)
    tensors = [x if x is None else torch.tensor(x) for x in (indices, table, offsets, weights)]
    expected = functional.embedding_bag(
        *tensors[:3], per_sample_weights=tensors[3], padding_idx=padding, **settings
    )
    actual = engine.run(indices, offsets, weights)[0]
    np.testing.assert_allclose(actual, expected.numpy(), atol=2e-6, strict=True)


def test_a_maximum_keeps_nan_wherever_it_comes():
    table = np.array([[np.nan], [1]], np.float32)
    assert np.isnan(bag(table, mode="max").run([[0, 1], [1, 0]], None, None)[0]).all()


@pytest.mark.parametrize(
    "attributes, inputs, message",
    [
        ({}, ([[1, 12]], None, None), r"index 12 .* \[0, 11\]"),
        ({}, ([[-1]], None, None), "index -1"),
        ({}, ([1, 2], [1], None), "first offset 1"),
        ({}, ([1, 2], [0, 3], None), "offset 3"),
        ({}, ([1, 2], [0, 2, 1], None), "offset 1"),
        ({}, ([1, 2], None, None), "one of offsets"),
        ({}, ([[1, 2]], [0], None), "no offsets"),
        ({}, ([1, 2], [0], [1.0]), "indices' shape"),
        ({"mode": "mean"}, ([1], [0], [1.0]), 'need the mode "sum"'),
        ({"include_last_offset": 1}, ([1], [], None), "at least one offset"),
        ({"mode": "median"}, ([1], [0], None), "sum, mean or max"),
        ({"padding_idx": 12}, ([1], [0], None), "padding_idx"),
    ],
)
def test_bad_input_is_refused_by_name(attributes, inputs, message):
    with pytest.raises(gate8.Error, match=f"bag.*{message}"):
        bag(**attributes).run(*inputs)
