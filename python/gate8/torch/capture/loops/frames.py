"""What a running function's bytecode says about the `for` statement that it is executing."""

import ctypes
import dis
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FrameType

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_JUMPS = frozenset([*dis.hasjrel, *dis.hasjabs])
_NO_WAY_ON = frozenset(
    [
        "JUMP_BACKWARD",
        "JUMP_BACKWARD_NO_INTERRUPT",
        "JUMP_FORWARD",
        "RAISE_VARARGS",
        "RERAISE",
        "RETURN_CONST",
        "RETURN_VALUE",
    ]
)


@dataclass(frozen=True)
class ForStatement:
    """A variable is live where it may be read before it is next assigned."""

    live_in_body: frozenset[str]  # at the start of a step
    live_after: frozenset[str]  # when the loop has ended
    builds_list: bool  # it is a list comprehension's


def is_starting_loop(frame: FrameType) -> bool:
    """Whether the frame itself asks for an iterator, for a `for` statement or a comprehension."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "GET_ITER"


def for_statement(frame: FrameType) -> ForStatement | None:
    """None unless the frame asks for a loop's next item, and nothing else runs between steps."""
    code = frame.f_code
    if code.co_flags & _SUSPENDS or dis.opname[code.co_code[frame.f_lasti]] != "FOR_ITER":
        return None
    instructions = list(dis.get_instructions(code))
    at = next(i for i, one in enumerate(instructions) if one.offset == frame.f_lasti)
    live, shared = _live_variables(code), frozenset(code.co_freevars)
    start, end = instructions[at + 1].offset, instructions[at].argval
    builds_list = any(x.opname == "LIST_APPEND" and start <= x.offset < end for x in instructions)
    return ForStatement(live[start] | shared, live[end] | shared, builds_list)


def set_local(frame: FrameType, name: str, value: object) -> None:
    """Assigns to a variable of a running function, as a debugger does."""
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def _accesses(instruction: dis.Instruction) -> Iterator[tuple[str, bool]]:
    """The variables that it names, in order, and whether it assigns each."""
    name, operand = instruction.opname, instruction.argval
    if name != "MAKE_CELL" and instruction.opcode in (*dis.haslocal, *dis.hasfree):
        for place, variable in enumerate(operand if isinstance(operand, tuple) else [operand]):
            is_loaded_second = place == 1 and "LOAD" in name  # as in STORE_FAST_LOAD_FAST
            yield variable, name.startswith("STORE") and not is_loaded_second


@lru_cache(maxsize=64)
def _live_variables(code: CodeType) -> dict[int, frozenset[str]]:
    """Before each instruction, by its offset."""
    instructions = list(dis.get_instructions(code))
    handlers = getattr(dis.Bytecode(code), "exception_entries", ())
    successors: dict[int, list[int]] = {}
    for one, following in zip(instructions, [*instructions[1:], None], strict=True):
        found = [entry.target for entry in handlers if entry.start <= one.offset < entry.end]
        if one.opcode in _JUMPS:
            found.append(one.argval)
        if following and one.opname not in _NO_WAY_ON:
            found.append(following.offset)
        successors[one.offset] = found

    live: dict[int, frozenset[str]] = dict.fromkeys(successors, frozenset())
    while True:
        before = dict(live)
        for one in reversed(instructions):
            names = frozenset().union(*(live[offset] for offset in successors[one.offset]))
            for variable, is_assigned in reversed(list(_accesses(one))):
                names = names - {variable} if is_assigned else names | {variable}
            live[one.offset] = names
        if live == before:
            return live
