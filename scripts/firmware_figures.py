"""Prints the figures of docs/guides/microcontrollers.md. It needs GATE8_DATA."""

import os
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path += [str(ROOT), str(ROOT / "tests/support")]

import firmware_harness as harness  # noqa: E402
from firmware_models import cell, digits, gtcrn, lstm  # noqa: E402


def print_figures(scratch: Path) -> None:
    data = Path(os.environ["GATE8_DATA"])
    models = {
        "GRUCell 128": cell(),
        "the same, 4 bits": cell(weights=4),
        "LSTM 128": lstm(),
        "digit GRU": digits(),
        "the same, a third of its blocks": digits(density=0.34),
        "GTCRN": gtcrn(data),
    }
    for index, (name, (model, calls)) in enumerate(models.items()):
        folder = scratch / str(index)
        report = model.export_c(folder)
        print(f"\n{name}\n{report}")
        for board in (harness.M4, harness.M55):
            for level in ("-O2", "-Os") if index == 0 else ("-O2",):
                run = harness.run_stream(model, folder, board, calls, level)
                total, products = harness.instructions(board, run)
                print(
                    f"{board} {level}: {harness.footprint(run)}, {total:,} instructions, "
                    f"{products / report.multiply_adds:.2f} in products per multiply-add"
                )
        for board in (harness.M0, harness.RISCV) if index == 0 else ():
            counts = harness.count_instructions(
                board, harness.run_stream(model, folder, board, calls, "-O2")
            )
            in_library = sum(count for name, count in counts.items() if name.startswith("__"))
            print(f"{board}: {counts.total():,} instructions, {in_library:,} in software floats")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        print_figures(Path(temporary))
