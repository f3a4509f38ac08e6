"""Checks that a gate8-run gives the bits of the kept files. Its command is the arguments."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

INPUTS = "x", "tokens", "lengths"

for pinned in sorted((Path(__file__).parents[1] / "files").glob("*.g8")):
    expected = dict(np.load(pinned.with_suffix(".npz")))
    with tempfile.TemporaryDirectory() as folder:
        for name in INPUTS:
            np.save(f"{folder}/{name}.npy", expected.pop(name))
        command = [*sys.argv[1:], pinned, *(f"{name}.npy" for name in INPUTS)]
        options = ["--load-state", pinned.with_suffix(".state"), "-o", "out"]
        subprocess.run(command + options, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        for name, value in expected.items():
            assert np.load(f"{folder}/out/{name}.npy").tobytes() == value.tobytes(), name
