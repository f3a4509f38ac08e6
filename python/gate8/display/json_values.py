"""Results as the values that strict JSON has."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def json_value(value: Any, not_finite: Callable[[float], str | None]) -> Any:
    """`value` in JSON's own types. `not_finite` gives what stands in for an infinity or a NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): json_value(part, not_finite) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(part, not_finite) for part in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else not_finite(value)
    return value if isinstance(value, str | int | None) else str(value)
