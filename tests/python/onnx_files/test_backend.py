"""The onnx package's own node tests, read into gate8, and written back out to ONNX Runtime."""

import re
import warnings
from collections import defaultdict

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import gate8
from gate8.graph import operators
from gate8.onnx.reader import supported_operators
from onnx_models import exported, run_ort

CLAIMED_TYPES = {TensorProto.FLOAT, TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL}

# The tests of what docs/guides/onnx.md says is refused, and the words that each refusal must have.
REFUSALS = {
    "test_(batchnorm.*training_mode|training_dropout)": "training_mode",
    "test_scan_sum": "opset 8",
    "test_convtranspose_3d": "3 axes",
    "test_resize.*(cubic|antialias|crop)": "nearest and linear",
}

# ONNX's own tests of these use no type that gate8 computes with: see test_integers.py and
# test_operators.py.
UNTESTED = {"Cast", "CastLike", "DequantizeLinear", "MatMulInteger", "QuantizeLinear"}
# Theirs have sequences as ports: see test_reading_loops.py.
UNTESTED |= {
    name for name in supported_operators() if re.search("^Sequence|(To|From)Sequence", name)
}

# This one counts a window's overhang past the padding. PyTorch, ONNX Runtime and gate8 do not.
DISPUTED = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"

# ONNX Runtime fails these as they stand.
ORT_FAILS = "test_averagepool_1d_dilations_same|test_logsoftmax_small"


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    by_operator = defaultdict(list)
    for case in collected:
        graph = case.model.graph
        types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        if graph.node[-1].op_type == "Einsum":  # its tests have only doubles, which gate8 narrows
            types -= {TensorProto.DOUBLE}
        if types <= CLAIMED_TYPES and not re.search(f"_expanded|{DISPUTED}", case.name):
            by_operator[graph.node[-1].op_type].append(case)
    return by_operator


def arrays(values):
    found = [
        numpy_helper.to_array(v) if isinstance(v, TensorProto) else np.asarray(v) for v in values
    ]
    return [array.astype(np.float32) if array.dtype == float else array for array in found]


def check(case, actual):
    for one, other in zip(actual, arrays(case.data_sets[0][1]), strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape), case.name
        # A transform's error follows its largest bin, and its tests expect exact zeros beside that.
        floor = 1e-6 * np.abs(other).max() if re.match("test_(dft|stft)", case.name) else case.atol
        np.testing.assert_allclose(one, other, case.rtol, floor, err_msg=case.name)


def feed_of(case):
    names = [value.name for value in case.model.graph.input]
    return dict(zip(names, arrays(case.data_sets[0][0]), strict=True))


def refusal_of(case):
    return next((words for name, words in REFUSALS.items() if re.match(name, case.name)), None)


@pytest.mark.parametrize("operator", sorted(set(supported_operators()) - UNTESTED))
def test_operator_gives_the_results_that_onnx_defines(cases, operator):
    assert any(not refusal_of(case) for case in cases[operator])
    for case in cases[operator]:
        if words := refusal_of(case):
            with pytest.raises(gate8.Error, match=words):
                gate8.load(case.model).run(feed_of(case))
        else:
            check(case, gate8.load(case.model).run(feed_of(case)).values())


# In these tests the weights are inputs, which a layer cannot be exported with.
LAYERS = {name for name, operator in operators().items() if operator.products}


@pytest.mark.parametrize("operator", sorted(set(supported_operators()) - UNTESTED - LAYERS))
def test_operator_is_written_so_that_onnx_runtime_gives_the_same(cases, operator):
    for case in cases[operator]:
        if not refusal_of(case) and not re.match(ORT_FAILS, case.name):
            given = dict(zip(feed_of(case), case.data_sets[0][0], strict=True))
            feed = given if operator == "Einsum" else feed_of(case)  # its ports stay doubles
            check(case, arrays(run_ort(exported(gate8.load(case.model)), feed)))
