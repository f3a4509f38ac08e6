"""Each layer operator in torch operations, on fake-quantized products."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gate8.graph import Node
from gate8.torch.training.rounding import Activations

_PAD_MODES = {"zeros": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


@dataclass
class FakeProduct:
    """A fake-quantized weight, in PyTorch's layout, and what it has been multiplied with."""

    weight: Tensor
    bias: Tensor | None
    activations: Activations
    observed: list[Tensor] = field(default_factory=list)

    def take(self, x: Tensor, axis: int = -1) -> Tensor:
        """`x`, rounded as this product rounds its input."""
        self.observed.append(x.detach())
        return self.activations(x, axis)

    def __call__(self, x: Tensor) -> Tensor:
        return functional.linear(self.take(x), self.weight, self.bias)


Products = dict[int, FakeProduct]  # by their index in the node


def simulate(node: Node, inputs: Sequence[Any], products: Products) -> list[Tensor]:
    """The node's outputs. `inputs` are the node's own, with None in the products' slots."""
    return _OPERATORS[node.op](node, inputs, products)


def _linear(node: Node, inputs: Sequence[Any], products: Products) -> list[Tensor]:
    product, (groups,) = products[0], node.ints("groups", [0])
    if not groups:
        return [product(inputs[0])]
    matrices = product.weight.unflatten(0, (groups, -1))
    y = torch.einsum("...gi,goi->...go", product.take(inputs[0]), matrices)
    return [y if product.bias is None else y + product.bias.view(groups, -1)]


def _convolution(node: Node, inputs: Sequence[Any], products: Products) -> list[Tensor]:
    """A dynamic scale belongs to one position here, where the operator has one for each window."""
    product, pads, strides = products[0], node.ints("pads"), node.ints("strides")
    x, axes = product.take(inputs[0], axis=1), len(strides)
    padding, mode = pads[:axes], _PAD_MODES[str(node.attributes.get("pad_mode", "zeros"))]
    if mode != "constant" or padding != pads[axes:]:
        sides = [side for axis in reversed(range(axes)) for side in pads[axis::axes]]
        x, padding = functional.pad(x, sides, mode), [0] * axes
    geometry = strides, padding, node.ints("dilations"), node.op == "ConvTranspose"
    extra, (groups,) = node.ints("output_padding", [0] * axes), node.ints("group")
    return [torch.convolution(x, product.weight, product.bias, *geometry, extra, groups)]


def _embedding(node: Node, inputs: Sequence[Any], products: Products) -> list[Tensor]:
    return [functional.embedding(inputs[0], products[0].weight)]


def _embedding_bag(node: Node, inputs: Sequence[Any], products: Products) -> list[Tensor]:
    (padding,), (offsets, weights) = node.ints("padding_idx"), inputs[-2:]
    bags = functional.embedding_bag(
        inputs[0],
        products[0].weight,
        offsets,
        mode=str(node.attributes["mode"]),
        per_sample_weights=weights,
        include_last_offset=offsets is not None and bool(node.attributes["include_last_offset"]),
        padding_idx=None if padding < 0 else padding,
    )
    return [bags]


def _batch_norm(node: Node, inputs: Sequence[Any], products: Products) -> list[Tensor]:
    x, weight, bias, mean, variance = inputs
    epsilon: Any = node.attributes["epsilon"]
    return [functional.batch_norm(x, mean, variance, weight, bias, eps=epsilon)]


def _step(
    node: Node,
    input_sums: Tensor,
    state: list[Tensor],
    hidden: FakeProduct,
    projection: FakeProduct | None,
) -> list[Tensor]:
    """The next hidden state, and for an LSTM the next cell."""
    hidden_sums = hidden(state[0])
    if node.op.startswith("RNN"):
        sums = input_sums + hidden_sums
        return [sums.relu() if node.attributes["nonlinearity"] == "relu" else sums.tanh()]
    if node.op.startswith("GRU"):
        from_input, from_hidden = input_sums.chunk(3, -1), hidden_sums.chunk(3, -1)
        reset, update = ((from_input[gate] + from_hidden[gate]).sigmoid() for gate in (0, 1))
        candidate = (from_input[2] + reset * from_hidden[2]).tanh()
        return [candidate + update * (state[0] - candidate)]
    admit, forget, candidate, emit = (input_sums + hidden_sums).chunk(4, -1)
    cell = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    emitted = emit.sigmoid() * cell.tanh()
    return [emitted if projection is None else projection(emitted), cell]


def _first_state(
    node: Node, given: Sequence[Tensor | None], batch: int, hidden: FakeProduct
) -> list[Tensor]:
    gates, width = hidden.weight.shape
    widths = [width, gates // 4] if node.op.startswith("LSTM") else [width]
    return [
        hidden.weight.new_zeros(batch, width) if state is None else state
        for state, width in zip(given, widths, strict=False)
    ]


def _cell(node: Node, inputs: Sequence[Any], products: Products) -> list[Tensor]:
    state = _first_state(node, inputs[2:4], len(inputs[0]), products[1])
    state = _step(node, products[0](inputs[0]), state, products[1], None)
    products[1].observed.append(state[0].detach())
    return state


def _sequences(node: Node, inputs: Sequence[Any], products: Products) -> list[Tensor]:
    x, lengths = inputs[:2]
    x = x.transpose(0, 1) if node.attributes["batch_first"] else x
    reached = None
    if lengths is not None:
        reached = (torch.arange(len(x), device=x.device)[:, None] < lengths.to(x.device))[..., None]
    outputs, finals = [], []
    for direction in range(2 if node.attributes["direction"] == "bidirectional" else 1):
        hidden, projection = products[3 * direction + 1], products.get(3 * direction + 2)
        given = [None if state is None else state[direction] for state in inputs[2:4]]
        state = _first_state(node, given, x.shape[1], hidden)
        steps = list(products[3 * direction](x).unbind())
        for step in reversed(range(len(x))) if direction else range(len(x)):
            new = _step(node, steps[step], state, hidden, projection)
            if reached is None:
                steps[step], state = new[0], new
            else:
                steps[step] = new[0].where(reached[step], 0)
                state = [a.where(reached[step], b) for a, b in zip(new, state, strict=True)]
        hidden.observed.append(state[0].detach())
        outputs.append(torch.stack(steps, 1 if node.attributes["batch_first"] else 0))
        finals.append(state)
    return [torch.cat(outputs, -1), *(torch.stack(kind) for kind in zip(*finals, strict=True))]


_OPERATORS: dict[str, Callable[[Node, Sequence[Any], Products], list[Tensor]]] = {
    "Linear": _linear,
    "Conv": _convolution,
    "ConvTranspose": _convolution,
    "Embedding": _embedding,
    "EmbeddingBag": _embedding_bag,
    "BatchNormalization": _batch_norm,
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _sequences),
    **dict.fromkeys(("GRUCell", "LSTMCell", "RNNCell"), _cell),
}
