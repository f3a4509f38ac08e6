"""What reading costs: memory in proportion to the file, and no time for too large a graph."""

import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import gate8
from onnx_models import floats, model, node

GROWTH = """
import sys, gate8.api, gate8.onnx.reader
def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
before = peak()
gate8.load(gate8.quantize(sys.argv[1]).to_bytes())
print(1024 * (peak() - before))
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def peak_bytes(proto, folder):
    onnx.save(proto, folder / "net.onnx")
    return int(subprocess.check_output([sys.executable, "-c", GROWTH, folder / "net.onnx"]))


@on_linux
@pytest.mark.parametrize(("op", "uses"), [("MatMul", 5), ("Gemm", 2)])
def test_quantizing_takes_under_four_times_the_file_however_often_a_weight_is_used(
    op, uses, tmp_path
):
    weights = {f"w{at}": floats(1024, 1024, scale=0.03 + at / 1000) for at in range(6)}
    nodes = [node(op, [f"v{at}", f"w{at % 6}"], [f"v{at + 1}"]) for at in range(6 * uses)]
    proto = model(nodes, {"v0": (1, 1024)}, [f"v{6 * uses}"], weights)
    assert peak_bytes(proto, tmp_path) < 4 * proto.ByteSize()


@on_linux
def test_a_small_file_that_describes_huge_constants_loads_in_little_memory(tmp_path):
    nodes = [
        node("Range", ["zero", "huge", "one"], ["ramp"]),
        node("Expand", ["one", "shape"], ["ones"]),
        node("Sum", ["x", "ramp", "ones"], ["total"]),
        node("Relu", ["total"], ["y"]),
    ]
    numbers = {"zero": np.float32(0), "one": np.float32(1), "huge": np.float32(2**27)}
    proto = model(nodes, {"x": (1,)}, weights={**numbers, "shape": np.array([2**27])})
    assert peak_bytes(proto, tmp_path) < 30 << 20


def test_a_graph_past_the_node_limit_is_refused_before_it_is_read():
    nodes = [node("Relu", [f"v{at}"], [f"v{at + 1}"]) for at in range(70_000)]
    proto = model(nodes, {"v0": (1,)}, ["v70000"])
    start = time.thread_time()
    with pytest.raises(gate8.Error, match="limit of 65536 nodes"):
        gate8.load(proto)
    assert time.thread_time() - start < 1.5
