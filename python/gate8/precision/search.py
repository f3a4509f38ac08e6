"""`min_snr_db`: the cheapest mix of precisions whose outputs stay close enough to float.

The errors of different products are nearly independent, so their energies add. A few runs find how
much of each product's own noise reaches the outputs. The steps that remove most error for their
cost are then taken until the sum fits. Only a mix that was measured whole is accepted. The number
of runs is bounded, so the time grows as the model does.
"""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gate8.calibration.attribution import attribute
from gate8.calibration.reference_run import Deviation, ReferenceRun, error_shares
from gate8.display.progress import Progress
from gate8.errors import Error, warn
from gate8.graph import Array
from gate8.options import Precision
from gate8.precision.ladders import Ladders
from gate8.precision.trials import Mix, Trials

_BLAME_RUNS = 12  # to find where the error comes from
_STEP_RUNS = 8  # to measure steps, before predictions have to do
_ROUNDS = 6  # of raising and measuring, before all products go to the top
_TRIMS = 3  # steps that are taken back on trial, once a mix has passed
_MARGIN_DB = 1  # past the goal on the held-back data, which is only a sample of what is to come
_RESERVE_DB = 6  # how far past the goal to go ...
_RESERVE_COST = 0.15  # ... as long as that costs no more than this; uneven data doubles both
_STRETCHES = 8  # of the data, between which the error is compared

_Key = tuple[tuple[str, Precision], ...]


@dataclass(frozen=True)
class Goal:
    """`pinned` names, for each product, the fields of its precision that must stay."""

    snr_db: float
    start: Mix
    pinned: Mapping[str, set[str]]
    strict: bool


@dataclass(frozen=True)
class Evidence:
    """What the search measures on. `trials` were not fitted to the calls in `held_back`."""

    reference: ReferenceRun  # over all the data
    held_back: frozenset[int]
    trials: Trials
    final: Trials  # fitted to all the data, as the result will be


def search(evidence: Evidence, goal: Goal) -> tuple[Mix, dict[str, float]]:
    """The mix, with a reason where it was raised, and each output's SNR on the held-back calls."""
    with Progress(f"Searching for {goal.snr_db:g} dB") as progress:
        return _Search(_Meter(evidence, goal.snr_db, progress), evidence.trials, goal).run()


@dataclass(frozen=True)
class _Result:
    """Of one run, by output."""

    whole: dict[str, Deviation]
    held_back: dict[str, Deviation]
    stretches: dict[str, list[float]]  # the noise in each stretch of calls


class _Meter:
    """Runs mixes, each once. Products that a mix leaves out are float.

    Errors come in units of what is allowed: for each output over all the data, and then for each
    over the held-back calls.
    """

    def __init__(self, evidence: Evidence, snr_db: float, progress: Progress) -> None:
        self._evidence, self._progress = evidence, progress
        self.outputs = list(evidence.reference.names)
        self._snr_db = snr_db
        self._results: dict[tuple[bool, _Key], _Result] = {}

    def errors(self, mix: Mix, *, final: bool = False) -> Array:
        """`final` is for the model that the user would get."""
        result = self._run(mix, final)
        whole, held = result.whole, result.held_back
        count = len(self._evidence.held_back) / self._evidence.reference.call_count
        # A pause at the end of the data has no signal to judge its noise by.
        held = {
            n: Deviation(max(d.signal, count * whole[n].signal), d.noise) for n, d in held.items()
        }
        shares = error_shares(whole), error_shares(held) * 10 ** (_MARGIN_DB / 10) * (not final)
        errors: Array = np.concatenate(shares) * 10 ** (min(self._snr_db, 300) / 10)
        return errors

    def worst(self, mix: Mix) -> float:
        """At most 1 if the mix passes."""
        trial = float(self.errors(mix).max())
        return trial if trial > 1 else max(trial, float(self.errors(mix, final=True).max()))

    def held_back_db(self, mix: Mix) -> dict[str, float]:
        return {name: one.snr_db for name, one in self._run(mix, False).held_back.items()}

    def unevenness_db(self, mix: Mix) -> float:
        """How far the noise of the worst output's worst stretch lies above its mean."""
        result = self._run(mix, False)
        noise = result.stretches[max(result.whole, key=lambda name: result.whole[name].share)]
        return 10 * math.log10(max(noise) * len(noise) / sum(noise)) if sum(noise) else 0

    def furthest(self, errors: Array) -> tuple[str, float]:
        """The output with the least SNR, and that."""
        errors = errors / np.repeat([1, 10 ** (_MARGIN_DB / 10)], len(self.outputs))
        index = int(errors.argmax())
        snr_db = self._snr_db - 10 * math.log10(errors[index]) if errors[index] else math.inf
        return self.outputs[index % len(self.outputs)], snr_db

    def _run(self, mix: Mix, final: bool) -> _Result:
        key = final, tuple(mix.items())
        if key not in self._results:
            self._progress.advance()
            self._results[key] = self._measure(mix, final)
        return self._results[key]

    def _measure(self, mix: Mix, final: bool) -> _Result:
        evidence, calls = self._evidence, self._evidence.reference.call_count
        count = min(_STRETCHES, calls)
        held_back = {name: Deviation() for name in self.outputs}
        stretches = {name: [0.0] * count for name in self.outputs}

        def add(number: int, name: str, own: Deviation, _expected: Array, _actual: Array) -> None:
            stretches[name][number * count // calls] += own.noise
            if number in evidence.held_back:
                held_back[name] += own

        model = (evidence.final if final else evidence.trials).build(mix)
        return _Result(evidence.reference.measure(model, add), held_back, stretches)


class _Search:
    def __init__(self, meter: _Meter, trials: Trials, goal: Goal) -> None:
        self._meter, self._goal = meter, goal
        self._ladders = Ladders(trials, goal.start, goal.pinned)
        # For each product, the errors that it causes at the precisions that were tried.
        self._known: dict[str, dict[Precision, Array]] = {}
        self._step_runs = _STEP_RUNS

    def run(self) -> tuple[Mix, dict[str, float]]:
        mix = self._ladders.start
        if self._meter.worst(mix) > 1:
            mix = self._climb()
        if self._meter.worst(mix) > 1:
            self._fall_short(mix)
        else:
            mix = self._with_reserve(self._trim(mix) if self._known else mix)
        return self._explained(mix), self._meter.held_back_db(mix)

    def _climb(self) -> Mix:
        mix = self._ladders.start
        for attempt in range(_ROUNDS if mix != self._ladders.top else 0):
            if attempt in (0, _ROUNDS // 2):
                self._blame(mix)
            # What the sum of the parts overlooked comes off the allowance, and more each time.
            raised = self._raise_until(mix, 0.95 ** (2**attempt) / self._overlooked(mix))
            if self._meter.worst(raised) <= 1:
                return raised
            mix = raised
        return self._ladders.top

    def _blame(self, mix: Mix) -> None:
        noise = {name: self._ladders.noise(name, precision) for name, precision in mix.items()}

        def measure(names: Sequence[str]) -> Array:
            return self._meter.errors({name: mix[name] for name in names})

        for name, blame in attribute(noise, measure, _BLAME_RUNS).items():
            self._known.setdefault(name, {})[mix[name]] = blame.errors

    def _error(self, name: str, precision: Precision) -> Array:
        """As it was found, or else scaled from the tried precision whose own noise is nearest."""
        known, noise = self._known[name], self._ladders.noise
        if precision in known:
            return known[precision]
        ratios = {
            one: (noise(name, precision) + 1e-20) / (noise(name, one) + 1e-20) for one in known
        }
        nearest = min(ratios, key=lambda one: abs(math.log(ratios[one])))
        return known[nearest] * ratios[nearest]

    def _predict(self, mix: Mix) -> Array:
        total: Array = np.sum([self._error(name, one) for name, one in mix.items()], axis=0)
        return total

    def _gain(self, mix: Mix, step: Mix) -> Array:
        return self._predict({name: mix[name] for name in step}) - self._predict(step)

    def _raise_until(self, mix: Mix, allowance: float, budget: float = math.inf) -> Mix:
        """A node's merit only falls as the excess does, so a stale one is an upper bound."""
        mix, nodes = dict(mix), list(self._ladders.nodes)
        excess = self._predict(mix) - allowance
        queue = [(-math.inf, index) for index in range(len(nodes))]
        while queue and excess.max() > 0:
            _, index = heapq.heappop(queue)
            merit, step = self._best_step(mix, nodes[index], excess, budget)
            if not step:
                continue
            if queue and merit < -queue[0][0]:
                heapq.heappush(queue, (-merit, index))
                continue
            if not self._try_out(step):
                excess = excess - self._gain(mix, step)
                budget -= self._ladders.price(mix, step)
                mix |= step
            heapq.heappush(queue, (-math.inf, index))
        return mix

    def _best_step(self, mix: Mix, node: object, excess: Array, budget: float) -> tuple[float, Mix]:
        best: tuple[float, Mix] = 0, {}
        for step in self._ladders.steps(mix, node):
            if 0 < (price := self._ladders.price(mix, step)) <= budget:
                merit = float(np.minimum(self._gain(mix, step), excess)[excess > 0].sum()) / price
                best = (merit, step) if merit > best[0] else best
        return best

    def _try_out(self, step: Mix) -> bool:
        """Measures the step's own product, if that is new and runs remain."""
        name, precision = next(iter(step.items()))
        if precision in self._known[name] or not self._step_runs:
            return False
        self._step_runs -= 1
        self._known[name][precision] = self._meter.errors({name: precision})
        return True

    def _trim(self, mix: Mix) -> Mix:
        """Later steps may have made earlier ones needless: take back the dearest that can go."""
        tried: list[Mix] = []
        for _ in range(_TRIMS):
            slack = 1 - self._meter.errors(mix)
            steps = [
                (price, step)
                for node in self._ladders.nodes
                for step in self._ladders.steps(mix, node)
                if (price := self._ladders.price(mix, step)) < 0
                and step not in tried
                and np.all(-self._gain(mix, step) < slack)
            ]
            if not steps:
                break
            tried.append(min(steps, key=lambda priced: priced[0])[1])
            if self._meter.worst(mix | tried[-1]) <= 1:
                mix = mix | tried[-1]
        return mix

    def _with_reserve(self, mix: Mix) -> Mix:
        """Other data is often harder, the more so if the error varies within this data."""
        factor = 1 + min(self._meter.unevenness_db(mix) / _RESERVE_DB, 1)
        allowance = 10 ** (-factor * _RESERVE_DB / 10)
        if self._meter.worst(mix) <= allowance:
            return mix
        # Static scales suffer most from other data, and dynamic ones cost next to nothing.
        safer = self._ladders.unclipped(mix)
        if self._meter.worst(safer) > allowance:
            if not self._known:
                self._blame(safer)
            allowance /= self._overlooked(safer)
            safer = self._raise_until(safer, allowance, factor * _RESERVE_COST)
        return safer if self._meter.worst(safer) <= 1 else mix

    def _overlooked(self, mix: Mix) -> float:
        """The factor by which the mix's error passes the sum of its parts, if it does."""
        return max(self._meter.worst(mix) / max(float(self._predict(mix).max()), 1e-30), 1)

    def _fall_short(self, top: Mix) -> None:
        errors = np.maximum(self._meter.errors(top), self._meter.errors(top, final=True))
        output, snr_db = self._meter.furthest(errors)
        if snr_db >= self._goal.snr_db:  # only the margin is missing
            return
        message = (
            f"min_snr_db={self._goal.snr_db:g} is out of reach: with every layer as precise as the "
            f"options allow, {output} lies {snr_db:.1f} dB from float. Ask for less, or "
            'keep the worst layers of gate8.compare in float with overrides={name: "float"}.'
        )
        if self._goal.strict:
            raise Error(message)
        warn(message)

    def _explained(self, mix: Mix) -> Mix:
        """The goal's start, with the products that were raised."""
        layers: dict[str, list[str]] = {}
        for name in mix:
            layers.setdefault(self._ladders.layer_of(name), []).append(name)
        explained, start = dict(self._goal.start), self._ladders.start
        for layer, names in layers.items():
            is_alike = len({(start[name], mix[name]) for name in names}) == 1
            for group in [names] if is_alike else [[name] for name in names]:
                if mix[group[0]] != start[group[0]]:
                    weight = "" if is_alike else f"{group[0].removeprefix(f'{layer}.')}: "
                    reason = weight + self._reason(group)
                    explained |= {name: replace(mix[name], reason=reason) for name in group}
        return explained

    def _reason(self, names: Sequence[str]) -> str:
        start = {name: self._ladders.start[name] for name in names}
        reason = f"raised from {start[names[0]]} for min_snr_db={self._goal.snr_db:g}"
        snr_db = self._meter.furthest(self._predict(start))[1] if self._known else math.inf
        return f"{reason}: alone, that left {snr_db:.0f} dB" if snr_db < math.inf else reason
