"""The operators that ONNX Runtime's optimizer saves, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper
from torch import nn

import gate8
from onnx_models import assert_close, assert_reads_as_ort, floats, model, node, port

X, SCALE, SHIFT, BIAS = floats(2, 5, 8), floats(8), floats(8, scale=2), floats(8, scale=3)
IDS = np.int32([[1, 4, 0, 2, 2], [3, 3, 1, 0, 4]])
FLAGS = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
PROJECTION = [floats(8, 24, scale=0.3), floats(24)]


def fused(op, inputs, weights=(), outputs=("y",), domain="com.microsoft", **attributes):
    """`inputs` are fed and `weights` stored, in that order. None is left out."""
    feed = {f"x{at}": x for at, x in enumerate(inputs)}
    stored = {f"w{at}": w for at, w in enumerate(weights) if w is not None}
    names = [*feed, *("" if w is None else f"w{at}" for at, w in enumerate(weights))]
    made = [getattr(output, "name", output) for output in outputs]
    one = node(op, names, made, "it", domain=domain, **attributes)
    proto = model([one], feed, [output for output in outputs if output], stored)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto, feed


CASES = [
    fused("FusedConv", [X], [floats(4, 5, 3)], activation="Relu"),
    fused(
        "FusedConv",
        [X],
        [floats(4, 5, 3), floats(4)],
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    fused(
        "FusedConv",
        [X],
        [floats(4, 5, 3), None, floats(2, 4, 6)],
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
    ),
    fused(
        "FusedGemm",
        [X[0]],
        [floats(3, 8), floats(3)],
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.3,
    ),
    fused("FusedMatMul", [X], [floats(3, 8)], transB=1, alpha=0.5),
    fused("FusedMatMul", [X, floats(2, 5, 3)], transA=1),
    fused("FusedMatMul", [X, floats(3, 5, 8)], transB=1, transBatchA=1, transBatchB=1, alpha=2.0),
    fused("Gelu", [X]),
    fused("BiasGelu", [X], [BIAS]),
    fused("FastGelu", [X], [BIAS]),
    fused("QuickGelu", [X]),
    fused("SimplifiedLayerNormalization", [X], [SCALE], domain="", epsilon=0.1),
    fused("SkipLayerNormalization", [X, X**2], [SCALE, SHIFT, BIAS], ["y", "", "", "total"]),
    fused("SkipLayerNormalization", [X, X**2], [SCALE], epsilon=0.1),
    fused("SkipSimplifiedLayerNormalization", [X, X**2], [SCALE, BIAS]),
    fused(
        "EmbedLayerNormalization",
        [IDS, FLAGS],
        [floats(5, 8), floats(7, 8), floats(2, 8), SCALE, SHIFT, FLAGS],
        ["y", port("lengths", None, np.int32)],
    ),
    fused("Attention", [X], PROJECTION, num_heads=2, unidirectional=1),
    fused("Attention", [X], [*PROJECTION, FLAGS], num_heads=4, scale=0.3),
    fused("Attention", [X], [*PROJECTION, np.int32([2, 5]), None, floats(2, 2, 5, 5)], num_heads=2),
    fused("Attention", [X], PROJECTION, num_heads=2, qkv_hidden_sizes=[6, 6, 12]),
    fused("MultiHeadAttention", [X[:, :3], X**2, -X], [floats(24), FLAGS], num_heads=2),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].graph.node[0].op_type)
def test_a_fused_operator_means_what_it_does_in_onnx_runtime(case):
    assert_reads_as_ort(*case)


def test_a_fused_product_needs_no_known_rank():
    proto, feed = CASES[6]
    unranked = onnx.ModelProto.FromString(proto.SerializeToString())
    for value in unranked.graph.input:
        value.type.tensor_type.ClearField("shape")
    assert_reads_as_ort(unranked, feed)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (fused("FusedConv", [X]), "FusedConv: malformed"),
        (fused("FusedConv", [X], [floats(4, 5, 3)], activation="Bent"), "activation Bent"),
        (fused("SkipLayerNormalization", [X, X], [SCALE], ["y", "mean"]), r"output 2 \(mean\)"),
        (fused("Conv", [X], domain="com.microsoft.nchwc"), "ORT_ENABLE_EXTENDED"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_node(case, words):
    with pytest.raises(gate8.Error, match=rf"{words}.*\(it\)"):
        gate8.load(case[0])


def test_a_transformer_that_onnx_runtime_has_optimized_is_quantized(tmp_path):
    torch.manual_seed(0)
    block = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
    network = nn.Sequential(nn.Conv1d(5, 6, 3), nn.ReLU(), block)
    x = floats(2, 5, 18)
    torch.onnx.export(
        network, torch.tensor(x), tmp_path / "net.onnx", dynamo=False, opset_version=14
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = path = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(tmp_path / "net.onnx", options)
    assert "com.microsoft" in {one.domain for one in onnx.load(path).graph.node}
    assert_close([gate8.load(path)(x)], [network(torch.tensor(x)).detach().numpy()])
    assert [layer.weights for layer in gate8.report(gate8.quantize(path)).layers] == [8] * 5
