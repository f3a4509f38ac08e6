"""The benchmark behind docs/reference/performance.md: python -m bench.speed --help."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

# The six cases and the published models are those of the tests.
sys.path.append(str(ROOT / "tests/python"))
