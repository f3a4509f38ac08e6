"""Writes a model as an ONNX file of standard operators.

`graph_writer` walks the graph, and `weightless` converts the nodes without weights. The layers come
in two forms: `plain` puts ONNX's own layers behind DequantizeLinear, and `exact` writes out the
arithmetic of docs/reference/numerics.md.
"""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from gate8 import _core
from gate8.errors import Error
from gate8.files import PathLike, as_path, write_file
from gate8.graph import SOURCE_NOTE, Graph, Port, Shape, ports_of
from gate8.graph.names import Names
from gate8.onnx.metadata import INITIAL_STATE_NOTE, STATE_NOTE, SourceNote
from gate8.onnx.reader.source import infer_types, output_shapes, without_shapes
from gate8.onnx.writer.einsum import remove_broadcasts
from gate8.onnx.writer.expressions import OnnxBuilder, Value, declare
from gate8.onnx.writer.graph_writer import GraphWriter

__all__ = ["to_proto", "write"]

_PROBED_SIZES = (2, 16, 64)  # not 1, which a Squeeze would drop


def write(engine: _core.Engine, path: PathLike, exact: bool = False) -> None:
    """What `Model.export_onnx` does. A failure leaves the file at `path` as it was."""
    if as_path(path).suffix.lower() == ".g8":
        raise Error(f"{path}: export_onnx writes an ONNX file. For a .g8 file, call save.")
    write_file(path, to_proto(engine, exact).SerializeToString())


def to_proto(engine: _core.Engine, exact: bool = False) -> onnx.ModelProto:
    """The model in ONNX. Each piece of state is an input, and an output with "_out" after it."""
    if exact not in (True, False):
        raise Error(f"exact must be True or False, not {exact!r}")
    graph = Graph.of(engine)
    names = Names()
    inputs = [(names.fresh(port.name), port) for port in (*graph.inputs, *graph.states)]
    outputs = [(names.fresh(port.name), port) for port in graph.outputs]
    outputs += [(names.fresh(f"{port.name}_out"), port) for port in graph.states]

    builder = OnnxBuilder(names)
    note = SourceNote.within(graph.metadata)

    def outer_type(port: Port) -> np.dtype[Any]:
        """That of the file which the model was read from."""
        code = note.element_types.get(port.name)
        builder.need_opset(21 if code in (TensorProto.INT4, TensorProto.UINT4) else 0)
        return np.dtype(helper.tensor_dtype_to_np_dtype(code) if code else port.dtype)

    known = {p.value: Value(builder, name, outer_type(p)).cast(p.dtype) for name, p in inputs}
    wanted = [port.next or port.value for _, port in outputs]
    results = GraphWriter(builder, graph, exact).translate(wanted, known)
    for (name, port), result in zip(outputs, results, strict=True):
        is_widened = port.name in note.element_types
        builder.name(result.cast(outer_type(port)) if is_widened else result, name)

    declared = [
        [declare(name, outer_type(port), port.shape) for name, port in ports]
        for ports in (inputs, outputs)
    ]
    proto = builder.model(*declared)
    proto.producer_name, proto.producer_version = "gate8", _core.version
    note.describe(proto)
    remove_broadcasts(proto, names)
    _settle_outputs(proto, engine)
    pairs = zip(inputs[len(graph.inputs) :], outputs[len(graph.outputs) :], strict=True)
    notes = _describe_state(graph, {read: (written, port) for (read, port), (written, _) in pairs})
    kept = {key: text for key, text in graph.metadata.items() if key != SOURCE_NOTE}
    helper.set_model_props(proto, kept | notes)
    return proto


def _settle_outputs(proto: onnx.ModelProto, engine: _core.Engine) -> None:
    """ONNX wants a true shape for each output, and a graph may state none, or a stale one."""
    shapes = output_shapes(proto, infer_types(without_shapes(proto)))
    for index, (output, shape) in enumerate(zip(proto.graph.output, shapes, strict=True)):
        shape = _probe(engine, index) if shape is None else shape
        output.type.CopyFrom(
            helper.make_tensor_type_proto(output.type.tensor_type.elem_type, shape)
        )


def _probe(engine: _core.Engine, output: int) -> Shape | None:
    """A shape of the output's rank, from the first size of the free axes that the model takes."""
    for size in _PROBED_SIZES:
        inputs = [
            np.ones([s if isinstance(s, int) else size for s in port.shape or ()], port.dtype)
            for port in ports_of(engine)[0]
        ]
        with suppress(Error):
            return (None,) * len(engine.shapes(*inputs)[output][1])
    return None


def _describe_state(graph: Graph, states: dict[str, tuple[str, Port]]) -> dict[str, str]:
    """Metadata on how state is paired, and how it starts where that is not as zeros."""
    initial = {name: graph.constants.get(port.initial) for name, (_, port) in states.items()}
    notes = {
        STATE_NOTE: {name: written for name, (written, _) in states.items()},
        INITIAL_STATE_NOTE: {
            name: value.tolist()
            for name, value in initial.items()
            if isinstance(value, np.ndarray) and value.any()
        },
    }
    return {key: json.dumps(note) for key, note in notes.items() if note}
