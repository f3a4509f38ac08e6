"""Counting what enters each layer of a running model."""

from collections.abc import Sequence
from dataclasses import dataclass

from gate8.calibration.quantizer import Observer
from gate8.graph.products import products_of


@dataclass
class Counts:
    """What has entered one layer's products."""

    inputs: int = 0
    clipped: int = 0  # inputs outside a static range
    products: int = 0  # multiply-adds


class Counters:
    """The counts of the observers that a model runs through."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers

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
