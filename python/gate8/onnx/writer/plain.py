"""The default form: ONNX's own layers, with integer weights behind DequantizeLinear.

Activations and sums are float, so any runtime takes it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import TensorProto, helper

from gate8.graph import Array
from gate8.onnx.reader.layers import RECURRENCES
from gate8.onnx.writer import recurrence, windows
from gate8.onnx.writer.expressions import OnnxBuilder, Value
from gate8.onnx.writer.node import Converter, GraphNode, Product
from gate8.onnx.writer.recurrence import Direction, Recurrence


def _weight(
    builder: OnnxBuilder, product: Product, order: Callable[[Array], Array], axis: int
) -> Value:
    """The weight as floats, in the layout that `order` makes. That puts the channels on `axis`."""
    stored = order(product.weight)
    if product.scale is None:
        weight = builder.constant(stored, product.name)
    else:
        builder.need_opset(0 if product.bits == 8 else 21)
        if product.bits == 4:
            stored = stored.astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
        zeros = np.zeros(len(product.scale), stored.dtype) if product.bits == 8 else None
        weight = builder.constant(stored, product.name)
        weight = weight.op("DequantizeLinear", product.scale, zeros, axis=axis)
    if product.balance is None:
        return weight
    # It multiplies the activations, and so may as well multiply what they meet.
    summed = product.weight.shape[1:] if product.balance.size == product.weight[0].size else (-1,)
    leading = [1] * (product.weight.ndim - len(summed))
    return weight * order(product.balance.reshape(*leading, *summed))


def _linear(node: GraphNode) -> list[Value]:
    x, product, groups = node.input(0), node.product(), node.attribute("groups", 0)
    # Were the weight to reach MatMul straight from DequantizeLinear, ONNX Runtime would join them
    # into a product that rounds the activations, and that fails inside an If.
    weight, bias = _weight(node.builder, product, lambda w: w.T[None], axis=2), product.bias
    if groups:
        weight = weight.reshape(product.weight.shape[1], groups, -1).transpose(1, 0, 2)
        y = x.unsqueeze(-2).op("MatMul", weight, name=node.name).squeeze(-2)
        bias = None if bias is None else bias.reshape(groups, -1)
    else:
        y = x.op("MatMul", weight.squeeze(0), name=node.name)
    return [y if bias is None else y + bias]


def _geometry(node: GraphNode, axes: list[windows.Axis], *, pads: bool) -> dict[str, object]:
    attributes: dict[str, object] = {
        "name": node.name,
        "kernel_shape": [axis.taps for axis in axes],
        "strides": [axis.stride for axis in axes],
        "dilations": [axis.dilation for axis in axes],
        "group": node.attribute("group", 1),
    }
    if pads:
        attributes["pads"] = [axis.pads[side] for side in (0, 1) for axis in axes]
    return attributes


def _conv(node: GraphNode) -> list[Value]:
    product = node.product()
    axes = windows.axes_of(node, product)
    weight = _weight(node.builder, product, partial(np.moveaxis, source=-1, destination=1), axis=0)
    pads_itself = node.attribute("pad_mode", "zeros") == "zeros"
    pads_itself &= not node.attribute("auto_pad", "").startswith("SAME")
    x = node.input(0) if pads_itself else windows.padded(node, axes)
    return [x.op("Conv", weight, product.bias, **_geometry(node, axes, pads=pads_itself))]


def _conv_transpose(node: GraphNode) -> list[Value]:
    product, group = node.product(), node.attribute("group", 1)
    axes = windows.axes_of(node, product)
    outputs, *kernel, inputs = product.weight.shape
    if group == 1:
        weight = _weight(node.builder, product, partial(np.moveaxis, source=-1, destination=0), 1)
    else:  # ONNX's layout has no one axis of output channels for the scales
        weight = _weight(node.builder, product, np.asarray, axis=0)
        weight = weight.reshape(group, outputs // group, -1, inputs).transpose(0, 3, 1, 2)
        weight = weight.reshape(group * inputs, outputs // group, *kernel)
    automatic = node.attribute("auto_pad", "NOTSET") != "NOTSET"
    attributes = _geometry(node, axes, pads=not automatic)
    attributes["auto_pad"] = node.attribute("auto_pad") if automatic else None
    attributes["output_padding"] = node.ints("output_padding") or None
    attributes["output_shape"] = node.ints("output_shape") or None
    return [node.input(0).op("ConvTranspose", weight, product.bias, **attributes)]


def _gates(layer: Recurrence, product: Product, gates: int) -> Product:
    """The product of the first `gates` gates, in ONNX's order."""
    order = np.argsort(RECURRENCES[layer.kind].gates[:gates])
    return product.channels(np.arange(len(product.weight)).reshape(gates, -1)[order].reshape(-1))


def _tensors(layer: Recurrence, direction: Direction) -> tuple[Value, Value, Array]:
    """ONNX's W, R and B of one direction."""
    builder, gates = layer.node.builder, len(RECURRENCES[layer.kind].gates)
    inputs = _gates(layer, direction.input, gates)
    if layer.kind == "GRU" and direction.third:
        hiddens = [_gates(layer, direction.hidden, gates - 1), direction.third]
    else:
        hiddens = [_gates(layer, direction.hidden, gates)]
    products = [inputs, *hiddens]
    weight, *rest = (_weight(builder, part, lambda w: w[None], axis=1) for part in products)
    biases = [np.zeros(len(p.weight), np.float32) if p.bias is None else p.bias for p in products]
    return weight, builder.join(rest, 1), np.concatenate(biases)[None]


def _operator(layer: Recurrence, weight: Value, recurrent: Value, bias: Array) -> list[Value]:
    """ONNX's own operator: y [T, directions, B, H], then the final state."""
    node, directions = layer.node, layer.directions
    single = "reverse" if directions[0].reverse else "forward"
    attributes: dict[str, object] = {
        "direction": single if len(directions) == 1 else "bidirectional"
    }
    if layer.kind == "GRU":
        attributes["linear_before_reset"] = int(directions[0].third is None)
    if node.attribute("nonlinearity") == "relu":
        attributes["activations"] = ["Relu"] * len(directions)
    return node.builder.ops(
        layer.kind,
        1 + len(layer.initial),
        *(layer.x, weight, recurrent, bias if bias.any() else None),
        *(layer.lengths and layer.lengths.cast(np.int32), *layer.initial),
        name=node.name,
        hidden_size=layer.width,
        **attributes,
    )


def _projected(layer: Recurrence, index: int) -> list[Value]:
    """One direction of an LSTM with a projection, which ONNX lacks.

    The projection moves into the recurrent weight. An initial state, which is projected already,
    enters as more features of each sequence's first step."""
    builder, direction, x = layer.node.builder, layer.directions[index], layer.x
    assert direction.third is not None
    weight, recurrent, bias = _tensors(layer, direction)
    projection = _weight(builder, direction.third, lambda w: w[None], axis=1).squeeze(0)
    if layer.initial[0]:
        lengths = layer.lengths or x.size(0)
        first = lengths - 1 if direction.reverse else lengths * 0
        is_first = x.size(0).count_up().unsqueeze(1, 2).op("Equal", first.unsqueeze(1))
        x = builder.join([x, is_first.where(layer.start(0, index), 0)], 2)
        weight = builder.join([weight, recurrent], 2)
    cell = layer.initial[1] and layer.initial[1].slice(0, index, index + 1)
    alone = replace(layer, directions=[direction], x=x, initial=[None, cell])
    y, hidden, cell = _operator(alone, weight, recurrent.op("MatMul", projection), bias)
    y, hidden = (value.op("MatMul", projection.transpose(1, 0)) for value in (y, hidden))
    return [y, hidden, cell]


def _steps(layer: Recurrence) -> list[Value]:
    builder, directions = layer.node.builder, layer.directions
    if layer.kind == "LSTM" and directions[0].third:
        ys, *parts = zip(*(_projected(layer, at) for at in range(len(directions))), strict=True)
        y, finals = builder.join(ys, 1), [builder.join(part, 0) for part in parts]
    else:
        weights, recurrents, biases = zip(*(_tensors(layer, d) for d in directions), strict=True)
        joined = builder.join(weights, 0), builder.join(recurrents, 0)
        y, *finals = _operator(layer, *joined, np.concatenate(biases))
    if layer.lengths:  # ONNX Runtime would end an empty sequence on zeros
        empty = layer.lengths.op("Equal", 0).unsqueeze(1)
        pairs = zip(layer.initial, finals, strict=True)
        finals = [empty.where(start, final) if start else final for start, final in pairs]
    if len(directions) == 1:
        return [y.squeeze(1), *finals]
    both = 2 * directions[0].hidden.weight.shape[1]
    return [y.transpose(0, 2, 1, 3).op("Reshape", [0, 0, both]), *finals]


CONVERTERS: dict[str, Converter] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Linear": _linear,
    **dict.fromkeys(recurrence.OPERATORS, partial(recurrence.convert, steps=_steps)),
}
