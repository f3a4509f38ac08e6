"""`gate8.einsum`: a product of two float operands on the int8 GEMM."""

import sys
from functools import cache, lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any

from gate8 import _core
from gate8.errors import Error
from gate8.graph import Array, Graph, Node, Port


def einsum(equation: str, *operands: Any) -> Any:
    """`torch.einsum` of two operands, with int8 operands and int32 sums inside.

    Each row that is summed gets its own scale: with a zero point in the first operand, and without
    in the second, so pass the weight second. An equation that sums no index of both operands is
    computed in float. The result is float32: a tensor if either operand is one, else an array.
    """
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    if not isinstance(equation, str) or "\0" in equation:
        raise Error(f'gate8.einsum takes an equation first, such as "ij,jk->ik", not {equation!r}')
    if len(operands) != 2:
        raise Error(
            f"gate8.einsum takes two operands, not {len(operands)}. Multiply them a pair at a time."
        )
    torch = sys.modules.get("torch")
    if torch and any(isinstance(operand, torch.Tensor) for operand in operands):
        return _torch_front().einsum_of_tensors(equation, *operands)
    return einsum_of_arrays(equation, *operands)


def einsum_of_arrays(equation: str, first: Any, second: Any) -> Array:
    """Takes whatever an engine can read as floats."""
    try:
        return _engine(equation, _core.isa()).run(first, second)[0]
    except Error as error:
        raise Error(f"gate8.einsum({equation!r}): {str(error).removeprefix('einsum: ')}") from None


def einsum_graph(equation: str) -> Graph:
    """The one node that does the work."""
    names = ["the first operand", "the second operand"]
    return Graph(
        [Port(name, "float32") for name in names],
        [Port("output", "float32")],
        nodes=[Node("IntegerEinsum", names, ["output"], {"equation": equation}, "einsum")],
    )


@cache
def _torch_front() -> ModuleType:
    return import_module("gate8.torch.einsum")


@lru_cache(maxsize=32)
def _engine(equation: str, kernel_set: str) -> _core.Engine:
    """An engine keeps the kernel set that it was built with."""
    return einsum_graph(equation).build()
