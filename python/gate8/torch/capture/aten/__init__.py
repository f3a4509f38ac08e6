"""Translators from PyTorch's operators to gate8's. Importing a family adds it to the table."""

from gate8.torch.capture.aten import (
    elementwise,
    indexing,
    layers,
    loops,
    models,
    reductions,
    scans,
    shapes,
    spectral,
)
from gate8.torch.capture.aten.table import TRANSLATORS

__all__ = [
    "TRANSLATORS",
    "elementwise",
    "indexing",
    "layers",
    "loops",
    "models",
    "reductions",
    "scans",
    "shapes",
    "spectral",
]
