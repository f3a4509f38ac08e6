"""docs/reference/operators.md lists the operators that the C core has."""

import runpy
from pathlib import Path


def test_the_table_of_operators_is_current():
    script = runpy.run_path(str(Path(__file__).parents[3] / "scripts/operator_table.py"))
    page = script["PAGE"].read_text()
    assert page == script["updated"](page), "run python scripts/operator_table.py"
