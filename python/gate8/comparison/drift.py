"""Error against time, in a bounded number of stretches."""

from dataclasses import dataclass

import numpy as np

from gate8.calibration.reference_run import decibels
from gate8.graph import Array

_STRETCHES = 256


@dataclass(frozen=True)
class Drift:
    """One output through time. Each entry covers the stretch from its start to the next.

    `unit` is "call" for the calls in their order, or "step" for the steps of all sequences side by
    side. `signal` and `noise` are the mean squares of the reference and of the error.
    """

    output: str
    unit: str
    starts: list[int]
    signal: list[float]
    noise: list[float]

    @property
    def snr_db(self) -> list[float]:
        """Of each stretch."""
        return list(map(decibels, self.signal, self.noise))

    def ends_db(self) -> tuple[float, float]:
        """The closeness over the first tenth of the time, and over the last."""
        count = max(1, len(self.starts) // 10)
        first, last = (
            decibels(sum(self.signal[part]), sum(self.noise[part]))
            for part in (slice(count), slice(-count, None))
        )
        return first, last


class Timeline:
    """Sums by position. Neighbouring stretches merge whenever there would be too many."""

    def __init__(self) -> None:
        self._sums = np.zeros((3, _STRETCHES))  # signal, noise, elements
        self._width = 1
        self.length = 0

    def add(self, first: int, signal: Array, noise: Array, elements: int) -> None:
        """Energies for the positions from `first` on, each the sum of `elements` squares."""
        self.length = max(self.length, first + len(signal))
        while self.length > self._width * _STRETCHES:
            merged = self._sums.reshape(3, -1, 2).sum(2)
            self._sums = np.concatenate([merged, np.zeros_like(merged)], 1)
            self._width *= 2
        places = np.arange(first, first + len(signal)) // self._width
        np.add.at(self._sums[0], places, signal)
        np.add.at(self._sums[1], places, noise)
        np.add.at(self._sums[2], places, elements)

    def drift(self, output: str, unit: str) -> Drift:
        """What has been added so far."""
        (used,) = np.nonzero(self._sums[2])
        signal, noise = (self._sums[:2, used] / self._sums[2, used]).tolist()
        return Drift(output, unit, (used * self._width).tolist(), signal, noise)
