"""What a type checker makes of a user's script."""

import subprocess
import sys
from pathlib import Path

# Under --strict an `ignore` that hides no error is an error, so each of them asserts one.
SCRIPT = """
from pathlib import Path

import numpy as np
import torch
from typing_extensions import assert_type

import gate8


class Net(torch.nn.Module):
    def transcribe(self) -> str:
        return ""


x, array = torch.zeros(2, 2), np.zeros((2, 2), np.float32)
assert_type(gate8.quantize(Net()), Net)
assert_type(gate8.quantize(Net(), [x], weights=4, overrides={"head": "float"}), Net)
assert_type(gate8.quantize(Net(), x, overrides={torch.nn.GRU: {"activations": 16}}), Net)
assert_type(gate8.quantize(Net(), lambda net: net.transcribe(), min_snr_db=30), Net)
assert_type(gate8.convert(gate8.prepare_qat(Net(), [x], scheme="dynamic")), Net)
assert_type(gate8.quantize("net.onnx", "data.npz", state={"h": "next_h"}), gate8.Model)
assert_type(gate8.quantize(gate8.load(Path("net.g8")), Path("data.npz")), gate8.Model)
assert_type(gate8.report(Net()).layers[0].bytes, int)
assert_type(gate8.compare(Net(), "net.g8", [x]).snr_db, dict[str, float])
assert_type(gate8.einsum("ij,jk->ik", x, array), torch.Tensor)
gate8.einsum("ij,jk->ik", array, array).astype(int)

gate8.quantize(Net(), weights=5)  # type: ignore[call-overload]
gate8.quantize(Net(), wieghts=4)  # type: ignore[call-overload]
gate8.prepare_qat(Net(), scheme="fixed")  # type: ignore[arg-type]
gate8.prepare_qat(Net(), wieghts=4)  # type: ignore[arg-type]
gate8.quantise(Net())  # type: ignore[attr-defined]
"""


def test_a_script_keeps_its_own_class_and_a_wrong_option_is_a_type_error(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    root = Path(__file__).parents[3]  # whose cache already holds PyTorch
    command = [sys.executable, "-m", "mypy", "--strict", str(script)]
    checked = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout + checked.stderr
