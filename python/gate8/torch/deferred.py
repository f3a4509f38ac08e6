"""Tensors that stand for a weight, and fetch its values only when something needs them."""

import copy
import sys
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import torch
from torch import Tensor

from gate8.containers import map_instances
from gate8.errors import Error
from gate8.torch.internals import eager

_PROPERTIES = "shape ndim dtype device layout is_cpu is_cuda is_meta is_sparse is_quantized"
_METHODS = "size dim numel nelement element_size is_floating_point is_complex __len__ __hash__"
# What can be asked of a tensor that has no values.
METADATA = frozenset(
    [getattr(Tensor, name).__get__ for name in _PROPERTIES.split()]
    + [getattr(Tensor, name) for name in _METHODS.split()]
)
# These take only the dtype and the device from the argument at this index.
_TAKES_TYPE_FROM = {
    **{getattr(Tensor, f"new_{name}"): 0 for name in ("empty", "full", "ones", "tensor", "zeros")},
    Tensor.new: 0,
    Tensor.to: 1,
    Tensor.type_as: 1,
}
_NEEDS_NO_VALUES = frozenset({*METADATA, *_TAKES_TYPE_FROM})


class WeightLike(Tensor):
    """One of gate8's tensor subclasses, which a layer cannot take as it is."""

    def as_operand(self) -> Tensor:
        """A plain tensor, for a layer that takes this one in place of activations."""
        raise NotImplementedError


class Deferred(WeightLike, eager.PlainAsParameter):
    """A float32 tensor with a shape and no memory. Any use of its values goes to `resolve`.

    Code below Python, such as a TorchScript function, gets those of `values_below_python`.
    """

    @classmethod
    def of_shape(cls, shape: Sequence[int], device: torch.device) -> Self:
        with torch.inference_mode(False):
            return eager.without_memory(cls, shape, device)

    def resolve(self) -> Tensor:
        """The tensor that this one stands for."""
        raise NotImplementedError

    def values_below_python(self) -> Tensor:
        """A plain tensor with no history."""
        values = resolved(self)
        with eager.plain_tensors():
            return values.detach()

    def as_operand(self) -> Tensor:
        values = self.resolve()
        return values.as_operand() if isinstance(values, WeightLike) else values

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function not in _NEEDS_NO_VALUES:
            return cls.compute(function, args, kwargs)
        index = _TAKES_TYPE_FROM.get(function, len(args))
        if index < len(args) and isinstance(args[index], Deferred):
            example = torch.empty(0, dtype=torch.float32, device=args[index].device)
            return function(*args[:index], example, *args[index + 1 :], **kwargs)
        if function in METADATA:
            with eager.plain_tensors():
                return function(*args, **kwargs)
        return cls.compute(function, args, kwargs)

    @classmethod
    def compute(cls, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The result of a function that needs values."""
        args, kwargs = map_instances((args, kwargs), Deferred, resolved)
        return function(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = map_instances((args, kwargs), Deferred, lambda x: x.values_below_python())
        return operator(*args, **(kwargs or {}))

    def detach(self) -> Tensor:
        """`nn.Parameter` gets the values in a tensor of this class, and makes that one its own."""
        values = super().detach()
        if sys._getframe(1).f_code is not eager.PARAMETER_CONSTRUCTOR:
            return values
        with eager.plain_tensors():
            values = values.detach()

        def set_requires_grad(requires_grad: bool) -> Tensor:
            values.requires_grad, values.__class__ = requires_grad, type(self)
            return values

        vars(values)["requires_grad_"] = set_requires_grad
        return values

    def __call__(self) -> NoReturn:
        raise not_a_method()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return copy.deepcopy(resolved(self), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return resolved(self).__reduce_ex__(protocol)


def resolved(tensor: Tensor) -> Tensor:
    """The tensor itself, or what it stands for if it is deferred."""
    while isinstance(tensor, Deferred):
        tensor = tensor.resolve()
    return tensor


def not_a_method() -> Error:
    """For code that was adapted to the quantized layers of `torch.ao`."""
    return Error(
        "the weight of a gate8 layer is a tensor, as in the float layer, and no method. Write "
        "layer.weight in place of layer.weight() or layer.weight().dequantize()."
    )
