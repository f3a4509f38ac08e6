"""`nn.Conv1d`, `nn.Conv2d` and their transposed forms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gate8.graph import Attribute, Graph, Node, Port
from gate8.torch import execution
from gate8.torch.abstract_layer import Size
from gate8.torch.deferred import resolved
from gate8.torch.internals import eager
from gate8.torch.layers.base import Layer
from gate8.torch.layers.strides import is_channels_last

_PAD_MODES = {"zeros": "zeros", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class Convolution(Layer, eager.ConvBase):
    """What the four share."""

    TEMPLATE_SETTINGS = frozenset(
        {"bias", "stride", "padding", "dilation", "groups", "padding_mode", "output_padding"}
    )

    def graph_template(self) -> Graph:
        attributes: dict[str, Attribute] = {
            "strides": self._per_axis(self.stride),
            "dilations": self._per_axis(self.dilation),
            "pads": self._pads(),
            "group": self.groups,
        }
        if self.transposed:
            attributes["output_padding"] = self._per_axis(self.output_padding)
        else:
            attributes["pad_mode"] = _PAD_MODES[self.padding_mode]
        inputs = ["input", "weight", "", "" if self.bias is None else "bias"]
        node = Node("ConvTranspose" if self.transposed else "Conv", inputs, ["output"], attributes)
        return Graph([Port("input", "float32")], [Port("output", "float32")], nodes=[node])

    def output_shapes(self, *inputs: Any) -> list[Sequence[Size]]:
        self.require_size(inputs[0], 1, self.in_channels)
        batch, _, *sizes = inputs[0].shape
        pads, strides = self._pads(), self._per_axis(self.stride)
        for axis, (reach, stride) in enumerate(zip(self._reaches(), strides, strict=True)):
            padding = pads[axis] + pads[axis + len(sizes)]
            if self.transposed:
                extra = self._per_axis(self.output_padding)[axis]
                sizes[axis] = (sizes[axis] - 1) * stride + reach + 1 - padding + extra
            else:
                sizes[axis] = (sizes[axis] + padding - reach - 1) // stride + 1
        return [(batch, self.out_channels, *sizes)]

    def expected_shape(self, weight: str) -> tuple[int, ...]:
        if self.transposed:
            return self.in_channels, self.out_channels // self.groups, *self.kernel_size
        return self.out_channels, self.in_channels // self.groups, *self.kernel_size

    def to_stored_layout(self, weight: Tensor) -> Tensor:
        return (self._swap_channels(weight) if self.transposed else weight).movedim(1, -1)

    def from_stored_layout(self, weight: Tensor) -> Tensor:
        weight = weight.movedim(-1, 1)
        return self._swap_channels(weight) if self.transposed else weight

    def _swap_channels(self, weight: Tensor) -> Tensor:
        return torch.unflatten(weight, 0, (self.groups, -1)).transpose(1, 2).flatten(0, 1)

    def _per_axis(self, setting: Any) -> list[int]:
        values = [setting] if isinstance(setting, int) else list(setting)
        return values * (len(self.kernel_size) // len(values))

    def _reaches(self) -> list[int]:
        """How far the last tap lies from the first, on each axis."""
        dilations = self._per_axis(self.dilation)
        return [(size - 1) * step for size, step in zip(self.kernel_size, dilations, strict=True)]

    def _pads(self, padding: Any = None) -> list[int]:
        """The starts and then the ends, of `padding` or else of the layer's own."""
        padding = self.padding if padding is None else padding
        if padding == "same":
            reaches = self._reaches()
            return [reach // 2 for reach in reaches] + [(reach + 1) // 2 for reach in reaches]
        return self._per_axis(0 if padding == "valid" else padding) * 2

    def _run_batched_or_not(self, x: Tensor) -> Tensor:
        execution.require_tensor(self, "input", x)
        if x.dim() == len(self.kernel_size) + 1:
            return self.run_graph(x.unsqueeze(0))[0].squeeze(0)
        return self._run_channels_last(x) if is_channels_last(x) else self.run_graph(x)[0]

    def _run_channels_last(self, x: Tensor) -> Tensor:
        """The result lies as the input does, as in PyTorch. The operator works that way itself."""
        executor = None if torch.compiler.is_compiling() else self.layer_executor
        if executor is not None and not torch.is_grad_enabled() and not eager.is_jit_tracing():
            run = executor.fast_path_with("channels_last_in", "channels_last_out")
            if outputs := run((x.permute(0, 2, 3, 1).contiguous(),)):
                return outputs[0].permute(0, 3, 1, 2)
        return self.run_graph(x)[0].contiguous(memory_format=torch.channels_last)


def _are_equal(first: Tensor, second: Tensor) -> bool:
    first, second = resolved(first), resolved(second)
    with eager.plain_tensors():
        return first is second or first.equal(second)


class _Direct(eager.ConvolutionEvents, Convolution):
    def forward(self, input: Tensor) -> Tensor:
        return self._run_batched_or_not(input)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
        own = self.weight  # a new tensor at each reading, if it is computed
        is_own = bias is self.bias and (weight is own or _are_equal(weight, own))
        return self._run_batched_or_not(x) if is_own else None

    def convolve_with(self, x: Tensor, padding: int | str | Sequence[int]) -> Tensor | None:
        """This layer on `x` with another padding of zeros; None if that is less than its own."""
        own = self._pads()
        more = [wanted - pad for wanted, pad in zip(self._pads(padding), own, strict=True)]
        if min(more) < 0 or (any(own) and self.padding_mode != "zeros"):
            return None
        axes = len(self.kernel_size)
        sides = [side for axis in reversed(range(axes)) for side in more[axis::axes]]
        return self._run_batched_or_not(functional.pad(x, sides) if any(more) else x)


class _Transposed(Convolution):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if output_size is None:
            return self._run_batched_or_not(input)
        try:
            eager.output_padding(self, input, output_size)
        except ValueError as cause:
            raise self.layer_error(f"{cause}. Pass an output_size in that range.") from None
        # One more position, of zeros, adds nothing to any sum and reaches past every valid size.
        axes = len(self.kernel_size)
        longer = self._run_batched_or_not(functional.pad(input, (0, 1) * axes))
        for axis in range(-axes, 0):
            longer = longer.narrow(axis, 0, output_size[axis])
        return longer.contiguous()


class Conv1d(_Direct, nn.Conv1d):
    pass


class Conv2d(_Direct, nn.Conv2d):
    pass


class ConvTranspose1d(_Transposed, nn.ConvTranspose1d):
    pass


class ConvTranspose2d(_Transposed, nn.ConvTranspose2d):
    pass
