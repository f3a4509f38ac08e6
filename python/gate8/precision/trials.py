"""Models that are quantized only to be measured."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from gate8 import _core
from gate8.calibration.data import DataSet
from gate8.calibration.front_end import CallListener, FrontEnd
from gate8.calibration.quantizer import HoldBack
from gate8.calibration.replaying import AnyTuner
from gate8.graph.products import Product, products_of
from gate8.options import FLOAT, Layer, Precision, precision_of

Mix: TypeAlias = dict[str, Precision]  # by the name of a layer or of a product; the rest are float


class Quantizer(Protocol):
    """A float model on its way to being quantized. The user's own is never changed.

    Its products lie in one engine or in several, which go by keys of the quantizer's own.
    """

    def layers(self) -> list[Layer]:
        """Those with weights. `observe` may find more."""

    def observe(self, data: DataSet, listener: CallListener) -> bool:
        """Drive an observing float copy with the data, once. Says whether any layer ran."""

    def tuners(self, hold_back: HoldBack | None = None) -> Mapping[str, AnyTuner]:
        """For each observed engine. With no `hold_back`, they are the ones that `build` uses."""

    def run_on(self, engines: Mapping[str, _core.Engine]) -> FrontEnd:
        """A copy in its first state that runs on these engines. It is only fit to be measured."""

    def build(self, precisions: Mapping[str, Precision]) -> FrontEnd:
        """The quantized model, fitted to all the data."""


@dataclass(frozen=True)
class ProductUse:
    """A product as some mix would leave it. Several uses of one name count as one."""

    product: Product
    node: tuple[str, int]  # the products of one node share their activations' bits
    work: int  # multiply-adds


class Trials:
    """Builds any mix from tuners that leave out the rows held back, if there are any."""

    def __init__(self, quantizer: Quantizer, hold_back: HoldBack | None = None) -> None:
        self._quantizer = quantizer
        self._tuners = quantizer.tuners(hold_back)

    def build(self, mix: Mapping[str, Precision]) -> FrontEnd:
        """A model in its first state."""
        return self._quantizer.run_on(dict(self._engines(mix)))

    def noise(self, mix: Mapping[str, Precision]) -> dict[str, float]:
        """By product: the share of noise in its own sums, estimated without a run."""
        shares: dict[str, float] = {}
        for tuner in self._tuners.values():
            for product, share in zip(tuner.observer.products, tuner.noise(mix), strict=True):
                shares[product.name] = shares.get(product.name, 0) + share
        return shares

    def uses(self, mix: Mapping[str, Precision]) -> dict[str, ProductUse]:
        """By product, in the model's order."""
        uses: dict[str, ProductUse] = {}
        for key, engine in self._engines(mix):
            counts = self._tuners[key].observer.counts().tolist()
            for product, (_, _, work) in zip(products_of(engine), counts, strict=True):
                first = uses.get(product.name) or ProductUse(product, (key, product.node), 0)
                uses[product.name] = ProductUse(first.product, first.node, first.work + work)
        return uses

    def _engines(self, mix: Mapping[str, Precision]) -> Iterator[tuple[str, _core.Engine]]:
        for key, tuner in self._tuners.items():
            if all(
                precision_of(mix, one.layer, one.name) == FLOAT for one in tuner.observer.products
            ):
                yield key, tuner.observer.engine
            else:
                yield key, tuner.trial(mix)
