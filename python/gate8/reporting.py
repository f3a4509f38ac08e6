"""What `gate8.report` gives: what became of every layer that has weights."""

import math
from collections.abc import Collection, Mapping
from dataclasses import InitVar, dataclass, field, replace
from html import escape
from itertools import compress
from typing import TYPE_CHECKING

from gate8 import _core
from gate8.display.tables import Table
from gate8.graph import Slot
from gate8.graph.products import Product, products_of
from gate8.graph.transforms import transforms_of


@dataclass(frozen=True)
class LayerRecord:
    """A layer, one weight of a recurrent layer, or a call with a weight. 32 bits means float."""

    name: str
    kind: str
    scheme: str  # "dynamic", "static", "weight-only" or "float"
    weights: int
    activations: int
    bytes: int  # weights, scales and biases as stored; a shared one counts where it is first used
    float_bytes: int
    reason: str | None = None  # why it did not get what was asked
    # The share of its blocks of integer weights that are not all zeros. It is no field, because
    # programs unpack the eight above.
    if TYPE_CHECKING:
        density: float = 1.0
    else:
        density: InitVar[float] = 1.0

        def __post_init__(self, density: float) -> None:
            vars(self)["density"] = density


@dataclass(frozen=True)
class Measurement:
    """What `gate8.quantize` found on calibration data that it held back."""

    snr_db: Mapping[str, float]  # by output; empty if nothing was measured
    notes: tuple[str, ...] = ()  # the first says why, if nothing was
    is_held_back: bool = True  # False if the figures are from data that the model was fitted to


@dataclass(frozen=True, repr=False)
class Report:
    """Prints as a table, with the measured accuracy below it."""

    layers: list[LayerRecord]
    # Of each output against float, on held-back calibration data. Empty if nothing was measured.
    snr_db: dict[str, float] = field(default_factory=dict, compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)  # the lines below the table

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update({"snr_db": {}} | state)  # a pickle of gate8 0.1 has none

    @staticmethod
    def of(layers: list[LayerRecord], measurement: Measurement | None) -> "Report":
        """A float model's has no notes."""
        if all(layer.scheme == "float" for layer in layers):
            return Report(layers)
        if measurement is None:
            return Report(layers, {}, ("SNR: not measured. gate8.compare measures it on data.",))
        if not measurement.snr_db:
            return Report(layers, {}, (f"SNR: not measured, as {measurement.notes[0]}",))
        figures = ", ".join(f"{n} {decibel_text(db)}" for n, db in measurement.snr_db.items())
        data = "held-back data" if measurement.is_held_back else "the calibration data"
        notes = f"SNR measured on {data}: {figures}", *measurement.notes
        return Report(layers, dict(measurement.snr_db), notes)

    @property
    def bytes(self) -> int:
        """Of all layers, as stored."""
        return sum(layer.bytes for layer in self.layers)

    @property
    def float_bytes(self) -> int:
        """Of all layers, in float32."""
        return sum(layer.float_bytes for layer in self.layers)

    def __repr__(self) -> str:
        return "\n".join([self._table().text(), *self.notes])

    def _repr_html_(self) -> str:
        return self._table().html() + "".join(f"<p>{escape(note)}</p>" for note in self.notes)

    def _table(self) -> Table:
        """The last two columns appear only if a layer has something to show there."""
        rows = [
            [layer.name or "(model)", layer.kind, layer.scheme, str(layer.weights)]
            + [str(layer.activations), *_sizes(layer), f"{layer.density:.0%}", layer.reason or ""]
            for layer in self.layers
        ]
        rows.append(["total", "", "", "", "", *_sizes(self), "", ""])
        headings = ["layer", "kind", "scheme", "weights", "activations", "bytes", "of float"]
        shown = dict.fromkeys(headings, True) | {
            "density": any(layer.density < 0.995 for layer in self.layers),
            "reason": any(layer.reason for layer in self.layers),
        }
        cells = [list(compress(row, shown.values())) for row in rows]
        numeric = range(3, 8 if shown["density"] else 7)
        return Table(list(compress(shown, shown.values())), cells, numeric)


def decibel_text(value: float | None) -> str:
    """An SNR as tables show it."""
    return "-" if value is None else "exact" if value == math.inf else f"{value:.1f} dB"


def layer_records(
    engine: _core.Engine, counted: Collection[str] = (), *, by_product: bool = False
) -> list[LayerRecord]:
    """A record for each layer; with `by_product`, for each product of one whose products differ.

    `counted` names constants whose bytes stand in some other record already.
    """
    layers: dict[str, list[Product]] = {}
    for product in products_of(engine):
        layers.setdefault(product.layer, []).append(product)
    rows: dict[str, list[Product]] = {}
    for layer, products in layers.items():
        splits = by_product and _differ(products)
        for product in products:
            own = _with_own_reason(product) if splits else product
            rows.setdefault(product.name if splits else layer, []).append(own)
    seen: set[int] = set()
    placed = [(own[0].node, _record(name, own, counted, seen)) for name, own in rows.items()]
    for one in transforms_of(engine):
        sizes = one.bytes, one.float_bytes
        record = LayerRecord(one.layer, one.kind, "float", 32, 32, *sizes, one.reason)
        placed.append((one.node, record))
    return [record for _, record in sorted(placed, key=lambda pair: pair[0])]


def _record(
    name: str, products: list[Product], counted: Collection[str], seen: set[int]
) -> LayerRecord:
    """`seen` holds the constants of the records so far, and gains this one's."""
    stored = in_float = 0
    for product in products:
        for slot, constant in zip(Slot, product.slots, strict=True):
            if constant and constant.id not in seen and constant.name not in counted:
                seen.add(constant.id)
                stored += constant.bytes
                in_float += 4 * constant.elements if slot in (Slot.WEIGHT, Slot.BIAS) else 0
    main = min(products, key=lambda product: (product.activations, product.weights))
    reason = "; ".join(dict.fromkeys(one.reason for one in products if one.reason)) or None
    scheme = _scheme(main, products)
    bits = main.weights, main.activations
    return LayerRecord(name, main.kind, scheme, *bits, stored, in_float, reason, _density(products))


def _density(products: list[Product]) -> float:
    weights = [weight for product in products if (weight := product.slots[Slot.WEIGHT])]
    total = sum(weight.elements for weight in weights)
    return sum(weight.density * weight.elements for weight in weights) / total if total else 1.0


def _differ(products: list[Product]) -> bool:
    """A product with too few inputs for integer sums does not count as different for that."""
    integer = [one for one in products if one.activations != 32]
    inputs = {(one.activations, one.slots[Slot.QUANTIZER] is None) for one in integer}
    return len(inputs) > 1 or len({one.weights for one in products}) > 1


def _with_own_reason(product: Product) -> Product:
    """A node has one reason, whose parts begin with a weight's name if they concern only that."""
    parts = (part.removeprefix(f"{product.weight}: ") for part in product.reason.split("; "))
    return replace(product, reason="; ".join(p for p in parts if not p.startswith("weight_")))


def _scheme(main: Product, products: list[Product]) -> str:
    if main.weights == 32:
        return "float"
    if main.activations == 32:
        return "weight-only"
    integer = [product for product in products if product.activations != 32]
    return "static" if all(product.slots[Slot.QUANTIZER] for product in integer) else "dynamic"


def _sizes(part: LayerRecord | Report) -> list[str]:
    return [f"{part.bytes:,}", f"{part.bytes / part.float_bytes:.1%}" if part.float_bytes else ""]
