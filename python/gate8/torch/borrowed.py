"""Parameters that lie in the memory of the user's own, and are copied before any code gets at them.

Most weights are only ever read into an engine, so a working copy of a model needs none of its own.
"""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from gate8.containers import instances_in
from gate8.torch.deferred import METADATA
from gate8.torch.internals import eager

_NEEDS_NO_VALUES = METADATA | {Tensor.requires_grad.__get__}  # type: ignore[attr-defined]


class Borrowed(nn.Parameter):
    """Under `eager.plain_tensors` it stays borrowed, and must not be written to."""

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _NEEDS_NO_VALUES:
            with eager.plain_tensors():
                return function(*args, **(kwargs or {}))
        borrowed = instances_in((args, kwargs), Borrowed)
        for tensor in borrowed:
            make_own(tensor)
        with nullcontext() if borrowed else eager.plain_tensors():  # other subclasses have a say
            return function(*args, **(kwargs or {}))

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Parameter:
        with eager.plain_tensors():
            return nn.Parameter(self.data.clone(), self.requires_grad)


def can_borrow(tensor: Tensor) -> bool:
    """Whether it is an ordinary parameter, and large enough to be a weight."""
    if type(tensor) is not nn.Parameter or tensor.layout is not torch.strided:
        return False
    return tensor.is_cpu and tensor.dim() > 1 and not tensor.is_inference()


def make_own(tensor: Tensor) -> None:
    """Turns a borrowed parameter into an ordinary one. Any other tensor stays as it is."""
    if type(tensor) is Borrowed:
        with eager.plain_tensors(), torch.inference_mode(False), eager.untraced():
            tensor.data = tensor.data.clone()
        tensor.__class__ = nn.Parameter  # type: ignore[assignment]
