"""Tells a check, such as `assert x.isfinite().all()`, from a branch that computes something.

A graph can leave a check out, but must refuse a branch on data. The difference is read from the
running bytecode, so it holds for `assert` and for `if ...: raise` alike, with or without source.
"""

import dis
from collections.abc import Sequence
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

# What may stand between the instruction that asks for a truth value and the jump on it.
_BEFORE_JUMP = frozenset({"CALL", "COPY", "EXTENDED_ARG", "NOP", "TO_BOOL", "UNARY_NOT"})
_EFFECTS = ("DELETE_", "POP_TOP", "STORE_")
_EXITS = ("FOR_ITER", "JUMP_BACKWARD", "RERAISE", "RETURN_", "SEND", "YIELD_")


class _Flow:
    """A function's instructions, by their index."""

    def __init__(self, code: CodeType) -> None:
        self.instructions = list(dis.get_instructions(code))
        self._index = {x.offset: index for index, x in enumerate(self.instructions)}

    def index_at(self, offset: int) -> int:
        return max(index for start, index in self._index.items() if start <= offset)

    def successors(self, index: int) -> Sequence[int]:
        """Two for a conditional jump, and else one."""
        instruction = self.instructions[index]
        following = [index + 1]
        if instruction.opcode in dis.hasjrel:
            target = self._index[instruction.argval]
            following = [index + 1, target] if "_IF_" in instruction.opname else [target]
        return [self._past_jumps(one) for one in following]

    def _past_jumps(self, index: int) -> int:
        for _ in self.instructions:  # bounded, since `while True: pass` jumps to itself
            instruction = self.instructions[index]
            if instruction.opname in ("JUMP_BACKWARD", "JUMP_FORWARD"):
                index = self._index[instruction.argval]
            elif instruction.opname in ("NOP", "NOT_TAKEN"):
                index += 1
            else:
                break
        return index

    def only_raises(self, start: int, other_side: int) -> bool:
        """Whether each way from `start` raises, or joins the other side having done nothing."""
        pending, seen, raises = [(start, False)], set(), False
        while pending:
            index, has_acted = state = pending.pop()
            name = self.instructions[index].opname
            if index == other_side:
                if has_acted:
                    return False
            elif name == "RAISE_VARARGS":
                raises = True
            elif name.startswith(_EXITS):
                return False
            elif state not in seen:
                seen.add(state)
                has_acted = has_acted or name.startswith(_EFFECTS)
                pending += [(one, has_acted) for one in self.successors(index)]
        return raises


_flow_of = lru_cache(64)(_Flow)


def is_assertion(frame: FrameType) -> bool:
    """About the truth value that the frame is asking for."""
    flow = _flow_of(frame.f_code)
    index = flow.index_at(frame.f_lasti)
    asking = flow.instructions[index]
    # Only an `assert` has a raise whose statement encloses a test.
    if any(x.opname == "RAISE_VARARGS" and _encloses(x, asking) for x in flow.instructions):
        return True
    while "_IF_" not in flow.instructions[index].opname:
        index += 1
        name = flow.instructions[index].opname if index < len(flow.instructions) else ""
        if name not in _BEFORE_JUMP and "_IF_" not in name:
            return False
    a, b = flow.successors(index)
    return flow.only_raises(a, b) or flow.only_raises(b, a)


def _encloses(outer: dis.Instruction, inner: dis.Instruction) -> bool:
    a: Any = outer.positions
    b: Any = inner.positions
    if a is None or b is None or None in (*a, *b):
        return False
    starts_before = (a.lineno, a.col_offset) <= (b.lineno, b.col_offset)
    return starts_before and (b.end_lineno, b.end_col_offset) <= (a.end_lineno, a.end_col_offset)


def may_catch(frame: FrameType) -> bool:
    """Whether the frame stands in a `try` with an `except`, where raising is one more branch."""
    flow = _flow_of(frame.f_code)
    entries = vars(dis.Bytecode(frame.f_code))["exception_entries"]
    offset = frame.f_lasti
    for _ in entries:
        handler = next((x.target for x in entries if x.start <= offset < x.end), None)
        if handler is None:
            break
        first = flow.index_at(handler)
        opening = [x.opname for x in flow.instructions[first : first + 2]]
        if opening[0] == "PUSH_EXC_INFO" and opening[1] != "WITH_EXCEPT_START":
            return True
        offset = handler
    return False
