"""Runs the kept file with the installed package, where nothing else but NumPy is installed."""

import sys
from importlib.metadata import distributions
from pathlib import Path

import numpy as np

import gate8

PINNED = Path(__file__).parents[1] / "files/version1"
assert {found.name for found in distributions()} == {"gate8", "numpy"}
assert Path(gate8.__file__).is_relative_to(sys.prefix), "not the installed package"
assert Path(gate8.__file__).with_name("py.typed").exists()
assert Path(gate8.get_include(), "gate8.h").exists()
assert Path(gate8.get_library_dir(), "libgate8.a").exists()

expected = dict(np.load(PINNED.with_suffix(".npz")))
model = gate8.load(PINNED.with_suffix(".g8"))
stream = model.stream()
stream.restore_state(PINNED.with_suffix(".state").read_bytes())
outputs = stream.run({spec.name: expected.pop(spec.name) for spec in model.inputs})
for name, value in expected.items():
    assert outputs[name].tobytes() == value.tobytes(), name
