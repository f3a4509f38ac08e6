"""What a quantized layer's `.weight` gives: a copy, which warns when it is written to."""

from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar, NoReturn

import torch
from torch import Tensor

from gate8.containers import instances_in
from gate8.errors import warn
from gate8.torch.deferred import not_a_method
from gate8.torch.internals import eager


def warn_of_write(layer: str, weight: str) -> None:
    """No error, since a program may edit the copy for a use of its own."""
    warn(
        f"{layer}: {weight} is a copy of a quantized weight, and writing to it does not change the "
        "layer. Change the float model and quantize that again, or write to a clone()."
    )


def warn_on_write(values: Tensor, layer: str, weight: str) -> Tensor:
    """Makes the tensor itself a `WeightCopy`. It must be no inference tensor."""
    values.__class__ = _class_for(layer, weight)
    return values


class WeightCopy(eager.PlainAsParameter):
    """Its views are of its class. Anything else that is made from it is a plain tensor."""

    names: ClassVar[tuple[str, str]]  # of the layer and the weight

    def __call__(self) -> NoReturn:
        raise not_a_method()

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            with eager.plain_tensors():
                return function(*args, **kwargs)
        copies = [x for x in instances_in((*args, *kwargs.values()), Tensor) if type(x) is cls]
        # They are plain during the call, so that pickling, tracing and other subclasses see none.
        _set_class(copies, Tensor)
        versions = list(map(eager.version_of, copies))
        try:
            result = function(*args, **kwargs)
        except BaseException:
            _set_class(copies, cls)
            raise
        is_replaced = function == _SET_DATA and any(copy is args[0] for copy in copies)
        if is_replaced or list(map(eager.version_of, copies)) != versions:
            warn_of_write(*cls.names)  # once: they stay plain
            return result
        plain = [x for x in instances_in(result, Tensor) if type(x) is Tensor]
        views = [x for x in plain if any(eager.is_alias(x, copy) for copy in copies)]
        _set_class([*copies, *views], cls)
        return result


_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]


def _set_class(tensors: Iterable[Tensor], kind: type[Tensor]) -> None:
    for tensor in tensors:
        tensor.__class__ = kind


@cache
def _class_for(layer: str, weight: str) -> type[WeightCopy]:
    """The names lie in the class, since an attribute would be copied and saved with the tensor."""
    return type("WeightCopy", (WeightCopy,), {"names": (layer, weight)})
