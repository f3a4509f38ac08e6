"""Rewrites python/gate8/firmware/sizes.py. Run it after changing a run half or a kernel."""

import re
import sys
import tempfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests/support"))

import firmware_harness as harness  # noqa: E402

Function = tuple[Path, str]  # its object file and its name

SIZES = '''"""Bytes of code and of stack for each part of exported C, on a Cortex-M4 with gcc -O2.

Written by `scripts/firmware_sizes.py`.
"""

# NAME_init, NAME_run, memcpy and memset; and the stack down to the loop over the steps.
ENTRY = {entry}
SOURCES = {{
{sources}}}
KERNELS = {{
{kernels}}}
'''


def write_sizes(scratch: Path) -> None:
    sources = harness.compile_runtime(scratch, "-O2")
    graph = harness.call_graph(sources)
    kernels = scratch / "kernels.o"
    del sources[kernels]
    sizes, frames = {}, {}
    for path in (kernels, *sources):
        for size, name in re.findall(
            r"(\w+) [tT] (\S+)", harness.call("arm-none-eabi-nm", "-S", path)
        ):
            sizes[path, name] = int(size, 16)
        for name, frame in re.findall(r":([\w.]+)\t(\d+)", path.with_suffix(".su").read_text()):
            frames[path, name] = int(frame)

    @cache
    def depth(function: Function) -> int:
        own = frames.get((function[0], re.sub(r"\.\d+$", "", function[1])), frames.get(function, 0))
        return own + max(map(depth, graph[function]), default=0)

    def reached(function: Function) -> set[Function]:
        return {function}.union(*map(reached, graph[function]))

    def lines(figures: dict[str, tuple[int, int]]) -> str:
        return "".join(f'    "{name}": {pair},\n' for name, pair in sorted(figures.items()))

    by_source = {
        source.relative_to(ROOT / "src").as_posix(): (
            sum(size for (owner, _), size in sizes.items() if owner == path),
            max(depth(function) for function in graph if function[0] == path),
        )
        for path, source in sources.items()
    }
    tables = harness.call("arm-none-eabi-objdump", "-r", "-j", ".rodata", kernels)
    by_kernel = {
        name: (sum(map(sizes.get, reached((kernels, name)))), depth((kernels, name)))
        for name in re.findall(r"R_ARM_ABS32\s+(\w+)", tables)
    }
    entry = (640, 40 + by_source["firmware/program_run.c"][1])
    text = SIZES.format(entry=entry, sources=lines(by_source), kernels=lines(by_kernel))
    (ROOT / "python/gate8/firmware/sizes.py").write_text(text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write_sizes(Path(temporary))
