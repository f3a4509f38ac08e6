"""Which line of the user's code, and which of the model's modules, something happened in."""

import linecache
import sysconfig
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import sympy
import torch

_PACKAGE = Path(__file__).parents[2]
_LIBRARIES = (
    f"{_PACKAGE.as_posix()}/",
    *(f"{Path(str(module.__file__)).parent.as_posix()}/" for module in (torch, sympy, np)),
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


@dataclass(frozen=True)
class Location:
    """Any part may be empty: a model may consist of PyTorch's own modules alone."""

    module: str = ""
    file: str = ""
    line: int = 0
    namespace: dict[str, Any] | None = field(default=None, compare=False, repr=False)  # globals

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        line = f"{self.file}:{self.line}" + (f" (`{self.code}`)" if self.code else "")
        parts = [self.module, line if self.file else ""]
        return ", ".join(filter(None, parts)) or "the model"


def _is_users(file: str) -> bool:
    standard = file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in file
    return not standard and not Path(file).as_posix().startswith(_LIBRARIES)


def locate(frames: Iterable[tuple[FrameType, int]], names: Mapping[int, str]) -> Location:
    """From frames, the innermost first, and the names of the model's modules by their id."""
    module, line = None, None
    for frame, number in frames:
        file = frame.f_code.co_filename
        if frame.f_globals.get("__name__") == f"{__package__}.entry_point":
            break  # further out is whoever called export
        if line is None and _is_users(file):
            line = file, number, frame.f_globals
        if module is None and frame.f_code.co_varnames[:1] == ("self",):
            module = names.get(id(frame.f_locals.get("self")))
        if line and module is not None:
            break
    return Location(module or "", *(line or ()))
