"""A complex input, output or piece of state is floats with a last axis of 2 in a graph."""

import torch
from torch import Tensor


def as_floats(tensor: Tensor) -> Tensor:
    """A tensor as the graph has it."""
    tensor = tensor.resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def in_form_of(original: Tensor, tensor: Tensor) -> Tensor:
    """The graph's `tensor`, as the module has `original`."""
    return torch.view_as_complex(tensor.contiguous()) if original.is_complex() else tensor
