"""The private PyTorch names that only export needs: dispatch modes, schemas and decompositions."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, Self, TypeAlias, cast

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Operator: TypeAlias = Any  # one overload of an operator, such as torch.ops.aten.add.Tensor

_C: Any = torch._C


def is_derived(attribute: str, others: Container[str]) -> bool:
    """Whether PyTorch keeps it up from the others: for pruning, `weight_norm` or cuDNN."""
    is_computed = f"{attribute}_orig" in others or f"{attribute}_g" in others
    return is_computed or attribute.startswith("_flat_")


class OperatorMode(TorchDispatchMode):
    """Within it, every operator that this thread calls goes to `call`, which runs outside it."""

    def __init__(self) -> None:
        cast(Any, super()).__init__()

    def call(self, operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(func, args, kwargs or {})

    # The base's versions also set flags that every thread sees.
    def __enter__(self) -> Self:
        _C._push_on_torch_dispatch_stack(self)
        return self

    def __exit__(self, *_exception: object) -> None:
        _C._pop_torch_dispatch_stack(None)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first call would import it, which takes seconds


def whole_operators() -> AbstractContextManager[Any]:
    """Within it a mode gets `linear` or `stft` as they are: autograd would take them apart."""
    return cast("AbstractContextManager[Any]", _C._AutoDispatchBelowADInplaceOrView())


@contextmanager
def real_arithmetic() -> Iterator[None]:
    """Within a mode's `call`, lets operators see that a tensor is lazily conjugated or negated."""
    keys = _C.DispatchKey
    with (
        _C._SetExcludeDispatchKeyGuard(keys.Conjugate, False),
        _C._SetExcludeDispatchKeyGuard(keys.Negative, False),
        _C.DisableTorchFunction(),
    ):
        yield


def without_function_modes() -> AbstractContextManager[Any]:
    return cast("AbstractContextManager[Any]", _C.DisableTorchFunction())


class ShapeOnlyTensor(Tensor):
    """A tensor without storage, whose sizes may be symbolic."""

    __torch_function__ = _C._disabled_torch_function_impl

    @classmethod
    def of_shape(cls, shape: Sequence[Any], strides: Sequence[Any], dtype: torch.dtype) -> Self:
        make: Any = Tensor._make_wrapper_subclass
        return cast(Self, make(cls, shape, strides, dtype=dtype, device="cpu", storage_size=0))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return cls.call_outside_modes(func, args, kwargs or {})

    @classmethod
    def call_outside_modes(cls, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def python_behind(scripted: object) -> Callable[..., Any] | None:
    """The function that `torch.jit.script` compiled, if that is what this is."""
    if type(scripted) is not torch.jit.ScriptFunction:
        return None
    return getattr(scripted, "_torchdynamo_inline", None)


def storage_of(tensor: Tensor) -> int:
    """A number that tensors share if they lie in the same memory."""
    if tensor.layout != torch.strided:
        return id(tensor)
    return int(_C._storage_id(tensor))


@cache
def names_of(operator: Operator) -> tuple[str, str]:
    """An operator's name and its overload's, such as ("max", "dim")."""
    if not isinstance(operator, torch._ops.OpOverload):
        return operator.__name__, ""
    space, name = operator._schema.name.split("::")
    return name if space == "aten" else f"{space}.{name}", operator._overloadname


@cache
def parameters_of(operator: Operator) -> dict[str, Any]:
    """Its parameters in order, with their defaults."""
    return {parameter.name: parameter.default_value for parameter in operator._schema.arguments}


@cache
def written_by(operator: Operator) -> tuple[str, ...]:
    """The parameters that it writes to."""
    parameters = operator._schema.arguments
    return tuple(x.name for x in parameters if x.alias_info and x.alias_info.is_write)


def is_keyword_only(operator: Operator, parameter: str) -> bool:
    return any(x.name == parameter and x.kwarg_only for x in operator._schema.arguments)


@cache
def decomposition_of(operator: Operator) -> Callable[..., Any] | None:
    """PyTorch's way to compute it from simpler operators. It may return NotImplemented."""
    if operator._can_decompose():
        return cast("Callable[..., Any]", operator.decompose)
    return _core_decompositions().get(operator)


@cache
def _core_decompositions() -> dict[Operator, Callable[..., Any]]:
    from torch._decomp import _core_aten_decompositions_post_autograd

    return _core_aten_decompositions_post_autograd()
