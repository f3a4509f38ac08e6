"""Turns an ONNX model into a graph of gate8's operators.

`source` opens the file, `graph_reader` walks it, and `ports` settles the inputs, outputs and state.
`lowerings` says what each node becomes, with the help of a file for each family of operators.
"""

from collections.abc import Mapping
from typing import Any

from gate8.errors import Error, warn
from gate8.graph import Graph
from gate8.onnx.reader import ports
from gate8.onnx.reader.graph_reader import GraphReader, expand_functions, supported_operators
from gate8.onnx.reader.node import ImportedGraph
from gate8.onnx.reader.source import open_model

__all__ = ["read", "supported_operators"]


def read(
    source: object,
    state: Mapping[str, str] | None = None,
    fixed: Mapping[str, Any] | None = None,
    *,
    for_quantizing: bool = False,
) -> Graph:
    """The graph of an ONNX file or `ModelProto`, ready for `build(simplify=True)`.

    `state` pairs inputs with the outputs that feed them on the next call, and `fixed` turns inputs
    into constants. A `ModelProto` is left as it was. `for_quantizing` drops the rounding of
    activations from a file in QDQ form.
    """
    model = expand_functions(open_model(source))
    try:
        state, fixed = ports.check_options(model.proto.graph, state, fixed)
        builder = ImportedGraph(model, for_quantizing=for_quantizing)
        scope = ports.bind_inputs(builder, state, fixed)
        results = GraphReader(builder).translate(scope)
        ports.bind_outputs(builder, results, state)
        ports.bind_metadata(builder, ports_changed=bool(state or fixed))
    except Error as error:
        raise Error(f"{model.label}: {error}") from None
    builder.quantizers.clear()  # they refer back to the builder, which would keep the weights alive
    if builder.rounded_activations:
        cure = "" if for_quantizing else " Pass the file to gate8.quantize, which drops such pairs."
        warn(
            f"{model.label} rounds {builder.rounded_activations} activations with QuantizeLinear "
            f"and DequantizeLinear. gate8 computes those in float, which is slow.{cure}"
        )
    return builder.graph
