"""`min_snr_db`: the cheapest mix of precisions whose outputs stay close enough to float.

The errors of different layers are nearly independent, so their energies add. Each layer is
measured alone, among float layers, and the one that removes most error for its cost is raised until
the sum fits. Only a mix that was then measured whole is accepted.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from gate8.calibration.data import DataSet
from gate8.calibration.front_end import FrontEnd
from gate8.calibration.reference_run import ReferenceRun
from gate8.display.progress import Progress
from gate8.errors import Error, warn
from gate8.graph import Array
from gate8.options import FLOAT, Precision

Mix = dict[str, Precision]

_TIME_WEIGHT = 0.25  # doubling the whole model's time costs as much as a quarter more bytes
_DYNAMIC_TIME = 1.1  # of a static layer's
_RESERVE_DB = 6  # how far past the goal to go, for data that the search has not seen, ...
_RESERVE_COST = 0.15  # ... as long as that costs no more than this
_TRIMS = 8  # the most mixes that are tried after one has passed


@dataclass(frozen=True)
class Goal:
    """`start` is what the options ask for; `pinned` names the fields of it that must stay."""

    snr_db: float
    start: Mix
    pinned: Mapping[str, set[str]]
    strict: bool


def search(build: Callable[[Mix], FrontEnd], data: DataSet, goal: Goal) -> Mix:
    """The precision of each layer, with the reason where it was raised."""
    with Progress(f"Searching for {goal.snr_db:g} dB") as progress:
        reference = ReferenceRun(lambda: build(dict.fromkeys(goal.start, FLOAT)), data)
        return _Search(build, reference, goal, progress).run()


def _ladder(start: Precision, pinned: set[str]) -> list[Precision]:
    """`start` and all that is more precise, the most precise last."""
    if start == FLOAT:
        return [start]
    ranks: dict[str, tuple[Any, ...]] = {
        "weights": (4, 8, 16),
        "activations": (8, 16),
        "scheme": ("static", "dynamic"),
    }
    choices = [
        values[values.index(getattr(start, name)) :][: 1 if name in pinned else None]
        for name, values in ranks.items()
    ]
    ladder = [Precision(scheme, *bits) for *bits, scheme in product(*choices)]
    # Beside a 16-bit product a dynamic scale costs next to nothing, and it never clips.
    return [
        one
        for one in ladder
        if one == start or one.activations == 8 or one.scheme == ladder[-1].scheme
    ]


class _Search:
    """Errors are arrays with an entry for each output, in units of what that output may have."""

    def __init__(
        self,
        build: Callable[[Mix], FrontEnd],
        reference: ReferenceRun,
        goal: Goal,
        progress: Progress,
    ) -> None:
        self._build, self._reference, self._goal, self._progress = build, reference, goal, progress
        self._errors: dict[tuple[tuple[str, Precision], ...], Array] = {}
        first = build(goal.start)
        self._records = {record.name: record for record in first.layer_records()}
        counted, counters = first.count()
        self._errors[self._key(goal.start)] = self._run(counted)
        self._work = {name: counts.products for name, counts in counters.counts().items()}
        self._ladders = {name: self._ladder_of(name) for name in goal.start}
        self._all_bytes = sum(record.bytes for record in self._records.values()) or 1
        self._all_work = sum(self._work.values()) or 1

    def _ladder_of(self, name: str) -> list[Precision]:
        start, record = self._goal.start[name], self._records.get(name)
        if record and record.scheme == "float":
            return [start]
        weights_only = record is not None and record.scheme == "weight-only"
        return _ladder(
            start, self._goal.pinned[name] | ({"activations", "scheme"} if weights_only else set())
        )

    def run(self) -> Mix:
        start = self._goal.start
        if self._passes(start):
            return start
        top = {name: ladder[-1] for name, ladder in self._ladders.items()}
        if not self._passes(top):
            self._fall_short(top)
            return self._explained(top)
        mix, allowance = start, 1.0
        while not self._passes(mix):
            raised = self._raise_until(mix, allowance)
            mix = top if raised == mix else raised
            # What the sum of the parts overlooked comes off the allowance.
            allowance = float(np.max(self._predict(mix)) / max(np.max(self._error(mix)), 1)) * 0.97
        mix = self._trim(mix)
        safer = self._raise_until(mix, 10 ** (-_RESERVE_DB / 10), _RESERVE_COST)
        return self._explained(safer if self._passes(safer) else mix)

    def _raise_until(self, mix: Mix, allowance: float, budget: float = math.inf) -> Mix:
        mix = dict(mix)
        while np.max(errors := self._predict(mix)) > allowance:
            step = self._best_step(mix, np.maximum(errors - allowance, 0), budget)
            if step is None:
                break
            budget -= self._price(mix, *step)
            mix[step[0]] = step[1]
        return mix

    def _best_step(self, mix: Mix, excess: Array, budget: float) -> tuple[str, Precision] | None:
        """A choice counts as free of error until it would win. Only then is it measured."""

        def merit(step: tuple[str, Precision]) -> float:
            name, choice = step
            after = self._errors.get(self._key({name: choice}), 0)
            gain = np.minimum(self._error({name: mix[name]}) - after, excess)[excess > 0].sum()
            return float(gain) / self._price(mix, name, choice)

        steps = [
            (name, choice)
            for name, ladder in self._ladders.items()
            for choice in ladder
            if 0 < self._price(mix, name, choice) <= budget
        ]
        while steps and merit(best := max(steps, key=merit)) > 0:
            if self._key(dict([best])) in self._errors:
                return best
            self._error(dict([best]))
        return None

    def _trim(self, mix: Mix) -> Mix:
        """Later steps may have made earlier ones needless: take back the dearest that can go."""
        tried: set[tuple[str, Precision]] = set()
        while len(tried) < _TRIMS:
            slack = 1 - self._error(mix)
            steps = [
                (-self._price(mix, name, choice), name, choice)
                for name, ladder in self._ladders.items()
                for choice in ladder
                if (name, choice) not in tried
                and self._price(mix, name, choice) < 0
                and self._key({name: choice}) in self._errors
                and np.all(self._error({name: choice}) - self._error({name: mix[name]}) < slack)
            ]
            if not steps:
                break
            _, name, choice = max(steps, key=lambda step: step[0])
            tried.add((name, choice))
            if self._passes({**mix, name: choice}):
                mix = {**mix, name: choice}
        return mix

    def _price(self, mix: Mix, name: str, choice: Precision) -> float:
        return self._cost(name, choice) - self._cost(name, mix[name])

    def _cost(self, name: str, choice: Precision) -> float:
        """Shares of the first model's bytes and time. Each byte plane takes a pass."""
        record = self._records.get(name)
        size = (record.float_bytes if record else 0) * choice.weights / 32
        passes = math.ceil(choice.weights / 8) * choice.activations / 8
        time = passes * (_DYNAMIC_TIME if choice.scheme == "dynamic" else 1)
        if record and record.scheme == "weight-only":
            time = 1  # its sums are float at any precision
        return (size + 1) / self._all_bytes + _TIME_WEIGHT * time * (
            self._work.get(name, 0) / self._all_work + 1e-3
        )

    def _predict(self, mix: Mix) -> Array:
        total: Array = np.sum([self._error({name: mix[name]}) for name in mix], axis=0)
        return total

    def _passes(self, mix: Mix) -> bool:
        return bool(np.max(self._error(mix)) <= 1)

    @staticmethod
    def _key(mix: Mix) -> tuple[tuple[str, Precision], ...]:
        return tuple((name, one) for name, one in mix.items() if one != FLOAT)

    def _error(self, mix: Mix) -> Array:
        """Layers that `mix` leaves out are float."""
        key = self._key(mix)
        if key not in self._errors:
            what = f"{key[0][0]} as {key[0][1]}" if len(key) == 1 else "the whole mix"
            self._progress.advance(f"Searching for {self._goal.snr_db:g} dB: {what}")
            whole = {name: mix.get(name, FLOAT) for name in self._goal.start}
            self._errors[key] = self._run(self._build(whole))
        return self._errors[key]

    def _run(self, model: FrontEnd) -> Array:
        closeness = np.array([one.snr_db for one in self._reference.measure(model).values()])
        errors: Array = 10 ** (np.minimum(self._goal.snr_db - closeness, 300) / 10)
        return errors

    def _snr_db(self, mix: Mix) -> float:
        worst = float(np.max(self._error(mix)))
        return self._goal.snr_db - 10 * math.log10(worst) if worst else math.inf

    def _fall_short(self, top: Mix) -> None:
        output = list(self._reference.names)[int(np.argmax(self._error(top)))]
        message = (
            f"min_snr_db={self._goal.snr_db:g} is out of reach: with every layer as precise as the "
            f"options allow, {output} lies {self._snr_db(top):.1f} dB from float. Ask for less, or "
            'keep the worst layers of gate8.compare in float with overrides={name: "float"}.'
        )
        if self._goal.strict:
            raise Error(message)
        warn(message)

    def _explained(self, mix: Mix) -> Mix:
        explained = dict(mix)
        for name, start in self._goal.start.items():
            if mix[name] != start:
                reason = f"raised from {start} for min_snr_db={self._goal.snr_db:g}"
                if self._key({name: start}) in self._errors:
                    reason += f": alone, that left {self._snr_db({name: start}):.1f} dB"
                explained[name] = replace(mix[name], reason=reason)
        return explained
