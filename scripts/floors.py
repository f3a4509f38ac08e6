#!/usr/bin/env python3
"""Checks that Python imports and C includes point only downwards, and form no circle.

Imports inside functions and under TYPE_CHECKING count like any other.
"""

import ast
import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "python/gate8"
MOST_TOP_FILES = 18

# From the top down. A part may use its own floor and those below.
PYTHON_FLOORS = [
    "__main__",
    "cli",
    "__init__",
    "api",
    "torch",
    "comparison",
    "precision",
    "calibration",
    "model reporting",
    "onnx firmware nn_module",
    "graph signature options",
    "display files errors arrays array_files containers machine c_library old_names _core",
]
C_FLOORS = ["firmware", "format", "quantize train", "runtime", "graph", "ops", "kernels", "base"]

Uses = dict[str, set[str]]  # for each file, the files that it imports or includes


def python_uses() -> Uses:
    """Modules go by their path below the package, such as `torch/layers/__init__`."""
    paths = {
        path.relative_to(PACKAGE).with_suffix("").as_posix(): path
        for pattern in ("*.py", "*.pyi")
        for path in PACKAGE.rglob(pattern)
    }

    def find(dotted: str) -> str | None:
        parts = dotted.split(".")[1:]
        candidates = "/".join(parts), "/".join([*parts, "__init__"])
        return next((name for name in candidates if name in paths), None)

    def imported(tree: ast.AST) -> Iterator[str | None]:
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (find(one.name) for one in node.names if _is_ours(one.name))
            elif isinstance(node, ast.ImportFrom) and node.module and _is_ours(node.module):
                for one in node.names:
                    yield find(f"{node.module}.{one.name}") or find(node.module)

    return {
        name: {used for used in imported(ast.parse(path.read_text())) if used and used != name}
        for name, path in paths.items()
    }


def _is_ours(dotted: str) -> bool:
    return dotted.partition(".")[0] == "gate8"


def c_uses() -> Uses:
    """Files go by their path below src/, as they are included."""
    source = ROOT / "src"
    return {
        path.relative_to(source).as_posix(): {
            name
            for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
            if (source / name).exists()
        }
        for path in source.rglob("*.[ch]")
    }


def faults(uses: Uses, floors: list[str]) -> Iterator[str]:
    """One line for each file on no floor, each use that points upwards, and the first circle."""
    depth = {part: index for index, floor in enumerate(floors) for part in floor.split()}
    depths = {name: depth.get(name.partition("/")[0], -1) for name in uses}
    for name, used in sorted(uses.items()):
        if depths[name] < 0:
            yield f"{name} stands on no floor: list it in scripts/floors.py"
        for other in sorted(used):
            if 0 <= depths[other] < depths[name]:
                yield f"{name} uses {other}, which stands above it"
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as circle:
        yield "a circle: " + " -> ".join(reversed(circle.args[1]))


def package_faults() -> Iterator[str]:
    """What would hide an import from this check, or crowd the top of the package."""
    for path in sorted(PACKAGE.rglob("*.py")):
        hidden = re.search(r"""import_module\(\s*f?["']gate8|^\s*from \.""", path.read_text(), re.M)
        if hidden and path != PACKAGE / "__init__.py":
            yield f"{path.relative_to(ROOT)}: import gate8's modules by `from gate8...` statements"
    count = sum(path.is_file() and path.suffix != ".so" for path in PACKAGE.iterdir())
    if count > MOST_TOP_FILES:
        yield f"python/gate8 holds {count} files, past {MOST_TOP_FILES}: move some into packages"


def main() -> int:
    found = [*faults(python_uses(), PYTHON_FLOORS), *package_faults(), *faults(c_uses(), C_FLOORS)]
    print("\n".join(found) or "The floors hold.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
