"""The models of docs/guides/microcontrollers.md, and what measures them.

Run this file to print that page's figures. With --sizes it rewrites gate8/firmware/sizes.py
instead: do that after changing a run half or a kernel.
"""

import os
import re
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch

import firmware_rig as rig
import gate8
from bench import cases, published

ROOT = Path(__file__).parents[2]
PRODUCT_FUNCTIONS = re.compile(r"(sum|multiply)_(bytes|nibbles)")


def cell(**options):
    """Case 6, a GRUCell of 128, and 40 calls for it."""
    torch.manual_seed(0)
    frames = torch.randn(40, 1, 128)
    quantized = gate8.quantize(cases.StatefulCell(), **options)
    return gate8.export(quantized, (frames[0],)), [(frame,) for frame in frames.numpy()]


def digits():
    """The spoken-digit GRU, case 1, frame by frame. Its sizes and counts need no training."""
    torch.manual_seed(0)
    frames = torch.randn(40, 1, 1, 40)
    model = gate8.export(gate8.quantize(cases.GruClassifier()), (frames[0],), carry=True)
    return model, [(frame,) for frame in frames.numpy()]


def gtcrn(data, count=40):
    """GTCRN, and the frames of a recording that falls silent."""
    network = published.GTCRN_STREAM
    audio = published.recording(data / published.GTCRN.recording)[16000:][: count * 256]
    audio[-len(audio) // 4 :] = 0
    model = gate8.quantize(data / network.file, **network.options)
    return model, [(frame,) for frame in network.frames(data, audio)[:count]]


def instructions(board, played):
    """Instructions in the stream's first call: all of them, and those in integer products."""
    counts = rig.count_instructions(board, played)
    in_products = sum(count for name, count in counts.items() if PRODUCT_FUNCTIONS.match(name))
    return sum(counts.values()), in_products


def print_figures(scratch):
    data = Path(os.environ["GATE8_DATA"])
    models = {
        "GRUCell 128": cell(),
        "the same, 4 bits": cell(weights=4),
        "digit GRU": digits(),
        "GTCRN": gtcrn(data),
    }
    for index, (name, (model, calls)) in enumerate(models.items()):
        folder = scratch / str(index)
        report = model.export_c(folder)
        print(f"\n{name}\n{report}")
        for board in (rig.M4, rig.M55):
            for level in ("-O2", "-Os") if index == 0 else ("-O2",):
                played = rig.play(model, folder, board, calls, level)
                total, products = instructions(board, played)
                print(
                    f"{board} {level}: {rig.footprint(played)}, {total:,} instructions, "
                    f"{products / report.multiply_adds:.2f} in products per multiply-add"
                )


ALL_KERNELS = """
#include "kernels/cortex_m/set.h"
#include "firmware/kernel_entries.h"
#define NAME(id, member, body, signature) .member = body,
const g8_kernels all = {G8_ENTRIES(NAME)};
void (*const nibbles)(const g8_gemm *) = multiply_nibbles;
"""

SIZES = '''"""Bytes of code and of stack for each part of exported C, on a Cortex-M4 with gcc -O2.

Written by `tests/python/firmware_figures.py --sizes`.
"""

# NAME_init, NAME_run, memcpy and memset; and the stack down to the loop over the steps.
ENTRY = {entry}
SOURCES = {{
{sources}}}
KERNELS = {{
{kernels}}}
'''


def compile_runtime(scratch, level):
    """All kernels, then each run half, for a Cortex-M4. Returns the source of each object."""
    (scratch / "kernels.c").write_text(ALL_KERNELS)
    sources = [scratch / "kernels.c", *sorted(ROOT.glob("src/**/*_run.c"))]
    flags = (level, "-ffunction-sections", "-fstack-usage", f"-I{ROOT}/src", f"-I{ROOT}/include")
    rig.call(*rig.M4.compiler, *rig.WARNINGS, *flags, "-c", *sources, cwd=scratch)
    return {scratch / f"{path.stem}.o": path for path in sources}


def write_sizes(scratch):
    sources = compile_runtime(scratch, "-O2")
    graph = rig.call_graph(sources)
    kernels = scratch / "kernels.o"
    del sources[kernels]
    sizes, frames = {}, {}
    for path in (kernels, *sources):
        for size, name in re.findall(r"(\w+) [tT] (\S+)", rig.call("arm-none-eabi-nm", "-S", path)):
            sizes[path, name] = int(size, 16)
        for name, frame in re.findall(r":([\w.]+)\t(\d+)", path.with_suffix(".su").read_text()):
            frames[path, name] = int(frame)

    @cache
    def depth(function):
        own = frames.get((function[0], re.sub(r"\.\d+$", "", function[1])), frames.get(function, 0))
        return own + max(map(depth, graph[function]), default=0)

    def reached(function):
        return {function}.union(*map(reached, graph[function]))

    def lines(figures):
        return "".join(f'    "{name}": {pair},\n' for name, pair in sorted(figures.items()))

    by_source = {
        source.relative_to(ROOT / "src").as_posix(): (
            sum(size for (owner, _), size in sizes.items() if owner == path),
            max(depth(function) for function in graph if function[0] == path),
        )
        for path, source in sources.items()
    }
    tables = rig.call("arm-none-eabi-objdump", "-r", "-j", ".rodata", kernels)
    by_kernel = {
        name: (sum(map(sizes.get, reached((kernels, name)))), depth((kernels, name)))
        for name in re.findall(r"R_ARM_ABS32\s+(\w+)", tables)
    }
    entry = (640, 40 + by_source["firmware/program_run.c"][1])
    text = SIZES.format(entry=entry, sources=lines(by_source), kernels=lines(by_kernel))
    (ROOT / "python/gate8/firmware/sizes.py").write_text(text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        (write_sizes if "--sizes" in sys.argv else print_figures)(Path(temporary))
