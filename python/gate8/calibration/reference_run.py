"""How far a model's outputs lie from a reference's, over the same data, in bounded memory."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from gate8.calibration.data import DataSet
from gate8.calibration.front_end import CallListener, FrontEnd, Outputs, RecordedCall, Scores
from gate8.calibration.spool import Spool
from gate8.containers import arrays_in
from gate8.errors import Error
from gate8.graph import Array

_MOST_SHARE = 1e30  # stands for an infinite error, in sums

# Gets a call's number, an output's name, its deviation in this call, and what the reference and
# the model gave for it.
OutputListener = Callable[[int, str, "Deviation", Array, Array], None]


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

    def __add__(self, other: "Deviation") -> "Deviation":
        return Deviation(self.signal + other.signal, self.noise + other.noise)

    @property
    def snr_db(self) -> float:
        """Infinite if there is no difference."""
        return decibels(self.signal, self.noise)

    @property
    def share(self) -> float:
        """The noise over the signal."""
        if not self.noise:
            return 0
        return self.noise / self.signal if self.signal else math.inf


def error_shares(deviations: Mapping[str, Deviation]) -> Array:
    """Each output's noise over its signal. They are finite, so that they can be added."""
    return np.array([min(one.share, _MOST_SHARE) for one in deviations.values()], np.float64)


def share_in_decibels(share: float) -> float:
    """The SNR that one of `error_shares` stands for."""
    return -math.inf if share >= _MOST_SHARE else decibels(1, share)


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


class ReferenceRun:
    """A reference's calls and outputs, against which other models are measured.

    A function drives each model anew, so that state which it passes back is that model's own. If
    it does not repeat itself, the calls that it first made are replayed, as an iterable's are.
    Modules are used up: `fresh_reference` makes a new one, and `measure` takes a new one.
    """

    def __init__(self, fresh_reference: Callable[[], FrontEnd]) -> None:
        self._fresh_reference = fresh_reference
        self._kind: type | None = None
        self._function: DataSet | None = None
        self._calls: Iterable[RecordedCall] = ()
        self._outputs: Spool[Outputs] = Spool()
        self.call_count = 0
        self.names: dict[str, None] = {}  # of the outputs, in order
        self.output_with_nan = ""  # the first, if there is one

    @staticmethod
    def of_data(fresh_reference: Callable[[], FrontEnd], data: DataSet) -> "ReferenceRun":
        """Runs the reference over the data."""
        run, calls = ReferenceRun(fresh_reference), Spool[RecordedCall]()

        def record(call: RecordedCall, outputs: Outputs) -> None:
            given = arrays_in((call.arguments, call.keywords))
            calls.append(call, sum(array.nbytes for array in given))
            run._record(call, outputs)

        run._calls = calls
        _drive(data, run._first_reference(), record)
        run._require_outputs(data.noun)
        if data.function is not None:
            run._function, repeats = data, False
            with suppress(StopIteration):  # it drew on an iterator, which is now spent
                repeats = run.repeats()
            run._function = data if repeats else None
        return run

    @staticmethod
    def of_calls(
        fresh_reference: Callable[[], FrontEnd],
        calls: Iterable[RecordedCall],
    ) -> "ReferenceRun":
        """Runs the reference on calls that were recorded."""
        run = ReferenceRun(fresh_reference)
        run._calls = calls
        run.replay(run._first_reference(), run._record)
        run._require_outputs("data")
        return run

    def _first_reference(self) -> FrontEnd:
        reference = self._fresh_reference()
        self._kind = type(reference)
        return reference

    def _record(self, _call: RecordedCall, outputs: Outputs) -> None:
        self.call_count += 1
        self.names.update(dict.fromkeys(outputs))
        self._outputs.append(outputs, sum(array.nbytes for array in outputs.values()))
        if not self.output_with_nan:
            with_nan = (name for name, array in outputs.items() if np.isnan(array).any())
            self.output_with_nan = next(with_nan, "")

    def _require_outputs(self, noun: str) -> None:
        if not self.names:
            raise Error(
                f"the {noun} gave no outputs to measure. A function must "
                "run the model that it is handed, and the model must return tensors."
            )

    def repeats(self) -> bool:
        """Whether the reference gives the same outputs again."""
        return not any(one.noise for one in self.measure(self._fresh_reference()).values())

    def measure(
        self, model: FrontEnd, listener: OutputListener | None = None
    ) -> dict[str, Deviation]:
        """Run `model` over the data, and compare each of its outputs with the reference's."""
        deviations = {name: Deviation() for name in self.names}
        remaining = enumerate(self._outputs)

        def compare_call(_: RecordedCall, outputs: Outputs) -> None:
            number, expected = next(remaining, (0, {}))
            if list(outputs) != list(expected) and len(outputs) == len(expected):
                outputs = dict(zip(expected, outputs.values(), strict=True))  # named otherwise
            for name, wanted in expected.items():
                got = outputs.get(name, wanted.ravel()[:0])
                if isinstance(wanted, Scores) and isinstance(got, Scores):
                    wanted, got = _until_they_part(wanted, got)
                own = Deviation()
                own.add(wanted, got)
                deviations[name] += own
                if listener:
                    listener(number, name, own, wanted, got)

        if self._function is not None and type(model) is self._kind:
            _drive(self._function, model, compare_call)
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
        with model.repeatably():
            for call in self._calls:
                recorder.replay(call)
        recorder.close()
        model.discard()


def _until_they_part(expected: Array, actual: Array) -> tuple[Array, Array]:
    """After one choice differs, two decoders score different things."""
    steps = min(len(expected), len(actual))
    (differing,) = np.nonzero(np.asarray(expected[:steps].argmax(1) != actual[:steps].argmax(1)))
    steps = differing[0] + 1 if differing.size else steps
    return np.asarray(expected[:steps]), np.asarray(actual[:steps])


def _drive(data: DataSet, model: FrontEnd, listener: CallListener) -> None:
    recorder = model.record(listener)
    with model.repeatably():
        data.drive(recorder.front_end)
    recorder.close()
    model.discard()
