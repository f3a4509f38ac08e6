"""A list that takes bounded memory."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

from gate8.errors import Error

_SPOOL_BYTES = 64 << 20
_BYTES_PER_ITEM = 1024  # of Python's own

Item = TypeVar("Item")


class Spool(Generic[Item]):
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
