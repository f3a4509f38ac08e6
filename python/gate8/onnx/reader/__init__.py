"""Turns an ONNX model into a graph of gate8's operators.

`source` opens the file, `graph_reader` walks it, `lowerings` and `layers` say what each node
becomes, and `ports` settles the inputs, outputs and state.
"""

from collections.abc import Mapping
from typing import Any

from gate8.errors import Error
from gate8.graph import Graph
from gate8.onnx.reader import ports
from gate8.onnx.reader.graph_reader import GraphReader, supported_operators
from gate8.onnx.reader.node import ImportedGraph
from gate8.onnx.reader.source import open_model

__all__ = ["read", "supported_operators"]


def read(
    source: object,
    state: Mapping[str, str] | None = None,
    fixed: Mapping[str, Any] | None = None,
) -> Graph:
    """The graph of an ONNX file or `ModelProto`, ready for `build(simplify=True)`.

    `state` pairs inputs with the outputs that feed them on the next call, and `fixed` turns inputs
    into constants. A `ModelProto` is left as it was.
    """
    model = open_model(source)
    try:
        state, fixed = ports.check_options(model.proto.graph, state, fixed)
        builder = ImportedGraph(model)
        scope = ports.bind_inputs(builder, state, fixed)
        results = GraphReader(builder).translate(scope)
        ports.bind_outputs(builder, results, state)
    except Error as error:
        raise Error(f"{model.label}: {error}") from None
    return builder.graph
