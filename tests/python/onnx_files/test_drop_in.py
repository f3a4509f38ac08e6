"""A written file stands in for the one that was read: metadata, port types, and plain Einsums."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import helper

import gate8
from onnx_models import assert_close, exported, floats, model, node, port, run_ort

X, W = floats(3, 16), floats(16, 12)


def test_metadata_survives_quantizing_and_saving():
    source = model([node("MatMul", ["x", "w"], ["y"])], {"x": X}, weights={"w": W})
    source.doc_string, source.domain, source.model_version = "A détector", "org.example", 7
    entries = {"sample_rate": "16000", "labels": 'yes\n"no"\0 是', "": ""}
    helper.set_model_props(source, entries)
    quantized = pickle.loads(pickle.dumps(gate8.quantize(source, [X])))
    assert quantized.metadata == entries
    for exact in (False, True):
        written = exported(quantized, exact)
        assert {entry.key: entry.value for entry in written.metadata_props} == entries
        assert (written.doc_string, written.domain, written.model_version) == (
            "A détector",
            "org.example",
            7,
        )


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8, np.int16, np.uint32])
def test_ports_are_written_in_the_types_that_they_were_read_in(dtype):
    x = (abs(X) * 50).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    nodes = [
        node("Cast", ["x"], ["wide"], to=1),
        node("Sqrt", ["wide"], ["root"]),
        node("Cast", ["root"], ["y"], to=code),
        node("Identity", ["h"], ["next"]),
    ]
    source = model(nodes, {"x": x, "h": x}, [port("y", x), port("next", x)])
    for state in (None, {"h": "next"}):
        written = exported(gate8.load(source, state))
        assert_close(run_ort(written, {"x": x, "h": x}), run_ort(source, {"x": x, "h": x}))


@pytest.mark.parametrize("equation", ["ab,bc->ac", "a...b,b...c", "ab,ab,bc->ac"])
@pytest.mark.parametrize("declared", [1, "n", None])
def test_a_written_einsum_has_one_size_for_each_index(equation, declared):
    *firsts, last = [floats(4, 1)] * equation.count(",") + [floats(5, 3)]
    feed = {f"x{at}": x for at, x in enumerate([*firsts, last])}
    shapes = dict.fromkeys(feed, (4, declared)) | {list(feed)[-1]: (5, 3)}
    source = model([node("Einsum", list(feed), ["y"], equation=equation)], shapes)
    written = exported(gate8.load(source))
    assert_close(run_ort(written, feed), [np.einsum(equation, *feed.values())])

    for einsum in [one for one in written.graph.node if one.op_type == "Einsum"]:
        probe = onnx.ModelProto.FromString(written.SerializeToString())
        probe.graph.output.extend(port(name, None) for name in einsum.input)
        terms = einsum.attribute[0].s.decode().replace("...", "").partition("->")[0].split(",")
        sizes = {
            pair
            for term, operand in zip(terms, run_ort(probe, feed)[1:], strict=True)
            for pair in zip(term, operand.shape, strict=True)
        }
        assert len(sizes) == len(dict(sizes))
