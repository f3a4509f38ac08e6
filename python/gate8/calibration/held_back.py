"""Setting calls aside while calibration runs, to judge a model on data that it was not fitted to.

The data comes once, and its length is not known. So the observers take every row, and are told
afterwards which shares of their rows to leave out.
"""

import itertools
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gate8.calibration.front_end import Outputs, RecordedCall
from gate8.calibration.quantizer import HoldBack
from gate8.calibration.spool import Spool
from gate8.containers import arrays_in

_LAST_SHARE = 1 / 4  # of the data, at most
_LOUD_SHARE = 1 / 32  # on each side of the loudest call, at most
_OTHER_SHARE = 1 / 3  # before the last, for a second opinion
_LEAST_FITTED_SHARE = 0.3
# What stays in memory: of the latest calls, and of those on each side of the loudest.
_LAST_CALLS, _LAST_BYTES = 512, 1 << 20
_LOUD_CALLS, _LOUD_BYTES = 32, 1 << 17


@dataclass(frozen=True)
class HeldBack:
    """Calls to judge on, by their number, and the rows that must not be fitted to for that."""

    calls: dict[int, RecordedCall]
    rows: HoldBack
    others: tuple[RecordedCall, ...] = ()  # kept too, but fitted to


@dataclass(frozen=True)
class _Kept:
    """A call's place in the data goes by the bytes of its first array, as its rows roughly do."""

    number: int
    call: RecordedCall
    bytes: int
    begin: int
    end: int


class CallLog:
    """A `CallListener` that keeps the latest calls and the loudest, and with `keeps_all` the rest.

    A call's loudness is the largest magnitude in its first array.
    """

    def __init__(self, *, keeps_all: bool = False) -> None:
        self.all_calls: Spool[RecordedCall] | None = Spool() if keeps_all else None
        self._numbers = itertools.count()
        self._end = 0
        self._last: deque[_Kept] = deque()
        self._last_bytes = 0
        self._peak = 0.0
        self._up_to_loudest: list[_Kept] = []
        self._after_loudest: list[_Kept] = []
        self._room_after_loudest = 0

    def __call__(self, call: RecordedCall, _outputs: Outputs) -> None:
        arrays = list(arrays_in((call.arguments, call.keywords)))
        sizes = [_bytes_of(array) for array in arrays] or [1]
        kept = _Kept(next(self._numbers), call, sum(sizes), self._end, self._end + sizes[0])
        self._end = kept.end
        if self.all_calls is not None:
            self.all_calls.append(call, kept.bytes)
        self._follow_loudest(kept, _peak_of(arrays[0]) if arrays else 0.0)
        self._last.append(kept)
        self._last_bytes += kept.bytes
        while len(self._last) > (2 if self._last_bytes > _LAST_BYTES else _LAST_CALLS):
            self._last_bytes -= self._last.popleft().bytes

    def _follow_loudest(self, kept: _Kept, peak: float) -> None:
        if peak > self._peak:
            before = list(itertools.islice(reversed(self._last), _LOUD_CALLS))
            totals = itertools.accumulate(one.bytes for one in before)
            count = sum(total <= _LOUD_BYTES for total in totals)
            self._peak, self._up_to_loudest = peak, [*reversed(before[:count]), kept]
            self._after_loudest, self._room_after_loudest = [], _LOUD_BYTES
        elif self._up_to_loudest and len(self._after_loudest) < _LOUD_CALLS:
            self._room_after_loudest -= kept.bytes
            if self._room_after_loudest >= 0:
                self._after_loudest.append(kept)

    def held_back(self) -> HeldBack:
        """The last quarter of the data and its loudest passage, as far as they were kept."""
        last = [one for one in self._last if one.end > (1 - _LAST_SHARE) * self._end]
        if not last or last[0].begin < _LEAST_FITTED_SHARE * self._end:
            # One call holds most of the data, so only its rows can be split.
            rows = HoldBack(((1 - _LAST_SHARE, 1),), loudest=True)
            return HeldBack({one.number: one.call for one in self._last}, rows)
        loud = [one for one in self._loud_passage() if one.number < last[0].number]
        if (
            loud
            and last[0].begin - (loud[-1].end - loud[0].begin) < _LEAST_FITTED_SHARE * self._end
        ):
            loud = []
        spans = tuple(
            (part[0].begin / self._end, part[-1].end / self._end) for part in (loud, last) if part
        )
        calls = {one.number: one.call for one in (*loud, *last)}
        since = last[0].begin - _OTHER_SHARE * self._end
        others = tuple(k.call for k in self._last if k.number not in calls and k.end > since)
        return HeldBack(calls, HoldBack(spans), others)

    def _loud_passage(self) -> list[_Kept]:
        if not self._up_to_loudest:
            return []
        loudest, reach = self._up_to_loudest[-1], _LOUD_SHARE * self._end
        return [
            one
            for one in (*self._up_to_loudest, *self._after_loudest)
            if loudest.begin - reach <= one.begin and one.end <= loudest.end + reach
        ]


def _bytes_of(array: Any) -> int:
    with suppress(RuntimeError):  # a sparse tensor
        return int(array.nbytes)
    return 1


def _peak_of(array: Any) -> float:
    with suppress(RuntimeError, TypeError, ValueError):  # empty, sparse, or not of numbers
        return float(abs(array).max())
    return 0.0
