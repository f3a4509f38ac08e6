"""The private PyTorch names that only export needs: those of `torch.export` and its tracer."""

from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensor, is_fake
from torch.fx import traceback as fx_traceback
from torch.fx.experimental import _config, symbolic_shapes

# What `no_grad` and `autocast` call, as a torch function mode sees it.
MODE_SWITCHES = frozenset({"_set_grad_enabled", "_enter_autocast", "_exit_autocast"})

# Raised when Python asks for a value that depends on the contents of a traced tensor.
DataDependentError = symbolic_shapes.GuardOnDataDependentSymNode

_TAG = "gate8"


def keep_tags() -> AbstractContextManager[Any]:
    """Within it, `tag_nodes` takes effect."""
    context: AbstractContextManager[Any] = fx_traceback.preserve_node_meta()
    return context


def tag_nodes(tag: int) -> AbstractContextManager[Any]:
    """Within it, each node that is traced gets this tag. Decompositions pass it on."""
    context: AbstractContextManager[Any] = fx_traceback.annotate({_TAG: tag})
    return context


def tag_of(node: fx.Node) -> int | None:
    tag: int | None = node.meta.get("custom", {}).get(_TAG)
    return tag


def is_derived(attribute: str, others: Container[str]) -> bool:
    """Whether PyTorch keeps it up from the others: for pruning, `weight_norm` or cuDNN."""
    is_computed = f"{attribute}_orig" in others or f"{attribute}_g" in others
    return is_computed or attribute.startswith("_flat_")


def sizes_stay_symbolic() -> AbstractContextManager[Any]:
    """Stops the tracer from assuming that a free size is at least 2."""
    patch: AbstractContextManager[Any] = _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
    return patch


def is_traced(tensor: Tensor) -> bool:
    """Whether the tensor has a shape only, and no values."""
    return is_fake(tensor)


@contextmanager
def replaced_tolist(replacement: Callable[[Tensor], Any]) -> Iterator[None]:
    """A traced tensor's `tolist` passes no hook. `replacement` may return NotImplemented."""
    original = FakeTensor.tolist

    def tolist(tensor: FakeTensor) -> Any:
        result = replacement(tensor)
        return original(tensor) if result is NotImplemented else result

    FakeTensor.tolist = tolist  # type: ignore[assignment]
    try:
        yield
    finally:
        FakeTensor.tolist = original  # type: ignore[method-assign]


def formula_of(size: Any) -> Any:
    """A symbolic size as a sympy expression in the inputs' sizes, or as an int if it is fixed."""
    if not isinstance(size, torch.SymInt):
        return size
    formula = size.node.expr
    return int(formula) if formula.is_number else formula


def value_if_fixed(symbolic: Any) -> bool | int | float | None:
    """The value of a SymInt, SymFloat or SymBool that depends on nothing."""
    formula = symbolic.node.expr
    return None if formula.free_symbols else symbolic.node.pytype(formula)


def watch_conditions(traced: Any, notice: Callable[[Any], None]) -> Callable[[Any], Any]:
    """Calls `notice` with each condition that the trace relies on, or None when it settles a size.

    Returns a function that rewrites a condition in terms of the sizes that are still free.
    """
    environment = traced.fake_mode.shape_env
    settle = environment._set_replacement

    class Conditions(list[Any]):
        def append(self, guard: Any) -> None:
            super().append(guard)
            notice(guard.expr)

    def settle_and_notice(symbol: Any, *rest: Any) -> None:
        is_news = symbol not in environment.replacements  # looking a size up settles it again
        settle(symbol, *rest)
        if is_news:
            notice(None)

    environment.guards = Conditions(environment.guards)
    environment._set_replacement = settle_and_notice
    return environment.replace  # type: ignore[no-any-return]


def writes_in_place(operator: Any) -> bool:
    return isinstance(operator, torch._ops.OpOverload) and operator._schema.is_mutable


def names_of(operator: Any) -> tuple[str, str]:
    """An operator's name and its overload's: ("max", "dim"). Python's functions work on sizes."""
    if not isinstance(operator, torch._ops.OpOverload):
        return operator.__name__, "size"
    space, name = operator._schema.name.split("::")
    return name if space == "aten" else f"{space}.{name}", operator._overloadname
