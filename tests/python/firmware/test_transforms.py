"""The transforms give the desktop's bits on emulated boards."""

import numpy as np
import pytest

import firmware_harness as harness
import gate8
from node_graphs import ExampleGraph, floats


@pytest.mark.parametrize("board", [harness.M4, harness.M55], ids=str)
def test_transforms_keep_their_bits(board, tmp_path):
    example = ExampleGraph()
    x, results = example.input(floats(1, 700)), []
    for length in (480, 45, 34):  # every radix; an odd length; Bluestein's algorithm
        bins = example.node("DFT", example.node("Frames", x, length, 110), length, onesided=1)
        frames = example.node("DFT", bins, length, onesided=1, inverse=1)
        results += [bins, example.node("OverlapAdd", frames, 13)]
    results.append(example.node("DFT", bins, 18, inverse=1))
    results.append(example.node("Filterbank", frames, floats(9), bands=[0, 4, 2, 5], bins=34))
    model = gate8.Model(example.build(*results))
    model.export_c(tmp_path / "c")
    calls = [(floats(1, 700, seed=seed) * np.float32(100**seed),) for seed in range(2)]
    harness.run_stream(model, tmp_path / "c", board, calls, "-O2")
