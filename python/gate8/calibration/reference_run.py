"""How far a model's outputs lie from a reference's, over the same data, in bounded memory."""

import math
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Generic, TypeVar

import numpy as np

from gate8.calibration.data import DataSet
from gate8.calibration.front_end import CallListener, FrontEnd, Outputs, RecordedCall
from gate8.containers import arrays_in
from gate8.errors import Error
from gate8.graph import Array

_SPOOL_BYTES = 64 << 20
_BYTES_PER_ITEM = 1024  # of Python's own

Item = TypeVar("Item")
# Gets a call's number, an output's name, and what the reference and the model gave for it.
OutputListener = Callable[[int, str, Array, Array], None]


@dataclass
class Deviation:
    """The energy of a reference, and of the differences from it."""

    signal: float = 0.0
    noise: float = 0.0

    def add(self, expected: Array, actual: Array) -> None:
        """Elements that only one side has count wholly as noise."""
        signal = noise = math.nan
        if expected.shape == actual.shape:
            with np.errstate(all="ignore"):
                signal, noise = _energy(expected.ravel()), _energy((expected - actual).ravel())
        if not math.isfinite(signal + noise):
            signal, noise = (float(part.sum()) for part in energies(expected, actual))
        self.signal += signal
        self.noise += noise

    @property
    def snr_db(self) -> float:
        """Infinite if there is no difference."""
        return decibels(self.signal, self.noise)


def _energy(values: Array) -> float:
    return float(np.einsum("i,i", values, values, dtype=np.float64))


def energies(expected: Array, actual: Array) -> tuple[Array, Array]:
    """The squares of `expected` and of the errors. Where `expected` is not finite, both are 0."""
    wanted, got = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    if wanted.shape != got.shape:
        size = max(wanted.size, got.size)
        wanted, got = (np.pad(side.ravel(), (0, size - side.size)) for side in (wanted, got))
    if not (finite := np.isfinite(wanted)).all():
        wanted, got = np.where(finite, wanted, 0), np.where(finite, got, 0)
    noise = np.square(wanted - got)
    return np.square(wanted), np.where(np.isnan(noise), np.inf, noise)


def decibels(signal: float, noise: float) -> float:
    """The ratio of two energies."""
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal / noise > 0 else -math.inf


class _Spool(Generic[Item]):
    """A list whose end overflows into a temporary file. Append first, then read."""

    def __init__(self) -> None:
        self._held: list[Item] = []
        self._room = _SPOOL_BYTES
        self._file: IO[bytes] | None = None
        self._spilled = 0

    def append(self, item: Item, size: int) -> None:
        self._room -= size + _BYTES_PER_ITEM
        if self._room > 0:
            self._held.append(item)
            return
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        except (OSError, pickle.PicklingError, TypeError, AttributeError) as cause:
            raise Error(
                f"the data does not fit in a temporary file ({cause}). Pass less."
            ) from cause
        self._spilled += 1

    def __iter__(self) -> Iterator[Item]:
        yield from self._held
        place = 0
        for _ in range(self._spilled):
            assert self._file is not None
            self._file.seek(place)
            item = pickle.load(self._file)
            place = self._file.tell()
            yield item


class ReferenceRun:
    """A reference's calls and outputs, against which other models are measured.

    A function drives each model anew, so that state which it passes back is that model's own. If
    it does not repeat itself, the calls that it first made are replayed, as an iterable's are.
    Modules are used up: `fresh_reference` makes a new one, and `measure` takes a new one.
    """

    def __init__(self, fresh_reference: Callable[[], FrontEnd], data: DataSet) -> None:
        self._data = data
        self._calls: _Spool[RecordedCall] = _Spool()
        self._outputs: _Spool[Outputs] = _Spool()
        self.names: dict[str, None] = {}  # of the outputs, in order
        reference = fresh_reference()
        self._kind = type(reference)
        data.drive(reference.record(self._record).front_end)
        if not self.names:
            raise Error(
                f"the {data.noun} gave no outputs to measure. A function must run the model that "
                "it is handed, and the model must return tensors."
            )
        self._drives = data.function is not None
        if self._drives:
            repeats = False
            with suppress(StopIteration):  # it drew on an iterator, which is now spent
                repeats = not any(one.noise for one in self.measure(fresh_reference()).values())
            self._drives = repeats

    def _record(self, call: RecordedCall, outputs: Outputs) -> None:
        self.names.update(dict.fromkeys(outputs))
        given = arrays_in((call.arguments, call.keywords))
        self._calls.append(call, sum(array.nbytes for array in given))
        self._outputs.append(outputs, sum(array.nbytes for array in outputs.values()))

    def measure(
        self, model: FrontEnd, listener: OutputListener | None = None
    ) -> dict[str, Deviation]:
        """Run `model` over the data, and compare each of its outputs with the reference's."""
        deviations = {name: Deviation() for name in self.names}
        remaining = enumerate(self._outputs)
        same_kind = type(model) is self._kind

        def compare_call(_: RecordedCall, outputs: Outputs) -> None:
            number, expected = next(remaining, (0, {}))
            if list(outputs) != list(expected) and len(outputs) == len(expected):
                outputs = dict(zip(expected, outputs.values(), strict=True))  # named otherwise
            for name, wanted in expected.items():
                got = outputs.get(name, wanted.ravel()[:0])
                deviations[name].add(wanted, got)
                if listener:
                    listener(number, name, wanted, got)

        if self._drives and same_kind:
            self._data.drive(model.record(compare_call).front_end)
        else:
            self.replay(model, compare_call)
        for _, expected in remaining:
            for name, wanted in expected.items():
                deviations[name].add(wanted, np.zeros(0))
        return deviations

    def replay(
        self, model: FrontEnd, listener: CallListener = lambda _call, _outputs: None
    ) -> None:
        """Make the reference's calls of `model`."""
        recorder = model.record(listener)
        for call in self._calls:
            recorder.replay(call)
