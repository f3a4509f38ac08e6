"""Calibrating a layer whose inputs are few for its size, in half the memory.

An observer holds the weights twice, as they are stored and as they are packed, and a tuner holds
each rounding that it has made. Here the inputs and the packed weights are kept in their place, and
an observer is made whenever one is needed: the same rows always give the same log.
"""

import threading
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from gate8 import _core
from gate8.calibration.quantizer import HoldBack, Observer, Precisions, Tuner, requests_for
from gate8.calibration.spool import Spool
from gate8.containers import arrays_in, copy_arrays
from gate8.graph import Array, Graph, Slot, packed_only
from gate8.graph.products import products_of
from gate8.options import Method, Precision

_BYTES_PER_CALL = 512  # of Python's own
_SAMPLE_BYTES = 4 << 20  # about the most that an observer keeps of one product's rows


def _room_for_calls(weight_bytes: int) -> int:
    """What an observer and its tuners would add. A small weight is not worth the replaying."""
    return 2 * weight_bytes + min(_SAMPLE_BYTES, 4 * weight_bytes)


class CallKeeper:
    """Runs like an `Observer`. It becomes one once that takes less memory than the calls."""

    def __init__(self, engine: _core.Engine, precisions: Precisions) -> None:
        self.products = products_of(engine)
        self.engine = packed_only(engine)
        self.observer: Observer | None = None
        self._precisions = precisions
        self._calls: list[tuple[object, ...]] = []
        weights = (product.slots[Slot.WEIGHT] for product in self.products)
        self._room = sum(_room_for_calls(weight.bytes) for weight in weights if weight)
        self._counts: Array | None = None
        self._lock = threading.Lock()

    @property
    def runs(self) -> int:
        return len(self._calls)

    def run(self, *inputs: object) -> tuple[Array, ...]:
        """A NaN or an infinity is left to an observer, which may have to raise at once."""
        with self._lock:
            if self.observer is None:
                self._room -= _BYTES_PER_CALL + sum(array.nbytes for array in arrays_in(inputs))
                outputs = self.engine.run(*inputs) if self._room > 0 else ()
                if outputs and all(np.isfinite(x).all() for x in arrays_in((inputs, outputs))):
                    self._calls.append(copy_arrays(inputs))
                    return outputs
                self.engine = Graph.of(self.engine).build(release=True)
                self.observer = self.replayed()
                self._calls.clear()
        return self.observer.run(*inputs)

    def replayed(self) -> Observer:
        """A new observer that has seen the calls that were kept."""
        observer = Observer(self.engine, self._precisions)
        observer.products = self.products
        for inputs in self._calls:
            observer.run(*inputs)
        return observer

    def counts(self) -> Array:
        """As `Observer.counts`, once all calls have been made."""
        if self._counts is None:
            self._counts = self.replayed().counts()
        return self._counts


class ReplayingTuner:
    """Stands for the `Tuner` of a keeper's calls. What it has quantized goes to `results`."""

    def __init__(
        self,
        observer: CallKeeper,
        methods: Method,
        results: Spool[bytes],
        hold_back: HoldBack | None = None,
    ) -> None:
        self.observer, self._methods, self._hold_back = observer, methods, hold_back
        self._results = results
        self._places: dict[object, int] = {}  # in `results`
        self._noise: dict[object, list[float]] = {}

    def holding_back(self, hold_back: HoldBack | None) -> "ReplayingTuner":
        """As `Tuner.holding_back`."""
        if hold_back is None:
            return self
        return ReplayingTuner(self.observer, self._methods, self._results, hold_back)

    def live(self) -> Tuner:
        """A new tuner, to be dropped after use."""
        return Tuner(self.observer.replayed(), self._methods, self._hold_back)

    def trial(self, precisions: Mapping[str, Precision]) -> _core.Engine:
        """As `Tuner.trial`."""
        if (key := self._key(precisions)) not in self._places:
            contents = _core.files.write(self.live().trial(precisions))
            self._results.append(contents, len(contents))
            self._places[key] = len(self._results) - 1
        return _core.files.read(self._results[self._places[key]])

    def noise(self, precisions: Precisions) -> list[float]:
        """As `Tuner.noise`."""
        if (key := self._key(precisions)) not in self._noise:
            self._noise[key] = self.live().noise(precisions)
        return self._noise[key]

    def _key(self, precisions: Precisions) -> object:
        """All that the arithmetic depends on."""
        return tuple(request[:3] for request in requests_for(self.observer.products, precisions))


AnyTuner: TypeAlias = Tuner | ReplayingTuner


def tuner_of(source: Observer | CallKeeper, methods: Method, results: Spool[bytes]) -> AnyTuner:
    """For a layer that has seen all its data."""
    if isinstance(source, Observer):
        return Tuner(source, methods)
    if source.observer is not None:
        return Tuner(source.observer, methods)
    return ReplayingTuner(source, methods, results)
