"""Operators as older opsets wrote them, and those that are read as several of gate8's."""

import textwrap
from pathlib import Path

import numpy as np
import pytest

import gate8
from gate8.onnx.reader import supported_operators
from onnx_models import assert_close, assert_reads_as_ort, floats, model, node, port, run_ort

X = floats(2, 6, 5, 4)


def single(op, opset, x=X, weights=(), outputs=("y",), **attributes):
    named = {f"w{index}": weight for index, weight in enumerate(weights)}
    names = [name if isinstance(name, str) else name.name for name in outputs]
    one = node(op, ["x", *named], names, "it", **attributes)
    return model([one], {"x": x}, outputs, named, opset=opset), {"x": x}


OLD = [
    single("Slice", 9, starts=[1, -3], ends=[4, 100], axes=[1, 2]),
    single("Slice", 9, starts=[1], ends=[2]),
    single("Pad", 9, pads=[0, 0, 1, 2, 0, 1, 0, 3], value=1.5),
    single("Pad", 10, pads=[0, 0, 1, 2, 0, 0, 0, 3], mode="reflect"),
    single("Clip", 9, max=0.5),
    single("Clip", 9, min=-0.5),
    single("Squeeze", 11, X[:1, :, :1], axes=[-2]),
    single("Squeeze", 9, X[:1, :, :1]),
    single("Unsqueeze", 9, axes=[0, 3]),
    single("Split", 9, outputs=["a", "b"], axis=1, split=[2, 4]),
    single("Split", 13, outputs=["a", "b", "c"], axis=1),
    single("ReduceSum", 11, axes=[1, -1], keepdims=0),
    single("ReduceMean", 17, axes=[2]),
    single("ReduceMax", 9),
    single("Softmax", 9),
    single("Softmax", 11, axis=3),
    single("LogSoftmax", 12, axis=-2),
    single("TopK", 9, outputs=["y", port("i", None, np.int64)], k=2, axis=1),
    single("Upsample", 9, weights=[np.float32([1, 1, 2, 3])]),
    single("Upsample", 9, weights=[np.float32([1, 1, 2, 1.5])], mode="linear"),
    single("Resize", 10, weights=[np.float32([1, 1, 2, 2.5])]),
    single("Resize", 11, weights=[np.float32([]), np.float32([1, 1, 2, 2])], mode="linear"),
    single("Resize", 10, weights=[np.float32([1, 1, 0.7, 2.5])]),
    single("Resize", 10, weights=[np.float32([1, 1, 0.7, 0.6])], mode="linear"),
    *(
        single(
            "Resize",
            11,
            weights=[np.float32([]), np.float32([1, 1, 0.7, 2.5])],
            coordinate_transformation_mode="tf_half_pixel_for_nn",
            nearest_mode=rounding,
        )
        for rounding in ("floor", "round_prefer_floor")
    ),
    single("LayerNormalization", 14, weights=[floats(4), floats(4, scale=2)]),
    single("Scatter", 9, X[0, 0], [np.array([[1, 0, 3, 2]]), floats(1, 4)]),
    single("Dropout", 9, ratio=0.5),
    single("BatchNormalization", 9, weights=[floats(6), floats(6, scale=2)] + [floats(6) ** 2] * 2),
    single("GroupNormalization", 18, weights=[floats(3), floats(3, scale=2)], num_groups=3),
]


@pytest.mark.parametrize("case", OLD, ids=lambda case: case[0].graph.node[0].op_type)
def test_an_older_form_means_what_it_did(case):
    assert_reads_as_ort(*case)


@pytest.mark.parametrize("group", [1, 2, 6])
@pytest.mark.parametrize("x", [X, X[:, :, 0]], ids=["2d", "1d"])
def test_convolution_weights_are_rearranged_for_any_groups(x, group):
    axes = x.ndim - 2
    kernel, geometry = (3, 2)[:axes], {"strides": [2, 1][:axes], "pads": [1, 0, 2, 1][: 2 * axes]}
    for op, channels in (("Conv", (12, 6 // group)), ("ConvTranspose", (6, 12 // group))):
        weights = [floats(*channels, *kernel), floats(12)]
        loaded = assert_reads_as_ort(*single(op, 11, x, weights, group=group, **geometry))
        assert [layer.name for layer in gate8.report(loaded).layers] == ["it"]


@pytest.mark.parametrize("bias", [(), (1,), (7,), (1, 7), (5, 1), (5, 7)], ids=str)
@pytest.mark.parametrize("flipped", [0, 1])
def test_gemm_with_a_constant_weight_is_a_linear_layer(flipped, bias):
    x, weight = (floats(9, 5), floats(7, 9)) if flipped else (floats(5, 9), floats(9, 7))
    attributes = {"transA": flipped, "transB": flipped, "alpha": 0.5, "beta": 2.0}
    loaded = assert_reads_as_ort(*single("Gemm", 11, x, [weight, floats(*bias)], **attributes))
    assert [layer.kind for layer in gate8.report(loaded).layers] == ["Linear"]


def test_old_softmax_does_not_trust_a_declared_shape():
    nodes = [node("Relu", ["x"], ["a"]), node("Softmax", ["a"], ["y"], axis=1)]
    proto = model(nodes, {"x": X}, opset=11)
    expected = run_ort(proto, {"x": X})
    proto.graph.value_info.append(port("a", (2, 120)))
    assert_close([gate8.load(proto)(X)], expected)


def test_an_operator_that_onnx_defines_by_others_is_read_as_those():
    assert_reads_as_ort(*single("Shrink", 18, lambd=0.4, bias=0.1))
    assert_reads_as_ort(*single("MeanVarianceNormalization", 18))


@pytest.mark.parametrize("onesided", [0, 1])
@pytest.mark.parametrize("shape", [(2, 100, 1), (2, 100)], ids=["as-defined", "as-pytorch-writes"])
def test_stft_gives_the_results_of_an_fft(shape, onesided):
    x, window = floats(*shape), np.hanning(32).astype(np.float32)
    proto, _ = single("STFT", 17, x, [np.int64(12), window, np.int64(32)], onesided=onesided)
    frames = np.lib.stride_tricks.sliding_window_view(x.reshape(2, 100), 32, axis=1)[:, ::12]
    spectra = (np.fft.rfft if onesided else np.fft.fft)(frames * window)
    loaded = gate8.load(proto)
    np.testing.assert_allclose(loaded(x), np.stack([spectra.real, spectra.imag], -1), atol=1e-5)
    assert [(layer.name, layer.kind) for layer in gate8.report(loaded).layers] == [("it", "STFT")]


def test_cast_like_takes_the_type_of_its_second_input():
    proto, feed = single("CastLike", 15, X * 9, [np.int64(0)], [port("y", None, np.int64)])
    assert_reads_as_ort(proto, feed)


def test_the_docs_list_the_operators_that_can_be_read():
    listed = textwrap.fill(", ".join(f"`{name}`" for name in supported_operators()), 100)
    page = (Path(__file__).parents[3] / "docs/guides/onnx.md").read_text()
    assert f"-->\n{listed}\n<!--" in page, f"docs/guides/onnx.md should list:\n{listed}"
