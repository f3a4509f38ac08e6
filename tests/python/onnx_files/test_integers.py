"""Narrow integers, and files in QDQ form."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnxruntime import quantization

import gate8
from comparing import snr_db
from gate8.graph import Graph
from onnx_models import assert_close, assert_reads_as_ort, floats, model, node, port, run_ort

X = floats(2, 6, 5, 4)


@pytest.mark.parametrize("narrow", [TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16])
def test_a_cast_to_a_narrow_integer_wraps(narrow):
    x = np.array([-40000, -129, -1, 0, 127, 128, 256, 40000], np.int32)
    nodes = [node("Cast", ["x"], ["n"], to=narrow), node("Cast", ["n"], ["y"], to=1)]
    assert_reads_as_ort(model(nodes, {"x": x}), {"x": x})


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint32])
def test_arithmetic_on_narrow_integers_wraps(dtype):
    x = np.array([np.iinfo(dtype).min, 5, 100, np.iinfo(dtype).max], dtype)
    steps = zip(["Sub", "Div", "Mul", "Add"], "xabc", "abcd", strict=True)
    nodes = [node(op, [source, "k"], [result]) for op, source, result in steps]
    proto = model([*nodes, node("Cast", ["d"], ["y"], to=1)], {"x": x}, weights={"k": dtype(77)})
    assert_reads_as_ort(proto, {"x": x})


def test_an_integer_product_is_exact_at_any_depth():
    random = np.random.default_rng(0)
    x, w = (random.integers(200, 256, shape, np.uint8) for shape in [(3, 700), (700, 5)])
    product = node("MatMulInteger", ["x", "w", "", "zero"], ["y"])
    proto = model([product], {"x": x}, [port("y", None, np.int32)], {"w": w, "zero": np.uint8(3)})
    assert_reads_as_ort(proto, {"x": x})
    with pytest.raises(gate8.Error, match="already quantized"):
        gate8.quantize(proto)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("shape", [(), (6,)], ids=["tensor", "channel"])
def test_a_loaded_pair_rounds_as_it_says_and_warns_of_its_cost(shape, dtype):
    weights = {"s": abs(floats(*shape)) / 50 + 0.01, "z": np.full(shape, 7, dtype)}
    weights["s"] = np.asarray(weights["s"], np.float32)
    nodes = [
        node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        node("DequantizeLinear", ["q", "s", "z"], ["y"]),
    ]
    with pytest.warns(gate8.QuantizationWarning, match="slow.*gate8.quantize"):
        assert_reads_as_ort(model(nodes, {"x": X}, weights=weights), {"x": X})


def test_a_weight_may_be_stored_in_blocks():
    weights = {"q": (floats(8, 4) * 30).astype(np.int8), "s": abs(floats(2, 4)) / 30}
    nodes = [
        node("DequantizeLinear", ["q", "s"], ["w"], axis=0, block_size=4),
        node("MatMul", ["x", "w"], ["y"]),
    ]
    x, weight = floats(3, 8), weights["q"] * weights["s"].repeat(4, 0)
    assert_close([gate8.load(model(nodes, {"x": x}, weights=weights, opset=21))(x)], [x @ weight])


FRAMES = floats(9, 1, 8, 30)


class Frames(quantization.CalibrationDataReader):
    def __init__(self):
        self.remaining = iter(FRAMES)

    def get_next(self):
        return next(({"x": x} for x in self.remaining), None)


@pytest.fixture(params=[False, True], ids=["by tensor", "by channel"])
def qdq(request, tmp_path):
    """A float model, and the path of what ONNX Runtime's quantizer makes of it."""
    nodes = [
        node("Conv", ["x", "w", "b"], ["a"], "conv"),
        node("Relu", ["a"], ["r"]),
        node("MatMul", ["r", "v"], ["y"], "dense"),
    ]
    weights = {"w": floats(16, 8, 3, scale=0.2), "b": floats(16), "v": floats(28, 12)}
    source = model(nodes, {"x": FRAMES[0]}, [port("y", (1, 16, 12))], weights)
    onnx.save(source, tmp_path / "float.onnx")
    path = tmp_path / "qdq.onnx"
    quantization.quantize_static(tmp_path / "float.onnx", path, Frames(), per_channel=request.param)
    return source, path


def test_quantizing_a_qdq_file_drops_its_pairs_and_keeps_the_relu_in_them(qdq):
    source, path = qdq
    assert "Relu" not in [one.op_type for one in onnx.load(path).graph.node]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        quantized = gate8.quantize(path)
    assert {one.op for one in Graph.of(quantized.engine).nodes} == {"Clip", "Conv", "Linear"}
    assert [layer.weights for layer in gate8.report(quantized).layers] == [8, 8]
    assert snr_db(run_ort(source, {"x": FRAMES[0]})[0], quantized(FRAMES[0])) > 30


def test_the_integer_weights_of_a_qdq_file_are_taken_as_they_are(qdq):
    _, path = qdq
    stored = {
        one.name: onnx.numpy_helper.to_array(one) for one in onnx.load(path).graph.initializer
    }
    graph = Graph.of(gate8.quantize(path).engine)
    (dense,) = (one for one in graph.nodes if one.op == "Linear")
    integers, scales = (graph.constants[name] for name in dense.inputs[1:3])
    np.testing.assert_array_equal(integers.T, stored["v_quantized"])
    np.testing.assert_allclose(scales, np.broadcast_to(stored["v_scale"], 12), rtol=1e-6)
