"""Checks that a gate8-run gives the bits of the kept file. Its command is the arguments."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

PINNED = Path(__file__).parents[1] / "files/version1"
INPUTS = "x", "tokens", "lengths"

expected = dict(np.load(PINNED.with_suffix(".npz")))
with tempfile.TemporaryDirectory() as folder:
    for name in INPUTS:
        np.save(f"{folder}/{name}.npy", expected.pop(name))
    command = [*sys.argv[1:], PINNED.with_suffix(".g8"), *(f"{name}.npy" for name in INPUTS)]
    options = ["--load-state", PINNED.with_suffix(".state"), "-o", "out"]
    subprocess.run(command + options, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    for name, value in expected.items():
        assert np.load(f"{folder}/out/{name}.npy").tobytes() == value.tobytes(), name
