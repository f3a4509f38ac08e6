"""Timing candidates side by side, and what comes of it."""

import gc
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import perf_counter

Call = Callable[[], object]

_BURST_SECONDS = 0.01
_MUCH_SLOWER = 6  # a candidate this many times slower than the best is timed in one round only


@dataclass
class Row:
    """Median microseconds for one call. Ours are judged by the fastest of the others."""

    name: str
    ours: dict[str, float]
    others: dict[str, float]
    bound: float | None = None  # the least time that the machine's limits allow
    best: float | None = None  # the fastest burst of the first of ours
    scale: float = 1.0  # multiplies each ratio, where the two sides do unequal work

    @property
    def fastest_peer(self) -> str:
        return min(self.others, key=self.others.__getitem__)

    def ratio(self, ours: str) -> float:
        return self.scale * self.others[self.fastest_peer] / self.ours[ours]


@dataclass
class Section:
    name: str
    title: str
    rows: list[Row] = field(default_factory=list)
    has_mean: bool = False

    def mean(self, ours: str) -> float:
        return statistics.geometric_mean(row.ratio(ours) for row in self.rows)


def seconds(call: Call, repeats: int = 1) -> float:
    start = perf_counter()
    for _ in range(repeats):
        call()
    return (perf_counter() - start) / repeats


def bursts(calls: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    """In each round, each candidate in turn makes a burst of calls, with warm caches."""
    for call in calls.values():
        call()
    first = {name: seconds(call) for name, call in calls.items()}
    times: dict[str, list[float]] = {name: [] for name in calls}
    gc.disable()
    for index in range(rounds):
        for name, call in calls.items():
            if index and first[name] > max(_MUCH_SLOWER * min(first.values()), 5 * _BURST_SECONDS):
                continue
            if first[name] < 2 * _BURST_SECONDS:
                call()
            times[name].append(1e6 * seconds(call, 1 + int(_BURST_SECONDS / first[name])))
    gc.enable()
    return times


def side_by_side(
    name: str, ours: Mapping[str, Call], others: Mapping[str, Call], rounds: int = 11
) -> Row:
    times = bursts({**ours, **others}, rounds)
    mine, theirs = ({key: statistics.median(times[key]) for key in side} for side in (ours, others))
    return Row(name, mine, theirs, best=min(times[next(iter(ours))]))
