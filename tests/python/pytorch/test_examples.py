"""The scripts in examples/ run, and print what they promise."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"
EXPECTED = {
    "gru_qat": r"accuracy: (9\d|100)\.\d%\nthe same bits as in training: True",
    "packed_sequence_qat": r"epoch 3: accuracy in int8 (9\d|100)\.",
    "crnn_static": r"lstm +LSTM +static",
    "state_in_and_out": r"mean error: 0\.00",
    "einsum_ranking": r"trained: [01]\.\d+% from float",
    "stateful_cell_export": r"bits: True\nwrote",
    "demo": r"int8 static +(9\d|100)\.\d%(.|\n)*gives the same bits",
}


def test_every_script_is_listed():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == EXPECTED.keys()


@pytest.mark.filterwarnings("error::gate8.QuantizationWarning")
@pytest.mark.parametrize("name", EXPECTED)
def test_script_prints_its_result(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path)])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert re.search(EXPECTED[name], capsys.readouterr().out)
