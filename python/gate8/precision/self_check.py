"""Judging a calibrated model on data that it was not fitted to.

Where the user named no scheme, static scales stay only if they do well there. The models that are
measured leave the held-back rows out. The one that the user gets is then fitted to all the data.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gate8.calibration.attribution import attribute
from gate8.calibration.data import DataSet
from gate8.calibration.front_end import FrontEnd
from gate8.calibration.held_back import HeldBack
from gate8.calibration.reference_run import ReferenceRun, decibels, error_shares
from gate8.errors import Error
from gate8.graph import Array, Slot
from gate8.options import FLOAT, Precision, precision_of
from gate8.precision.trials import Mix, ProductUse, Quantizer, Trials
from gate8.reporting import Measurement

GOOD_DB = 33  # static scales that leave every output this close stay
_SURE_DB = 39  # a model that lies further off, or had to be changed, is measured on more calls
POOR_DB = 20  # a model with an output further off gets a warning
_LEAST_ROWS_TO_SPLIT = 32  # that some product must have had, for any to be held back
_LEAST_ROWS_FOR_RANGES = 8  # a static range from fewer is a guess, and gets a warning
_NO_WORSE_DB = 1  # a smaller difference is chance
_NOTABLE_GAIN_DB = 6
_JUMP_DB = 15  # by which an output may gain more than any product, and still count as smooth
_NOISIEST_SHARE = 0.9  # of the noise that static scales add
_AFFECTED = 3  # times the noise of its own that a layer has with dynamic scales
_BLAME_RUNS = 6
_MADE_DYNAMIC = "dynamic, since static scales lost accuracy on held-back data"

Closeness = dict[str, float]  # the SNR of each output


@dataclass(frozen=True)
class Verdict:
    """`warning` is for the user, unless a search goes on from here."""

    mix: Mix
    measurement: Measurement
    warning: str | None = None


def can_spare_rows(quantizer: Quantizer) -> bool:
    """Whether there is enough data to hold some back."""
    return _most_rows(quantizer) >= _LEAST_ROWS_TO_SPLIT


def self_check(
    quantizer: Quantizer,
    trials: Trials,
    mix: Mix,
    fixed_schemes: Collection[str],
    held_back: HeldBack,
    data: DataSet,
) -> Verdict:
    """`trials` leave out `held_back`, if rows can be spared.

    `fixed_schemes` names the products whose scheme was given.
    """
    uses, rows = trials.uses(mix), _most_rows(quantizer)
    static = [name for name, use in uses.items() if use.product.slots[Slot.QUANTIZER]]
    too_little = (
        f"no layer got more than {rows} {'row' if rows == 1 else 'rows'}, too little to judge"
    )
    if rows < _LEAST_ROWS_FOR_RANGES:
        return _unmeasured(mix, too_little, bool(static))
    try:
        reference = _reference(partial(quantizer.run_on, {}), held_back, data)
    except Error as error:
        return _unmeasured(mix, str(error), bool(static))
    free = [name for name in static if name not in fixed_schemes]
    verdict = _SelfCheck(trials, reference, uses).judge(mix, static, free)
    is_sure = verdict.mix == mix and min(verdict.measurement.snr_db.values()) >= _SURE_DB
    if held_back.others and not is_sure:
        with suppress(Exception):  # as in `_reference`
            others = ReferenceRun.of_calls(partial(quantizer.run_on, {}), held_back.others)
            verdict = _SelfCheck(trials, others, uses).confirm(verdict, static, free)
    if verdict.warning and not reference.repeats():
        return _unmeasured(mix, "the float model does not repeat its own outputs", bool(static))
    if rows >= _LEAST_ROWS_TO_SPLIT:
        return verdict
    notes = *verdict.measurement.notes, f"Nothing was held back, as {too_little}."
    return replace(verdict, measurement=Measurement(verdict.measurement.snr_db, notes, False))


def _most_rows(quantizer: Quantizer) -> float:
    """That any product got. A model of tables alone needs none."""
    observers = [tuner.observer for tuner in quantizer.tuners().values()]
    rows = [
        inputs // product.depth
        for observer in observers
        for product, (inputs, _, _) in zip(
            observer.products, observer.counts().tolist(), strict=True
        )
        if product.depth
    ]
    return max(rows, default=math.inf)


def _reference(fresh: Callable[[], FrontEnd], held_back: HeldBack, data: DataSet) -> ReferenceRun:
    """A function may prepare the model in ways that no call shows. Then it has to run again."""
    try:
        return ReferenceRun.of_calls(fresh, list(held_back.calls.values()))
    except Exception as cause:  # the user's model may raise anything
        if data.function is None:
            raise Error(f"the last calls fail or give no floats on their own ({cause})") from cause
    try:
        return ReferenceRun.of_data(fresh, data)
    except Exception as cause:
        raise Error(f"the function fails or gives no floats when run again ({cause})") from cause


def _unmeasured(mix: Mix, cause: str, has_static: bool) -> Verdict:
    warning = (
        f"the static scales could not be checked: {cause}. Calibrate on some thousands of time "
        'steps, or pass scheme="dynamic", which never clips and is as fast.'
    )
    return Verdict(mix, Measurement({}, (f"{cause}.",)), warning if has_static else None)


class _SelfCheck:
    def __init__(
        self, trials: Trials, reference: ReferenceRun, uses: Mapping[str, ProductUse]
    ) -> None:
        self._trials, self._reference, self._uses = trials, reference, uses
        self._measured: dict[object, Closeness] = {}

    def judge(self, asked: Mix, static: Sequence[str], free: Sequence[str]) -> Verdict:
        """`free` names the static products that may become dynamic."""
        mix, closeness, notes = asked, self._closeness(asked), []
        dynamic = None
        if free or (static and min(closeness.values()) < POOR_DB):
            dynamic = self._closeness(self._with_dynamic(asked, static))
        if free and dynamic and not _holds_up(closeness, dynamic):
            # The fault may lie with a layer whose scheme was given.
            is_all = len(free) == len(static)
            best = dynamic if is_all else self._closeness(self._with_dynamic(asked, free))
            if not _holds_up(closeness, best):
                notes.append(f"With static scales throughout, {_worst(closeness)}.")
                if jumping := self._jumping_output(asked, free, closeness, best):
                    mix = self._with_dynamic(asked, free, _MADE_DYNAMIC)
                    notes.append(f"{jumping} moves in jumps, so its SNR is partly luck.")
                    caution = self._warning(mix, best, False) or _warning_of_jumps(jumping)
                    return Verdict(mix, Measurement(best, tuple(notes)), caution)
                mix, closeness = self._relieve(asked, free, best)
        gain = min(dynamic.values()) - min(closeness.values()) if dynamic else 0
        if gain >= _NOTABLE_GAIN_DB:
            notes.append(f'scheme="dynamic" would gain {gain:.0f} dB, at the same size and speed.')
        dynamic_cures = dynamic is not None and min(dynamic.values()) >= POOR_DB
        warning = self._warning(mix, closeness, dynamic_cures)
        return Verdict(mix, Measurement(closeness, tuple(notes)), warning)

    def confirm(self, first: Verdict, static: Sequence[str], free: Sequence[str]) -> Verdict:
        """A few calls can flatter a model, so more calls may overrule them."""
        if min(self._closeness(first.mix).values()) >= GOOD_DB:
            return first
        static = [name for name in static if self._precision(first.mix, name).scheme == "static"]
        second = self.judge(first.mix, static, [name for name in free if name in static])
        if second.mix != first.mix or (second.warning and not first.warning):
            return replace(second, measurement=replace(second.measurement, is_held_back=False))
        return first

    def _jumping_output(
        self, asked: Mix, free: Sequence[str], static: Closeness, dynamic: Closeness
    ) -> str | None:
        """A poor one that gains far more than any product does, as behind a threshold or argmax."""
        poor = [name for name, snr_db in static.items() if snr_db < POOR_DB]
        if not poor:
            return None
        before, after = map(self._trials.noise, (asked, self._with_dynamic(asked, free)))
        most_db = max((decibels(before[n], after[n]) for n in free if before[n]), default=math.inf)
        return next((one for one in poor if dynamic[one] - static[one] > most_db + _JUMP_DB), None)

    def _relieve(
        self, asked: Mix, free: Sequence[str], dynamic: Closeness
    ) -> tuple[Mix, Closeness]:
        """Makes the layers at fault dynamic: first the likeliest, and at worst all.

        `dynamic` is what all of them would give.
        """
        all_free = self._with_dynamic(asked, free, _MADE_DYNAMIC)
        noisiest, affected = self._suspects(asked, all_free, free)
        tried = {len(free)}
        # A result that is not good is too uncertain to clear a layer that is plainly affected.
        for layers, must_be_good in ((noisiest, noisiest != affected), (affected, False)):
            names = [name for name in free if self._uses[name].product.layer in layers]
            if len(names) not in tried:
                tried.add(len(names))
                mix = self._with_dynamic(asked, names, _MADE_DYNAMIC)
                closeness = self._closeness(mix)
                is_good = min(closeness.values()) >= GOOD_DB
                if is_good or (not must_be_good and _holds_up(closeness, dynamic)):
                    return mix, closeness
        return all_free, dynamic

    def _suspects(
        self, static: Mix, dynamic: Mix, free: Sequence[str]
    ) -> tuple[set[str], set[str]]:
        """The layers with most of the noise that static scales add; those and all they affect."""
        before, after = (
            self._by_layer({name: noise[name] for name in free})
            for noise in map(self._trials.noise, (static, dynamic))
        )
        added = {layer: max(before[layer] - after[layer], 0) for layer in before}
        layers = sorted(added, key=lambda layer: -added[layer])
        sums = np.cumsum([added[layer] for layer in layers])
        noisiest = set(layers[: int(np.searchsorted(sums, _NOISIEST_SHARE * sums[-1])) + 1])
        return noisiest, noisiest | {one for one in layers if before[one] > _AFFECTED * after[one]}

    def _with_dynamic(self, mix: Mix, names: Sequence[str], reason: str = "") -> Mix:
        changed = {name: self._precision(mix, name) for name in names}
        return mix | {
            n: replace(one, scheme="dynamic", reason=reason) for n, one in changed.items()
        }

    def _precision(self, mix: Mix, name: str) -> Precision:
        return precision_of(mix, self._uses[name].product.layer, name)

    def _by_layer(self, amounts: Mapping[str, float]) -> dict[str, float]:
        totals: dict[str, float] = {}
        for name, amount in amounts.items():
            layer = self._uses[name].product.layer
            totals[layer] = totals.get(layer, 0) + amount
        return totals

    def _closeness(self, mix: Mix) -> Closeness:
        key = tuple(mix.items())
        if key not in self._measured:
            deviations = self._reference.measure(self._trials.build(mix))
            self._measured[key] = {name: one.snr_db for name, one in deviations.items()}
        return self._measured[key]

    def _warning(self, mix: Mix, closeness: Closeness, dynamic_cures: bool) -> str | None:
        if min(closeness.values()) >= POOR_DB:
            if not self._reference.output_with_nan:
                return None
            return (
                f"{self._reference.output_with_nan} holds NaN on the calibration data, in float "
                "too. Find the input that leads to it, and remove that."
            )
        layer = self._guilty_layer(mix)
        cure = 'scheme="dynamic"' if dynamic_cures else "min_snr_db=30"
        return (
            f"the quantized model is poor: on the calibration data, {_worst(closeness)}. "
            f'{layer} does most of the harm. Pass {cure}, or overrides={{"{layer}": "float"}}.'
        )

    def _guilty_layer(self, mix: Mix) -> str:
        def measure(layers: Sequence[str]) -> Array:
            chosen = set(layers)
            alone = {
                name: self._precision(mix, name) if use.product.layer in chosen else FLOAT
                for name, use in self._uses.items()
            }
            return error_shares(self._reference.measure(self._trials.build(alone)))

        noise = self._by_layer(self._trials.noise(mix))
        if len(noise) == 1:
            return next(iter(noise))
        blame = attribute(noise, measure, _BLAME_RUNS)
        return max(blame, key=lambda layer: blame[layer].errors.max())


def _warning_of_jumps(output: str) -> str:
    return (
        f"{output} moves in jumps: a little noise can ruin it, so the calibration data may flatter "
        "the quantized model. Check it with gate8.compare on more data, or pass weights=16 and "
        "activations=16."
    )


def _holds_up(closeness: Closeness, dynamic: Closeness) -> bool:
    """Whether every output is good, or no worse than with dynamic scales."""
    return all(
        snr_db >= min(GOOD_DB, dynamic[name] - _NO_WORSE_DB) for name, snr_db in closeness.items()
    )


def _worst(closeness: Closeness) -> str:
    name = min(closeness, key=lambda output: closeness[output])
    if closeness[name] == -math.inf:
        return f"{name} holds NaN, infinity or nothing but noise"
    return f"{name} lies {closeness[name]:.1f} dB from float"
