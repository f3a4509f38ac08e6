"""The private names of PyTorch and Python that weight calls need."""

import sys
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

from torch import nn
from torch.utils import _python_dispatch

# On the stack whenever a module is being called.
MODULE_CALL = nn.Module._call_impl.__code__


def untraced() -> AbstractContextManager[Any]:
    """Within it, operations on real tensors give real tensors, even while exporting."""
    context: AbstractContextManager[Any] = _python_dispatch._disable_current_modes()
    return context


def children_of(module: nn.Module) -> dict[str, nn.Module | None]:
    """The module's own table, not a copy."""
    return module._modules


def current_frame() -> FrameType:
    return sys._getframe(1)
