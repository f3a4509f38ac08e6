"""Loops as ONNX Runtime runs them."""

import numpy as np
import pytest

import gate8
from comparing import snr_db
from loop_graphs import EXAMPLES, WIDTH
from onnx_models import exported, floats, run_ort


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_loop_is_written_once_for_any_length(name):
    example = EXAMPLES[name]
    proto = exported(gate8.Model(example.graph().build()))
    for x in (floats(2, 5, WIDTH), floats(1, 1, WIDTH), floats(3, 20, WIDTH)):
        for actual, expected in zip(run_ort(proto, {"x": x}), example.expected(x), strict=True):
            np.testing.assert_allclose(actual, expected, 2e-5, 2e-4, strict=True)


@pytest.mark.parametrize(("exact", "least_db"), [(False, 35), (True, 60)])
def test_a_quantized_body_is_written_in_both_forms(exact, least_db):
    x = floats(2, 20, WIDTH)
    small = gate8.quantize(gate8.Model(EXAMPLES["forward"].graph().build()), [x])
    assert snr_db(small(x), run_ort(exported(small, exact), {"x": x})) > least_db
