"""Files as exporters write them, `state=` and `fixed=`, and what a bad file is told."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import gate8
from onnx_models import (
    assert_close,
    assert_reads_as_ort,
    exported,
    floats,
    graph,
    model,
    node,
    port,
    run_ort,
)

X, W = floats(3, 16), floats(16, 12)


def dense(shape=("n", 16), weight=W):
    return model([node("MatMul", ["x", "w"], ["y"], "dense")], {"x": shape}, weights={"w": weight})


def schemes(proto, **options):
    layers = gate8.report(gate8.quantize(proto, **options)).layers
    return {layer.name: layer.scheme for layer in layers}


def recurrent(x_shape, state_shape, batch_first=False):
    """A GRU whose state goes in as "h" and comes out as "next"."""
    nodes = [
        node("Transpose", ["x"], ["steps"], perm=[1, 0, 2] if batch_first else [0, 1, 2]),
        node("GRU", ["steps", "w", "r", "", "", "h"], ["y", "next"], hidden_size=8),
    ]
    weights = {"w": floats(1, 24, 16, scale=0.2), "r": floats(1, 24, 8, scale=0.2)}
    return model(nodes, {"x": x_shape, "h": state_shape}, ["y", "next"], weights)


@pytest.mark.parametrize("size", [-1, "?", None, "batch"])
def test_a_free_size_may_be_written_in_any_way(size):
    assert_close([gate8.load(dense((size, 16)))(X)], [X @ W])


def test_two_axes_with_a_placeholder_name_may_differ():
    proto = model([node("Relu", ["x"], ["y"])], {"x": ("unk", "unk")})
    assert_reads_as_ort(proto, {"x": X})


@pytest.mark.parametrize("declared", [(1, 12), (1, "steps", 12), (None, 99)], ids=str)
def test_an_output_that_is_declared_wrongly_is_put_right(declared):
    proto = dense()
    proto.graph.output[0].CopyFrom(port("y", declared))
    loaded = gate8.load(proto)
    assert loaded.outputs[0].shape == ("n", 12)
    assert_close(run_ort(exported(loaded), {"x": X}), [X @ W])


def test_a_model_that_another_tool_quantized_is_told_so():
    nodes = [node("DynamicQuantizeLinear", ["x"], ["q", "y", "z"], "first")]
    with pytest.raises(gate8.Error, match="already quantized, so pass the float model .first."):
        gate8.load(model(nodes, {"x": X}))


def test_unused_domains_and_dead_nodes_do_no_harm():
    proto = dense()
    proto.opset_import.extend([helper.make_opsetid(d, 1) for d in ("ai.onnx.ml", "com.example")])
    proto.graph.node.append(node("Mystery", ["x"], ["unused"], domain="com.example"))
    assert_close([gate8.load(proto)(X)], [X @ W])


def test_nodes_may_come_in_any_order():
    nodes = [node("Neg", ["b"], ["y"]), node("Tanh", ["a"], ["b"]), node("Relu", ["x"], ["a"])]
    assert_reads_as_ort(model(nodes, {"x": X}), {"x": X})


def test_an_initializer_that_is_listed_as_an_input_is_a_weight():
    proto = dense()
    proto.graph.input.append(port("w", W))
    assert [spec.name for spec in gate8.load(proto).inputs] == ["x"]
    assert schemes(proto) == {"dense": "dynamic"}
    assert_close([gate8.load(proto, fixed={"w": 2 * W})(X)], [X @ (2 * W)])


def test_a_sparse_initializer_is_a_weight():
    proto, places = dense(), np.array([0, 17, 100])
    values = numpy_helper.from_array(np.float32([1, 2, 3]), "w")
    del proto.graph.initializer[:]
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(places), W.shape)
    proto.graph.sparse_initializer.append(sparse)
    assert_reads_as_ort(proto, {"x": X})


def test_float16_weights_are_widened_and_quantized():
    halves = W.astype(np.float16)
    nodes = [node("Cast", ["w"], ["wide"], to=1), node("MatMul", ["x", "wide"], ["y"], "dense")]
    proto = model(nodes, {"x": X}, weights={"w": halves})
    assert_reads_as_ort(proto, {"x": X})
    assert schemes(proto) == {"dense": "dynamic"}


def test_a_model_wholly_in_float16_runs_in_float32():
    x, w = X.astype(np.float16), W.astype(np.float16)
    proto = model([node("Gemm", ["x", "w"], ["y"])], {"x": x}, [port("y", None, x.dtype)], {"w": w})
    assert_close([gate8.load(proto)(x)], [x.astype(np.float32) @ w.astype(np.float32)])


def test_local_functions_are_inlined():
    proto = model([node("Twice", ["x"], ["y"], domain="local")], {"x": X})
    body = [node("Add", ["a", "a"], ["b"])]
    proto.functions.append(
        helper.make_function("local", "Twice", "a", "b", body, proto.opset_import)
    )
    proto.opset_import.append(helper.make_opsetid("local", 1))
    assert_close([gate8.load(proto)(X)], [2 * X])


def test_weights_cut_from_constants_or_inside_a_branch_are_quantized():
    def branch(name, start):
        nodes = [
            node("Slice", ["w", "from", "to", "axis"], ["part"]),
            node("Concat", ["part", "part"], ["weight"], axis=1),
            node("MatMul", ["x", "weight"], ["result"], name),
        ]
        return graph(nodes, {}, ["result"], {"from": [start], "to": [start + 6], "axis": [1]})

    choice = node("If", ["flag"], ["y"], then_branch=branch("yes", 0), else_branch=branch("no", 6))
    proto = model([choice], {"x": X, "flag": np.array(True)}, weights={"w": W})
    for flag in (True, False):
        assert_reads_as_ort(proto, {"x": X, "flag": np.array(flag)})
    assert schemes(proto) == {"yes": "dynamic", "no": "dynamic"}
    assert schemes(proto, fixed={"flag": False}) == {"no": "dynamic"}


def test_layers_without_a_name_or_with_the_same_one_are_told_apart():
    chain = zip("xabc", "abcy", ["", "", "same", "same"], strict=True)
    nodes = [node("Gemm", [x, f"w{y}"], [y], name) for x, y, name in chain]
    proto = model(nodes, {"x": X}, weights={f"w{y}": floats(16, 16) * ord(y) for y in "abcy"})
    assert list(schemes(proto)) == ["Gemm_a", "Gemm_b", "same", "same_1"]


def test_a_table_under_gather_is_an_embedding_that_takes_negative_indices():
    index = np.array([[0, -1], [5, -16]])
    proto = model([node("Gather", ["w", "i"], ["y"], "table")], {"i": index}, weights={"w": W})
    loaded = assert_reads_as_ort(proto, {"i": index})
    assert [(layer.name, layer.kind) for layer in gate8.report(loaded).layers] == [
        ("table", "Embedding")
    ]


def test_a_model_proto_is_left_as_it_was():
    proto = recurrent(("t", None, 16), (1, None, 8))
    before = proto.SerializeToString()
    gate8.quantize(proto, state={"h": "next"})
    assert proto.SerializeToString() == before


@pytest.fixture
def split_model(tmp_path):
    """The path of a model whose weights lie in weights.bin beside it."""
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "net.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def relocate(path, location):
    proto = onnx.load(path, load_external_data=False)
    (entry,) = (e for e in proto.graph.initializer[0].external_data if e.key == "location")
    entry.value = str(location)
    path.write_bytes(proto.SerializeToString())


def test_external_data_is_found_beside_the_model(split_model):
    assert_close([gate8.load(split_model)(X)], [X @ W])


@pytest.mark.parametrize("route", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(split_model, tmp_path, route):
    outside = split_model.with_name("weights.bin").rename(tmp_path / "weights.bin")
    if route == "link":
        split_model.with_name("weights.bin").symlink_to(outside)
    else:
        relocate(split_model, "../weights.bin" if route == "parent" else outside)
    with pytest.raises(gate8.Error, match="net.onnx.*'w'.*outside the model's folder"):
        gate8.load(split_model)


def test_a_model_and_its_data_may_be_links_into_a_download_cache(split_model, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, link in enumerate([split_model, split_model.with_name("weights.bin")]):
        link.symlink_to(link.rename(tmp_path / "blobs" / str(number)))
    assert_close([gate8.load(split_model)(X)], [X @ W])


def test_external_data_that_is_short_missing_or_out_of_reach_is_named(split_model):
    weights = split_model.with_name("weights.bin")
    weights.write_bytes(weights.read_bytes()[:100])
    with pytest.raises(gate8.Error, match="weights.bin is too short"):
        gate8.load(split_model)
    weights.unlink()
    with pytest.raises(gate8.Error, match="weights.bin, is missing"):
        gate8.load(split_model)
    with pytest.raises(gate8.Error, match="Pass the model's path"):
        gate8.load(onnx.load(split_model, load_external_data=False))


@pytest.mark.parametrize(
    ("x_shape", "state_shape", "batch_first"),
    [
        (("t", "b", 16), (1, "b", 8), False),
        ((None, None, 16), (1, None, 8), False),
        ((None, None, 16), (1, None, 8), True),
        (("x_0", "x_1", 16), (1, "h_1", 8), False),
        (("x_0", "x_1", 16), (1, "h_1", 8), True),
    ],
)
def test_free_state_follows_the_batch_and_not_the_length(x_shape, state_shape, batch_first):
    proto, x = recurrent(x_shape, state_shape, batch_first), floats(5, 3, 16)
    loaded = gate8.load(proto, state={"h": "next"})
    assert [[s.name for s in specs] for specs in (loaded.inputs, loaded.outputs)] == [["x"], ["y"]]
    stream, state = loaded.stream(), np.zeros((1, 5 if batch_first else 3, 8), np.float32)
    for _ in range(2):
        expected, state = run_ort(proto, {"x": x, "h": state})
        assert_close([stream(x), stream.state["h"]], [expected, state])


def test_free_state_is_one_wide_where_the_batch_is_fixed():
    stream = gate8.load(recurrent((None, 1, 16), (1, None, 8)), state={"h": "next"}).stream()
    stream(floats(5, 1, 16))
    assert stream.state["h"].shape == (1, 1, 8)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"state": {"hidden": "next"}}, "'hidden', which is no input.*x, h"),
        ({"state": {"h": "last"}}, "'last', which is no output.*y, next"),
        ({"state": {"h": "next", "x": "y"}}, "every output"),
        ({"state": ["h", "next"]}, "takes a dict"),
        ({"state": {"h": "next"}, "fixed": {"h": 0}}, "both"),
        ({"fixed": {"rate": 1}}, "'rate', which is no input"),
        ({"fixed": {"h": np.zeros((1, 2, 7))}}, r"shape \[1, 2, 7\] for the input 'h'"),
        ({"fixed": {"h": "zeros"}}, "must be float32"),
    ],
)
def test_a_wrong_option_is_told_what_the_model_has(options, words):
    with pytest.raises(gate8.Error, match=words):
        gate8.load(recurrent(("t", "b", 16), (1, "b", 8)), **options)


def test_state_must_fit_the_output_that_feeds_it():
    proto = recurrent(("t", "b", 16), (1, "b", 8))
    proto.graph.output[0].CopyFrom(port("y", ("t", 1, "b", 8)))
    with pytest.raises(gate8.Error, match="input 'h'.*output 'y'.*does not fit"):
        gate8.load(proto, state={"h": "y"})


def test_all_unsupported_operators_are_listed_at_once_with_their_nodes():
    inner = graph([node("Det", ["x"], ["d"], "deep")], {}, ["d"])
    nodes = [
        node("NonZero", ["x"], ["a"], "first"),
        node("NonZero", ["a"], ["b"], "second"),
        node("Fused", ["b"], ["c"], "third", domain="com.example"),
        node("If", ["c"], ["y"], then_branch=inner, else_branch=graph([], {}, ["x"])),
    ]
    with pytest.raises(gate8.Error) as caught:
        gate8.load(model(nodes, {"x": X}))
    for words in ("NonZero", "(first, second)", "com.example.Fused", "(third)", "Det", "(deep)"):
        assert words in str(caught.value)


@pytest.mark.parametrize(
    ("nodes", "opset", "words"),
    [
        ([node("Conv", ["x"], ["y"], "bad")], 17, "Conv: malformed.*bad"),
        ([node("Softmax", ["x"], ["y"], "bad", axis="last")], 17, "Softmax: malformed.*bad"),
        ([node("Relu", ["ghost"], ["y"], "bad")], 17, "nothing defines 'ghost'.*bad"),
        ([node("Relu", ["a"], ["y"]), node("Relu", ["y"], ["a"])], 17, "nothing defines"),
        ([node("If", ["x"], ["y"], "bad")], 17, "If: malformed.*bad"),
        ([node("Add", ["x", "x"], ["y"], "bad")], 6, "opset 6 is too old"),
    ],
)
def test_a_malformed_node_is_named(nodes, opset, words):
    with pytest.raises(gate8.Error, match=words):
        gate8.load(model(nodes, {"x": X}, opset=opset))


def test_a_future_opset_and_a_foreign_type_are_named():
    proto = dense()
    proto.opset_import[0].version = 999
    with pytest.raises(gate8.Error, match="opset 999.*upgrade onnx"):
        gate8.load(proto)
    proto = dense()
    proto.graph.input[0].type.tensor_type.elem_type = TensorProto.STRING
    with pytest.raises(gate8.Error, match="input 'x'.*STRING"):
        gate8.load(proto)


@pytest.mark.parametrize("contents", [None, b"", b"not a model", dense().SerializeToString()[:200]])
def test_a_missing_empty_foreign_or_truncated_file_is_named(tmp_path, contents):
    path = tmp_path / "net.onnx"
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(gate8.Error, match="net.onnx"):
        gate8.load(path)


@pytest.mark.parametrize("name", ["net.tflite", "net.onnx"])
def test_a_tensorflow_lite_file_is_called_so(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x1c\0\0\0TFL3" + bytes(64))
    with pytest.raises(gate8.Error, match=f"{name}.*TensorFlow Lite"):
        gate8.quantize(tmp_path / name)


def test_a_damaged_file_loads_or_gives_our_own_error(tmp_path):
    proto = recurrent(("t", None, 16), (1, None, 8))
    whole, path, refused = proto.SerializeToString(), tmp_path / "net.onnx", 0
    generator = np.random.default_rng(0)
    structure = [*range(200), *range(len(whole) - 150, len(whole))]  # the weights lie between
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[generator.choice(structure)] = generator.integers(256)
        path.write_bytes(damaged)
        try:
            gate8.load(path, state={"h": "next"}).run(floats(2, 1, 16))
        except gate8.Error:
            refused += 1
    assert 0 < refused < 150
