"""What the model's own code may do, and whether it is the one that is running."""

import dis
import sys
from collections.abc import Iterator
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType

from torch import nn

from gate8.torch.internals import eager

_LIBRARIES = {"torch", "numpy", "gate8", *sys.stdlib_module_names} - {"__main__"}
# These work on parameters as such, even when a module's method calls them.
_TRAINING_TOOLS = ("torch.optim", "torch.nn.utils.clip_grad", "torch.distributed", "torch.nn.init")


def is_library(thing: object) -> bool:
    """Whether a class, function or module is PyTorch's, NumPy's, Python's or ours."""
    if isinstance(thing, type) and thing.__module__ == "builtins":
        return not issubclass(thing, nn.Module)  # `exec` can leave a user's class there
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return (name or "").partition(".")[0] in _LIBRARIES


def is_running() -> bool:
    """Whether the caller works for a method of a user's module, not for an optimizer or script."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code, home = frame.f_code, frame.f_globals.get("__name__", "")
        if home.startswith(_TRAINING_TOOLS):
            return False
        if code is eager.MODULE_CALL:
            return True
        if code.co_argcount and home.partition(".")[0] not in _LIBRARIES:
            first = frame.f_locals.get(code.co_varnames[0])
            if isinstance(first, nn.Module) and hasattr(type(first), code.co_name):
                return True
        frame = frame.f_back
    return False


def names_used(model: nn.Module) -> set[str]:
    """The attributes, library functions and strings that the model's code names; `@` is "matmul".

    It follows whatever that code can reach outside the libraries: methods, hooks, callable
    attributes, helper functions and their modules.
    """
    names: set[str] = set()
    pending: list[object] = list(model.modules())
    seen: dict[int, object] = {}
    while pending:
        thing = pending.pop()
        if id(thing) not in seen:
            seen[id(thing)] = thing
            pending += _explore(thing, names)
    return names


def _explore(thing: object, names: set[str]) -> Iterator[object]:
    """Adds the names that `thing` uses itself, and yields what it leads to."""
    if isinstance(thing, str):
        names.add(thing)
    elif isinstance(thing, dict | list | tuple):
        items = thing.values() if isinstance(thing, dict) else thing
        yield from filter(callable, items)
    elif isinstance(thing, partial):
        yield from (thing.func, thing.args, thing.keywords)
    elif isinstance(thing, MethodType | staticmethod | classmethod):
        yield thing.__func__
    elif isinstance(thing, property):
        yield thing.fget
    elif isinstance(thing, type):
        for base in thing.__mro__:
            yield from () if is_library(base) else vars(base).values()
    elif isinstance(thing, FunctionType):
        yield from _explore_function(thing, names)
    elif isinstance(thing, BuiltinFunctionType | type(str.join)):
        names.add(thing.__name__.removeprefix("linalg_"))
    elif isinstance(thing, nn.Module) or not is_library(type(thing)):
        yield type(thing)
        attributes = getattr(thing, "__dict__", {})
        yield from (value for name, value in attributes.items() if name != "layer_name")


def _explore_function(function: FunctionType, names: set[str]) -> Iterator[object]:
    yield from vars(function).values()  # a decorator's `__wrapped__`
    if is_library(function):
        names.add(function.__name__)
        return
    mentioned, own = _read_code(function.__code__)
    names |= own
    reached = [function.__globals__.get(name) for name in mentioned]
    for cell in function.__closure__ or ():
        try:
            reached.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    modules: set[ModuleType] = set()
    for thing in reached:
        if isinstance(thing, ModuleType) and not is_library(thing) and thing not in modules:
            modules.add(thing)
            reached += [vars(thing).get(name) for name in mentioned]
    yield from (*reached, function.__defaults__, function.__kwdefaults__)


@lru_cache(maxsize=4096)
def _read_code(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The names to look up, and those that count as used: `self.linear` is no `F.linear`."""
    mentioned, used = set(code.co_names), set[str]()
    follows_self = False
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if instruction.opname == "BINARY_OP" and instruction.argrepr.startswith("@"):
            used.add("matmul")
        elif isinstance(value, CodeType):
            inner = _read_code(value)
            mentioned, used = mentioned | inner[0], used | inner[1]
        elif isinstance(value, str):
            used.add(f"self.{value}" if follows_self else value)
        follows_self = instruction.opname.startswith("LOAD_FAST") and value == "self"
    return frozenset(mentioned), frozenset(used)
