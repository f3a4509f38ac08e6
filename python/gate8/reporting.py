"""What `gate8.report` gives: what became of every layer that has weights."""

from collections.abc import Collection
from dataclasses import dataclass

from gate8 import _core
from gate8.display.tables import Table
from gate8.graph import Slot
from gate8.graph.products import Product, products_of


@dataclass(frozen=True)
class LayerRecord:
    """One layer, or one call that takes a weight. 32 bits means float."""

    name: str
    kind: str
    scheme: str  # "dynamic", "static", "weight-only" or "float"
    weights: int
    activations: int
    bytes: int  # weights, scales and biases as stored; a shared one counts where it is first used
    float_bytes: int
    reason: str | None = None  # why it did not get what was asked


@dataclass(frozen=True, repr=False)
class Report:
    """Prints as a table."""

    layers: list[LayerRecord]

    @property
    def bytes(self) -> int:
        """Of all layers, as stored."""
        return sum(layer.bytes for layer in self.layers)

    @property
    def float_bytes(self) -> int:
        """Of all layers, in float32."""
        return sum(layer.float_bytes for layer in self.layers)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        rows = [
            [layer.name or "(model)", layer.kind, layer.scheme, str(layer.weights)]
            + [str(layer.activations), *_sizes(layer), layer.reason or ""]
            for layer in self.layers
        ]
        rows.append(["total", "", "", "", "", *_sizes(self), ""])
        headings = ["layer", "kind", "scheme", "weights", "activations", "bytes", "of float"]
        if any(layer.reason for layer in self.layers):
            headings.append("reason")
        return Table(headings, [row[: len(headings)] for row in rows], range(3, 7))


def layer_records(engine: _core.Engine, counted: Collection[str] = ()) -> list[LayerRecord]:
    """A record for each name among the engine's layers.

    `counted` names constants whose bytes stand in some other record already.
    """
    layers: dict[str, list[Product]] = {}
    for product in products_of(engine):
        layers.setdefault(product.layer, []).append(product)
    seen: set[int] = set()
    records = []
    for name, products in layers.items():
        stored = in_float = 0
        for product in products:
            for slot, constant in zip(Slot, product.slots, strict=True):
                if constant and constant.id not in seen and constant.name not in counted:
                    seen.add(constant.id)
                    stored += constant.bytes
                    in_float += 4 * constant.elements if slot in (Slot.WEIGHT, Slot.BIAS) else 0
        main = min(products, key=lambda product: (product.activations, product.weights))
        reasons = dict.fromkeys(product.reason for product in products if product.reason)
        records.append(
            LayerRecord(
                name,
                main.kind,
                _scheme(main, products),
                main.weights,
                main.activations,
                stored,
                in_float,
                "; ".join(reasons) or None,
            )
        )
    return records


def _scheme(main: Product, products: list[Product]) -> str:
    if main.weights == 32:
        return "float"
    if main.activations == 32:
        return "weight-only"
    integer = [product for product in products if product.activations != 32]
    return "static" if all(product.slots[Slot.QUANTIZER] for product in integer) else "dynamic"


def _sizes(part: LayerRecord | Report) -> list[str]:
    return [f"{part.bytes:,}", f"{part.bytes / part.float_bytes:.1%}" if part.float_bytes else ""]
