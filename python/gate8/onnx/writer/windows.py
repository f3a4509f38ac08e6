"""What both forms share of the convolutions: their geometry, and padding."""

from dataclasses import dataclass

import numpy as np

from gate8.errors import Error
from gate8.graph import Slot
from gate8.onnx.writer.expressions import Value
from gate8.onnx.writer.node import GraphNode, Product

_FUSED_ATTRIBUTES = ("relu", "channels_last_in", "channels_last_out")


@dataclass(frozen=True)
class Axis:
    """One spatial axis of a convolution."""

    node: GraphNode
    index: int  # in x, whose first two are the batch and the channels
    taps: int
    stride: int
    dilation: int
    pads: tuple[int, int]

    @property
    def span(self) -> int:
        """How far a window reaches."""
        return (self.taps - 1) * self.dilation + 1

    def padding(self, x: Value) -> tuple[Value, Value]:
        """What a Conv adds before and after x."""
        auto_pad = self.node.attribute("auto_pad", "NOTSET")
        if not auto_pad.startswith("SAME"):
            return x.builder.sizes(self.pads[0]), x.builder.sizes(self.pads[1])
        size = x.size(self.index)
        total = ((size - 1) / self.stride * self.stride + self.span - size).op("Max", 0)
        small, large = total / 2, total - total / 2
        return (small, large) if auto_pad == "SAME_UPPER" else (large, small)

    def placement(self, x: Value) -> tuple[Value, Value]:
        """What a ConvTranspose cuts off its full result's start, and the size that it keeps."""
        auto_pad, size = self.node.attribute("auto_pad", "NOTSET"), x.size(self.index)
        extra = self.node.ints("output_padding", [0, 0])[self.index - 2]
        full = (size - 1) * self.stride + (self.span + extra)
        if asked := self.node.ints("output_shape"):
            kept = x.builder.sizes(asked[self.index - 2])
        elif auto_pad.startswith("SAME"):
            kept = size * self.stride
        else:
            return x.builder.sizes(self.pads[0]), full - sum(self.pads)
        total = (full - kept).op("Max", 0)
        return (total / 2 if auto_pad == "SAME_UPPER" else total - total / 2), kept


def axes_of(node: GraphNode, product: Product) -> list[Axis]:
    """The spatial axes of a Conv or ConvTranspose."""
    kernel = product.weight.shape[1:-1]
    if any(node.stored.inputs[1 + len(Slot) :]) or any(map(node.attribute, _FUSED_ATTRIBUTES)):
        raise Error("it has an epilogue or a layout that only a running model should have")
    count = len(kernel)
    strides, dilations = (node.ints(name, [1] * count) for name in ("strides", "dilations"))
    pads = node.ints("pads") if node.attribute("auto_pad", "NOTSET") == "NOTSET" else []
    pads = pads or [0] * 2 * count
    return [
        Axis(node, 2 + at, taps, strides[at], dilations[at], (pads[at], pads[count + at]))
        for at, taps in enumerate(kernel)
    ]


def padded(node: GraphNode, axes: list[Axis]) -> Value:
    """The input of a Conv, with its padding in place."""
    x, mode = node.input(0), node.attribute("pad_mode", "zeros")
    if node.attribute("auto_pad", "").startswith("SAME"):
        before, after = zip(*(axis.padding(x) for axis in axes), strict=True)
    else:
        before, after = np.array([axis.pads for axis in axes]).T.tolist()
        if not any(before + after):
            return x
    if mode == "wrap":
        node.builder.need_opset(19)
    pads = node.builder.sizes(0, 0, *before, 0, 0, *after)
    return x.op("Pad", pads, mode="constant" if mode == "zeros" else mode)
