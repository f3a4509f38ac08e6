"""`gate8.einsum` of arrays: a product of two float operands on the int8 GEMM."""

from functools import lru_cache

from gate8 import _core
from gate8.errors import Error
from gate8.graph import Array, Graph, Node, Port


def einsum_of_arrays(equation: str, first: object, second: object) -> Array:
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


@lru_cache(maxsize=32)
def _engine(equation: str, kernel_set: str) -> _core.Engine:
    """An engine keeps the kernel set that it was built with."""
    return einsum_graph(equation).build()
