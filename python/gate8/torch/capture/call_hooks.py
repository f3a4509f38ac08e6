"""Redirects the calls that the model's functions make of `len`, `int`, `math.sqrt` and the like.

Those must return plain numbers, and offer a tracer no hook. So while a trace runs, a function that
names one gets a copy of its code in which that one instruction loads a replacement. No namespace
changes, `int` stays `int` wherever it is not called, and a replacement does what the original does
unless it is given something traced. Another thread may thus run the same function meanwhile.
"""

import dis
import functools
import gc
import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias, cast

from gate8.containers import leaves
from gate8.torch.internals import tracer
from gate8.torch.internals.size_node import SYMBOLIC

Replacements: TypeAlias = Mapping[int, Callable[..., Any]]  # by the id of the original

# Held while any function has borrowed code, so that two exports do not undo each other's.
_CODE_LOCK = threading.RLock()

_CACHED = type(functools.cache(len))
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class CallHooks:
    """The functions of some namespaces, each with its redirected code."""

    def __init__(
        self, replacements: Replacements, methods: Mapping[str, Callable[..., Any]]
    ) -> None:
        """`methods` take the place of those of their names, and get the object first."""
        self._replacements, self._methods = replacements, methods
        self._namespaces: dict[int, dict[str, Any]] = {}
        self._code: dict[FunctionType, tuple[CodeType, CodeType]] = {}

    def cover(self, namespaces: Iterable[dict[str, Any]]) -> bool:
        """Takes in all functions that have these globals. False if that changes none."""
        new = {id(x): x for x in namespaces if id(x) not in self._namespaces}
        self._namespaces |= new
        count = len(self._code)
        with _CODE_LOCK:
            for function in gc.get_referrers(*new.values()) if new else ():
                if type(function) is FunctionType and id(function.__globals__) in new:
                    code = self._redirected(function.__code__, function)
                    if code is not function.__code__:
                        self._code[function] = function.__code__, code
        return len(self._code) > count

    @contextmanager
    def installed(self) -> Iterator[None]:
        with _CODE_LOCK:
            try:
                for function, (_, redirected) in self._code.items():
                    function.__code__ = redirected
                yield
            finally:
                for function, (original, _) in self._code.items():
                    function.__code__ = original

    def _redirected(self, code: CodeType, function: FunctionType) -> CodeType:
        """The code itself if it has nothing to redirect."""
        constants = [
            self._redirected(x, function) if isinstance(x, CodeType) else x for x in code.co_consts
        ]
        changed = any(new is not old for new, old in zip(constants, code.co_consts, strict=True))
        builtins = cast(Any, function).__builtins__
        values = {
            name: function.__globals__.get(name, builtins.get(name)) for name in code.co_names
        }
        stream = bytearray(code.co_code)
        if any(self._may_replace(value, code) for value in values.values()):
            for load, end, replacement in self._sites(code, values):
                constants.append(replacement)
                _load_constant(stream, load, end, len(constants) - 1)
                changed = True
        if not self._methods.keys().isdisjoint(code.co_names):
            for load, end in _method_loads(code):
                if load.argval in self._methods:
                    constants.append(self._methods[load.argval])
                    _overwrite(stream, load, end, [*_constant(len(constants) - 1), ("SWAP", 2)])
                    changed = True
        return code.replace(co_code=bytes(stream), co_consts=tuple(constants)) if changed else code

    def _may_replace(self, value: object, code: CodeType) -> bool:
        if type(value) is ModuleType:
            return any(self._replacement(vars(value).get(name)) for name in code.co_names)
        return self._replacement(value) is not None

    def _replacement(self, value: object) -> Callable[..., Any] | None:
        """A cache cannot hash a free size, and TorchScript cannot take one: both are passed by."""
        if type(value) is _CACHED:
            return _Unwrapped(value, vars(value)["__wrapped__"])
        if plain := tracer.python_behind(value):
            return _Unwrapped(value, plain)
        return self._replacements.get(id(value))

    def _sites(
        self, code: CodeType, values: Mapping[str, Any]
    ) -> Iterator[tuple[dis.Instruction, int, object]]:
        """Each load of a global to redirect, the offset where it ends, and what to load."""
        every = list(dis.get_instructions(code))
        ends = {x.offset: following.offset for x, following in zip(every, every[1:], strict=False)}
        instructions = [x for x in every if x.opname != "EXTENDED_ARG"]
        calls = {_start(x) for x in instructions if x.opname.startswith("CALL")}
        for load, following in zip(instructions, instructions[1:], strict=False):
            if load.opname != "LOAD_GLOBAL":
                continue
            value, attribute = values[load.argval], None
            if following.opname in _ATTRIBUTE_LOADS:
                if type(value) is not ModuleType:
                    continue
                attribute, value = following.argval, vars(value).get(following.argval)
            replacement = self._replacement(value)
            # A class may also be a dtype or a key, so it is replaced only where it is called.
            is_function = not isinstance(value, type) and not isinstance(replacement, _Unwrapped)
            if replacement and (is_function or _start(load) in calls):
                loaded = _OneAttribute(attribute, replacement) if attribute else replacement
                yield load, ends[load.offset], loaded


@contextmanager
def replaced_in_this_thread(replacements: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """For Python functions of PyTorch's, which users hold under names of their own.

    It is their code that is exchanged. For any other thread, that calls the original.
    """
    with _CODE_LOCK, ExitStack() as undo:
        for function, replacement in replacements.items():
            original = FunctionType(
                function.__code__, function.__globals__, None, function.__defaults__
            )
            undo.callback(setattr, function, "__kwdefaults__", function.__kwdefaults__)
            undo.callback(setattr, function, "__code__", function.__code__)
            choose = functools.partial(_choose, threading.get_ident(), replacement, original)
            function.__kwdefaults__, function.__code__ = {"_to": choose}, _forward.__code__
        yield


def _choose(thread: int, replacement: Any, original: Any, /, *arguments: Any, **named: Any) -> Any:
    return (replacement if threading.get_ident() == thread else original)(*arguments, **named)


def _forward(*arguments: Any, _to: Any, **named: Any) -> Any:
    return _to(*arguments, **named)


class _Unwrapped:
    """Calls the function inside a wrapper if any argument is traced, and else the wrapper."""

    def __init__(self, wrapper: Any, function: Callable[..., Any]) -> None:
        self._wrapper, self._function = wrapper, function

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        traced = (tracer.ShapeOnlyTensor, *SYMBOLIC)
        is_traced = any(isinstance(leaf, traced) for _, leaf in leaves((arguments, named)))
        return (self._function if is_traced else self._wrapper)(*arguments, **named)


class _OneAttribute:
    """Stands for a module of which one attribute is read."""

    def __init__(self, name: str, value: object) -> None:
        setattr(self, name, value)


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    """Where its expression begins. A call begins where the name of its callee does."""
    place = instruction.positions
    return (place.lineno, place.col_offset) if place else (None, None)


def _method_loads(code: CodeType) -> Iterator[tuple[dis.Instruction, int]]:
    """Those that leave a method and its object for a call, each with the offset where it ends."""
    for load, following in itertools.pairwise(dis.get_instructions(code)):
        if sys.version_info >= (3, 12):
            is_method = load.opname == "LOAD_ATTR" and bool((load.arg or 0) & 1)
        else:
            is_method = load.opname == "LOAD_METHOD"
        if is_method:
            yield load, following.offset


def _constant(index: int) -> list[tuple[str, int]]:
    high = [("EXTENDED_ARG", index >> 8)] if index >> 8 else []
    return [*high, ("LOAD_CONST", index & 0xFF)]


def _load_constant(stream: bytearray, load: dis.Instruction, end: int, index: int) -> None:
    """Overwrites a LOAD_GLOBAL."""
    words = _constant(index)
    if load.arg and load.arg & 1:  # it also pushes the NULL that goes with a callee
        words.insert(len(words) if sys.version_info >= (3, 13) else 0, ("PUSH_NULL", 0))
    _overwrite(stream, load, end, words)


def _overwrite(
    stream: bytearray, load: dis.Instruction, end: int, words: list[tuple[str, int]]
) -> None:
    """The inline cache of a load leaves room for at least four more instructions."""
    start = load.offset - (2 if load.arg and load.arg > 0xFF else 0)
    words += [("NOP", 0)] * ((end - start) // 2 - len(words))
    stream[start:end] = bytes(byte for name, arg in words for byte in (dis.opmap[name], arg))
