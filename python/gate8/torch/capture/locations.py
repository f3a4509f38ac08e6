"""Which line of the user's code, and which of the model's modules, something happened in."""

import linecache
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch

from gate8.torch.capture import assertions

_CAPTURE = Path(__file__).parent
_ENTRY_POINT = str(_CAPTURE / "entry_point.py")
_TORCH = Path(torch.__file__).parent


@dataclass(frozen=True)
class Location:
    """Any part may be empty: a model may consist of PyTorch's own modules alone."""

    module: str = ""
    file: str = ""
    line: int = 0

    @property
    def code(self) -> str:
        """For messages only: there may be no source."""
        return linecache.getline(self.file, self.line).strip()

    def describe_line(self, file: str) -> str:
        """With `file` in place of the whole path."""
        return f"{file}:{self.line}" + (f" (`{self.code}`)" if self.code else "") if file else ""

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.module, self.describe_line(self.file)])) or "the model"


class _Author(Enum):
    TRACER = auto()  # code that passes a question about a size on
    LAYERS = auto()  # the rest of PyTorch and gate8
    LIBRARY = auto()  # NumPy, and Python's own
    USER = auto()


@cache
def _author_of(file: str) -> _Author:
    path = Path(file)
    passes_on = (_CAPTURE, _CAPTURE.parent / "internals", _TORCH / "fx", _TORCH / "__init__.py")
    if any(map(path.is_relative_to, passes_on)):
        return _Author.TRACER
    if path.is_relative_to(_TORCH) or path.is_relative_to(_CAPTURE.parents[1]):
        return _Author.LAYERS
    is_standard = file.startswith((sysconfig.get_path("stdlib"), "<frozen"))
    if (is_standard and "-packages" not in file) or path.is_relative_to(Path(np.__file__).parent):
        return _Author.LIBRARY
    return _Author.USER


def is_users(file: str) -> bool:
    return _author_of(file) is _Author.USER


def _within_model(frames: Iterable[tuple[FrameType, int]]) -> Iterator[tuple[FrameType, int]]:
    for frame, line in frames:
        if frame.f_code.co_filename == _ENTRY_POINT:
            return  # further out is whoever called export
        if _author_of(frame.f_code.co_filename) is not _Author.TRACER:
            yield frame, line


class CallStack:
    """Looks at the frames of the model's code that are running in this thread."""

    def __init__(self, names: Mapping[int, str]) -> None:
        """`names` has the path of each of the model's modules, by its id."""
        self._names = names
        self.namespaces: dict[int, dict[str, Any]] = {}  # the globals at each location, by id

    def locate(self, failure: BaseException | None = None) -> Location:
        """Where the model is now, or where it failed."""
        frames = (
            reversed([*traceback.walk_tb(failure.__traceback__)]) if failure else self._frames()
        )
        module, place = None, None
        for frame, line in _within_model(frames):
            code = frame.f_code
            if place is None and is_users(code.co_filename):
                place = code.co_filename, line
                self.namespaces[id(frame.f_globals)] = frame.f_globals
            if module is None and code.co_argcount and code.co_varnames[0] == "self":
                module = self._names.get(id(frame.f_locals.get("self")))
            if place and module is not None:
                break
        return Location(module or "", *(place or ()))

    def is_model_asking(self) -> bool:
        """False if a question about a size comes from the code of PyTorch or gate8."""
        asker = next(_within_model(self._frames()), None)
        return asker is not None and _author_of(asker[0].f_code.co_filename) is not _Author.LAYERS

    def is_asserting(self) -> bool:
        """Whether the branch that is being decided only chooses between going on and failing."""
        frames = [frame for frame, _ in _within_model(self._frames())]
        if not frames or not assertions.is_assertion(frames[0]):
            return False
        return not any(is_users(x.f_code.co_filename) and assertions.may_catch(x) for x in frames)

    @staticmethod
    def _frames() -> Iterator[tuple[FrameType, int]]:
        return traceback.walk_stack(sys._getframe())
