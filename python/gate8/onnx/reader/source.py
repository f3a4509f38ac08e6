"""Opens an ONNX model, and reads its tensors in the types that gate8 computes with."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from gate8 import _core
from gate8.errors import Error
from gate8.graph import Array, Shape
from gate8.graph.builder import require_room

STANDARD_DOMAINS = ("", "ai.onnx")

_IN_MEMORY = "gate8.weight"  # in a tensor's `external_data`: its key in `OpenModel.weights`
_MOST_INFERRED = 1024  # elements

# The type that stands in for each of ONNX's.
_STAND_INS = {
    **dict.fromkeys(["FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE"], "float32"),
    **dict.fromkeys(["INT32", "INT16", "UINT16", "INT8", "UINT8", "INT4", "UINT4"], "int32"),
    **dict.fromkeys(["INT64", "UINT32"], "int64"),
    "BOOL": "bool",
}


def type_name(element_type: int) -> str:
    """ONNX's own name for an element type, such as "FLOAT16"."""
    known = element_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(element_type) if known else str(element_type)


def dtype_of(element_type: int) -> str:
    """The type in which gate8 holds elements of an ONNX type."""
    name = type_name(element_type)
    if name not in _STAND_INS:
        raise Error(f"the element type {name} is not supported")
    return _STAND_INS[name]


def shape_of(value: onnx.ValueInfoProto) -> Shape | None:
    """A declared shape. Exporters also write a free size as -1, or name it "?"."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    axes = value.type.tensor_type.shape.dim
    names = [axis.dim_param for axis in axes]

    def size(axis: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if axis.HasField("dim_value") and axis.dim_value >= 0:
            return int(axis.dim_value)
        named = axis.dim_param not in ("", "?", "None", "-1") and names.count(axis.dim_param) == 1
        return str(axis.dim_param) if named else None

    return tuple(size(axis) for axis in axes)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """The graphs that a node holds, such as the branches of an If."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and those inside it at any depth."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def infer_types(model: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    """What the onnx package can tell of each value's type and shape; it may be little."""
    # After a failure the declared types remain, and the C core checks the rest when it runs.
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    types: dict[str, onnx.ValueInfoProto] = {}
    for inner in list(all_graphs(model.graph))[1:]:
        for name, value in _types_in(inner).items():  # branches may each use a name in their way
            is_agreed = types.get(name, value).type == value.type
            types[name] = value if is_agreed else onnx.ValueInfoProto()
    return types | _types_in(model.graph)


def _types_in(graph: onnx.GraphProto) -> dict[str, onnx.ValueInfoProto]:
    declare = onnx.helper.make_tensor_value_info
    stored = (declare(tensor.name, tensor.data_type, tensor.dims) for tensor in graph.initializer)
    return {
        value.name: value for value in (*graph.input, *graph.output, *graph.value_info, *stored)
    }


def without_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy for inference, with no weights, that declares its inputs' shapes only. The others
    often hold just for an example."""
    copy = _copy(model)
    for tensor in _large_tensors(copy):
        _leave_reference(tensor, "")
    for index, graph in enumerate(all_graphs(copy.graph)):
        inner_inputs = graph.input if index else ()
        for value in (*inner_inputs, *graph.value_info, *graph.output):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    return copy


def output_shapes(
    model: onnx.ModelProto, types: dict[str, onnx.ValueInfoProto]
) -> list[Shape | None]:
    """Each output's shape as declared, put right where the inferred `types` know better."""
    given = {size for value in model.graph.input for size in shape_of(value) or ()}
    shapes = []
    for output in model.graph.output:
        declared, inferred = shape_of(output), shape_of(types[output.name])
        if inferred is not None:
            if declared is None or len(declared) != len(inferred):
                declared = (None,) * len(inferred)
            declared = tuple(
                new if isinstance(new, int) or (new and new in given) else old
                for old, new in zip(declared, inferred, strict=True)
            )
        shapes.append(declared)
    return shapes


@dataclass(frozen=True)
class OpenModel:
    """A model whose functions are inlined, and where it came from.

    `proto` is cheap to copy and to infer shapes in: its large tensors only refer to `weights`.
    """

    proto: onnx.ModelProto
    label: str
    path: Path | None
    opset: int
    weights: dict[str, Array]

    @cached_property
    def types(self) -> dict[str, onnx.ValueInfoProto]:
        """What follows from the inputs' shapes. The shapes that a file declares may be stale."""
        return infer_types(without_shapes(self.proto))

    @cached_property
    def declared_types(self) -> dict[str, onnx.ValueInfoProto]:
        """What follows from all that the file declares."""
        return infer_types(self.proto)

    def element_type(self, name: str) -> int:
        """ONNX's type of a value's elements; 0 if it is unknown."""
        return int(self.types[name].type.tensor_type.elem_type) if name in self.types else 0

    def array(self, tensor: TensorProto | onnx.SparseTensorProto) -> Array:
        """A tensor's contents, as the type that `dtype_of` gives."""
        try:
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._densify(tensor)
            dtype = dtype_of(tensor.data_type)
            fields = {entry.key: entry.value for entry in tensor.external_data}
            if tensor.data_location != TensorProto.EXTERNAL:
                contents = numpy_helper.to_array(tensor)
            elif fields.get(_IN_MEMORY) in self.weights:
                contents = self.weights[fields[_IN_MEMORY]]
            else:
                contents = _decode(tensor, self._external_bytes(fields))
            with np.errstate(over="ignore"):
                return contents.astype(dtype, copy=False)
        except (Error, ValueError, TypeError, IndexError) as cause:
            name = tensor.name if isinstance(tensor, TensorProto) else tensor.values.name
            raise Error(f"tensor {name!r} cannot be read: {cause}") from None

    def data_files(self) -> list[str]:
        """The files beside the model that hold its tensors' data."""
        locations = {
            entry.value
            for graph in all_graphs(self.proto.graph)
            for tensor in _tensors(graph)
            for entry in tensor.external_data
            if entry.key == "location"
        }
        folder = self.path.parent if self.path else ""
        paths = [os.path.join(folder, location) for location in sorted(locations)]
        return list(filter(os.path.exists, paths))

    def _densify(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self.array(tensor.values), self.array(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense

    def _external_bytes(self, fields: dict[str, str]) -> bytes:
        if self.path is None:
            raise Error("its data is in another file. Pass the model's path, not a ModelProto.")
        location = fields.get("location", "")
        path = Path(os.path.realpath(self.path.parent / location))
        # In a download cache, the model and its data are both links into one other folder.
        folders = os.path.realpath(self.path.parent), os.path.dirname(os.path.realpath(self.path))
        if not any(map(path.is_relative_to, folders)):
            raise Error(f"its data, {location}, lies outside the model's folder. Move it there.")
        if not path.is_file():
            raise Error(f"its data, {location}, is missing. Keep that file beside the model.")
        try:
            size, offset = path.stat().st_size, int(fields.get("offset", 0))
            length = int(fields.get("length", size - offset))
            if min(offset, length) < 0 or offset + length > size:
                raise Error(f"{location} is too short. Copy that file again.")
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except OSError as cause:
            raise Error(f"{location}: {cause.strerror}") from None


def open_model(source: object) -> OpenModel:
    """Parses the file if `source` is a path, and checks that it is a model that can be read."""
    if isinstance(source, onnx.ModelProto):
        proto, label, path = _copy(source), "the ONNX model", None
    elif isinstance(source, str | os.PathLike):
        label = os.fsdecode(source)
        proto, path = _parse(label), Path(label)
    else:
        raise Error(f"an ONNX model is a path or a ModelProto, not {type(source).__name__}")
    if not proto.graph.output:
        raise Error(f"{label} is not an ONNX model with outputs. It may be empty or cut short.")
    _check_size(proto.graph, label)
    if not all(isinstance(name, str) for name in _names(proto)):
        raise Error(f"{label} is corrupt: it holds a name that is not UTF-8")
    versions = [entry.version for entry in proto.opset_import if entry.domain in STANDARD_DOMAINS]
    if not versions:
        raise Error(f"{label} names no version of ONNX's standard operators. Export it again.")
    if versions[0] > onnx.defs.onnx_opset_version():
        raise Error(
            f"{label} uses opset {versions[0]}, and this onnx package knows "
            f"{onnx.defs.onnx_opset_version()}: pip install --upgrade onnx"
        )
    weights = _take_weights(proto)
    proto = _copy(proto)  # protobuf frees nothing until the whole message goes
    if proto.functions:
        try:
            proto = onnx.inliner.inline_local_functions(proto)
        except (RuntimeError, ValueError, onnx.checker.ValidationError) as cause:
            raise Error(f"{label}: its functions cannot be inlined: {cause}") from None
    return OpenModel(proto, label, path, versions[0], weights)


def _check_size(graph: onnx.GraphProto, label: str) -> None:
    """Refuses at once a graph whose outputs surely need more nodes than the limit allows."""
    if len(graph.node) <= _core.MAX_NODES:
        return
    needed, count = {value.name for value in graph.output}, 0
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, node.input))
            count += node.op_type not in ("Constant", "Identity")
    try:
        require_room(count)
    except Error as cause:
        raise Error(f"{label}: {cause}") from None


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _take_weights(model: onnx.ModelProto) -> dict[str, Array]:
    """Moves the large tensors' contents out. An unreadable one stays, and fails if it is used."""
    weights: dict[str, Array] = {}
    for tensor in _large_tensors(model):
        with suppress(ValueError, TypeError, IndexError, KeyError):
            key = str(len(weights))
            weights[key] = numpy_helper.to_array(tensor)
            _leave_reference(tensor, key)
    return weights


def _large_tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    """Those in the model itself that are too large to be a shape, so inference never reads them."""
    for graph in all_graphs(model.graph):
        for tensor in _tensors(graph):
            if (
                math.prod(tensor.dims) > _MOST_INFERRED
                and tensor.data_location != TensorProto.EXTERNAL
            ):
                yield tensor


def _leave_reference(tensor: TensorProto, key: str) -> None:
    for contents in ("raw_data", "float_data", "double_data", "int32_data", "int64_data"):
        tensor.ClearField(contents)
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    tensor.external_data.add(key=_IN_MEMORY, value=key)


def _decode(tensor: TensorProto, contents: bytes) -> Array:
    if tensor.data_type == TensorProto.FLOAT:  # without protobuf's two copies
        return np.frombuffer(contents, "<f4").reshape(tensor.dims)
    whole = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=contents)
    return numpy_helper.to_array(whole)


def _names(model: onnx.ModelProto) -> Iterator[object]:
    """Protobuf gives bytes in place of a string that it cannot decode."""
    for graph in all_graphs(model.graph):
        for node in graph.node:
            yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
            yield from (attribute.name for attribute in node.attribute)
        for value in (*graph.input, *graph.output, *graph.value_info):
            yield value.name
            yield from (axis.dim_param for axis in value.type.tensor_type.shape.dim)
        yield from (tensor.name for tensor in graph.initializer)


def _tensors(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    """Its initializers and its nodes' attributes. A sparse one is its values and its indices."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    yield from graph.initializer
    yield from (one.t for one in attributes if one.HasField("t"))
    sparse_attributes = (one.sparse_tensor for one in attributes if one.HasField("sparse_tensor"))
    for sparse in (*graph.sparse_initializer, *sparse_attributes):
        yield from (sparse.values, sparse.indices)


def _parse(path: str) -> onnx.ModelProto:
    try:
        contents = Path(path).read_bytes()
        if contents[4:8] == b"TFL3":
            raise Error(f"{path} is a TensorFlow Lite model, not ONNX. Convert it with tf2onnx.")
        if contents.startswith(b"version https://git-lfs"):
            raise Error(f"{path} is a Git LFS pointer, not the model. Run git lfs pull.")
        return onnx.load_model_from_string(contents)
    except OSError as cause:
        raise Error(f"{path} cannot be read: {cause.strerror}") from None
    except (DecodeError, ValueError):
        raise Error(f"{path} is not an ONNX model, or is cut short or corrupt") from None
