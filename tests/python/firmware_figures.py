"""The models of docs/microcontrollers.md, and what measures them.

Run this file to print that page's figures. With --sizes it rewrites gate8/firmware_sizes.py
instead: do that after changing a run half or a kernel.
"""

import os
import re
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch

import cases
import firmware_rig as rig
import gate8
import published

ROOT = Path(__file__).parents[2]
PRODUCT_FUNCTIONS = re.compile(r"(sum|multiply)_(bytes|nibbles)")


def cell(**options):
    """Case 6, a GRUCell of 128, and 40 calls for it."""
    torch.manual_seed(0)
    frames = torch.randn(40, 1, 128)
    calibration = [list(frames)] if options.get("scheme") == "static" else []
    quantized = gate8.quantize(cases.StatefulCell(), *calibration, **options)
    return gate8.export(quantized, (frames[0],)), [(frame,) for frame in frames.numpy()]


class DigitGru(cases.GruClassifier):
    """Case 1, with the weights that were trained on spoken digits."""

    def __init__(self, data):
        super().__init__()
        saved = torch.load(data / "trained/digits-gru.pt")
        self.load_state_dict(dict(zip(self.state_dict(), saved.values(), strict=True)))


def digits(data):
    """The spoken-digit GRU frame by frame, and a recording's log spectrum in 40 bands."""
    audio = published.recording(data / "speech/clean.wav")[16000 : 16000 + 60 * 160]
    spectrum = np.log(abs(np.fft.rfft(audio.reshape(-1, 160)))[:, :40] + 1e-4)
    frames = ((spectrum - spectrum.mean()) / spectrum.std()).astype(np.float32)[:, None, None]
    quantized = gate8.quantize(DigitGru(data))
    model = gate8.export(quantized, (torch.tensor(frames[0]),), carry=True)
    return model, [(frame,) for frame in frames]


def gtcrn(data, count=40):
    """GTCRN, and the frames of a recording that falls silent."""
    network = published.GTCRN_STREAM
    audio = published.recording(data / published.GTCRN.recording)[16000:][: count * 256]
    audio[-len(audio) // 4 :] = 0
    model = gate8.quantize(data / network.file, **network.options)
    return model, [(frame,) for frame in network.frames(data, audio)[:count]]


def instructions(model, folder, board, calls, *flags):
    """Instructions in one call: all of them, and those in integer products."""
    counts = rig.count_instructions(board, rig.play(model, folder, board, calls[:1], *flags).program)
    in_products = sum(count for name, count in counts.items() if PRODUCT_FUNCTIONS.match(name))
    return sum(counts.values()) - counts["main"] - counts["net_init"], in_products


def print_figures(scratch):
    data = Path(os.environ["GATE8_DATA"])
    models = {
        "GRUCell 128": cell(),
        "the same, 4 bits": cell(weights=4),
        "digit GRU": digits(data),
        "GTCRN": gtcrn(data),
    }
    for index, (name, (model, calls)) in enumerate(models.items()):
        folder = scratch / str(index)
        report = model.export_c(folder)
        print(f"\n{name}\n{report}")
        for board in (rig.M4, rig.M55):
            for level in ("-O2", "-Os") if index == 0 else ("-O2",):
                played = rig.play(model, folder, board, calls, level)
                total, products = instructions(model, folder, board, calls, level)
                print(
                    f"{board} {level}: {rig.footprint(played)}, {total:,} instructions, "
                    f"{products / report.multiply_adds:.2f} in products per multiply-add"
                )


ALL_KERNELS = """
#include "kernels/cortex_m/set.h"
#include "format/firmware/entries.h"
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


def write_sizes(scratch):
    (scratch / "kernels.c").write_text(ALL_KERNELS)
    sources = {scratch / f"{path.stem}.o": path for path in sorted(ROOT.glob("src/**/*_run.c"))}
    flags = ("-O2", "-ffunction-sections", "-fstack-usage", f"-I{ROOT}/src", f"-I{ROOT}/include")
    rig.call(*rig.M4.compiler, *flags, "-c", "kernels.c", *sources.values(), cwd=scratch)
    kernels = scratch / "kernels.o"
    graph = rig.call_graph([kernels, *sources])
    sizes, frames = {}, {}
    for path in (kernels, *sources):
        for size, name in re.findall(r"(\w+) [tT] (\S+)", rig.call("arm-none-eabi-nm", "-S", path)):
            sizes[path, name] = int(size, 16)
        for name, frame in re.findall(r":([\w.]+)\t(\d+)", path.with_suffix(".su").read_text()):
            frames[path, name] = int(frame)

    @cache
    def depth(function):
        own = frames.get((function[0], re.sub(r"\.\d+$", "", function[1])), frames.get(function, 0))
        return own + max(map(depth, graph[function] - {function}), default=0)

    def reached(function):
        return {function}.union(*map(reached, graph[function] - {function}))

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
    entry = (640, 40 + by_source["format/firmware/program_run.c"][1])
    text = SIZES.format(entry=entry, sources=lines(by_source), kernels=lines(by_kernel))
    (ROOT / "python/gate8/firmware_sizes.py").write_text(text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        (write_sizes if "--sizes" in sys.argv else print_figures)(Path(temporary))
