"""Prepares `x[...]` for PyTorch, which would turn its free sizes and tensors into plain numbers."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gate8.torch.capture.recorder import Recorder
from gate8.torch.capture.traceable_functions import tensor_of


def prepare_subscript(recorder: Recorder, x: Tensor, index: Any) -> tuple[Tensor, Any]:
    """A view of `x` and an index into that, which together choose the same elements."""
    items = [_symbolic(recorder, item) for item in (index if type(index) is tuple else [index])]
    if not any(isinstance(item, torch.SymInt) for item in items):
        return x, tuple(items) if type(index) is tuple else items[0]
    skipped = x.ndim - sum(map(_axes_taken, items))  # by an ellipsis
    axis, rest = 0, []
    for item in items:
        if isinstance(item, torch.SymInt):
            x = x.select(axis, item)
        else:
            rest.append(item)
            axis += skipped if item is Ellipsis else _axes_taken(item)
    return x, tuple(rest)


def _symbolic(recorder: Recorder, item: Any) -> Any:
    if isinstance(item, slice):
        parts = (item.start, item.stop, item.step)
        return slice(*(recorder.read_number(x) if isinstance(x, Tensor) else x for x in parts))
    if isinstance(item, list) and any(isinstance(x, torch.SymInt) for x in item):
        return tensor_of(item)
    if isinstance(item, Tensor) and not item.ndim and not _is_mask(item):
        return recorder.read_number(item)
    return item


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    index = torch.as_tensor(item) if isinstance(item, list | np.ndarray) else item
    return index.ndim if isinstance(index, Tensor) and _is_mask(index) else 1
