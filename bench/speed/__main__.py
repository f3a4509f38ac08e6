"""Times gate8 beside PyTorch and other runtimes, interleaved in one run on one thread."""

import argparse
import json
import os
import warnings
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from . import output
from .timing import Row, Section

# By name: the title, and the module and function that yield the rows.
SECTIONS = {
    "streams": ("Streaming models, per frame from Python", "models", "against_peers"),
    "convolutional": ("Convolutional models, per call", "convolutional", "against_peers"),
    "layers": ("Layers (batch x steps)", "layers", "against_peers"),
    "compression": ("4 bits and sparsity (batch x steps)", "compression", "against_peers"),
    "loops": ("Recurrences written as loops, 256 wide, 1 x 200", "loops", "loops"),
    "calls": ("One step of a layer, called from PyTorch", "layers", "calls_from_pytorch"),
    "others": ("Einsum, ranking and loading", "tasks", "others"),
    "ffts": ("Transforms", "transforms", "ffts"),
    "waveforms": ("A denoiser with its transforms, per frame", "models", "waveforms"),
    "training": ("One training step", "tasks", "training"),
    "depth": ("Ten times the layers, with the ratio taken per layer", "depth", "scaling"),
    "threads": ("Two threads", "layers", "two_threads"),
    "many": ("64 streams", "models", "many_streams"),
    "odd": ("Odd widths, with the ratio taken per multiply-add", "layers", "odd_sizes"),
    "browsers": ("WebAssembly, per frame", "browsers", "against_native"),
    "silence": ("Silence, per frame", "models", "silence"),
}

NEED_DATA = ("models", "convolutional", "browsers")

# ONNX Runtime has no such setting. OpenVINO follows oneDNN's.
AVX2_ONLY = {
    "GATE8_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
}


def measure(names: list[str], wanted: str) -> tuple[str, list[Section]]:
    import torch

    from . import machine

    warnings.simplefilter("ignore")  # the peers' notices of deprecation
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    description = f"{machine.describe()}; {machine.limits() or 'limits not measured'}"
    print(description + "\n", flush=True)
    sections = []
    for name in names:
        title, module, function = SECTIONS[name]
        rows = list(getattr(import_module(f".{module}", __package__), function)(wanted))
        if rows:
            sections.append(Section(name, title, rows, function == "against_peers"))
            print(output.tables(sections[-1]), flush=True)
    return description, sections


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.speed", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--rows", default="", metavar="TEXT", help="only rows whose name has TEXT")
    parser.add_argument("--avx2", action="store_true", help="limit all that can be to AVX2")
    parser.add_argument("--json", type=Path, metavar="FILE", help="keep the results")
    parser.add_argument("--load", type=Path, metavar="FILE", help="show saved results instead")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw them, as .svg or .png")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    os.environ.update(AVX2_ONLY if arguments.avx2 else {})

    if arguments.load:
        saved = json.loads(arguments.load.read_text())
        machine = saved["machine"]
        sections = [
            Section(**one | {"rows": [Row(**row) for row in one["rows"]]})
            for one in saved["sections"]
        ]
        print(machine + "\n", *map(output.tables, sections), sep="\n")
    else:
        names = [name for name in SECTIONS if name in (arguments.sections or SECTIONS)]
        if not arguments.sections and not os.environ.get("GATE8_DATA"):
            print("no GATE8_DATA, so no streaming models: see docs/internals/data.md")
            names = [name for name in names if SECTIONS[name][1] not in NEED_DATA]
        machine, sections = measure(names, arguments.rows)
    if arguments.json:
        results = {"machine": machine, "sections": list(map(asdict, sections))}
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    if arguments.chart:
        output.chart(sections, machine, arguments.chart)


if __name__ == "__main__":
    main()
