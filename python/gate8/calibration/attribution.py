"""Which parts of a model the error of its outputs comes from, in a bounded number of runs.

The errors of different parts are nearly independent, so their energies add. A few parts are each
measured alone. Many are measured in groups, and the groups that do most harm are halved while runs
remain. Within a group, the error is shared out by the parts' own noise.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gate8.graph import Array

# Errors are not quite independent, so what a subtraction leaves of a group's is off by this share.
_UNCERTAINTY = 0.1


@dataclass(frozen=True)
class Blame:
    """The energy of the error that one part causes, by output."""

    errors: Array
    is_measured: bool  # alone, and not shared out


@dataclass(eq=False)
class _Group:
    names: list[str]
    errors: Array
    is_measured: bool


def attribute(
    noise: Mapping[str, float], measure: Callable[[Sequence[str]], Array], most_runs: int
) -> dict[str, Blame]:
    """`noise` gives each part's own noise, in the model's order.

    `measure` gives the finite errors of the outputs when only the named parts are quantized.
    """
    names = list(noise)
    floor = 1e-9 * max(noise.values(), default=0) or 1.0
    weights = {name: max(noise[name], floor) for name in names}
    count = len(names) if len(names) <= most_runs else max(1, most_runs // 2)
    # Neighbours have much the same effect on the outputs.
    parts = [names[k * len(names) // count : (k + 1) * len(names) // count] for k in range(count)]
    groups = [_Group(part, measure(part), True) for part in parts]
    gains = [group.errors / sum(weights[name] for name in group.names) for group in groups]
    for _ in range(most_runs - count):
        unsettled = [one for one in groups if len(one.names) > 1 or not one.is_measured]
        if not unsettled:
            break
        worst = max(unsettled, key=lambda group: group.errors.max())
        groups.remove(worst)
        groups += _split(worst, weights, np.quantile(gains, 0.5, axis=0, method="lower"), measure)
    blame: dict[str, Blame] = {}
    for group in groups:
        total = sum(weights[name] for name in group.names)
        is_alone = group.is_measured and len(group.names) == 1
        blame |= {n: Blame(group.errors * (weights[n] / total), is_alone) for n in group.names}
    return {name: blame[name] for name in names}


def _split(
    group: _Group,
    weights: Mapping[str, float],
    usual_gain: Array,
    measure: Callable[[Sequence[str]], Array],
) -> list[_Group]:
    """Measures the noisiest parts that make up half of the group's noise.

    `usual_gain` is the error that a unit of noise causes in most groups.
    """
    names = sorted(group.names, key=lambda name: -weights[name])
    sums = np.cumsum([weights[name] for name in names])
    count = max(1, min(int(np.searchsorted(sums, sums[-1] / 2)) + 1, len(names) // 2))
    suspects = _Group(names[:count], measure(names[:count]), True)
    left, doubt = np.maximum(group.errors - suspects.errors, 0), _UNCERTAINTY * group.errors
    rest = np.clip(usual_gain * (sums[-1] - sums[count - 1]), left - doubt, left + doubt)
    return [suspects, _Group(names[count:], rest, False)] if names[count:] else [suspects]
