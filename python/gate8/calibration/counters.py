"""Looking inside a running module or `gate8.Model`, layer by layer."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from gate8.calibration.quantizer import Observer
from gate8.containers import is_module
from gate8.graph.products import products_of
from gate8.model import Model


@dataclass
class Counts:
    """What has entered one layer's products."""

    inputs: int = 0
    clipped: int = 0  # inputs outside a static range
    products: int = 0  # multiply-adds


class Traffic:
    """Counts what passes through `self.model`. A module is changed for good, so pass a copy."""

    def __init__(self, model: Any) -> None:
        self._observers: list[Observer] = []
        if is_module(model):
            self.model = model
            for layer in import_module("gate8.torch.subject").weighted_layers(model):
                self._observers.append(Observer(layer.to_engine(), sample=False, tally=True))
                layer.run_through(self._observers[-1].run)
        else:
            self._observers.append(Observer(model.engine, sample=False, tally=True))
            self.model = Model(model.engine, self._observers[0])

    def counts(self) -> dict[str, Counts]:
        """By layer, so far."""
        layers: dict[str, Counts] = {}
        for observer in self._observers:
            rows = observer.counts().tolist()
            for product, (inputs, clipped, products) in zip(
                products_of(observer.engine), rows, strict=True
            ):
                counts = layers.setdefault(product.layer, Counts())
                counts.inputs += inputs
                counts.clipped += clipped
                counts.products += products
        return layers
