"""The C export: choosing its shapes, writing its folder, and what it costs.

`src/firmware` makes the sources.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gate8 import _core
from gate8.display.tables import Table
from gate8.errors import Error
from gate8.files import PathLike, as_path, write_folder
from gate8.firmware.sizes import ENTRY, KERNELS, SOURCES
from gate8.graph import Port, ports_of
from gate8.signature import named_sizes

Sizes = tuple[int, ...]

_MARK = _core.firmware.mark.encode()  # how every file of an export begins


@dataclass(frozen=True)
class Footprint:
    """What an export needs, in bytes, without its self-test or the caller's inputs and outputs.

    `code` and `stack` are estimates, for a Cortex-M4 and gcc -O2. The rest is exact.
    """

    flash: int
    ram: int
    multiply_adds: int
    code: int
    weights: int
    state: int
    arena: int
    stack: int
    files: tuple[str, ...]

    def __str__(self) -> str:
        rows = [
            ("flash", self.flash, ""),
            ("  weights", self.weights, "with scales, biases and tables"),
            ("  code", self.code, "estimated for a Cortex-M4 at -O2"),
            ("RAM", self.ram, "without the inputs and outputs"),
            ("  state", self.state, "for each stream"),
            ("  arena", self.arena, ""),
            ("  stack", self.stack, "estimated likewise"),
        ]
        cells = [(part, f"{size:,}", note) for part, size, note in rows]
        table = Table(("memory", "bytes", "note"), cells, numeric={1})
        return f"{table.text()}\n{self.multiply_adds:,} multiply-adds per call"


def export_c(
    engine: _core.Engine,
    folder: PathLike,
    name: str = "net",
    shapes: Mapping[str, Sequence[int] | None] | None = None,
) -> Footprint:
    """Write a model as C into `folder`: see `Model.export_c`."""
    root = as_path(folder)
    if not isinstance(name, str):
        raise Error(f"the name of exported C must be a str, not {type(name).__name__}")
    fixed = _fix_shapes(ports_of(engine)[0], {} if shapes is None else shapes)
    escaped = name.encode("unicode_escape")
    listed, parts, weights, state, arena, work = _core.firmware.export_c(engine, escaped, fixed)
    files = dict(listed)
    _replace_export(root, name, files)
    code, stack = _estimate(parts)
    flash, ram = code + weights, state + arena + stack
    return Footprint(flash, ram, work, code, weights, state, arena, stack, tuple(files))


def _fix_shapes(ports: Sequence[Port], shapes: object) -> tuple[Sizes | None, ...]:
    """A shape for each input: the given one, else its example's. None leaves it out."""
    if not isinstance(shapes, Mapping):
        raise Error(f"shapes must be a dict from input names to shapes, not {shapes!r}")
    names = [port.name for port in ports]
    for name in shapes:
        if name not in names:
            raise Error(f"shapes: there is no input {name!r}. The model takes {', '.join(names)}")
    given = {name: _sizes(name, shape) for name, shape in shapes.items()}
    by_axis_name = named_sizes(ports, given)
    return tuple(
        given[port.name] if port.name in given else _default_shape(port, by_axis_name)
        for port in ports
    )


def _sizes(name: str, shape: Any) -> Sizes | None:
    if shape is None:
        return None
    with suppress(TypeError):
        sizes = tuple(map(operator.index, shape))
        if all(0 <= size < 2**31 for size in sizes):
            return sizes
    raise Error(f"shapes: input {name!r} needs a tuple of sizes such as (1, 40), not {shape!r}")


def _default_shape(port: Port, by_axis_name: Mapping[str, int]) -> Sizes | None:
    """A free axis follows one of its name in the given shapes, or else the example."""
    if port.optional and not any(port.example or ()):
        return None
    declared = port.shape or ()
    sizes = tuple(
        axis if isinstance(axis, int) else by_axis_name.get(axis or "", example or -1)
        for axis, example in zip(declared, port.example or (0,) * len(declared), strict=False)
    )
    if port.shape is None or -1 in sizes:
        wanted = ", ".join(str(size) if size >= 0 else "?" for size in sizes) or "..."
        raise Error(
            f"input {port.name!r} has free sizes and no example, but exported C has fixed shapes. "
            f"Pass shapes={{{port.name!r}: ({wanted})}}, or --shape on the command line"
        )
    return sizes


def _replace_export(root: Path, name: str, files: Mapping[str, str]) -> None:
    """Writes `files`, then drops what else an earlier export of that name had needed."""
    for file in files:
        if _start_of(root / file) not in (b"", _MARK):
            raise Error(
                f"{root / file} exists, and gate8 did not write it. Choose another name or folder"
            )
    write_folder(root, files)
    for path in root.glob(f"{name}_g8_*.[ch]"):
        if path.name not in files and _start_of(path) == _MARK:
            try:
                path.unlink()
            except OSError as cause:
                raise Error(f"{path}: left by an earlier export. Delete it: {cause}") from cause


def _start_of(path: Path) -> bytes:
    """Empty unless `path` is a file that can be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_MARK))
    return b""


def _estimate(parts: Iterable[str]) -> tuple[int, int]:
    """Code and stack. At its deepest, the stack holds the entry, one operator and one kernel."""
    code, stack = ENTRY
    for measured in (SOURCES, KERNELS):
        used = [measured[part] for part in parts if part in measured]
        code += sum(size for size, _ in used)
        stack += max((depth for _, depth in used), default=0)
    return code, stack
