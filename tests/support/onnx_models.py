"""Small ONNX models for tests, and ONNX Runtime's results on them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import gate8
from bench.published import Array, ort_session
from gate8.onnx.writer import to_proto

node = helper.make_node


def floats(*shape: int, scale: float = 1.0) -> Array:
    """Normal values; the same ones for the same arguments."""
    generator = np.random.default_rng([*shape, round(scale * 1000)])
    return np.asarray(scale * generator.standard_normal(shape), np.float32)


def port(name: str, like: Any, dtype: Any = np.float32) -> onnx.ValueInfoProto:
    """Declares a value like an array, or of a shape."""
    if isinstance(like, np.ndarray):
        like, dtype = like.shape, like.dtype
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), like
    )


def graph(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, Any],
    outputs: Sequence[str | onnx.ValueInfoProto] = ("y",),
    weights: Mapping[str, Any] | None = None,
) -> onnx.GraphProto:
    """An output that is given by name is float, of any shape."""
    return helper.make_graph(
        nodes,
        "test",
        [port(name, like) for name, like in inputs.items()],
        [port(output, None) if isinstance(output, str) else output for output in outputs],
        [numpy_helper.from_array(np.asarray(w), name) for name, w in (weights or {}).items()],
    )


def model(*arguments: Any, opset: int = 17, **keywords: Any) -> onnx.ModelProto:
    """A model of `graph(...)`."""
    versions = [helper.make_opsetid("", opset)]
    return helper.make_model_gen_version(graph(*arguments, **keywords), opset_imports=versions)


def run_ort(proto: onnx.ModelProto, feed: Mapping[str, Any]) -> list[Array]:
    results: list[Array] = ort_session(proto.SerializeToString()).run(None, dict(feed))
    return results


def assert_close(actual: Any, expected: Any, tolerance: float = 1e-5) -> None:
    """Two lists of arrays agree in type and shape, and in value within the tolerance."""
    for one, other in zip(actual, expected, strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        if tolerance and other.dtype.kind == "f":
            np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(one, other)
            np.testing.assert_array_equal(np.signbit(one[one == 0]), np.signbit(other[other == 0]))


def assert_reads_as_ort(proto: onnx.ModelProto, feed: Mapping[str, Any]) -> gate8.Model:
    loaded = gate8.load(proto)
    assert_close(loaded.run(feed).values(), run_ort(proto, feed))
    return loaded


def exported(source: gate8.Model, exact: bool = False) -> onnx.ModelProto:
    """The model in ONNX, once that has passed the full checker."""
    proto = to_proto(source.engine, exact)
    onnx.checker.check_model(proto, full_check=True)
    assert [entry.domain for entry in proto.opset_import] == [""]
    return proto
