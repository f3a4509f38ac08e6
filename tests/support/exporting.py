"""What the tests of `gate8.export` share."""

import numpy as np
import torch
from torch import nn

from bench.cases import tensors_in


class Net(nn.Module):
    """A model written in place: `forward(self, ...)`, and the attributes that it uses."""

    def __init__(self, forward, **attributes):
        super().__init__()
        self.function = forward
        for name, value in attributes.items():
            setattr(self, name, value)
        self.eval()

    def forward(self, x, *others, **named):
        return self.function(self, x, *others, **named)


def as_list(outputs):
    return list(outputs) if isinstance(outputs, tuple) else [outputs]


@torch.no_grad()
def assert_agrees(exported, module, *inputs, tolerance=2e-5):
    """An exported model, or a stream of it, gives what the module gives. 0 asks for equal bits."""
    expected = [tensor.numpy() for tensor in tensors_in(module(*inputs))]
    for index, (got, wanted) in enumerate(zip(as_list(exported(*inputs)), expected, strict=True)):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), f"output {index}"
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=f"output {index}")


def shapes_of(specs):
    return {spec.name: spec.shape for spec in specs}
