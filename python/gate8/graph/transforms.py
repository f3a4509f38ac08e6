"""The layers that simplifying has turned into transforms: an FFT, or a bank of filters."""

from dataclasses import dataclass

from gate8 import _core
from gate8.graph import nodes_of


@dataclass(frozen=True)
class Transform:
    """It has no weights to quantize, but the report shows it and an override may name it."""

    node: int
    layer: str
    kind: str
    reason: str
    bytes: int  # of a filterbank's bands
    float_bytes: int  # of the matrix that it replaced


def transforms_of(engine: _core.Engine) -> list[Transform]:
    """One for each such layer, in order."""
    found: dict[str, Transform] = {}
    for index, node in enumerate(nodes_of(engine)):
        if node.op in ("DFT", "Filterbank") and "reason" in node.attributes:
            kind, reason = (str(node.attributes.get(key, node.op)) for key in ("kind", "reason"))
            sizes = 4 * sum(node.ints("bands")[1::2]), 4 * sum(node.ints("replaced"))
            for name in filter(None, (node.name, str(node.attributes.get("partner", "")))):
                found[name] = Transform(index, name, kind, reason, *sizes)
    return list(found.values())
