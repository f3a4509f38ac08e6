"""`gate8.einsum` of tensors: with gradients, and under `torch.compile` and `gate8.export`."""

from collections.abc import Sequence
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor

from gate8.errors import Error
from gate8.graph import Graph
from gate8.graph.einsum import einsum_graph, einsum_of_arrays
from gate8.torch.abstract_layer import Size
from gate8.torch.internals.eager import is_capturing
from gate8.torch.layers.base import Layer


def einsum_of_tensors(equation: str, first: object, second: object) -> Tensor:
    """Either operand may be an array."""
    if torch.compiler.is_dynamo_compiling():
        result: Tensor = torch.compiler.disable(einsum_of_tensors)(equation, first, second)
        return result
    tensors = [operand for operand in (first, second) if isinstance(operand, Tensor)]
    for tensor in tensors:
        if not tensor.is_cpu:
            raise Error(f"gate8.einsum runs on the CPU, not on {tensor.device}. Call .cpu() first.")
    if is_capturing():
        return _traced(equation).run_graph(_floats(first), _floats(second))[0]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return cast(Tensor, cast(Any, _StraightThrough).apply(equation, first, second))
    return torch.from_numpy(einsum_of_arrays(equation, _array(first), _array(second)))


def _array(operand: Any) -> Any:
    """The quick way in for a float32 tensor; the engine converts whatever else it can."""
    is_ready = type(operand) is Tensor and operand.dtype is torch.float32
    return operand.numpy(force=True) if is_ready and operand.layout is torch.strided else operand


def _floats(operand: Any) -> Tensor:
    return operand.float() if isinstance(operand, Tensor) else torch.tensor(operand).float()


class _StraightThrough(torch.autograd.Function):
    """Its gradients are those of the float einsum."""

    @staticmethod
    def forward(context: Any, equation: str, first: Any, second: Any) -> Tensor:
        result = torch.from_numpy(einsum_of_arrays(equation, first, second))
        context.equation = equation
        context.save_for_backward(_floats(first), _floats(second))
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        with torch.enable_grad():
            operands = [operand.detach().requires_grad_() for operand in context.saved_tensors]
            found = torch.autograd.grad(
                torch.einsum(context.equation, operands), operands, gradient
            )
        needed = context.needs_input_grad[1:]
        return None, *(one if wanted else None for one, wanted in zip(found, needed, strict=True))


class _Einsum(Layer):
    """Stands for the call in a traced program."""

    def __init__(self, equation: str) -> None:
        super().__init__()
        self.equation = equation
        self.become_layer("gate8.einsum")

    def graph_template(self) -> Graph:
        return einsum_graph(self.equation)

    def output_shapes(self, *inputs: Any) -> list[Sequence[Size]]:
        return [torch.einsum(self.equation, *inputs).shape]


_traced = cache(_Einsum)
