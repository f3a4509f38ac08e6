"""Whether the model's own code is running, as opposed to an optimizer or a script."""

import sys
from enum import Enum, auto
from types import CodeType, FrameType, ModuleType

from torch import nn

from gate8.torch.internals import eager

_LIBRARIES = {"torch", "numpy", "gate8", *sys.stdlib_module_names} - {"__main__"}
# These work on parameters as such, even when a module's method calls them.
_TRAINING_TOOLS = ("torch.optim", "torch.nn.utils.clip_grad", "torch.distributed", "torch.nn.init")
_MOST_KNOWN = 1 << 14


class Place(Enum):
    """Where the caller is."""

    OUTSIDE = auto()
    IN_METHOD = auto()  # of a user's module, with no module being called
    IN_FORWARD = auto()  # a module is being called


class _Frame(Enum):
    """What a function on the stack says of the place."""

    NOTHING = auto()
    TOOL = auto()
    MODULE_CALL = auto()
    FUNCTIONAL_CALL = auto()
    MAYBE_METHOD = auto()


_KNOWN: dict[int, tuple[_Frame, CodeType]] = {}  # by id, since code objects are slow to hash


def is_library(thing: object) -> bool:
    """Whether a class, function or module is PyTorch's, NumPy's, Python's or ours."""
    if isinstance(thing, type) and thing.__module__ == "builtins":
        return not issubclass(thing, nn.Module)  # `exec` can leave a user's class there
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return (name or "").partition(".")[0] in _LIBRARIES


def is_running() -> bool:
    """Whether the caller works for a method of a user's module."""
    return place() is not Place.OUTSIDE


def place() -> Place:
    """Judged from the stack, up to the nearest call of a module or of a training tool."""
    frame: FrameType | None = sys._getframe(1)
    candidates = []
    while frame is not None:
        kind = (_KNOWN.get(id(frame.f_code)) or _classify(frame))[0]
        if kind is _Frame.MAYBE_METHOD:
            candidates.append(frame)
        elif kind is _Frame.MODULE_CALL:
            return Place.IN_FORWARD
        elif kind is _Frame.FUNCTIONAL_CALL:
            return Place.IN_METHOD
        elif kind is _Frame.TOOL:
            break
        frame = frame.f_back
    return Place.IN_METHOD if any(map(_is_method_of_module, candidates)) else Place.OUTSIDE


def _classify(frame: FrameType) -> tuple[_Frame, CodeType]:
    code, home = frame.f_code, frame.f_globals.get("__name__") or ""
    kind = _Frame.NOTHING
    if code is eager.MODULE_CALL:
        kind = _Frame.MODULE_CALL
    elif home.startswith(_TRAINING_TOOLS):
        kind = _Frame.TOOL
    elif home == eager.FUNCTIONAL_CALL_HOME:
        kind = _Frame.FUNCTIONAL_CALL
    elif code.co_argcount and home.partition(".")[0] not in _LIBRARIES:
        kind = _Frame.MAYBE_METHOD
    if len(_KNOWN) > _MOST_KNOWN:
        _KNOWN.clear()
    known = _KNOWN[id(code)] = kind, code
    return known


def _is_method_of_module(frame: FrameType) -> bool:
    first = frame.f_locals.get(frame.f_code.co_varnames[0])
    return issubclass(type(first), nn.Module) and hasattr(type(first), frame.f_code.co_name)
