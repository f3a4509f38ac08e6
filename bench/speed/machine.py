"""This CPU, and the bound that its limits set on a workload."""

import json
import platform
import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import gate8


@dataclass(frozen=True)
class Limits:
    peak: float  # int8 multiply-adds a second
    bandwidth: dict[int, float]  # bytes a second, by the size of the block that is read

    def microseconds(self, weights: int, rows: int, calls: int) -> float:
        """For `calls` products of `rows` rows, each of which must read the weights anew."""
        speed = max(rate for size, rate in self.bandwidth.items() if 2 * size > weights)
        return 1e6 * calls * max(weights * rows / self.peak, weights / speed)

    def __str__(self) -> str:
        reads = [f"{rate / 1e9:.0f} ({size >> 10} KiB)" for size, rate in self.bandwidth.items()]
        return f"peak {self.peak / 1e9:.0f} G multiply-adds/s; GB/s read: {', '.join(reads)}"


@cache
def limits() -> Limits | None:
    """None with portable kernels, which have no instruction to probe."""
    if gate8.isa() == "scalar":
        return None
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "limits")
        subprocess.run(
            ["cc", "-O2", "-o", program, Path(__file__).with_name("limits.c")], check=True
        )
        found = json.loads(subprocess.check_output([str(program), gate8.isa()]))
    return Limits(found["peak"], {int(size): rate for size, rate in found["bandwidth"].items()})


def describe() -> str:
    details = Path("/proc/cpuinfo")
    pattern = r"^(?:cpu family|model|model name)\s*: (.*)"
    found = re.findall(pattern, details.read_text(), re.M) if details.exists() else []
    cpu = "{2} (family {0}, model {1})".format(*found) if found else platform.machine()
    peers = ", ".join(f"{name} {version(name)}" for name in ("torch", "onnxruntime", "openvino"))
    return f"{cpu}, {gate8.isa()} kernels; {peers}"
